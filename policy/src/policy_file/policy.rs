//! A whole policy, and the checks between its sections.

use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::agent::{AgentPolicy, RawAgent};
use super::platform::{Platform, RawPlatform};
use super::proxy::{MAX_PROXIES, ProxyPolicy, RawProxy};
use super::toxiproxy::{RawToxiproxy, Toxiproxy};
use super::work::{RawWork, Work};
use crate::budget::BudgetPolicy;
use crate::file::{
    Integer, KeyError, List, OptionalWrapper, ParsedFile, PositiveSeconds, Problem, UnderKey,
    key_names,
};

/// These keys suggest that a scenario was given in place of a policy. The list need not be complete.
const SCENARIO_HINTS: &[&str] = &[
    "name",
    "baseline",
    "recovery",
    "seed",
    "load",
    "fault",
    "objective",
    "hypothesis",
    "invariant",
    "abort_if",
    "fail_on",
    "findings",
    "check",
    "capacity",
];

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    pub agent: AgentPolicy,
    pub work: Work,
    pub budget: BudgetPolicy,
    pub platform: Option<Platform>,
    pub toxiproxy: Option<Toxiproxy>,
    pub proxies: Vec<ProxyPolicy>,
    /// The agent makes a proxy for each destination of a captured command. No file can set this.
    pub captures: bool,
}

impl Policy {
    pub fn from_toml(bytes: &[u8]) -> Result<Self, Problem> {
        let file = ParsedFile::from_toml(bytes)?;
        if file.resemblance(SCENARIO_HINTS) > file.resemblance(Self::top_level_keys()) {
            let message = "this looks like a scenario, and a policy is needed here";
            return Err(file.locate(KeyError::new(message)));
        }
        Self::from_file(&file)
    }

    pub fn from_json(json: &serde_json::Value) -> Result<Self, Problem> {
        Self::from_file(&ParsedFile::from_json(json))
    }

    pub fn from_file(file: &ParsedFile) -> Result<Self, Problem> {
        file.read(RawPolicy::validate)
    }

    pub fn top_level_keys() -> &'static [&'static str] {
        key_names::<RawPolicy>()
    }

    /// Makes the policy's relative paths start at `folder`, which is where its file is.
    pub fn resolve_paths(&mut self, folder: &Path) {
        if let Some(path) = &mut self.agent.access_log {
            *path = folder.join(&*path);
        }
        if let Some(platform) = &mut self.platform {
            platform.token_file = folder.join(&platform.token_file);
            platform.ca = platform.ca.as_ref().map(|ca| folder.join(ca));
        }
        for proxy in &mut self.proxies {
            proxy.resolve_paths(folder);
        }
    }

    /// Returns a key that differs in `next`, and that a running agent cannot change.
    pub fn needs_restart_for(&self, next: &Self) -> Option<&'static str> {
        let keys = [
            ("agent.name", self.agent.name != next.agent.name),
            ("agent.workers", self.agent.workers != next.agent.workers),
            ("agent.driver", self.agent.driver != next.agent.driver),
            ("agent.api", self.agent.api != next.agent.api),
            ("agent.metrics", self.agent.metrics != next.agent.metrics),
            ("[platform]", self.platform != next.platform),
            ("[toxiproxy]", self.toxiproxy != next.toxiproxy),
        ];
        let (key, _) = keys.into_iter().find(|(_, differs)| *differs)?;
        Some(key)
    }

    /// Whether a run that this policy admitted would be the same run under `next`.
    pub fn grants_the_same_as(&self, next: &Self) -> bool {
        let is_kept =
            |proxy: &ProxyPolicy| next.proxies.iter().any(|other| proxy.grants_the_same_as(other));
        self.agent.environment == next.agent.environment
            && self.agent.production == next.agent.production
            && self.work == next.work
            && self.budget == next.budget
            && self.proxies.iter().all(is_kept)
    }

    /// Returns the position of the proxy with this name, in any letter case.
    pub fn proxy_index(&self, name: &str) -> Option<usize> {
        self.proxies.iter().position(|proxy| proxy.name.eq_ignore_ascii_case(name))
    }

    fn check_toxiproxy_is_usable(&self) -> Result<(), String> {
        if self.agent.production {
            return Err(format!(
                "the environment `{}` counts as production, where nobody could confirm a toxic",
                self.agent.environment
            ));
        }
        if self.platform.is_some() {
            let message =
                "toxics go through the embedded platform, so this does not go with [platform]";
            return Err(message.into());
        }
        if !self.work.faults {
            return Err("toxics are faults, so this needs faults = true under [work]".into());
        }
        Ok(())
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct RawPolicy {
    /// This agent
    agent: RawAgent,
    /// What it may do
    work: RawWork,
    /// What faults may cost
    budget: RawBudget,
    /// The platform that it dials
    platform: Option<RawPlatform>,
    /// One listener and its upstream
    proxy: List<RawProxy, MAX_PROXIES>,
    /// Serves Toxiproxy's API
    toxiproxy: Option<RawToxiproxy>,
}

#[derive(Default, Deserialize, JsonSchema)]
struct RawBudget {
    /// Tokens that faults can spend
    capacity: Option<Integer<u64, 0, 1_000_000>>,
    /// The time to earn one
    refill_every: Option<PositiveSeconds>,
}

impl RawPolicy {
    fn validate(self) -> Result<Policy, KeyError> {
        let mut proxies = validate_proxies(self.proxy).under("proxy")?;
        let platform = self.platform.map(RawPlatform::validate).transpose().under("platform")?;
        let toxiproxy = self.toxiproxy.map(Toxiproxy::from);
        let exposure = describe_exposure(&proxies, toxiproxy.as_ref(), platform.as_ref());
        let agent = self.agent.validate(exposure).under("agent")?;
        if agent.production {
            // In production, TLS is terminated only where the policy asks for that.
            for proxy in &mut proxies {
                proxy.tls_passthrough.get_or_insert(true);
            }
        }
        let budget = BudgetPolicy {
            capacity: self.budget.capacity.inner_or(60),
            refill_every: self.budget.refill_every.inner_or(Duration::from_secs(3)),
        };
        let policy = Policy {
            agent,
            work: self.work.into(),
            budget,
            platform,
            toxiproxy,
            proxies,
            captures: false,
        };
        if policy.toxiproxy.is_some() {
            policy.check_toxiproxy_is_usable().under("toxiproxy")?;
        }
        Ok(policy)
    }
}

/// Each proxy is checked against those before it.
fn validate_proxies(raw: List<RawProxy, MAX_PROXIES>) -> Result<Vec<ProxyPolicy>, KeyError> {
    let mut proxies = Vec::new();
    raw.validate_each(|raw| {
        proxies.push(raw.validate(&proxies)?);
        Ok(())
    })?;
    Ok(proxies)
}

/// Says how the agent reaches beyond this machine, if it does.
fn describe_exposure(
    proxies: &[ProxyPolicy],
    toxiproxy: Option<&Toxiproxy>,
    platform: Option<&Platform>,
) -> Option<String> {
    if let Some(proxy) = proxies.iter().find(|proxy| !proxy.listen.ip().is_loopback()) {
        return Some(format!("proxy `{}` listens beyond loopback", proxy.name));
    }
    if toxiproxy.is_some_and(Toxiproxy::is_exposed) {
        return Some("[toxiproxy] listens beyond loopback".into());
    }
    platform.map(|_| "the policy has a [platform]".into())
}
