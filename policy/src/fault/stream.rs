//! The parameters of the kinds that act on a TCP stream alone.

use std::time::Duration;

use serde_json::{Value, json};

use super::Direction;
use crate::file::{Node, Problem, Table, Unit};
use crate::{Share, show_duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blackhole {
    /// These still pass.
    pub after_bytes: u64,
    /// How long the rest is discarded before the connection is closed.
    pub delay: Duration,
    /// The delay starts with the first byte that is discarded, so an idle connection is left alone.
    pub on_data: bool,
    pub reset: bool,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlowClose {
    pub delay: Duration,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PacketLoss {
    pub loss_rate: Share,
    /// Added to the rate right after a loss.
    pub correlation: Share,
    pub direction: Direction,
}

impl Blackhole {
    pub(super) const KEYS: &[&str] = &["after_bytes", "delay", "on_data", "reset", "direction"];

    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        Ok(Self {
            after_bytes: super::after_bytes(table)?,
            delay: table.optional("delay", |node| node.duration(Unit::Millis))?.unwrap_or_default(),
            on_data: table.optional("on_data", Node::flag)?.unwrap_or(false),
            reset: table.optional("reset", Node::flag)?.unwrap_or(false),
            direction: Direction::read(table)?,
        })
    }

    pub(super) fn to_json(self) -> Value {
        let Self { after_bytes, delay, on_data, reset, direction } = self;
        json!({ "after_bytes": after_bytes, "delay": show_duration(delay), "on_data": on_data, "reset": reset, "direction": direction.name() })
    }
}

impl SlowClose {
    pub(super) const KEYS: &[&str] = &["delay", "direction"];

    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        Ok(Self {
            delay: table.required("delay", |node| node.positive_duration(Unit::Millis))?,
            direction: Direction::read(table)?,
        })
    }

    pub(super) fn to_json(self) -> Value {
        json!({ "delay": show_duration(self.delay), "direction": self.direction.name() })
    }
}

impl PacketLoss {
    pub(super) const KEYS: &[&str] = &["loss_rate", "correlation", "direction"];

    pub fn loses(&self, has_just_lost: bool, random: &mut fastrand::Rng) -> bool {
        random.u32(..Share::MILLION)
            < self.loss_rate.ppm() + if has_just_lost { self.correlation.ppm() } else { 0 }
    }

    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        Ok(Self {
            loss_rate: table.required("loss_rate", Node::share)?,
            correlation: table.optional("correlation", Node::share)?.unwrap_or(Share::ALL.rest()),
            direction: Direction::read(table)?,
        })
    }

    pub(super) fn to_json(self) -> Value {
        json!({ "loss_rate": self.loss_rate.fraction(), "correlation": self.correlation.fraction(), "direction": self.direction.name() })
    }
}
