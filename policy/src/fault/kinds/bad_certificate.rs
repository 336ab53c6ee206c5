//! `bad_certificate`: the TLS handshake shows a certificate that a client should refuse.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::definition::{Behavior, HitSelection, Impact, KindDefinition, KindProperties};
use crate::file::KeyError;
use crate::measure::SuccessRules;

/// This fault holds no bytes. A client that accepts the certificate is served as usual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct BadCertificate {
    /// What is wrong with the certificate
    pub problem: CertificateProblem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CertificateProblem {
    Expired,
    WrongName,
    Untrusted,
}

impl KindDefinition for BadCertificate {
    type Raw = Self;

    const PROPERTIES: KindProperties = KindProperties {
        works_on: |protocol| !protocol.negotiates_tls(),
        ..KindProperties::new(
            "bad_certificate",
            "the handshake shows a certificate that has expired, has the wrong name or is not trusted",
            3,
            HitSelection::PerHandshake,
        )
    };

    fn from_raw(raw: Self) -> Result<Self, KeyError> {
        Ok(raw)
    }

    fn to_raw(&self) -> Self {
        *self
    }
}

impl Behavior for BadCertificate {
    fn impact(&self, _: &SuccessRules) -> Impact {
        Impact::HiddenFromProxy
    }

    fn describe(&self) -> Option<String> {
        let words = match self.problem {
            CertificateProblem::Expired => "expired",
            CertificateProblem::WrongName => "with the wrong name",
            CertificateProblem::Untrusted => "untrusted",
        };
        Some(words.into())
    }
}

#[cfg(test)]
mod tests {
    use crate::fault::kinds::testing::{admit, describe};

    #[test]
    fn it_needs_a_problem_and_a_listener_with_tls() {
        let expired = "kind = 'bad_certificate', problem = 'expired'";
        assert_eq!(describe(expired).unwrap(), "bad_certificate expired");
        assert!(describe("kind = 'bad_certificate'").unwrap_err().contains("problem"));
        assert!(admit(expired, "postgres").unwrap_err().contains("no meaning"));
        let by_path = format!("{expired}, match = {{ path = '/' }}");
        assert!(admit(&by_path, "http").unwrap_err().contains("only `from`"));
    }
}
