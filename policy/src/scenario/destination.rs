//! Where a scenario's load, or one of its checks, is sent.

use std::fmt;

use serde_json::{Value, json};

use crate::address::{Endpoint, HttpUrl, parse_target};
use crate::file::{Node, Problem, Table};
use crate::policy_file::Protocol;
use crate::tls::ClientTls;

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
    /// Only for a check.
    Tcp(Endpoint),
}

impl Destination {
    pub(super) const KEYS: &[&str] = &["url", "proxy", "path", "protocol", "tls"];

    pub fn proxy(&self) -> Option<&str> {
        if let Target::Proxy { name, .. } = &self.target { Some(name) } else { None }
    }

    /// With its query.
    pub fn path(&self) -> &str {
        match &self.target {
            Target::Url(url) => &url.target,
            Target::Proxy { path, .. } => path,
            Target::Tcp(_) => "/",
        }
    }

    pub(super) fn read(table: &Table<'_>, protocols: &[Protocol]) -> Result<Self, Problem> {
        let choices: Vec<_> =
            protocols.iter().map(|protocol| (protocol.name(), *protocol)).collect();
        let parse = |text: &str| match Endpoint::parse_tcp(text) {
            Some(endpoint) if protocols.contains(&Protocol::Tcp) => endpoint.map(Target::Tcp),
            None if protocols.contains(&Protocol::Tcp) && !text.contains("://") => {
                Err("a URL starts with http://, https:// or tcp://".into())
            }
            _ => HttpUrl::parse(text).map(Target::Url),
        };
        let path = table.optional("path", |node| node.parsed(parse_target))?;
        let target = match (table.get("url"), table.get("proxy")) {
            (Some(_), None) if path.is_some() => {
                return Err(table.problem("path", "with `url`, the path belongs in the URL"));
            }
            (Some(url), None) => url.parsed(parse)?,
            (None, Some(proxy)) => Target::Proxy {
                name: proxy.name()?.to_ascii_lowercase(),
                path: path.unwrap_or_else(|| "/".into()),
            },
            _ => return Err(table.problem("url", "this needs exactly one of `url` and `proxy`")),
        };
        let protocol = (table.optional("protocol", |node: &Node| node.choice(&choices))?)
            .or(table.get("message_file").map(|_| Protocol::Grpc));
        match (&target, protocol) {
            (Target::Url(HttpUrl { is_https: false, .. }) | Target::Tcp(_), _)
                if table.get("tls").is_some() =>
            {
                Err(table.problem("tls", "this is for https:// URLs"))
            }
            (Target::Url(_), Some(Protocol::Tcp)) => {
                Err(table.problem("url", "for tcp, write it as tcp://host:port"))
            }
            (Target::Tcp(_), Some(protocol)) if protocol != Protocol::Tcp => {
                Err(table.problem("protocol", "this needs an http:// or https:// URL"))
            }
            (Target::Tcp(_), _) => Ok(Self { target, protocol: Some(Protocol::Tcp), tls: None }),
            _ => Ok(Self { target, protocol, tls: table.optional("tls", ClientTls::read)? }),
        }
    }

    pub(super) fn add_to(&self, json: &mut Value) {
        json["protocol"] = json!(self.protocol.map(Protocol::name));
        json["tls"] = json!(self.tls.as_ref().map(ClientTls::to_json));
        match &self.target {
            Target::Url(url) => json["url"] = json!(url.to_string()),
            Target::Tcp(_) => json["url"] = json!(self.to_string()),
            Target::Proxy { name, path } => {
                (json["proxy"], json["path"]) = (json!(name), json!(path))
            }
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
        }
    }
}
