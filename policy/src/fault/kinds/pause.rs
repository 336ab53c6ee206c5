//! `pause`: a TCP stream's bytes are held until the fault ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{
    Behavior, Direction, HitSelection, Impact, KindDefinition, KindProperties, is_byte_stream,
};
use crate::file::KeyError;
use crate::measure::SuccessRules;

/// It may hold bytes for longer than `max_latency`, so it counts as breaking the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Pause {
    /// Which way it acts
    pub direction: Direction,
}

impl KindDefinition for Pause {
    type Raw = Self;

    const PROPERTIES: KindProperties = KindProperties {
        works_on: is_byte_stream,
        ..KindProperties::new(
            "pause",
            "bytes are held until the fault ends",
            2,
            HitSelection::PerDirection,
        )
    };

    fn from_raw(raw: Self) -> Result<Self, KeyError> {
        Ok(raw)
    }

    fn to_raw(&self) -> Self {
        *self
    }
}

impl Behavior for Pause {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::SlowsBySize
    }

    fn direction(&self) -> Option<Direction> {
        Some(self.direction)
    }
}
