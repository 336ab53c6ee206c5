//! `drop`: the client is cut off before its request reaches the upstream.

use crate::fault::definition::{
    Behavior, HitSelection, Impact, KindDefinition, KindProperties, NoParameters,
};
use crate::file::KeyError;
use crate::measure::SuccessRules;

/// This fault holds no bytes.
pub(super) struct DropRequest;

impl KindDefinition for DropRequest {
    type Raw = NoParameters;

    const PROPERTIES: KindProperties = KindProperties::new(
        "drop",
        "the caller is cut off; the upstream never sees it",
        2,
        HitSelection::Exclusive,
    );

    fn from_raw(_: NoParameters) -> Result<Self, KeyError> {
        Ok(Self)
    }

    fn to_raw(&self) -> NoParameters {
        NoParameters {}
    }
}

impl Behavior for DropRequest {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::Fails
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn it_works_on_requests_and_on_connections() {
        assert_eq!(describe("kind = 'drop'").unwrap(), "drop");
        assert_eq!(admit("kind = 'drop'", "http"), Ok(()));
        assert_eq!(admit("kind = 'drop'", "tcp"), Ok(()));
    }
}
