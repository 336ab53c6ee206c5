//! `latency`: a request or a response is held, and then passed on.

use std::f64::consts::TAU;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{
    Behavior, Direction, HitSelection, Impact, KindDefinition, KindProperties,
};
use crate::file::{KeyError, Millis, OptionalWrapper, PositiveMillis};
use crate::measure::SuccessRules;
use crate::show_duration;
use crate::time::nanos;

/// The 99th percentile of a normal distribution with mean 0 and deviation 1.
const Z_99: f64 = 2.326_347_874;

/// When the fault ends, what it holds is released at once, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latency {
    distribution: Distribution,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Distribution {
    /// Delays spread evenly over `delay` ± `jitter`, and are never below zero.
    Uniform { delay: Duration, jitter: Duration },
    /// Real latency tends to have this shape. Its tail is cut at the proxy's `max_latency`.
    LogNormal { p50: Duration, p99: Duration },
}

impl Latency {
    /// Draws one delay.
    pub fn sample(&self, random: &mut fastrand::Rng) -> Duration {
        match self.distribution {
            Distribution::Uniform { delay, jitter } if jitter.is_zero() => delay,
            Distribution::Uniform { delay, jitter } => {
                let offset = Duration::from_nanos(random.u64(0..=2 * nanos(jitter)));
                (delay + offset).saturating_sub(jitter)
            }
            Distribution::LogNormal { p50, p99 } => {
                // The Box-Muller transform turns two uniform draws into a normal one.
                let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
                let normal = radius * (TAU * random.f64()).cos();
                let factor = p99.div_duration_f64(p50).powf(normal / Z_99);
                Duration::from_nanos((nanos(p50) as f64 * factor) as u64)
            }
        }
    }

    /// The middle of the distribution.
    pub fn typical(&self) -> Duration {
        match self.distribution {
            Distribution::Uniform { delay: typical, .. }
            | Distribution::LogNormal { p50: typical, .. } => typical,
        }
    }

    /// Every delay is `factor` times as long.
    pub fn scaled(self, factor: f64) -> Self {
        let scale = |length: Duration| length.mul_f64(factor);
        let distribution = match self.distribution {
            Distribution::Uniform { delay, jitter } => {
                Distribution::Uniform { delay: scale(delay), jitter: scale(jitter) }
            }
            Distribution::LogNormal { p50, p99 } => {
                Distribution::LogNormal { p50: scale(p50), p99: scale(p99) }
            }
        };
        Self { distribution, ..self }
    }

    /// The delay that counts against `max_latency`.
    pub fn longest(&self) -> Duration {
        match self.distribution {
            Distribution::Uniform { delay, jitter } => delay + jitter,
            Distribution::LogNormal { p99, .. } => p99,
        }
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(in crate::fault) struct RawLatency {
    /// How long it is held
    delay: Option<PositiveMillis>,
    /// Spreads the delay evenly either way
    jitter: Option<Millis>,
    /// The median, in place of a delay
    p50: Option<PositiveMillis>,
    /// The 99th percentile
    p99: Option<PositiveMillis>,
    /// Which way it acts
    direction: Direction,
}

impl RawLatency {
    fn into_distribution(self) -> Result<Distribution, KeyError> {
        if self.p50.is_none() && self.p99.is_none() {
            let delay = self.delay.inner().ok_or(KeyError::missing("delay"))?;
            return Ok(Distribution::Uniform {
                delay,
                jitter: self.jitter.inner_or(Duration::ZERO),
            });
        }
        if self.delay.is_some() || self.jitter.is_some() {
            let key = if self.delay.is_some() { "delay" } else { "jitter" };
            let message = "give `delay` and `jitter`, or `p50` and `p99`, but not both";
            return Err(KeyError::at(key, message));
        }
        let p50 = self.p50.inner().ok_or(KeyError::missing("p50"))?;
        let p99 = self.p99.inner().ok_or(KeyError::missing("p99"))?;
        if p99 < p50 {
            return Err(KeyError::at("p99", "p99 cannot be below p50"));
        }
        Ok(Distribution::LogNormal { p50, p99 })
    }
}

impl KindDefinition for Latency {
    type Raw = RawLatency;

    const PROPERTIES: KindProperties =
        KindProperties::new("latency", "held, then passed on", 1, HitSelection::Independent);

    fn from_raw(raw: RawLatency) -> Result<Self, KeyError> {
        Ok(Self { direction: raw.direction, distribution: raw.into_distribution()? })
    }

    fn to_raw(&self) -> RawLatency {
        let mut raw = RawLatency { direction: self.direction, ..RawLatency::default() };
        match self.distribution {
            Distribution::Uniform { delay, jitter } => {
                raw.delay = Some(PositiveMillis(delay));
                raw.jitter = Some(Millis(jitter));
            }
            Distribution::LogNormal { p50, p99 } => {
                raw.p50 = Some(PositiveMillis(p50));
                raw.p99 = Some(PositiveMillis(p99));
            }
        }
        raw
    }
}

impl Behavior for Latency {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::Delays
    }

    fn describe(&self) -> Option<String> {
        Some(match self.distribution {
            Distribution::Uniform { delay, jitter } if jitter.is_zero() => show_duration(delay),
            Distribution::Uniform { delay, jitter } => {
                format!("{} ± {}", show_duration(delay), show_duration(jitter))
            }
            Distribution::LogNormal { p50, p99 } => {
                format!("p50 {} p99 {}", show_duration(p50), show_duration(p99))
            }
        })
    }

    fn slows(&self) -> Option<Direction> {
        Some(self.direction)
    }

    fn sample_delay(&self, random: &mut fastrand::Rng) -> Option<Duration> {
        Some(self.sample(random))
    }

    fn longest_delay(&self) -> Duration {
        self.longest()
    }

    fn share_delayed_beyond(&self, limit: Duration) -> f64 {
        let (shortest, median) = match self.distribution {
            Distribution::Uniform { delay, jitter } => (delay.saturating_sub(jitter), delay),
            Distribution::LogNormal { p50, .. } => (Duration::ZERO, p50),
        };
        if shortest > limit {
            1.0
        } else if median > limit {
            0.5
        } else {
            0.0
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::describe;

    #[test]
    fn it_takes_a_delay_or_percentiles_but_not_both() {
        let latency = |keys: &str| describe(&format!("kind = 'latency', {keys}"));
        assert_eq!(latency("delay = '1s', jitter = '5ms'").unwrap(), "latency 1s ± 5ms");
        assert_eq!(latency("p50 = '1ms', p99 = '9ms'").unwrap(), "latency p50 1ms p99 9ms");
        assert!(latency("delay = '1s', p99 = '2s'").unwrap_err().contains("not both"));
        assert!(latency("p50 = '2s', p99 = '1s'").unwrap_err().contains("below p50"));
    }
}
