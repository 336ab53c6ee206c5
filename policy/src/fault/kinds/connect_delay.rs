//! `connect_delay`: new connections take longer to be established.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{Behavior, HitSelection, Impact, KindDefinition, KindProperties};
use crate::file::{KeyError, PositiveMillis};
use crate::measure::SuccessRules;
use crate::show_duration;

/// The client's SYN is dropped until `delay` has passed. This fault holds no bytes. When it ends, a
/// client that is waiting connects with its next SYN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectDelay {
    pub delay: Duration,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::fault) struct RawConnectDelay {
    /// How much longer connecting takes
    delay: PositiveMillis,
}

impl KindDefinition for ConnectDelay {
    type Raw = RawConnectDelay;

    const PROPERTIES: KindProperties = KindProperties::new(
        "connect_delay",
        "new connections take longer to be established",
        2,
        HitSelection::WholeProxy,
    );

    fn from_raw(raw: RawConnectDelay) -> Result<Self, KeyError> {
        Ok(Self { delay: raw.delay.0 })
    }

    fn to_raw(&self) -> RawConnectDelay {
        RawConnectDelay { delay: PositiveMillis(self.delay) }
    }
}

impl Behavior for ConnectDelay {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::HiddenFromProxy
    }

    fn describe(&self) -> Option<String> {
        Some(show_duration(self.delay))
    }

    /// TCP sends a SYN again only after whole seconds.
    fn longest_delay(&self) -> Duration {
        Duration::from_secs(self.delay.as_secs_f64().ceil() as u64)
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn its_whole_seconds_count_against_max_latency() {
        assert_eq!(describe("kind = 'connect_delay', delay = '2s'").unwrap(), "connect_delay 2s");
        assert_eq!(admit("kind = 'connect_delay', delay = '2s'", "tcp"), Ok(()));
        assert!(admit("kind = 'connect_delay', delay = '2.1s'", "tcp").unwrap_err().contains("3s"));
    }
}
