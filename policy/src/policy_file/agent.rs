//! A policy's `[agent]`: which agent this is, and how it runs.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::file::{FilePath, Integer, KeyError, ListenAddress, Map, Name, OptionalWrapper};

const MAX_LABELS: usize = 32;
/// Any other environment counts as production, so that an unforeseen name fails safe.
const NOT_PRODUCTION: [&str; 6] = ["development", "dev", "local", "test", "ci", "staging"];

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AgentPolicy {
    /// `None` stands for the host name.
    pub name: Option<String>,
    pub environment: String,
    pub production: bool,
    /// A run can select several agents by their labels.
    pub labels: BTreeMap<String, String>,
    /// `None` stands for one shard per usable core.
    pub workers: Option<usize>,
    pub driver: DriverChoice,
    /// `None` stands for the address in the platform's settings.
    pub api: Option<SocketAddr>,
    /// Where metrics, health and readiness are served.
    pub metrics: Option<SocketAddr>,
    pub access_log: Option<PathBuf>,
}

/// Which I/O driver the policy asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DriverChoice {
    Auto,
    IoUring,
    Epoll,
}

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct RawAgent {
    /// Names the agent in a run's record
    name: Option<Name>,
    /// Any but development, dev, local, test, ci and staging is production
    environment: Option<Name>,
    /// Whether a person confirms every fault
    production: Option<bool>,
    /// By which a run selects several agents
    labels: Option<Map<Name>>,
    /// Shards. By default one for each core
    workers: Option<Integer<usize, 1, 256>>,
    /// How to do I/O
    driver: Option<DriverChoice>,
    /// Where the embedded platform listens
    api: Option<ListenAddress>,
    /// Where metrics, health and readiness are served
    metrics: Option<ListenAddress>,
    /// A file for the access log
    access_log: Option<FilePath>,
}

impl RawAgent {
    /// `exposure` says how the agent reaches beyond this machine, if it does. The environment then
    /// has no default.
    pub fn validate(self, exposure: Option<String>) -> Result<AgentPolicy, KeyError> {
        let environment = match (self.environment, exposure) {
            (Some(name), _) => name.0.to_lowercase(),
            (None, None) => "development".to_owned(),
            (None, Some(exposure)) => {
                let message =
                    format!("{exposure}, so say where this is, as in environment = \"staging\"");
                return Err(KeyError::at("environment", message));
            }
        };
        if self.production == Some(false) && environment.starts_with("prod") {
            let message =
                format!("an environment named `{environment}` cannot say production = false");
            return Err(KeyError::at("production", message));
        }
        Ok(AgentPolicy {
            name: self.name.inner(),
            production: self.production.unwrap_or(!NOT_PRODUCTION.contains(&environment.as_str())),
            environment,
            labels: self.labels.map(validate_labels).transpose()?.unwrap_or_default(),
            workers: self.workers.inner(),
            driver: self.driver.unwrap_or(DriverChoice::Auto),
            api: self.api.inner(),
            metrics: self.metrics.inner(),
            access_log: self.access_log.inner(),
        })
    }
}

fn validate_labels(Map(labels): Map<Name>) -> Result<BTreeMap<String, String>, KeyError> {
    let is_label_name = |name: &str| {
        (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._/-".contains(&byte))
    };
    if labels.len() > MAX_LABELS || !labels.iter().all(|(name, _)| is_label_name(name)) {
        let message = format!(
            "there are at most {MAX_LABELS}, each named by 1 to 64 letters, digits and `._/-`"
        );
        return Err(KeyError::at("labels", message));
    }
    Ok(labels.into_iter().map(|(name, value)| (name, value.0)).collect())
}
