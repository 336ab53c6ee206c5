//! `restart`: every connection is reset, as if the upstream were restarting.

use crate::fault::definition::{
    Behavior, HitSelection, Impact, KindDefinition, KindProperties, NoParameters,
};
use crate::file::KeyError;
use crate::measure::SuccessRules;
use crate::policy_file::Bounds;
use crate::protocol::Protocol;

/// This fault holds no bytes. The listener stays bound throughout.
pub(super) struct Restart;

impl KindDefinition for Restart {
    type Raw = NoParameters;

    const PROPERTIES: KindProperties = KindProperties::new(
        "restart",
        "open and new connections are reset",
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

impl Behavior for Restart {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::Fails
    }

    fn admit(&self, _: Protocol, bounds: &Bounds) -> Result<(), String> {
        if !bounds.allow_restart {
            return Err("the proxy needs allow_restart = true in the policy".into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn it_takes_no_share_and_needs_the_policys_consent() {
        assert_eq!(describe("kind = 'restart'").unwrap(), "restart");
        assert!(describe("kind = 'restart', share = 1").unwrap_err().contains("does not take"));
        assert!(admit("kind = 'restart'", "http").unwrap_err().contains("allow_restart"));
    }
}
