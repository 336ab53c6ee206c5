//! The search for the knee: the offered rate at which the objective stops holding.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Figures;

const RESOLUTION: f64 = 0.05;
/// The search goes down to the starting rate over this.
const DEPTH: f64 = 16.0;

/// Rates are requests per second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Knee {
    /// The objective holds here. `None` if it held at no rate.
    pub low: Option<f64>,
    /// It does not hold here. `None` where the knee is only known to be at least `low`.
    pub high: Option<f64>,
    /// What kept the search from a confirmed bracket.
    pub limited_by: Option<Limit>,
    /// In the order in which they were tried.
    pub points: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    MaxRate,
    Generator,
    /// It ran out of time, or was stopped.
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
    /// The generator could not offer the rate, which says nothing of the service.
    GaveOut,
}

pub struct Search {
    floor: f64,
    max_rate: f64,
    step: Step,
    rate: f64,
    votes: Vec<TrialOutcome>,
    /// The lowest rate that did not hold, whoever's doing that was.
    ceiling: Option<f64>,
    knee: Knee,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Narrow,
    /// Each with how far the end moves if it is not confirmed.
    ConfirmLow(f64),
    ConfirmHigh(f64),
    Done,
}

impl Search {
    pub fn new(start: f64, max_rate: f64) -> Self {
        let knee = Knee { limited_by: Some(Limit::Unfinished), ..Knee::default() };
        Self {
            floor: start / DEPTH,
            max_rate,
            step: Step::Narrow,
            rate: start,
            votes: Vec::new(),
            ceiling: None,
            knee,
        }
    }

    /// What to try next. `None` once the search is over.
    pub fn rate(&self) -> Option<f64> {
        (self.step != Step::Done).then_some(self.rate)
    }

    pub fn knee(&self) -> &Knee {
        &self.knee
    }

    /// Each rate is decided by the best of three.
    pub fn note(&mut self, outcome: TrialOutcome, figures: Figures) {
        self.knee.points.push(Trial { rate: self.rate, outcome, figures });
        let is_second = self.votes.contains(&outcome);
        self.votes.push(outcome);
        if is_second || self.votes.len() == 3 {
            self.votes.clear();
            self.decide(if is_second { outcome } else { TrialOutcome::GaveOut });
        }
    }

    fn decide(&mut self, outcome: TrialOutcome) {
        let rate = self.rate;
        match (self.step, outcome) {
            (Step::Narrow, TrialOutcome::Held) => {
                self.knee.low = Some(rate);
                self.narrow();
            }
            (Step::Narrow, _) => {
                self.ceiling = Some(rate);
                self.knee.high =
                    (outcome == TrialOutcome::Failed).then_some(rate).or(self.knee.high);
                self.narrow();
            }
            (Step::ConfirmLow(_), TrialOutcome::Held) => match self.knee.high.and(self.ceiling) {
                Some(ceiling) => (self.step, self.rate) = (Step::ConfirmHigh(RESOLUTION), ceiling),
                None => self.end(),
            },
            (Step::ConfirmLow(widening), _) => {
                self.ceiling.get_or_insert(rate);
                self.knee.high =
                    self.knee.high.or((outcome == TrialOutcome::Failed).then_some(rate));
                (self.step, self.rate) =
                    (Step::ConfirmLow(2.0 * widening), tidy(rate / (1.0 + widening)));
                self.knee.low = Some(self.rate).filter(|rate| *rate >= self.floor);
                if self.knee.low.is_none() {
                    self.end();
                }
            }
            (Step::ConfirmHigh(_), TrialOutcome::Failed) => {
                self.knee.high = Some(rate);
                self.end();
            }
            (Step::ConfirmHigh(_), _)
                if rate >= self.max_rate
                    || (outcome == TrialOutcome::GaveOut && Some(rate) >= self.knee.high) =>
            {
                (self.knee.high, self.ceiling) =
                    (None, (outcome == TrialOutcome::GaveOut).then_some(rate));
                self.end();
            }
            (Step::ConfirmHigh(widening), _) => {
                (self.step, self.rate) = (
                    Step::ConfirmHigh(2.0 * widening),
                    tidy(rate * (1.0 + widening)).min(self.max_rate),
                );
            }
            (Step::Done, _) => {}
        }
    }

    fn narrow(&mut self) {
        match (self.knee.low, self.ceiling) {
            (Some(low), None) if low < self.max_rate => self.rate = (2.0 * low).min(self.max_rate),
            (Some(low), Some(ceiling)) if ceiling > low * (1.0 + RESOLUTION) => {
                self.rate = tidy((low * ceiling).sqrt())
            }
            (Some(low), _) => (self.step, self.rate) = (Step::ConfirmLow(RESOLUTION), low),
            (None, _) if self.rate / 2.0 >= self.floor => self.rate /= 2.0,
            (None, _) => self.end(),
        }
    }

    fn end(&mut self) {
        let limit = if self.ceiling.is_some() { Limit::Generator } else { Limit::MaxRate };
        (self.step, self.knee.limited_by) = (Step::Done, self.knee.high.is_none().then_some(limit));
    }
}

/// To three figures, which is far finer than the search.
fn tidy(rate: f64) -> f64 {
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
            Some(Limit::MaxRate) => " (the search reached max_rate)",
            Some(Limit::Generator) => " (the generator gave out first)",
            Some(Limit::Unfinished) => " (not confirmed: the search was cut short)",
        })
    }
}

#[cfg(test)]
mod tests {
    use TrialOutcome::*;

    use super::*;

    fn search(start: f64, max_rate: f64, mut service: impl FnMut(f64) -> TrialOutcome) -> Knee {
        let mut search = Search::new(start, max_rate);
        while let Some(rate) = search.rate() {
            assert!(rate <= max_rate && search.knee.points.len() < 200);
            search.note(service(rate), Figures::default());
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
                && (knee.high, knee.limited_by) == (None, Some(Limit::Generator)),
            "{knee}"
        );
        assert_eq!(search(160.0, 5e4, |_| Failed).to_string(), "below 10 requests a second");
    }

    #[test]
    fn the_bracket_widens_to_hold_the_knee_through_flukes_and_noise() {
        let mut draws = fastrand::Rng::with_seed(6);
        let mut service =
            |rate: f64| holds(draws.f64() > 0.05 && rate <= 1_000.0 * (0.96 + 0.08 * draws.f64()));
        let knees: Vec<_> = (0..1_000).map(|_| search(100.0, 5e4, &mut service)).collect();
        let found =
            knees.iter().filter(|knee| knee.low < Some(1_040.0) && knee.high > Some(960.0)).count();
        assert!(found >= 990, "{found}");
    }
}
