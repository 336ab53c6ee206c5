//! `drop_answer`: the upstream does the work, and the client is cut off without the response.

use crate::fault::definition::{
    Behavior, HitSelection, Impact, KindDefinition, KindProperties, NoParameters,
};
use crate::file::KeyError;
use crate::measure::SuccessRules;

/// When the fault ends, a response that is being discarded is cut off at once, and later ones pass.
pub(super) struct DropAnswer;

impl KindDefinition for DropAnswer {
    type Raw = NoParameters;

    const PROPERTIES: KindProperties = KindProperties {
        loses_responses: true,
        ..KindProperties::new(
            "drop_answer",
            "the upstream does the work; the caller is cut off",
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

impl Behavior for DropAnswer {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::Fails
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn it_works_on_requests_and_on_connections() {
        assert_eq!(describe("kind = 'drop_answer'").unwrap(), "drop_answer");
        assert_eq!(admit("kind = 'drop_answer'", "http"), Ok(()));
        assert_eq!(admit("kind = 'drop_answer'", "tcp"), Ok(()));
    }
}
