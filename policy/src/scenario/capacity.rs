//! A scenario's `[capacity]`: the search for the rate at which the objective stops holding.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::file::{OptionalWrapper, PositiveSeconds, Rate, Seconds};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capacity {
    /// `None` stands for the policy's `max_rate`.
    pub max_rate: Option<f64>,
    /// A knee below this fails the run.
    pub at_least: Option<f64>,
    /// The pause from a trial's last response to the next trial.
    pub rest: Duration,
    /// No trial goes on past this.
    pub max_duration: Duration,
}

impl Capacity {
    /// A trial lasts one window of the objective, and a search takes about thirty trials.
    pub(super) const DEFAULT_TRIAL_LENGTH: Duration = Duration::from_secs(5);
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RawCapacity {
    /// Never offer more
    max_rate: Option<Rate>,
    /// Fail if the knee is below this
    at_least: Option<Rate>,
    /// Between trials
    rest: Option<Seconds>,
    /// For the whole search
    max_duration: Option<PositiveSeconds>,
}

impl From<RawCapacity> for Capacity {
    fn from(raw: RawCapacity) -> Self {
        Self {
            max_rate: raw.max_rate.inner(),
            at_least: raw.at_least.inner(),
            rest: raw.rest.inner_or(Duration::from_secs(2)),
            max_duration: raw.max_duration.inner_or(Duration::from_secs(600)),
        }
    }
}

impl From<&Capacity> for RawCapacity {
    fn from(capacity: &Capacity) -> Self {
        Self {
            max_rate: capacity.max_rate.map(Rate),
            at_least: capacity.at_least.map(Rate),
            rest: Some(Seconds(capacity.rest)),
            max_duration: Some(PositiveSeconds(capacity.max_duration)),
        }
    }
}
