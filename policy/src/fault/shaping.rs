//! The parameters of `throttle` and `slice`.

use std::time::Duration;

use serde_json::{Value, json};

use super::Direction;
use crate::file::{Problem, Table, Unit};
use crate::show_duration;

const SHORTEST_GAP: Duration = Duration::from_micros(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Throttle {
    pub bytes_per_second: u64,
    /// All of the proxy's connections share the rate, rather than each having it.
    pub per_proxy: bool,
    pub direction: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slice {
    pub bytes: usize,
    pub gap: Duration,
    pub direction: Direction,
}

impl Throttle {
    /// No `tcp` connection is held below this, since no exchange there ends the throttling.
    pub const TCP_FLOOR: u64 = 1_000;
    pub(super) const KEYS: &[&str] = &["bytes_per_second", "per", "direction"];

    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        let per = [("connection", false), ("proxy", true)];
        Ok(Self {
            bytes_per_second: table
                .required("bytes_per_second", |node| node.integer(1..=100_000_000_000))?,
            per_proxy: table.optional("per", |node| node.choice(&per))?.unwrap_or(false),
            direction: Direction::read(table)?,
        })
    }

    pub(super) fn to_json(self) -> Value {
        let per = if self.per_proxy { "proxy" } else { "connection" };
        json!({ "bytes_per_second": self.bytes_per_second, "per": per, "direction": self.direction.name() })
    }
}

impl Slice {
    pub(super) const KEYS: &[&str] = &["bytes", "gap", "direction"];

    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        let gap = table
            .optional("gap", |node| node.duration(Unit::Millis))?
            .unwrap_or(Duration::from_millis(1));
        if gap < SHORTEST_GAP {
            return Err(table
                .problem("gap", "pieces with no gap would run together; the least is \"10us\""));
        }
        Ok(Self {
            bytes: table.required("bytes", |node| node.integer(1..=1 << 30))?,
            gap,
            direction: Direction::read(table)?,
        })
    }

    pub(super) fn to_json(self) -> Value {
        json!({ "bytes": self.bytes, "gap": show_duration(self.gap), "direction": self.direction.name() })
    }
}
