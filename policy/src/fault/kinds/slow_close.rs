//! `slow_close`: the end of a TCP stream is passed on late.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{
    Behavior, Direction, HitSelection, Impact, KindDefinition, KindProperties, is_byte_stream,
};
use crate::file::{KeyError, PositiveMillis};
use crate::measure::SuccessRules;
use crate::show_duration;

/// When the fault ends, a close that it holds is passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlowClose {
    pub delay: Duration,
    pub direction: Direction,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::fault) struct RawSlowClose {
    /// How long the close is held
    delay: PositiveMillis,
    /// Which way it acts
    #[serde(default)]
    direction: Direction,
}

impl KindDefinition for SlowClose {
    type Raw = RawSlowClose;

    const PROPERTIES: KindProperties = KindProperties {
        works_on: is_byte_stream,
        ..KindProperties::new(
            "slow_close",
            "the close is passed on late",
            1,
            HitSelection::Independent,
        )
    };

    fn from_raw(raw: RawSlowClose) -> Result<Self, KeyError> {
        Ok(Self { delay: raw.delay.0, direction: raw.direction })
    }

    fn to_raw(&self) -> RawSlowClose {
        RawSlowClose { delay: PositiveMillis(self.delay), direction: self.direction }
    }
}

impl Behavior for SlowClose {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::Harmless
    }

    fn describe(&self) -> Option<String> {
        Some(show_duration(self.delay))
    }

    fn direction(&self) -> Option<Direction> {
        Some(self.direction)
    }

    fn longest_delay(&self) -> Duration {
        self.delay
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn its_delay_counts_against_max_latency() {
        let keys = "kind = 'slow_close', delay = '3s', direction = 'request'";
        assert_eq!(describe(keys).unwrap(), "slow_close 3s on requests");
        assert!(admit(keys, "tcp").unwrap_err().contains("over max_latency"));
    }
}
