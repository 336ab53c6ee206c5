//! A bug that was seen in the traffic. Of that traffic, it holds only a method and a path template.

use brownout_policy::findings::{Endpoint, FindingKind};
use brownout_policy::sha256_hex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub id: String,
    pub kind: FindingKind,
    /// A hash of the kind, the proxy, the method and the path, which is the same in every run.
    pub signature: String,
    pub sureness: Sureness,
    pub proxy: String,
    /// An HTTP method, or a database's command.
    pub method: Option<String>,
    pub path: Option<String>,
    /// How often it was seen.
    pub count: u64,
    pub first_ms: u64,
    pub last_ms: u64,
    /// What was seen.
    pub summary: String,
    /// The evidence on which `sureness` rests.
    pub basis: String,
    pub fix: String,
    /// Whether the finding is sure and its kind is in `fail_on`.
    pub fails_run: bool,
    #[serde(skip_serializing_if = "Option::is_none", default)]
    pub storm: Option<StormDetails>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sureness {
    Likely,
    Sure,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Storm)]
pub struct StormDetails {
    /// The upstream's load under the fault, as a multiple of its load without.
    pub factor: f64,
    /// This and `backed_off` are `None` if the requests are identical, so that only their rate
    /// could be seen.
    pub most_attempts: Option<u64>,
    pub backed_off: Option<bool>,
}

impl Finding {
    /// Makes a finding that was seen once, at the run's start, and has no summary yet.
    pub fn new(
        kind: FindingKind,
        proxy: &str,
        endpoint: Option<&Endpoint>,
        sureness: Sureness,
    ) -> Self {
        let method = endpoint.map(|endpoint| endpoint.method.clone());
        let path = endpoint.and_then(|endpoint| endpoint.path.clone());
        let parts = [
            kind.name(),
            &proxy.to_lowercase(),
            method.as_deref().unwrap_or_default(),
            path.as_deref().unwrap_or_default(),
        ];
        let signature = sha256_hex(parts.join("\n"))[..16].to_owned();
        Self {
            id: format!("fnd_{signature}"),
            kind,
            signature,
            sureness,
            proxy: proxy.into(),
            fix: suggested_fix(kind, method.is_some() && path.is_none()).into(),
            method,
            path,
            count: 1,
            first_ms: 0,
            last_ms: 0,
            summary: String::new(),
            basis: String::new(),
            fails_run: false,
            storm: None,
        }
    }

    /// Says where it was found, as in "POST /orders/{id} at `engine`".
    pub fn place(&self) -> String {
        let words: Vec<_> =
            self.method.iter().chain(&self.path).map(|word| format!("{word} ")).collect();
        format!("{}at `{}`", words.concat(), self.proxy)
    }
}

impl Sureness {
    pub fn name(self) -> &'static str {
        match self {
            Self::Likely => "likely",
            Self::Sure => "sure",
        }
    }
}

fn suggested_fix(kind: FindingKind, is_command: bool) -> &'static str {
    match kind {
        FindingKind::DoubleWrite if is_command => {
            "Store a unique token with the write, so that a retry finds it and changes nothing."
        }
        FindingKind::DoubleWrite => {
            "Make one idempotency key for each operation, and send the same one with every retry."
        }
        FindingKind::RetryStorm => {
            "Retry only a few times, in one layer, and wait longer each time, with jitter."
        }
        FindingKind::IgnoredRetryAfter => {
            "Wait at least as long as the answer asks, or give up if that is too long."
        }
        FindingKind::TimeoutInversion => {
            "Give each call less time than its caller has left, and stop the work when the caller goes."
        }
        FindingKind::LostWrite => {
            "Take nothing but a success for done. Retry a write that was turned away, or tell the caller that it failed."
        }
        FindingKind::NoRecovery => {
            "Look for a breaker that never closes, a pool that never refills, or a backlog that retries keep alive."
        }
        FindingKind::Crash => {
            "Handle the errors of this call and of its connection, including those of idle connections in a pool."
        }
        FindingKind::PartialWrite => {
            "Make the writes in one transaction, undo the earlier ones after a failure, or finish them from an outbox."
        }
        FindingKind::LongWait => {
            "Give this call a timeout that is shorter than its own caller will wait."
        }
        FindingKind::HardDependency => {
            "Catch the failure, and answer from the source, from a default, or without that part."
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_fixed_by_its_kind_and_place() {
        let endpoint = Endpoint { method: "POST".into(), path: Some("/pay".into()) };
        let signature =
            |kind, proxy| Finding::new(kind, proxy, Some(&endpoint), Sureness::Sure).signature;
        assert_eq!(signature(FindingKind::DoubleWrite, "Up"), "dc280924c0d7bba6");
        assert_ne!(
            signature(FindingKind::RetryStorm, "up"),
            signature(FindingKind::DoubleWrite, "up")
        );
    }
}
