//! `refuse`: new connections are refused, as by a closed port.

use crate::Share;
use crate::fault::definition::{
    Behavior, HitSelection, Impact, KindDefinition, KindProperties, NoParameters,
};
use crate::file::KeyError;
use crate::measure::SuccessRules;
use crate::policy_file::Bounds;
use crate::protocol::Protocol;

/// This fault holds no bytes, and open connections go on. The port stays ours throughout.
pub(super) struct Refuse;

impl KindDefinition for Refuse {
    type Raw = NoParameters;

    const PROPERTIES: KindProperties = KindProperties::new(
        "refuse",
        "new connections are refused, as by a closed port",
        3,
        HitSelection::WholeProxy,
    );

    fn from_raw(_: NoParameters) -> Result<Self, KeyError> {
        Ok(Self)
    }

    fn to_raw(&self) -> NoParameters {
        NoParameters {}
    }
}

impl Behavior for Refuse {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::HiddenFromProxy
    }

    fn admit(&self, _: Protocol, bounds: &Bounds) -> Result<(), String> {
        if !bounds.allow_restart && bounds.max_error_share != Share::ALL {
            return Err("it fails every new connection, so the proxy needs max_error_share = 1 or allow_restart = true in the policy".into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn it_takes_the_whole_port() {
        assert_eq!(describe("kind = 'refuse'").unwrap(), "refuse");
        assert_eq!(admit("kind = 'refuse'", "redis"), Ok(()));
        assert!(describe("kind = 'refuse', share = 0.5").unwrap_err().contains("does not take"));
    }
}
