//! `slice`: bytes are delivered in small pieces, with a pause between them.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{
    Behavior, Direction, HitSelection, Impact, KindDefinition, KindProperties, admit_pause,
};
use crate::file::{Integer, KeyError, Millis, OptionalWrapper};
use crate::measure::SuccessRules;
use crate::policy_file::Bounds;
use crate::protocol::Protocol;
use crate::show_duration;

const SHORTEST_GAP: Duration = Duration::from_micros(10);

/// When the fault ends, the remaining bytes pass in one piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slice {
    pub bytes: usize,
    /// A piece is up to this much larger or smaller.
    pub variation: usize,
    pub gap: Duration,
    pub direction: Direction,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::fault) struct RawSlice {
    /// The size of a piece
    bytes: Integer<usize, 1, { 1 << 30 }>,
    /// A piece is up to this many bytes larger or smaller
    variation: Option<Integer<usize, 0, { 1 << 30 }>>,
    /// The pause between pieces
    gap: Option<Millis>,
    /// Which way it acts
    #[serde(default)]
    direction: Direction,
}

impl KindDefinition for Slice {
    type Raw = RawSlice;

    const PROPERTIES: KindProperties =
        KindProperties::new("slice", "delivered in small pieces", 1, HitSelection::Independent);

    fn from_raw(raw: RawSlice) -> Result<Self, KeyError> {
        let gap = raw.gap.inner_or(Duration::from_millis(1));
        if gap < SHORTEST_GAP {
            let message = "pieces with no gap would run together; the least is \"10us\"";
            return Err(KeyError::at("gap", message));
        }
        let variation = raw.variation.inner_or(0);
        if variation > raw.bytes.0 {
            return Err(KeyError::at("variation", "this is at most `bytes`"));
        }
        Ok(Self { bytes: raw.bytes.0, gap, variation, direction: raw.direction })
    }

    fn to_raw(&self) -> RawSlice {
        RawSlice {
            bytes: Integer(self.bytes),
            variation: (self.variation > 0).then_some(Integer(self.variation)),
            gap: Some(Millis(self.gap)),
            direction: self.direction,
        }
    }
}

impl Behavior for Slice {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::SlowsBySize
    }

    fn describe(&self) -> Option<String> {
        let variation =
            if self.variation > 0 { format!(" ± {}", self.variation) } else { String::new() };
        Some(format!("{}{variation} B every {}", self.bytes, show_duration(self.gap)))
    }

    fn admit(&self, _: Protocol, bounds: &Bounds) -> Result<(), String> {
        admit_pause("gap", self.gap, bounds)
    }

    fn slows(&self) -> Option<Direction> {
        Some(self.direction)
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn the_gap_is_bounded_both_ways() {
        assert_eq!(describe("kind = 'slice', bytes = 3").unwrap(), "slice 3 B every 1ms");
        assert!(describe("kind = 'slice', bytes = 3, gap = '9us'").unwrap_err().contains("10us"));
        let refusal = admit("kind = 'slice', bytes = 3, gap = '3s'", "http").unwrap_err();
        assert!(refusal.ends_with("gap 3s is over max_latency, 2s"), "{refusal}");
    }
}
