//! A scenario's `[capacity]`: the search for the rate, or the size of a fault, at which the objective
//! stops holding.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::{Effect, Fault};
use crate::file::{
    KeyError, OptionalWrapper, PositiveMillis, PositiveSeconds, RATES, Rate, Seconds, UnderKey,
    Value, deserialize, parse_share,
};
use crate::{Share, show_duration};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capacity {
    pub varied: Varied,
    /// `None` stands for the policy's `max_rate`.
    pub max_rate: Option<f64>,
    /// A knee below this level fails the run.
    pub at_least: Option<f64>,
    /// The pause from a trial's last response to the next trial.
    pub rest: Duration,
    /// No trial goes on past this.
    pub max_duration: Duration,
}

/// What differs from trial to trial. Its level is a rate a second, a delay in milliseconds, or a share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Varied {
    Rate,
    Delay,
    Share,
}

impl Capacity {
    /// A trial lasts one window of the objective, and a search takes about thirty trials.
    pub(super) const DEFAULT_TRIAL_LENGTH: Duration = Duration::from_secs(5);
}

impl Varied {
    /// The fault's own level, which a search never exceeds.
    pub fn level_of(self, fault: &Fault) -> f64 {
        match (self, &fault.effect) {
            (Self::Delay, Effect::Latency(latency)) => latency.typical().as_secs_f64() * 1e3,
            _ => fault.share.fraction(),
        }
    }

    /// The fault at a lower level. A delay's spread shrinks with it.
    pub fn fault_at(self, fault: &Fault, level: f64) -> Fault {
        let (mut lowered, factor) = (fault.clone(), (level / self.level_of(fault)).min(1.0));
        match (self, &mut lowered.effect) {
            (Self::Delay, Effect::Latency(latency)) => *latency = latency.scaled(factor),
            _ => {
                lowered.share =
                    Share::from_fraction(fault.share.fraction() * factor).unwrap_or(Share::NONE)
            }
        }
        lowered
    }

    fn parse_level(self, value: &Value) -> Result<f64, String> {
        match self {
            Self::Rate => value.number(RATES),
            Self::Delay => deserialize(value)
                .map(|PositiveMillis(delay)| delay.as_nanos() as f64 / 1e6)
                .map_err(|error| error.to_string()),
            Self::Share => parse_share(value).map(Share::fraction),
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RawCapacity {
    /// By default the rate, or with a fault its delay or else its share
    vary: Option<Varied>,
    /// Never offer more
    max_rate: Option<Rate>,
    /// Fail if the knee is below this rate, delay or share
    at_least: Option<Value>,
    /// Between trials
    rest: Option<Seconds>,
    /// For the whole search
    max_duration: Option<PositiveSeconds>,
}

impl RawCapacity {
    pub fn validate(self, faults: &[Fault]) -> Result<Capacity, KeyError> {
        let implied = match faults.first().map(|fault| &fault.effect) {
            None => Varied::Rate,
            Some(Effect::Latency(_)) => Varied::Delay,
            Some(_) => Varied::Share,
        };
        let varied = self.vary.unwrap_or(implied);
        if varied != implied && (varied, implied) != (Varied::Share, Varied::Delay) {
            return Err(KeyError::at(
                "vary",
                "a rate is varied without a fault, a delay with a latency fault, and a share with any fault",
            ));
        }
        if varied != Varied::Rate && self.max_rate.is_some() {
            return Err(KeyError::at("max_rate", "a search for a fault keeps the load's rate"));
        }
        Ok(Capacity {
            varied,
            max_rate: self.max_rate.inner(),
            at_least: self
                .at_least
                .map(|value| varied.parse_level(&value))
                .transpose()
                .under("at_least")?,
            rest: self.rest.inner_or(Duration::from_secs(2)),
            max_duration: self.max_duration.inner_or(Duration::from_secs(600)),
        })
    }
}

impl From<&Capacity> for RawCapacity {
    fn from(capacity: &Capacity) -> Self {
        let level = |level: f64| match capacity.varied {
            Varied::Delay => {
                Value::Text(show_duration(Duration::from_nanos((level * 1e6).round() as u64)))
            }
            Varied::Rate | Varied::Share => Value::Float(level),
        };
        Self {
            vary: (capacity.varied != Varied::Rate).then_some(capacity.varied),
            max_rate: capacity.max_rate.map(Rate),
            at_least: capacity.at_least.map(level),
            rest: Some(Seconds(capacity.rest)),
            max_duration: Some(PositiveSeconds(capacity.max_duration)),
        }
    }
}
