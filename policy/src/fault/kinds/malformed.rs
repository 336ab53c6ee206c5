//! `malformed`: the response keeps its head, and gets a body that does not parse.

use crate::fault::definition::{
    Behavior, HitSelection, Impact, KindDefinition, KindProperties, NoParameters,
};
use crate::file::KeyError;
use crate::measure::SuccessRules;
use crate::protocol::Protocol;

/// When the fault ends, a body that is being discarded is replaced at once, and later ones pass.
pub(super) struct Malformed;

impl KindDefinition for Malformed {
    type Raw = NoParameters;

    const PROPERTIES: KindProperties = KindProperties {
        works_on: Protocol::is_http,
        ..KindProperties::new(
            "malformed",
            "a well-framed answer whose body does not parse",
            2,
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

impl Behavior for Malformed {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::Corrupts
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn it_works_only_on_http() {
        assert_eq!(describe("kind = 'malformed'").unwrap(), "malformed");
        assert_eq!(admit("kind = 'malformed'", "grpc"), Ok(()));
        assert!(admit("kind = 'malformed'", "redis").unwrap_err().contains("no meaning on redis"));
    }
}
