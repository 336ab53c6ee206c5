//! One `[[proxy]]` of a policy.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::allowed_clients::AllowedClients;
use super::bounds::{Bounds, Limits, RawBounds, RawLimits};
use super::cluster::{AdvertisedHost, PortRange};
use super::route::{DEFAULT_ROUTE, MAX_ROUTES, RawRoute, RoutePolicy};
use super::upstream::{RawUpstream, UpstreamPolicy};
use crate::address::Endpoint;
use crate::file::{GivenKeys, KeyError, List, ListenAddress, Name, OptionalWrapper, UnderKey};
use crate::protocol::Protocol;
use crate::tls::{RawServerTls, ServerTls};

pub(super) const MAX_PROXIES: usize = 256;
const HTTP_ONLY_KEYS: &[&str] =
    &["rewrite_host", "fault_header", "max_head_bytes", "idle_timeout", "forwarded", "route"];
const CLUSTER_ONLY_KEYS: &[&str] = &["advertise", "node_ports"];

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProxyPolicy {
    pub name: String,
    /// Port 0 stands for a free port.
    pub listen: SocketAddr,
    pub upstream: UpstreamPolicy,
    /// The first that matches takes a request from `upstream`.
    pub routes: Vec<RoutePolicy>,
    /// What `upstream` speaks. A route may speak another version of HTTP.
    pub protocol: Protocol,
    /// Whether requests get `X-Forwarded-For`, `-Proto` and `-Host`.
    pub forwarded: bool,
    /// Whether each client starts with a PROXY header.
    pub accept_proxy_protocol: bool,
    /// Whether responses get a header that names the faults which touched them.
    pub fault_header: bool,
    pub tls: Option<ServerTls>,
    /// This is `None` unless the file or a production environment sets it.
    pub(super) tls_passthrough: Option<bool>,
    /// The host that clients are given for a cluster's nodes. By default it is the one that they dialled.
    pub advertise: Option<String>,
    /// Where the listeners for a cluster's nodes go. By default they take any free ports.
    pub node_ports: Option<RangeInclusive<u16>>,
    /// This is set when a client of the Toxiproxy API chose the upstream, rather than the policy.
    pub refuses_link_local: bool,
    /// It has no listener. Its connections are handed to it, each with its own upstream connection.
    pub is_captured: bool,
    pub bounds: Bounds,
    pub limits: Limits,
    pub(super) allow_from: AllowedClients,
}

impl ProxyPolicy {
    /// The proxy of a captured destination. Nobody chose its limits, so they are as wide as is safe.
    pub fn captured(name: String) -> Self {
        let nowhere = SocketAddr::from(([127, 0, 0, 1], 0));
        Self {
            name,
            listen: nowhere,
            upstream: UpstreamPolicy::single(nowhere.into(), Protocol::Http),
            routes: Vec::new(),
            protocol: Protocol::Http,
            forwarded: false,
            accept_proxy_protocol: false,
            fault_header: false,
            tls: None,
            tls_passthrough: None,
            advertise: None,
            node_ports: None,
            refuses_link_local: false,
            is_captured: true,
            bounds: Bounds::CAPTURED,
            limits: Limits::CAPTURED,
            allow_from: AllowedClients::default(),
        }
    }

    /// The settings of one captured connection, once its protocol is known.
    pub fn for_connection(&self, to: SocketAddr, protocol: Protocol, follows_tls: bool) -> Self {
        Self {
            upstream: UpstreamPolicy::single(to.into(), protocol),
            protocol,
            tls_passthrough: Some(!follows_tls),
            ..self.clone()
        }
    }

    /// Each route's name and upstream, and then the proxy's own.
    pub fn upstreams(&self) -> impl Iterator<Item = (&str, &UpstreamPolicy)> {
        let routes = self.routes.iter().map(|route| (route.name.as_str(), &route.upstream));
        routes.chain([(DEFAULT_ROUTE, &self.upstream)])
    }

    /// Every host and port that it may send traffic to.
    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.upstreams().flat_map(|(_, upstream)| &upstream.endpoints)
    }

    /// Whether a client at this address may connect.
    pub fn allows(&self, client: IpAddr) -> bool {
        self.allow_from.contains(client)
    }

    /// Whether a `postgres` or `mysql` proxy with no TLS keys passes its clients' TLS on. It then
    /// cannot see their commands.
    pub fn passes_tls_through(&self) -> bool {
        self.tls_passthrough == Some(true)
    }

    /// The environment variable that tells a command where this proxy listens.
    pub fn variable(&self) -> String {
        let letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
        format!("BROWNOUT_PROXY_{}", self.name.chars().map(letter).collect::<String>())
    }

    pub(super) fn grants_the_same_as(&self, other: &Self) -> bool {
        self.name == other.name
            && self.listen == other.listen
            && self.endpoints().eq(other.endpoints())
            && self.protocol == other.protocol
            && self.bounds == other.bounds
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        if let Some(tls) = &mut self.tls {
            tls.resolve_paths(folder);
        }
        self.upstream.resolve_paths(folder);
        for route in &mut self.routes {
            route.upstream.resolve_paths(folder);
        }
    }

    fn check_conflicts(&self, earlier: &[Self]) -> Result<(), KeyError> {
        let variable = self.variable();
        if let Some(other) = earlier.iter().find(|other| other.variable() == variable) {
            let message = format!("too like proxy `{}`: both would be {variable}", other.name);
            return Err(KeyError::at("name", message));
        }
        if self.listen.port() != 0
            && let Some(other) = earlier.iter().find(|other| other.listen == self.listen)
        {
            let message = format!("proxy `{}` already listens there", other.name);
            return Err(KeyError::at("listen", message));
        }
        if self.loops_back(earlier) {
            let message = if self.routes.is_empty() {
                "this leads back to the proxy itself, so traffic would loop"
            } else {
                "this or a route's upstream leads back to the proxy itself, so traffic would loop"
            };
            return Err(KeyError::at("upstream", message));
        }
        Ok(())
    }

    /// The earlier proxies form no loop, so any new loop passes through this one.
    fn loops_back(&self, earlier: &[Self]) -> bool {
        let mut unvisited: Vec<&Self> = earlier.iter().collect();
        let mut next_hops: Vec<&Endpoint> = self.endpoints().collect();
        while let Some(hop) = next_hops.pop() {
            if hop.reaches(self.listen) {
                return true;
            }
            for reached in unvisited.extract_if(.., |other| hop.reaches(other.listen)) {
                next_hops.extend(reached.endpoints());
            }
        }
        false
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RawProxy {
    /// How scenarios refer to it
    name: Name,
    /// An IP address and port. By default a free port on loopback
    listen: Option<ListenAddress>,
    #[serde(rename = "(flatten) upstream")]
    #[schemars(flatten)]
    upstream: RawUpstream,
    /// Requests that go to another upstream. The first that matches counts
    #[serde(default)]
    route: List<RawRoute, MAX_ROUTES>,
    /// Adds X-Forwarded-For, -Proto and -Host
    #[serde(default)]
    forwarded: bool,
    /// Each caller starts with a PROXY header, of either version
    #[serde(default)]
    accept_proxy_protocol: bool,
    /// Callers' addresses or ranges. By default loopback and the private ranges
    #[serde(default)]
    allow_from: AllowedClients,
    /// TLS from callers
    tls: Option<RawServerTls>,
    /// A postgres or mysql proxy passes its callers' TLS on, unfollowed
    tls_passthrough: Option<bool>,
    /// The host by which callers reach the listeners for a cluster's nodes
    advertise: Option<AdvertisedHost>,
    /// The ports for those listeners, such as "19093-19099". By default any free ports
    node_ports: Option<PortRange>,
    /// Answers name the faults that touched them
    #[serde(default)]
    fault_header: bool,
    /// Whether the restart fault may be used
    #[serde(default)]
    allow_restart: bool,
    #[serde(rename = "(flatten) bounds")]
    #[schemars(flatten)]
    bounds: RawBounds,
    #[serde(rename = "(flatten) limits")]
    #[schemars(flatten)]
    limits: RawLimits,
    #[serde(rename = "(flatten) given")]
    #[schemars(skip)]
    given: GivenKeys,
}

impl RawProxy {
    pub fn validate(self, earlier: &[ProxyPolicy]) -> Result<ProxyPolicy, KeyError> {
        let upstream = self.upstream.validate(None)?;
        let protocol = upstream.protocol;
        if !protocol.is_http()
            && let Some(key) = self.given.first_of(HTTP_ONLY_KEYS)
        {
            let name = protocol.name();
            let message = format!("this key applies to HTTP, and the proxy's protocol is {name}");
            return Err(KeyError::at(key, message));
        }
        if !protocol.names_nodes()
            && let Some(key) = self.given.first_of(CLUSTER_ONLY_KEYS)
        {
            let (clustered, name) = (Protocol::names_where(Protocol::names_nodes), protocol.name());
            let message =
                format!("this key applies to {clustered}, and the proxy's protocol is {name}");
            return Err(KeyError::at(key, message));
        }
        let has_tls_keys = self.tls.is_some() || upstream.tls.is_some();
        if self.tls_passthrough == Some(true) && (!protocol.negotiates_tls() || has_tls_keys) {
            let names = Protocol::names_where(Protocol::negotiates_tls);
            let message =
                format!("this applies to {names} proxies with neither `tls` nor `upstream_tls`");
            return Err(KeyError::at("tls_passthrough", message));
        }
        let mut routes = Vec::new();
        let validate_route = |raw: RawRoute| {
            routes.push(raw.validate(&upstream, &routes)?);
            Ok(())
        };
        self.route.validate_each(validate_route).under("route")?;
        let proxy = ProxyPolicy {
            name: self.name.0,
            listen: self.listen.inner_or(([127, 0, 0, 1], 0).into()),
            upstream,
            routes,
            protocol,
            forwarded: self.forwarded,
            accept_proxy_protocol: self.accept_proxy_protocol,
            fault_header: self.fault_header,
            tls: self.tls.map(ServerTls::from),
            tls_passthrough: self.tls_passthrough,
            advertise: self.advertise.inner(),
            node_ports: self.node_ports.inner(),
            refuses_link_local: false,
            is_captured: false,
            bounds: Bounds { allow_restart: self.allow_restart, ..self.bounds.into() },
            limits: self.limits.into(),
            allow_from: self.allow_from,
        };
        proxy.check_conflicts(earlier)?;
        Ok(proxy)
    }
}

#[cfg(test)]
mod tests {
    use crate::policy_file::Policy;

    #[test]
    fn a_cluster_is_advertised_by_a_host_and_a_range_of_ports() {
        let read = |lines: &str| {
            let policy = format!("[[proxy]]\nname = 'p'\nupstream = 'a:1'\n{lines}");
            let policy = Policy::from_toml(policy.as_bytes()).map_err(|error| error.to_string())?;
            Ok::<_, String>((
                policy.proxies[0].advertise.clone(),
                policy.proxies[0].node_ports.clone(),
            ))
        };
        let keys = "protocol = 'kafka'\nadvertise = 'Staging.test'\nnode_ports = '9100 - 9109'";
        assert_eq!(read(keys), Ok((Some("staging.test".into()), Some(9100..=9109))));
        assert_eq!(read("protocol = 'redis'\nadvertise = '[::1]'"), Ok((Some("::1".into()), None)));
        for (lines, words) in [
            ("protocol = 'mysql'\nadvertise = 'a'", "applies to redis, kafka and mongodb"),
            ("protocol = 'kafka'\nadvertise = 'a:9092'", "without a port"),
            ("protocol = 'kafka'\nadvertise = '0.0.0.0'", "can dial"),
            ("protocol = 'kafka'\nnode_ports = '9-1'", "first and the last port"),
            ("protocol = 'rabbitmq'", "did you mean `amqp`"),
        ] {
            let refusal = read(lines).unwrap_err();
            assert!(refusal.contains(words), "{refusal}");
        }
    }

    #[test]
    fn a_postgres_proxy_opens_productions_tls_only_when_told_to() {
        let passes = |environment: &str, lines: &str| {
            let policy = format!(
                "agent.environment = '{environment}'\n\
                 [[proxy]]\nname = 'db'\nupstream = '127.0.0.1:1'\nprotocol = 'postgres'\n{lines}"
            );
            Policy::from_toml(policy.as_bytes())
                .map(|policy| policy.proxies[0].passes_tls_through())
        };
        assert!(!passes("staging", "").unwrap());
        assert!(passes("staging", "tls_passthrough = true").unwrap());
        assert!(passes("production", "").unwrap());
        assert!(!passes("production", "tls_passthrough = false").unwrap());
        let both = passes("staging", "tls_passthrough = true\nupstream_tls = {}");
        assert!(both.unwrap_err().to_string().contains("neither"));
    }
}
