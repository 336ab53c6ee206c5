//! A policy's `[work]`: whether the agent may inject faults and send load, and where to.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::address::{Endpoint, HttpUrl};
use crate::database_url::DatabaseUrl;
use crate::file::{
    Integer, List, Name, OptionalWrapper, Rate, ValidatingNewtype, Value, impl_file_value,
    text_schema,
};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Work {
    pub faults: bool,
    pub load: bool,
    pub targets: Vec<HttpUrl>,
    /// Only TCP checks may go to these.
    pub tcp_targets: Vec<Endpoint>,
    /// Load may send statements to these.
    pub database_targets: Vec<DatabaseUrl>,
    /// The environment variables that a scenario may read.
    pub secrets: Vec<String>,
    pub max_rate: f64,
    pub max_concurrent_jobs: usize,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct RawWork {
    /// Without it, the proxies only pass traffic
    faults: bool,
    /// Whether Brownout may send traffic of its own
    load: bool,
    /// URLs that load, checks and probes may go to
    targets: List<AllowedTarget, 256>,
    /// Variables that a scenario may read
    secrets: List<Name, 256>,
    /// Requests a second
    max_rate: Option<Rate>,
    /// Runs at one time
    max_concurrent_jobs: Option<Integer<usize, 1, 1024>>,
}

enum AllowedTarget {
    Http(HttpUrl),
    Tcp(Endpoint),
    Database(DatabaseUrl),
}

impl_file_value!(AllowedTarget, text_schema(), parse_target);

fn parse_target(value: &Value) -> Result<AllowedTarget, String> {
    let text = value.text()?;
    if let Some(url) = DatabaseUrl::parse(text) {
        let url = url?;
        if url.user.is_some() || url.password.is_some() || url.database.is_some() {
            return Err("a target allows the whole server, since a statement can reach any database there; give only its host and port".into());
        }
        return Ok(AllowedTarget::Database(url));
    }
    match Endpoint::parse_tcp(text) {
        Some(endpoint) => endpoint.map(AllowedTarget::Tcp),
        None => HttpUrl::parse(text).map(AllowedTarget::Http),
    }
}

impl From<RawWork> for Work {
    fn from(raw: RawWork) -> Self {
        let mut targets = Vec::new();
        let mut tcp_targets = Vec::new();
        let mut database_targets = Vec::new();
        for target in raw.targets.0 {
            match target {
                AllowedTarget::Http(url) => targets.push(url),
                AllowedTarget::Tcp(endpoint) => tcp_targets.push(endpoint),
                AllowedTarget::Database(url) => database_targets.push(url),
            }
        }
        Self {
            faults: raw.faults,
            load: raw.load,
            targets,
            tcp_targets,
            database_targets,
            secrets: raw.secrets.into_inner(),
            max_rate: raw.max_rate.inner_or(50_000.0),
            max_concurrent_jobs: raw.max_concurrent_jobs.inner_or(4),
        }
    }
}
