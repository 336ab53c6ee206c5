//! Where a proxy or one of its routes sends traffic: the replicas, and how one of them is chosen.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::address::{Endpoint, UrlParts};
use crate::file::{
    Integer, KeyError, List, OptionalWrapper, RequestTarget, Seconds, UnderKey, Value,
    impl_file_value, text_schema,
};
use crate::protocol::Protocol;
use crate::tls::{ClientTls, RawClientTls};

/// The most replicas that a list may have, and the most addresses of one name that are used.
pub const MAX_REPLICAS: usize = 64;
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct UpstreamPolicy {
    /// There is at least one. A name stands for as many replicas as it has addresses.
    pub endpoints: Vec<Endpoint>,
    pub protocol: Protocol,
    pub tls: Option<ClientTls>,
    pub rewrite_host: bool,
    pub balance: Balance,
    pub health: Option<HealthCheck>,
    pub send_proxy_protocol: Option<ProxyProtocol>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Balance {
    #[default]
    RoundRobin,
    LeastRequests,
}

/// A version of HAProxy's PROXY protocol, which tells a server whose connection a proxy carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProxyProtocol {
    V1,
    V2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HealthCheck {
    /// Without a path, the check only connects.
    pub path: Option<String>,
    pub every: Duration,
    pub timeout: Duration,
    /// This many failed checks in a row leave a replica out.
    pub failures: u32,
}

impl UpstreamPolicy {
    pub fn single(endpoint: Endpoint, protocol: Protocol) -> Self {
        Self {
            endpoints: vec![endpoint],
            protocol,
            tls: None,
            rewrite_host: false,
            balance: Balance::default(),
            health: None,
            send_proxy_protocol: None,
        }
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        if let Some(tls) = &mut self.tls {
            tls.resolve_paths(folder);
        }
    }
}

impl fmt::Display for UpstreamPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoints.iter().format(", ").fmt(f)
    }
}

impl Default for HealthCheck {
    fn default() -> Self {
        let every = Duration::from_secs(1);
        Self { path: None, every, timeout: every, failures: 2 }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RawUpstream {
    /// http://, https://, tcp:// or host:port, or a list of replicas
    // Optional here, so that a misspelt key is reported before its absence.
    #[schemars(required)]
    upstream: Option<List<UpstreamUrl, MAX_REPLICAS>>,
    /// What the upstream speaks
    protocol: Option<Protocol>,
    /// Sets Host to the upstream's
    rewrite_host: Option<bool>,
    /// TLS to the upstream
    upstream_tls: Option<RawClientTls>,
    /// How a replica is chosen
    balance: Option<Balance>,
    /// Checks each replica, and leaves out those that fail
    health: Option<RawHealthCheck>,
    /// Starts each connection to the upstream with this version's PROXY header
    send_proxy_protocol: Option<ProxyProtocol>,
}

#[derive(Deserialize, JsonSchema)]
struct RawHealthCheck {
    /// What to ask for. Without it, the check only connects
    path: Option<RequestTarget>,
    /// How often
    every: Option<Seconds>,
    /// For one check
    timeout: Option<Seconds>,
    /// This many in a row leave a replica out
    failures: Option<Integer<u32, 1, 100>>,
}

impl RawUpstream {
    /// A route passes its proxy's own upstream as `inherited`.
    pub fn validate(self, inherited: Option<&UpstreamPolicy>) -> Result<UpstreamPolicy, KeyError> {
        let urls = self.upstream.ok_or_else(|| KeyError::missing("upstream"))?.0;
        let scheme = common_scheme(&urls).under("upstream")?;
        let implied = if scheme == Scheme::Tcp { Protocol::Tcp } else { Protocol::Http };
        let protocol = self.protocol.or(inherited.map(|own| own.protocol)).unwrap_or(implied);
        if self.upstream_tls.is_some() && scheme == Scheme::Http {
            let message = "the upstream is http://; write https:// to use TLS";
            return Err(KeyError::at("upstream_tls", message));
        }
        if protocol.negotiates_tls() && scheme == Scheme::Https {
            let endpoint = &urls[0].endpoint;
            let message = format!("write \"{endpoint}\" here, and upstream_tls = {{}} for TLS");
            return Err(KeyError::at("upstream", message));
        }
        let tls = match self.upstream_tls {
            Some(tls) => Some(tls.validate().under("upstream_tls")?),
            None if scheme == Scheme::Https => Some(ClientTls::default()),
            None => None,
        };
        let health = self.health.map(|health| health.validate(protocol));
        Ok(UpstreamPolicy {
            endpoints: urls.into_iter().map(|url| url.endpoint).collect(),
            protocol,
            tls,
            rewrite_host: self
                .rewrite_host
                .unwrap_or(inherited.is_some_and(|own| own.rewrite_host)),
            balance: self.balance.or(inherited.map(|own| own.balance)).unwrap_or_default(),
            health: health.transpose().under("health")?,
            send_proxy_protocol: self.send_proxy_protocol,
        })
    }
}

fn common_scheme(urls: &[UpstreamUrl]) -> Result<Scheme, String> {
    if let Some(repeated) = urls.iter().map(|url| url.endpoint.to_string()).duplicates().next() {
        return Err(format!("{repeated} is listed twice"));
    }
    match urls.iter().map(|url| url.scheme).all_equal_value() {
        Ok(scheme) => Ok(scheme),
        Err(None) => Err("the list needs at least one address".into()),
        Err(Some(_)) => Err("every replica needs the same scheme".into()),
    }
}

impl RawHealthCheck {
    fn validate(self, protocol: Protocol) -> Result<HealthCheck, KeyError> {
        if self.path.is_some() && !protocol.is_http() {
            let name = protocol.name();
            let message =
                format!("{name} has no paths; leave this out, and the check only connects");
            return Err(KeyError::at("path", message));
        }
        let default = HealthCheck::default();
        let every = self.every.inner_or(default.every);
        let timeout = self.timeout.inner_or(default.timeout);
        for (key, duration) in [("every", every), ("timeout", timeout)] {
            if duration < MIN_CHECK_INTERVAL {
                return Err(KeyError::at(key, "this is at least 50ms"));
            }
        }
        let failures = self.failures.inner_or(default.failures);
        Ok(HealthCheck { path: self.path.inner(), every, timeout, failures })
    }
}

struct UpstreamUrl {
    endpoint: Endpoint,
    scheme: Scheme,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Http,
    Https,
    Tcp,
}

impl_file_value!(UpstreamUrl, text_schema(), parse_upstream);

fn parse_upstream(value: &Value) -> Result<UpstreamUrl, String> {
    let text = value.text()?;
    if text.contains(',') {
        return Err("write replicas as a list, such as [\"a:1\", \"b:1\"]; for a cluster, any one of its nodes is enough".into());
    }
    let UrlParts { scheme, endpoint, target } = UrlParts::parse(text)?;
    if target != "/" {
        return Err("requests pass unchanged, so an upstream has no path or query".into());
    }
    let scheme = match scheme.as_deref() {
        Some("http") => Scheme::Http,
        Some("https") => Scheme::Https,
        Some("tcp") | None => Scheme::Tcp,
        Some(other) => return Err(unsupported_scheme(other, &endpoint)),
    };
    Ok(UpstreamUrl { endpoint, scheme })
}

fn unsupported_scheme(scheme: &str, endpoint: &Endpoint) -> String {
    match Protocol::from_url_scheme(scheme) {
        Some(protocol) => {
            format!("write \"{endpoint}\" here, and protocol = \"{}\"", protocol.name())
        }
        None => format!(
            "{scheme}:// is not supported; write http://, https:// or tcp://, and name the \
             protocol in `protocol`"
        ),
    }
}
