//! `stale`: a read gets the response that the same read got earlier.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{Behavior, HitSelection, Impact, KindDefinition, KindProperties};
use crate::file::{KeyError, OptionalWrapper, PositiveSeconds};
use crate::measure::SuccessRules;
use crate::protocol::Protocol;
use crate::show_duration;

const DEFAULT_AGE: Duration = Duration::from_secs(60);

/// Responses are kept only while the fault is live, and are forgotten when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stale {
    pub age: Duration,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::fault) struct RawStale {
    /// How old an answer may be
    age: Option<PositiveSeconds>,
}

impl KindDefinition for Stale {
    type Raw = RawStale;

    const PROPERTIES: KindProperties = KindProperties {
        works_on: |protocol| matches!(protocol, Protocol::Http | Protocol::Http2),
        ..KindProperties::new(
            "stale",
            "a GET gets the answer that the same caller got earlier",
            2,
            HitSelection::Exclusive,
        )
    };

    fn from_raw(raw: RawStale) -> Result<Self, KeyError> {
        Ok(Self { age: raw.age.inner_or(DEFAULT_AGE) })
    }

    fn to_raw(&self) -> RawStale {
        RawStale { age: Some(PositiveSeconds(self.age)) }
    }
}

impl Behavior for Stale {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::Misleads
    }

    fn describe(&self) -> Option<String> {
        Some(format!("by up to {}", show_duration(self.age)))
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn it_works_where_a_read_can_be_told() {
        assert_eq!(describe("kind = 'stale', age = '5s'").unwrap(), "stale by up to 5s");
        assert_eq!(admit("kind = 'stale'", "http2"), Ok(()));
        assert!(
            admit("kind = 'stale', match.method = 'POST'", "http")
                .unwrap_err()
                .contains("only on GET")
        );
        assert!(admit("kind = 'stale'", "grpc").unwrap_err().contains("no meaning"));
    }
}
