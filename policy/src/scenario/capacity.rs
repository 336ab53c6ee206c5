//! A scenario's `[capacity]`: the search for the rate at which the objective stops holding.

use std::time::Duration;

use serde_json::{Value, json};

use super::pace::RATES;
use crate::file::{Node, Problem, Unit};
use crate::show_duration;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capacity {
    /// `None` stands for the policy's.
    pub max_rate: Option<f64>,
    /// A knee below this fails the run.
    pub at_least: Option<f64>,
    /// From a trial's last answer to the next trial.
    pub rest: Duration,
    /// No trial goes on past this.
    pub max_duration: Duration,
}

impl Capacity {
    /// The objective's `window` unless it has one. A search takes some thirty trials of that length.
    pub(super) const TRIAL: Duration = Duration::from_secs(5);

    pub(super) fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&["max_rate", "at_least", "rest", "max_duration"])?;
        let rate = |key| table.optional(key, |node| node.number(RATES));
        Ok(Self {
            max_rate: rate("max_rate")?,
            at_least: rate("at_least")?,
            rest: table
                .optional("rest", |node| node.duration(Unit::Seconds))?
                .unwrap_or(Duration::from_secs(2)),
            max_duration: table
                .optional("max_duration", |node| node.positive_duration(Unit::Seconds))?
                .unwrap_or(Duration::from_secs(600)),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        json!({ "max_rate": self.max_rate, "at_least": self.at_least, "rest": show_duration(self.rest), "max_duration": show_duration(self.max_duration) })
    }
}
