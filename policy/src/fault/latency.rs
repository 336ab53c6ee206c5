//! The parameters of `latency`.

use std::f64::consts::TAU;
use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use super::Direction;
use crate::file::{Problem, Table, Unit};
use crate::show_duration;
use crate::time::nanos;

/// The 99th percentile of the standard normal distribution.
const Z_99: f64 = 2.326_347_874;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latency {
    spread: Spread,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Spread {
    /// Evenly over `delay` ± `jitter`, and never below zero.
    Even { delay: Duration, jitter: Duration },
    /// The shape that real latency tends to have. Its tail is cut at the proxy's `max_latency`.
    LogNormal { p50: Duration, p99: Duration },
}

impl Latency {
    pub(super) const KEYS: &[&str] = &["delay", "jitter", "p50", "p99", "direction"];

    pub fn sample(&self, random: &mut fastrand::Rng) -> Duration {
        match self.spread {
            Spread::Even { delay, jitter } if jitter.is_zero() => delay,
            Spread::Even { delay, jitter } => (delay
                + Duration::from_nanos(random.u64(0..=2 * nanos(jitter))))
            .saturating_sub(jitter),
            Spread::LogNormal { p50, p99 } => {
                let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
                Duration::from_nanos(
                    (nanos(p50) as f64 * p99.div_duration_f64(p50).powf(normal / Z_99)) as u64,
                )
            }
        }
    }

    /// What counts against `max_latency`.
    pub fn longest(&self) -> Duration {
        match self.spread {
            Spread::Even { delay, jitter } => delay + jitter,
            Spread::LogNormal { p99, .. } => p99,
        }
    }

    /// A share of the delays that is sure to be longer than `limit`.
    pub(crate) fn share_over(&self, limit: Duration) -> f64 {
        match self.spread {
            Spread::Even { delay, jitter } if delay.saturating_sub(jitter) > limit => 1.0,
            Spread::Even { delay: middle, .. } | Spread::LogNormal { p50: middle, .. }
                if middle > limit =>
            {
                0.5
            }
            Spread::Even { .. } | Spread::LogNormal { .. } => 0.0,
        }
    }

    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        let length = |key| table.required(key, |node| node.positive_duration(Unit::Millis));
        let has = |key| table.get(key).is_some();
        let spread = if !has("p50") && !has("p99") {
            let jitter =
                table.optional("jitter", |node| node.duration(Unit::Millis))?.unwrap_or_default();
            Spread::Even { delay: length("delay")?, jitter }
        } else if let Some(key) = ["delay", "jitter"].into_iter().find(|key| has(key)) {
            return Err(
                table.problem(key, "give `delay` and `jitter`, or `p50` and `p99`, but not both")
            );
        } else if length("p99")? < length("p50")? {
            return Err(table.problem("p99", "p99 cannot be below p50"));
        } else {
            Spread::LogNormal { p50: length("p50")?, p99: length("p99")? }
        };
        Ok(Self { spread, direction: Direction::read(table)? })
    }

    pub(super) fn to_json(self) -> Value {
        let ((first, a), (second, b)) = match self.spread {
            Spread::Even { delay, jitter } => (("delay", delay), ("jitter", jitter)),
            Spread::LogNormal { p50, p99 } => (("p50", p50), ("p99", p99)),
        };
        json!({ first: show_duration(a), second: show_duration(b), "direction": self.direction.name() })
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.spread {
            Spread::Even { delay, jitter } if jitter.is_zero() => {
                f.write_str(&show_duration(delay))
            }
            Spread::Even { delay, jitter } => {
                write!(f, "{} ± {}", show_duration(delay), show_duration(jitter))
            }
            Spread::LogNormal { p50, p99 } => {
                write!(f, "p50 {} p99 {}", show_duration(p50), show_duration(p99))
            }
        }
    }
}
