//! One `[[proxy]]` of a policy.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::AllowedCallers;
use crate::Share;
use crate::address::{Endpoint, Parts, parse_listen};
use crate::file::{Node, Problem, Table, Unit};
use crate::tls::{ClientTls, ServerTls};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProxyPolicy {
    pub name: String,
    /// Port 0 stands for a free port.
    pub listen: SocketAddr,
    pub upstream: Endpoint,
    pub protocol: Protocol,
    pub rewrite_host: bool,
    /// Answers name the faults that touched them.
    pub fault_header: bool,
    pub tls: Option<ServerTls>,
    pub upstream_tls: Option<ClientTls>,
    /// `None` where neither the file nor the environment says.
    pub(super) tls_passthrough: Option<bool>,
    /// Set where an API's client chose the upstream, and not the machine's owner.
    pub refuses_link_local: bool,
    pub bounds: Bounds,
    pub limits: Limits,
    pub(super) allow_from: AllowedCallers,
}

/// What the upstream speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Http2,
    Grpc,
    Tcp,
    Redis,
    Postgres,
}

/// What all live faults of a proxy may do together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    pub max_latency: Duration,
    pub max_error_share: Share,
    pub max_fault_ttl: Duration,
    pub allow_restart: bool,
}

/// What a proxy puts up with from its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    pub max_connections: usize,
    pub max_head_bytes: usize,
    pub connect_timeout: Duration,
    pub head_timeout: Duration,
    /// Between HTTP requests only. Open exchanges, tunnels and TCP connections may be quiet forever.
    pub idle_timeout: Duration,
}

const KEYS: &[&str] = &[
    "name",
    "listen",
    "upstream",
    "protocol",
    "rewrite_host",
    "allow_from",
    "tls",
    "upstream_tls",
    "tls_passthrough",
    "fault_header",
    "allow_restart",
    "max_latency",
    "max_error_share",
    "max_fault_ttl",
    "max_connections",
    "max_head_bytes",
    "connect_timeout",
    "head_timeout",
    "idle_timeout",
];
const HTTP_ONLY: [&str; 4] = ["rewrite_host", "fault_header", "max_head_bytes", "idle_timeout"];

impl ProxyPolicy {
    /// Whether a caller at this address may connect.
    pub fn allows(&self, caller: IpAddr) -> bool {
        self.allow_from.contains(caller)
    }

    /// Whether a `postgres` proxy with no TLS keys leaves its callers' TLS alone, and so cannot follow them.
    pub fn passes_tls_through(&self) -> bool {
        self.tls_passthrough == Some(true)
    }

    /// The environment variable that tells a command where this proxy listens.
    pub fn variable(&self) -> String {
        let letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
        format!("BROWNOUT_PROXY_{}", self.name.chars().map(letter).collect::<String>())
    }

    pub(super) fn read(node: &Node, earlier: &[Self]) -> Result<Self, Problem> {
        let table = node.table(KEYS)?;
        let name = table.required("name", Node::name)?;
        let (upstream, scheme) = table.required("upstream", |node| node.parsed(parse_upstream))?;
        let implied = if scheme == Scheme::Tcp { Protocol::Tcp } else { Protocol::Http };
        let upstream_tls = table.optional("upstream_tls", ClientTls::read)?;
        if upstream_tls.is_some() && scheme == Scheme::Http {
            return Err(
                table.problem("upstream_tls", "the upstream is http://; write https:// to use TLS")
            );
        }
        let protocols = Protocol::ALL.map(|protocol| (protocol.name(), protocol));
        let protocol =
            table.optional("protocol", |node| node.choice(&protocols))?.unwrap_or(implied);
        if let Some(key) =
            HTTP_ONLY.iter().find(|key| !protocol.is_http() && table.get(key).is_some())
        {
            let message = format!(
                "this key applies to HTTP, and the proxy's protocol is {}",
                protocol.name()
            );
            return Err(table.problem(key, message));
        }
        if protocol == Protocol::Postgres && scheme == Scheme::Https {
            let message = format!("write \"{upstream}\" here, and upstream_tls = {{}} for TLS");
            return Err(table.problem("upstream", message));
        }
        let tls_passthrough = table.optional("tls_passthrough", Node::flag)?;
        let has_tls_keys = table.get("tls").is_some() || upstream_tls.is_some();
        if tls_passthrough == Some(true) && (protocol != Protocol::Postgres || has_tls_keys) {
            let message = "this applies to a postgres proxy with neither `tls` nor `upstream_tls`";
            return Err(table.problem("tls_passthrough", message));
        }
        let proxy = Self {
            name,
            listen: table
                .optional("listen", |node| node.parsed(parse_listen))?
                .unwrap_or(([127, 0, 0, 1], 0).into()),
            upstream,
            protocol,
            rewrite_host: table.optional("rewrite_host", Node::flag)?.unwrap_or(false),
            fault_header: table.optional("fault_header", Node::flag)?.unwrap_or(false),
            tls: table.optional("tls", ServerTls::read)?,
            upstream_tls: upstream_tls.or((scheme == Scheme::Https).then(ClientTls::default)),
            tls_passthrough,
            refuses_link_local: false,
            bounds: Bounds::read(&table)?,
            limits: Limits::read(&table)?,
            allow_from: AllowedCallers::read(&table)?,
        };
        proxy.check_beside(earlier, &table)?;
        Ok(proxy)
    }

    fn check_beside(&self, earlier: &[Self], table: &Table<'_>) -> Result<(), Problem> {
        if let Some(twin) = earlier.iter().find(|other| other.variable() == self.variable()) {
            let message =
                format!("too like proxy `{}`: both would be {}", twin.name, self.variable());
            return Err(table.problem("name", message));
        }
        if let Some(twin) =
            earlier.iter().find(|other| other.listen == self.listen && self.listen.port() != 0)
        {
            return Err(
                table.problem("listen", format!("proxy `{}` already listens there", twin.name))
            );
        }
        // The earlier proxies hold no loop, so any new one passes through this proxy.
        let mut hop = Some(&self.upstream);
        for _ in 0..=earlier.len() {
            let Some(endpoint) = hop else { break };
            if endpoint.reaches(self.listen) {
                return Err(table.problem(
                    "upstream",
                    "this leads back to the proxy itself, so traffic would loop",
                ));
            }
            hop = earlier
                .iter()
                .find(|other| endpoint.reaches(other.listen))
                .map(|other| &other.upstream);
        }
        Ok(())
    }
}

impl Protocol {
    pub const ALL: [Self; 6] =
        [Self::Http, Self::Http2, Self::Grpc, Self::Tcp, Self::Redis, Self::Postgres];

    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Http2 => "http2",
            Self::Grpc => "grpc",
            Self::Tcp => "tcp",
            Self::Redis => "redis",
            Self::Postgres => "postgres",
        }
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Http2 | Self::Grpc)
    }

    /// Whether a request is a database's command.
    pub fn has_commands(self) -> bool {
        matches!(self, Self::Redis | Self::Postgres)
    }

    pub fn is_http_2(self) -> bool {
        matches!(self, Self::Http2 | Self::Grpc)
    }

    /// Whether traffic is measured and faulted by the request, rather than by the connection.
    pub fn has_requests(self) -> bool {
        self != Self::Tcp
    }
}

impl Bounds {
    pub(super) fn read(table: &Table<'_>) -> Result<Self, Problem> {
        Ok(Self {
            max_latency: table
                .optional("max_latency", |node| node.duration(Unit::Millis))?
                .unwrap_or(Duration::from_secs(2)),
            max_error_share: table.optional("max_error_share", Node::share)?.unwrap_or(Share::HALF),
            max_fault_ttl: seconds(table, "max_fault_ttl", 600)?,
            allow_restart: table.optional("allow_restart", Node::flag)?.unwrap_or(false),
        })
    }
}

impl Limits {
    fn read(table: &Table<'_>) -> Result<Self, Problem> {
        Ok(Self {
            max_connections: table
                .optional("max_connections", |node| node.integer(1..=1_000_000))?
                .unwrap_or(10_000),
            max_head_bytes: table
                .optional("max_head_bytes", |node| node.integer(1024..=1 << 20))?
                .unwrap_or(64 << 10),
            connect_timeout: seconds(table, "connect_timeout", 5)?,
            head_timeout: seconds(table, "head_timeout", 30)?,
            idle_timeout: seconds(table, "idle_timeout", 600)?,
        })
    }
}

fn seconds(table: &Table<'_>, key: &str, default: u64) -> Result<Duration, Problem> {
    Ok(table
        .optional(key, |node| node.positive_duration(Unit::Seconds))?
        .unwrap_or(Duration::from_secs(default)))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Http,
    Https,
    Tcp,
}

fn parse_upstream(text: &str) -> Result<(Endpoint, Scheme), String> {
    let Parts { scheme, endpoint, target } = Parts::parse(text)?;
    if target != "/" {
        return Err("requests pass unchanged, so an upstream has no path or query".into());
    }
    match scheme.as_deref() {
        Some("http") => Ok((endpoint, Scheme::Http)),
        Some("https") => Ok((endpoint, Scheme::Https)),
        Some("tcp") | None => Ok((endpoint, Scheme::Tcp)),
        Some(database @ ("redis" | "postgres" | "postgresql")) => Err(format!(
            "write \"{endpoint}\" here, and protocol = \"{}\"",
            database.trim_end_matches("ql")
        )),
        Some(other) => Err(format!(
            "{other}:// is not supported; write http://, https:// or tcp://, and name the protocol in `protocol`"
        )),
    }
}

#[cfg(test)]
mod tests {
    use crate::policy_file::Policy;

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
