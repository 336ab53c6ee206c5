//! What an agent tells the platform about itself. This includes its policy's bounds, but no
//! secrets.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::{Policy, ProxyPolicy};
use brownout_policy::scenario::{Footprint, Scenario};
use brownout_policy::show_duration;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Announcement {
    /// The agent's name, if its policy gives one.
    pub name: Option<String>,
    pub version: String,
    pub driver: String,
    pub environment: String,
    pub production: bool,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub faults: bool,
    pub load: bool,
    pub targets: Vec<String>,
    pub max_rate: f64,
    pub max_concurrent_jobs: u32,
    pub budget_capacity: u64,
    pub budget_refill_every_ms: u64,
    pub proxies: Vec<ProxyBounds>,
    /// The agent makes a proxy for each destination of a captured command, and lists none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub captures: bool,
    /// Runs that cannot touch the same traffic may go side by side on it.
    #[serde(default)]
    pub side_by_side: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ProxyBounds {
    pub name: String,
    pub protocol: String,
    /// The upstream's address, as `host:port`. Of several replicas, this is the first.
    #[serde(default)]
    pub upstream: String,
    /// Its further replicas, and those of its routes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_upstreams: Vec<String>,
    /// The address to which a client on the agent's machine connects.
    pub url: String,
    /// The environment variable that passes `url` to a command.
    pub variable: String,
    pub max_latency_ms: f64,
    pub max_error_share: f64,
    pub max_fault_ttl_ms: f64,
    pub allow_restart: bool,
    /// It shows its callers a certificate.
    #[serde(default)]
    pub tls: bool,
}

fn other_upstreams(proxy: &ProxyPolicy) -> Vec<String> {
    let routed = proxy.routes.iter().flat_map(|route| &route.upstream.endpoints);
    proxy.upstream.endpoints.iter().skip(1).chain(routed).map(ToString::to_string).collect()
}

impl ProxyBounds {
    pub fn new(proxy: &ProxyPolicy, url: String) -> Self {
        Self {
            name: proxy.name.clone(),
            protocol: proxy.protocol.name().into(),
            upstream: proxy.upstream.endpoints[0].to_string(),
            other_upstreams: other_upstreams(proxy),
            url,
            variable: proxy.variable(),
            max_latency_ms: proxy.bounds.max_latency.as_nanos() as f64 / 1e6,
            max_error_share: proxy.bounds.max_error_share.fraction(),
            max_fault_ttl_ms: proxy.bounds.max_fault_ttl.as_nanos() as f64 / 1e6,
            allow_restart: proxy.bounds.allow_restart,
            tls: proxy.tls.is_some(),
        }
    }

    /// Every `host:port` that it may send traffic to.
    pub fn upstreams(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.upstream).chain(&self.other_upstreams)
    }

    /// The environment variable and its value, for a command. Other names than Brownout's own are
    /// refused, so that a remote agent cannot set an arbitrary variable.
    pub fn setting(&self) -> Option<(&str, &str)> {
        let is_own = self.variable.starts_with("BROWNOUT_PROXY_") && !self.variable.contains('=');
        is_own.then_some((&self.variable, &self.url))
    }
}

impl Announcement {
    /// `urls` holds each proxy's URL, in the policy's order.
    pub fn new(policy: &Policy, driver: &str, urls: impl Iterator<Item = String>) -> Self {
        let urls_allowed = policy.work.targets.iter().map(|url| url.without_query());
        let tcp_allowed =
            policy.work.tcp_targets.iter().map(|endpoint| format!("tcp://{endpoint}"));
        let listed = policy.proxies.iter().filter(|proxy| !proxy.is_captured);
        Self {
            name: policy.agent.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            driver: driver.into(),
            environment: policy.agent.environment.clone(),
            production: policy.agent.production,
            labels: policy.agent.labels.clone(),
            faults: policy.work.faults,
            load: policy.work.load,
            targets: urls_allowed
                .chain(tcp_allowed)
                .chain(policy.work.database_targets.iter().map(ToString::to_string))
                .collect(),
            max_rate: policy.work.max_rate,
            max_concurrent_jobs: policy.work.max_concurrent_jobs as u32,
            budget_capacity: policy.budget.capacity,
            budget_refill_every_ms: policy.budget.refill_every.as_millis() as u64,
            proxies: listed.zip(urls).map(|(proxy, url)| ProxyBounds::new(proxy, url)).collect(),
            captures: policy.captures,
            side_by_side: true,
        }
    }

    /// Builds a policy with the same bounds on faults, so that nobody is asked to confirm what the
    /// agent would refuse. Returns `None` if a newer agent announces values that this version
    /// cannot read, or if the agent's proxies are not known beforehand.
    pub fn fault_bounds(&self) -> Option<Policy> {
        if self.captures {
            return None;
        }
        let span = |ms: f64| show_duration(Duration::from_nanos((ms * 1e6).round() as u64));
        let proxy = |proxy: &ProxyBounds| {
            json!({
                "name": proxy.name,
                "protocol": proxy.protocol,
                "upstream": "unknown.invalid:1",
                "tls": proxy.tls.then(|| json!({ "cert": "unknown", "key": "unknown" })),
                "max_latency": span(proxy.max_latency_ms),
                "max_error_share": proxy.max_error_share,
                "max_fault_ttl": span(proxy.max_fault_ttl_ms),
                "allow_restart": proxy.allow_restart,
            })
        };
        let mut policy = Policy::from_json(&json!({
            "agent": { "environment": self.environment, "production": self.production },
            "work": { "faults": self.faults },
            "budget": { "capacity": self.budget_capacity },
            "proxy": self.proxies.iter().map(proxy).collect::<Value>(),
        }))
        .ok()?;
        for (proxy, announced) in policy.proxies.iter_mut().zip(&self.proxies) {
            let endpoints =
                Vec::from_iter(announced.upstreams().flat_map(|text| Endpoint::parse(text)));
            if !endpoints.is_empty() {
                proxy.upstream.endpoints = endpoints;
            }
        }
        Some(policy)
    }

    /// The platform and the agent both ask this, so that they agree on which runs go side by side.
    pub fn footprint(&self, scenario: &Scenario) -> Footprint {
        let Some(mut policy) = self.fault_bounds().filter(|_| self.side_by_side) else {
            return Footprint::whole_agent(scenario);
        };
        policy.work.max_rate = self.max_rate;
        for (proxy, announced) in policy.proxies.iter_mut().zip(&self.proxies) {
            let address = announced.url.rsplit('/').next().and_then(|address| address.parse().ok());
            proxy.listen = address.unwrap_or(proxy.listen);
        }
        Footprint::of(scenario, &policy)
    }

    /// Whether the agent has all of the wanted labels, ignoring letter case.
    pub fn has_labels(&self, wanted: &BTreeMap<String, String>) -> bool {
        let is_same = |ours: &String, theirs: &String| ours.eq_ignore_ascii_case(theirs.trim());
        wanted.iter().all(|(key, value)| {
            self.labels.iter().any(|ours| is_same(ours.0, key) && is_same(ours.1, value))
        })
    }

    pub fn has_proxy(&self, name: &str) -> bool {
        self.captures || self.proxies.iter().any(|proxy| proxy.name.eq_ignore_ascii_case(name))
    }
}
