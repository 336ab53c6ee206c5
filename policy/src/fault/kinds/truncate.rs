//! `truncate`: the response starts and is cut off.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{
    Behavior, ByteOffset, HitSelection, Impact, KindDefinition, KindProperties,
};
use crate::file::{Integer, KeyError, OptionalWrapper};
use crate::measure::SuccessRules;

/// A response that has not reached `after_bytes` when the fault ends passes whole.
pub(super) struct Truncate {
    pub after_bytes: u64,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(in crate::fault) struct RawTruncate {
    /// This many bytes still pass
    after_bytes: Option<ByteOffset>,
}

impl KindDefinition for Truncate {
    type Raw = RawTruncate;

    const PROPERTIES: KindProperties = KindProperties {
        loses_responses: true,
        ..KindProperties::new(
            "truncate",
            "the answer starts and is cut off",
            2,
            HitSelection::Exclusive,
        )
    };

    fn from_raw(raw: RawTruncate) -> Result<Self, KeyError> {
        Ok(Self { after_bytes: raw.after_bytes.inner_or(0) })
    }

    fn to_raw(&self) -> RawTruncate {
        RawTruncate { after_bytes: Some(Integer(self.after_bytes)) }
    }
}

impl Behavior for Truncate {
    fn impact(&self, _: &SuccessRules) -> Impact {
        if self.after_bytes == 0 { Impact::Fails } else { Impact::MayFail }
    }

    fn describe(&self) -> Option<String> {
        Some(format!("after {} B", self.after_bytes))
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::describe;

    #[test]
    fn it_cuts_at_the_first_byte_unless_told_otherwise() {
        assert_eq!(describe("kind = 'truncate'").unwrap(), "truncate after 0 B");
        assert_eq!(describe("kind = 'truncate', after_bytes = 9").unwrap(), "truncate after 9 B");
    }
}
