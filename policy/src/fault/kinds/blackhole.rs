//! `blackhole`: a TCP stream's bytes are discarded for a while, and then the connection is closed.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{
    Behavior, ByteOffset, Direction, HitSelection, Impact, KindDefinition, KindProperties,
    admit_pause, is_byte_stream,
};
use crate::file::{Integer, KeyError, Millis, OptionalWrapper};
use crate::measure::SuccessRules;
use crate::policy_file::Bounds;
use crate::protocol::Protocol;
use crate::show_duration;

/// When the fault ends, a connection that has lost bytes is closed at once, and the others go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blackhole {
    /// This many bytes pass before the discarding starts.
    pub after_bytes: u64,
    /// How long bytes are discarded before the connection is closed.
    pub delay: Duration,
    /// Whether the delay starts with the first discarded byte, which leaves an idle connection alone.
    pub on_data: bool,
    pub reset: bool,
    pub direction: Direction,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(in crate::fault) struct RawBlackhole {
    /// This many bytes still pass
    after_bytes: Option<ByteOffset>,
    /// How long bytes are discarded before the connection is closed
    delay: Option<Millis>,
    /// The delay starts with the first byte that is discarded
    on_data: bool,
    /// End with a reset
    reset: bool,
    /// Which way it acts
    direction: Direction,
}

impl KindDefinition for Blackhole {
    type Raw = RawBlackhole;

    const PROPERTIES: KindProperties = KindProperties {
        works_on: is_byte_stream,
        ..KindProperties::new(
            "blackhole",
            "bytes are discarded, and then the connection is closed",
            2,
            HitSelection::PerDirection,
        )
    };

    fn from_raw(raw: RawBlackhole) -> Result<Self, KeyError> {
        Ok(Self {
            after_bytes: raw.after_bytes.inner_or(0),
            delay: raw.delay.inner_or(Duration::ZERO),
            on_data: raw.on_data,
            reset: raw.reset,
            direction: raw.direction,
        })
    }

    fn to_raw(&self) -> RawBlackhole {
        RawBlackhole {
            after_bytes: Some(Integer(self.after_bytes)),
            delay: Some(Millis(self.delay)),
            on_data: self.on_data,
            reset: self.reset,
            direction: self.direction,
        }
    }
}

impl Behavior for Blackhole {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::MayFail
    }

    fn describe(&self) -> Option<String> {
        let ending = if self.reset { "reset" } else { "closed" };
        Some(format!("after {} B, {ending} in {}", self.after_bytes, show_duration(self.delay)))
    }

    fn admit(&self, _: Protocol, bounds: &Bounds) -> Result<(), String> {
        admit_pause("delay", self.delay, bounds)
    }

    fn direction(&self) -> Option<Direction> {
        Some(self.direction)
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn its_delay_stays_within_max_latency() {
        let keys = "kind = 'blackhole', after_bytes = 5, delay = '3s', reset = true";
        assert_eq!(describe(keys).unwrap(), "blackhole after 5 B, reset in 3s");
        assert!(admit(keys, "tcp").unwrap_err().contains("delay 3s is over max_latency"));
    }
}
