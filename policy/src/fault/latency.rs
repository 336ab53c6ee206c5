//! The parameters of `latency`.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use crate::file::{Problem, Table, Unit};
use crate::show_duration;
use crate::time::nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latency {
    pub delay: Duration,
    pub jitter: Duration,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the caller to the upstream.
    Request,
    /// From the upstream to the caller.
    Answer,
}

impl Latency {
    pub(super) const KEYS: &[&str] = &["delay", "jitter", "direction"];

    /// One delay, spread evenly over `delay` ± `jitter` and never below zero.
    pub fn sample(&self, random: &mut fastrand::Rng) -> Duration {
        if self.jitter.is_zero() {
            return self.delay;
        }
        let offset = Duration::from_nanos(random.u64(0..=2 * nanos(self.jitter)));
        (self.delay + offset).saturating_sub(self.jitter)
    }

    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        let directions = [("answer", Direction::Answer), ("request", Direction::Request)];
        Ok(Self {
            delay: table.required("delay", |node| node.positive_duration(Unit::Millis))?,
            jitter: table
                .optional("jitter", |node| node.duration(Unit::Millis))?
                .unwrap_or_default(),
            direction: table
                .optional("direction", |node| node.choice(&directions))?
                .unwrap_or(Direction::Answer),
        })
    }

    pub(super) fn to_json(self) -> Value {
        let direction = match self.direction {
            Direction::Request => "request",
            Direction::Answer => "answer",
        };
        json!({ "delay": show_duration(self.delay), "jitter": show_duration(self.jitter), "direction": direction })
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&show_duration(self.delay))?;
        if !self.jitter.is_zero() {
            write!(f, " ± {}", show_duration(self.jitter))?;
        }
        if self.direction == Direction::Request {
            f.write_str(" on requests")?;
        }
        Ok(())
    }
}
