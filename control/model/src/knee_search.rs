//! Chooses the levels that a search for the knee tries.

use crate::figures::Figures;
use crate::knee::{Knee, KneeUnit, SearchLimit, Trial, TrialOutcome};

/// The search narrows the bracket until its ends are this close, as a fraction of the level.
const BRACKET_RESOLUTION: f64 = 0.05;
/// The lowest level that is tried is the starting level divided by this.
const MIN_LEVEL_DIVISOR: f64 = 16.0;

/// Chooses the levels to try. It brackets the knee by bisection, and then confirms both ends.
pub struct KneeSearch {
    min_level: f64,
    max_level: f64,
    /// In a search for a fault, the load's steady rate.
    steady_rate: Option<f64>,
    step: SearchStep,
    level: f64,
    outcomes_at_level: Vec<TrialOutcome>,
    /// The lowest level that did not hold, whether because of the service or of the generator.
    lowest_failed: Option<f64>,
    knee: Knee,
}

#[derive(Clone, Copy, PartialEq)]
enum SearchStep {
    Narrow,
    /// Both confirming steps hold the fraction by which their end moves if it is not confirmed.
    ConfirmLow(f64),
    ConfirmHigh(f64),
    Done,
}

impl KneeSearch {
    pub fn new(start: f64, max_level: f64) -> Self {
        let knee = Knee { limited_by: Some(SearchLimit::Unfinished), ..Knee::default() };
        Self {
            min_level: start / MIN_LEVEL_DIVISOR,
            max_level,
            steady_rate: None,
            step: SearchStep::Narrow,
            level: start,
            outcomes_at_level: Vec::new(),
            lowest_failed: None,
            knee,
        }
    }

    /// `steady_rate` is that of the load, if a fault is varied.
    pub fn in_unit(mut self, unit: KneeUnit, steady_rate: f64) -> Self {
        (self.knee.unit, self.steady_rate) = (unit, unit.is_of_fault().then_some(steady_rate));
        self
    }

    /// Returns `None` once the search is over.
    pub fn next_level(&self) -> Option<f64> {
        (self.step != SearchStep::Done).then_some(self.level)
    }

    pub fn knee(&self) -> &Knee {
        &self.knee
    }

    /// Each level is decided by the majority of up to three trials.
    pub fn record_trial(
        &mut self,
        outcome: TrialOutcome,
        figures: Figures,
        failed_step: Option<String>,
    ) {
        let level_in = |unit| (self.knee.unit == unit).then_some(self.level);
        let (delay_ms, share, rate) = (
            level_in(KneeUnit::DelayMs),
            level_in(KneeUnit::Share),
            self.steady_rate.unwrap_or(self.level),
        );
        self.knee.points.push(Trial { rate, delay_ms, share, step: failed_step, outcome, figures });
        let has_majority = self.outcomes_at_level.contains(&outcome);
        self.outcomes_at_level.push(outcome);
        if has_majority || self.outcomes_at_level.len() == 3 {
            self.outcomes_at_level.clear();
            self.decide(if has_majority { outcome } else { TrialOutcome::GaveOut });
        }
        let mut at_high =
            self.knee.points.iter().rev().filter(|trial| Some(trial.level()) == self.knee.high);
        self.knee.step = at_high.find_map(|trial| trial.step.clone());
    }

    fn decide(&mut self, outcome: TrialOutcome) {
        match self.step {
            SearchStep::Narrow => self.move_bracket(outcome),
            SearchStep::ConfirmLow(widening) => self.confirm_low(outcome, widening),
            SearchStep::ConfirmHigh(widening) => self.confirm_high(outcome, widening),
            SearchStep::Done => {}
        }
    }

    fn move_bracket(&mut self, outcome: TrialOutcome) {
        match outcome {
            TrialOutcome::Held => self.knee.low = Some(self.level),
            TrialOutcome::GaveOut => self.lowest_failed = Some(self.level),
            TrialOutcome::Failed => {
                self.lowest_failed = Some(self.level);
                self.knee.high = Some(self.level);
            }
        }
        self.choose_next_level();
    }

    fn confirm_low(&mut self, outcome: TrialOutcome, widening: f64) {
        if outcome == TrialOutcome::Held {
            match self.lowest_failed {
                Some(level) if self.knee.high.is_some() => {
                    self.step = SearchStep::ConfirmHigh(BRACKET_RESOLUTION);
                    self.level = level;
                }
                _ => self.finish(),
            }
            return;
        }
        self.lowest_failed.get_or_insert(self.level);
        if outcome == TrialOutcome::Failed {
            self.knee.high.get_or_insert(self.level);
        }
        self.step = SearchStep::ConfirmLow(2.0 * widening);
        self.level = round_level(self.level / (1.0 + widening));
        if self.level >= self.min_level {
            self.knee.low = Some(self.level);
        } else {
            self.knee.low = None;
            self.finish();
        }
    }

    fn confirm_high(&mut self, outcome: TrialOutcome, widening: f64) {
        let level = self.level;
        let gave_out = outcome == TrialOutcome::GaveOut;
        if outcome == TrialOutcome::Failed {
            self.knee.high = Some(level);
            self.finish();
        } else if level >= self.max_level || (gave_out && Some(level) >= self.knee.high) {
            // No higher level can be tried, so the bracket stays open at the top.
            self.knee.high = None;
            self.lowest_failed = gave_out.then_some(level);
            self.finish();
        } else {
            self.step = SearchStep::ConfirmHigh(2.0 * widening);
            self.level = round_level(level * (1.0 + widening)).min(self.max_level);
        }
    }

    fn choose_next_level(&mut self) {
        match (self.knee.low, self.lowest_failed) {
            (Some(low), None) if low < self.max_level => {
                self.level = (2.0 * low).min(self.max_level)
            }
            (Some(low), Some(lowest_failed))
                if lowest_failed > low * (1.0 + BRACKET_RESOLUTION) =>
            {
                self.level = round_level((low * lowest_failed).sqrt())
            }
            (Some(low), _) => {
                (self.step, self.level) = (SearchStep::ConfirmLow(BRACKET_RESOLUTION), low)
            }
            (None, _) if self.level / 2.0 >= self.min_level => self.level /= 2.0,
            (None, _) => self.finish(),
        }
    }

    fn finish(&mut self) {
        let limit = if self.lowest_failed.is_some() {
            SearchLimit::Generator
        } else {
            SearchLimit::MaxRate
        };
        self.step = SearchStep::Done;
        self.knee.limited_by = self.knee.high.is_none().then_some(limit);
    }
}

/// Rounds to three significant digits, which is far finer than the search's resolution.
fn round_level(level: f64) -> f64 {
    format!("{level:.2e}").parse().unwrap_or(level)
}

#[cfg(test)]
mod tests {
    use TrialOutcome::*;

    use super::*;

    fn search(start: f64, max_rate: f64, mut service: impl FnMut(f64) -> TrialOutcome) -> Knee {
        let mut search = KneeSearch::new(start, max_rate);
        while let Some(rate) = search.next_level() {
            assert!(rate <= max_rate && search.knee.points.len() < 200);
            search.record_trial(service(rate), Figures::default(), None);
        }
        search.knee
    }

    fn holds(is_true: bool) -> TrialOutcome {
        if is_true { Held } else { Failed }
    }

    #[test]
    fn a_sharp_knee_is_bracketed_to_five_percent_from_above_or_below() {
        for capacity in (7..5_000).step_by(13).map(f64::from) {
            let Knee { low: Some(low), high: Some(high), limited_by: None, .. } =
                search(100.0, 5e4, |rate| holds(rate <= capacity))
            else {
                panic!("no bracket for {capacity}")
            };
            assert!(
                low <= capacity && capacity < high && high <= low * 1.05,
                "{low} {capacity} {high}"
            );
        }
    }

    #[test]
    fn a_limit_that_comes_first_gives_at_least() {
        assert_eq!(
            search(100.0, 700.0, |_| Held).to_string(),
            "at least 700 requests a second (the search reached max_rate)"
        );
        let knee = search(100.0, 5e4, |rate| if rate > 1_000.0 { GaveOut } else { Held });
        assert!(
            knee.low > Some(950.0)
                && (knee.high, knee.limited_by) == (None, Some(SearchLimit::Generator)),
            "{knee}"
        );
        assert_eq!(search(160.0, 5e4, |_| Failed).to_string(), "below 10 requests a second");
    }

    #[test]
    fn the_bracket_widens_to_hold_the_knee_through_flukes_and_noise() {
        let mut rng = fastrand::Rng::with_seed(6);
        let mut service =
            |rate: f64| holds(rng.f64() > 0.05 && rate <= 1_000.0 * (0.96 + 0.08 * rng.f64()));
        let knees: Vec<_> = (0..1_000).map(|_| search(100.0, 5e4, &mut service)).collect();
        let found =
            knees.iter().filter(|knee| knee.low < Some(1_040.0) && knee.high > Some(960.0)).count();
        assert!(found >= 990, "{found}");
    }
}
