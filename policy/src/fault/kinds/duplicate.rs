//! `duplicate`: the upstream gets the request a second time, or a consumer gets its message again.

use crate::fault::definition::{
    Behavior, HitSelection, Impact, KindDefinition, KindProperties, NoParameters,
};
use crate::file::KeyError;
use crate::measure::SuccessRules;

/// A copy that is still held when the fault ends is never sent.
pub(super) struct Duplicate;

impl KindDefinition for Duplicate {
    type Raw = NoParameters;

    const PROPERTIES: KindProperties = KindProperties {
        works_on: |protocol| protocol.is_http() || protocol.is_broker(),
        ..KindProperties::new(
            "duplicate",
            "a request, or a broker's message, arrives a second time",
            3,
            HitSelection::Exclusive,
        )
    };

    fn from_raw(_: NoParameters) -> Result<Self, KeyError> {
        Ok(Self)
    }

    fn to_raw(&self) -> NoParameters {
        NoParameters {}
    }
}

impl Behavior for Duplicate {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::Harmless
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn it_works_only_on_http_and_on_brokers() {
        assert_eq!(describe("kind = 'duplicate'").unwrap(), "duplicate");
        assert_eq!(admit("kind = 'duplicate'", "grpc"), Ok(()));
        assert_eq!(admit("kind = 'duplicate'", "amqp"), Ok(()));
        assert!(admit("kind = 'duplicate'", "redis").unwrap_err().contains("no meaning on redis"));
    }
}
