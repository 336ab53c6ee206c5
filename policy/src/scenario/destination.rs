//! Where a scenario's load, or one of its checks, is sent.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::address::{Endpoint, HttpUrl};
use crate::database_url::{DatabaseUrl, SslMode};
use crate::file::{KeyError, Name, OptionalWrapper, RequestTarget, UnderKey};
use crate::protocol::Protocol;
use crate::tls::{ClientTls, RawClientTls};

pub(super) const LOAD_PROTOCOLS: &[Protocol] = &[Protocol::Http, Protocol::Http2, Protocol::Grpc];
pub(super) const CHECK_PROTOCOLS: &[Protocol] =
    &[Protocol::Http, Protocol::Http2, Protocol::Grpc, Protocol::Tcp];

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Destination {
    pub target: Target,
    /// `None` stands for the target proxy's protocol, or HTTP/1.1.
    pub protocol: Option<Protocol>,
    pub tls: Option<ClientTls>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Url(HttpUrl),
    Proxy {
        name: String,
        path: String,
    },
    /// Only a check can have this target.
    Tcp(Endpoint),
    /// Only load can have this target.
    Database(DatabaseUrl),
}

impl Destination {
    pub fn proxy(&self) -> Option<&str> {
        if let Target::Proxy { name, .. } = &self.target { Some(name) } else { None }
    }

    /// It is `None` for a proxy, whose address only the agent knows.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        match &self.target {
            Target::Url(url) => Some(&url.endpoint),
            Target::Tcp(endpoint) => Some(endpoint),
            Target::Database(url) => Some(&url.endpoint),
            Target::Proxy { .. } => None,
        }
    }

    /// The path and the query.
    pub fn path(&self) -> &str {
        match &self.target {
            Target::Url(url) => &url.target,
            Target::Proxy { path, .. } => path,
            Target::Tcp(_) | Target::Database(_) => "/",
        }
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        if let Some(tls) = &mut self.tls {
            tls.resolve_paths(folder);
        }
    }
}

/// The proxy's name, or the URL without its query.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Url(url) => f.write_str(&url.without_query()),
            Target::Proxy { name, .. } => f.write_str(name),
            Target::Tcp(endpoint) => write!(f, "tcp://{endpoint}"),
            Target::Database(url) => url.fmt(f),
        }
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawDestination {
    /// Where it goes
    url: Option<String>,
    /// Instead: a proxy of the policy
    proxy: Option<Name>,
    /// With a proxy
    path: Option<RequestTarget>,
    /// What it speaks
    #[schemars(extend("enum" = Vec::from_iter(CHECK_PROTOCOLS.iter().map(|p| p.name()))))]
    protocol: Option<String>,
    /// For https://
    tls: Option<RawClientTls>,
}

impl RawDestination {
    /// A request that has a gRPC message makes gRPC the default protocol.
    pub fn validate(
        self,
        protocols: &[Protocol],
        has_grpc_message: bool,
    ) -> Result<Destination, KeyError> {
        let target = match (self.url, self.proxy) {
            (Some(_), None) if self.path.is_some() => {
                return Err(KeyError::at("path", "with `url`, the path belongs in the URL"));
            }
            (Some(url), None) => {
                parse_url(&url, protocols.contains(&Protocol::Tcp)).under("url")?
            }
            (None, Some(proxy)) => Target::Proxy {
                name: proxy.0.to_ascii_lowercase(),
                path: self.path.inner_or("/".into()),
            },
            _ => return Err(KeyError::at("url", "this needs exactly one of `url` and `proxy`")),
        };
        let protocol = match self.protocol {
            Some(name) => Some(Protocol::parse(&name, protocols).under("protocol")?),
            None => has_grpc_message.then_some(Protocol::Grpc),
        };
        let is_plain_text = matches!(
            target,
            Target::Url(HttpUrl { is_https: false, .. })
                | Target::Tcp(_)
                | Target::Database(DatabaseUrl { ssl_mode: SslMode::Disable, .. })
        );
        if is_plain_text && self.tls.is_some() {
            return Err(KeyError::at("tls", "this is for https:// URLs"));
        }
        let protocol = match (&target, protocol) {
            (Target::Url(_), Some(Protocol::Tcp)) => {
                return Err(KeyError::at("url", "for tcp, write it as tcp://host:port"));
            }
            (Target::Tcp(_), None | Some(Protocol::Tcp)) => Some(Protocol::Tcp),
            (Target::Tcp(_) | Target::Database(_), Some(_)) => {
                return Err(KeyError::at("protocol", "this needs an http:// or https:// URL"));
            }
            _ => protocol,
        };
        let tls = self.tls.map(RawClientTls::validate).transpose().under("tls")?;
        Ok(Destination { target, protocol, tls })
    }
}

fn parse_url(text: &str, allows_tcp: bool) -> Result<Target, String> {
    if allows_tcp {
        if let Some(endpoint) = Endpoint::parse_tcp(text) {
            return endpoint.map(Target::Tcp);
        }
        if !text.contains("://") {
            return Err("a URL starts with http://, https:// or tcp://".into());
        }
    } else if let Some(url) = DatabaseUrl::parse(text) {
        return url.map(Target::Database);
    }
    HttpUrl::parse(text).map(Target::Url)
}

impl From<&Destination> for RawDestination {
    fn from(destination: &Destination) -> Self {
        let mut raw = Self {
            protocol: destination.protocol.map(|protocol| protocol.name().into()),
            tls: destination.tls.as_ref().map(RawClientTls::from),
            ..Self::default()
        };
        match &destination.target {
            Target::Url(url) => raw.url = Some(url.to_string()),
            Target::Tcp(_) => raw.url = Some(destination.to_string()),
            Target::Database(url) => raw.url = Some(url.written().into()),
            Target::Proxy { name, path } => {
                raw.proxy = Some(Name(name.clone()));
                raw.path = Some(RequestTarget(path.clone()));
            }
        }
        raw
    }
}
