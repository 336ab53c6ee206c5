//! `throttle`: bytes pass at a limited rate.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{
    Behavior, Direction, HitSelection, Impact, KindDefinition, KindProperties,
};
use crate::file::{Integer, KeyError};
use crate::measure::SuccessRules;
use crate::policy_file::Bounds;
use crate::protocol::Protocol;

/// When the fault ends, the remaining bytes pass at full speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Throttle {
    pub bytes_per_second: u64,
    /// Whether all of the proxy's connections share the rate, rather than each having it.
    pub per_proxy: bool,
    pub direction: Direction,
}

impl Throttle {
    /// The lowest rate for a `tcp` connection, where no end of an exchange lifts the throttle.
    pub const TCP_FLOOR: u64 = 1_000;
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::fault) struct RawThrottle {
    /// The rate
    bytes_per_second: Integer<u64, 1, 100_000_000_000>,
    /// Who has that rate
    #[serde(default)]
    per: RateScope,
    /// Which way it acts
    #[serde(default)]
    direction: Direction,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum RateScope {
    #[default]
    Connection,
    Proxy,
}

impl KindDefinition for Throttle {
    type Raw = RawThrottle;

    const PROPERTIES: KindProperties =
        KindProperties::new("throttle", "a slow stream", 1, HitSelection::Independent);

    fn from_raw(raw: RawThrottle) -> Result<Self, KeyError> {
        Ok(Self {
            bytes_per_second: raw.bytes_per_second.0,
            per_proxy: raw.per == RateScope::Proxy,
            direction: raw.direction,
        })
    }

    fn to_raw(&self) -> RawThrottle {
        RawThrottle {
            bytes_per_second: Integer(self.bytes_per_second),
            per: if self.per_proxy { RateScope::Proxy } else { RateScope::Connection },
            direction: self.direction,
        }
    }
}

impl Behavior for Throttle {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::SlowsBySize
    }

    fn describe(&self) -> Option<String> {
        Some(format!("{} B/s", self.bytes_per_second))
    }

    fn admit(&self, protocol: Protocol, _: &Bounds) -> Result<(), String> {
        if !protocol.has_requests() && self.bytes_per_second < Self::TCP_FLOOR {
            let (name, floor) = (protocol.name(), Self::TCP_FLOOR);
            return Err(format!("on {name} a throttle passes at least {floor} bytes a second"));
        }
        Ok(())
    }

    fn slows(&self) -> Option<Direction> {
        Some(self.direction)
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn only_tcp_has_a_lowest_rate() {
        let keys = "kind = 'throttle', bytes_per_second = 999, per = 'proxy'";
        assert_eq!(describe(keys).unwrap(), "throttle 999 B/s");
        assert_eq!(admit(keys, "http"), Ok(()));
        assert!(admit(keys, "tcp").unwrap_err().contains("at least 1000"));
    }
}
