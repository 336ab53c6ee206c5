//! The search for the knee: the offered rate at which the objective stops holding.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::figures::Figures;

/// The search narrows the bracket until its ends are this close, as a fraction of the rate.
const BRACKET_RESOLUTION: f64 = 0.05;
/// The lowest rate that is tried is the starting rate divided by this.
const MIN_RATE_DIVISOR: f64 = 16.0;

/// The result of a search for the knee. Rates are in requests per second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Knee {
    /// The objective holds at this rate. It is `None` if the objective held at no rate.
    pub low: Option<f64>,
    /// The objective fails at this rate. It is `None` if the knee is only known to be at least
    /// `low`.
    pub high: Option<f64>,
    /// What kept the search from confirming both ends of the bracket.
    pub limited_by: Option<SearchLimit>,
    /// The trials, in the order in which they were run.
    pub points: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Limit)]
pub enum SearchLimit {
    MaxRate,
    Generator,
    /// The search ran out of time, or was stopped.
    Unfinished,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trial {
    pub rate: f64,
    pub outcome: TrialOutcome,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TrialOutcome {
    Held,
    Failed,
    /// The generator could not offer the rate, which says nothing about the service.
    GaveOut,
}

/// Chooses the rates to try. It brackets the knee by bisection, and then confirms both ends.
pub struct KneeSearch {
    min_rate: f64,
    max_rate: f64,
    step: SearchStep,
    rate: f64,
    outcomes_at_rate: Vec<TrialOutcome>,
    /// The lowest rate that did not hold, whether because of the service or of the generator.
    lowest_failed_rate: Option<f64>,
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
    pub fn new(start: f64, max_rate: f64) -> Self {
        let knee = Knee { limited_by: Some(SearchLimit::Unfinished), ..Knee::default() };
        Self {
            min_rate: start / MIN_RATE_DIVISOR,
            max_rate,
            step: SearchStep::Narrow,
            rate: start,
            outcomes_at_rate: Vec::new(),
            lowest_failed_rate: None,
            knee,
        }
    }

    /// Returns `None` once the search is over.
    pub fn next_rate(&self) -> Option<f64> {
        (self.step != SearchStep::Done).then_some(self.rate)
    }

    pub fn knee(&self) -> &Knee {
        &self.knee
    }

    /// Each rate is decided by the majority of up to three trials.
    pub fn record_trial(&mut self, outcome: TrialOutcome, figures: Figures) {
        self.knee.points.push(Trial { rate: self.rate, outcome, figures });
        let has_majority = self.outcomes_at_rate.contains(&outcome);
        self.outcomes_at_rate.push(outcome);
        if has_majority || self.outcomes_at_rate.len() == 3 {
            self.outcomes_at_rate.clear();
            self.decide(if has_majority { outcome } else { TrialOutcome::GaveOut });
        }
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
            TrialOutcome::Held => self.knee.low = Some(self.rate),
            TrialOutcome::GaveOut => self.lowest_failed_rate = Some(self.rate),
            TrialOutcome::Failed => {
                self.lowest_failed_rate = Some(self.rate);
                self.knee.high = Some(self.rate);
            }
        }
        self.choose_next_rate();
    }

    fn confirm_low(&mut self, outcome: TrialOutcome, widening: f64) {
        if outcome == TrialOutcome::Held {
            match self.lowest_failed_rate {
                Some(rate) if self.knee.high.is_some() => {
                    self.step = SearchStep::ConfirmHigh(BRACKET_RESOLUTION);
                    self.rate = rate;
                }
                _ => self.finish(),
            }
            return;
        }
        self.lowest_failed_rate.get_or_insert(self.rate);
        if outcome == TrialOutcome::Failed {
            self.knee.high.get_or_insert(self.rate);
        }
        self.step = SearchStep::ConfirmLow(2.0 * widening);
        self.rate = round_rate(self.rate / (1.0 + widening));
        if self.rate >= self.min_rate {
            self.knee.low = Some(self.rate);
        } else {
            self.knee.low = None;
            self.finish();
        }
    }

    fn confirm_high(&mut self, outcome: TrialOutcome, widening: f64) {
        let rate = self.rate;
        let gave_out = outcome == TrialOutcome::GaveOut;
        if outcome == TrialOutcome::Failed {
            self.knee.high = Some(rate);
            self.finish();
        } else if rate >= self.max_rate || (gave_out && Some(rate) >= self.knee.high) {
            // No higher rate can be tried, so the bracket stays open at the top.
            self.knee.high = None;
            self.lowest_failed_rate = gave_out.then_some(rate);
            self.finish();
        } else {
            self.step = SearchStep::ConfirmHigh(2.0 * widening);
            self.rate = round_rate(rate * (1.0 + widening)).min(self.max_rate);
        }
    }

    fn choose_next_rate(&mut self) {
        match (self.knee.low, self.lowest_failed_rate) {
            (Some(low), None) if low < self.max_rate => self.rate = (2.0 * low).min(self.max_rate),
            (Some(low), Some(lowest_failed_rate))
                if lowest_failed_rate > low * (1.0 + BRACKET_RESOLUTION) =>
            {
                self.rate = round_rate((low * lowest_failed_rate).sqrt())
            }
            (Some(low), _) => {
                (self.step, self.rate) = (SearchStep::ConfirmLow(BRACKET_RESOLUTION), low)
            }
            (None, _) if self.rate / 2.0 >= self.min_rate => self.rate /= 2.0,
            (None, _) => self.finish(),
        }
    }

    fn finish(&mut self) {
        let limit = if self.lowest_failed_rate.is_some() {
            SearchLimit::Generator
        } else {
            SearchLimit::MaxRate
        };
        self.step = SearchStep::Done;
        self.knee.limited_by = self.knee.high.is_none().then_some(limit);
    }
}

/// Rounds to three significant digits, which is far finer than the search's resolution.
fn round_rate(rate: f64) -> f64 {
    format!("{rate:.2e}").parse().unwrap_or(rate)
}

impl fmt::Display for Knee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.low, self.high) {
            (Some(low), Some(high)) => write!(f, "between {low} and {high} requests a second"),
            (Some(low), None) => write!(f, "at least {low} requests a second"),
            (None, Some(high)) => write!(f, "below {high} requests a second"),
            (None, None) => f.write_str("unknown"),
        }?;
        f.write_str(match self.limited_by {
            None => "",
            Some(SearchLimit::MaxRate) => " (the search reached max_rate)",
            Some(SearchLimit::Generator) => " (the generator gave out first)",
            Some(SearchLimit::Unfinished) => " (not confirmed: the search was cut short)",
        })
    }
}

#[cfg(test)]
mod tests {
    use TrialOutcome::*;

    use super::*;

    fn search(start: f64, max_rate: f64, mut service: impl FnMut(f64) -> TrialOutcome) -> Knee {
        let mut search = KneeSearch::new(start, max_rate);
        while let Some(rate) = search.next_rate() {
            assert!(rate <= max_rate && search.knee.points.len() < 200);
            search.record_trial(service(rate), Figures::default());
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
