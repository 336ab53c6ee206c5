//! A scenario's `[load]`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::secret::{Headers, Lookup, Text};
use crate::address::{HttpUrl, parse_target};
use crate::file::{Node, Problem, Table, Unit};
use crate::owner::Protocol;
use crate::show_duration;
use crate::tls::ClientTls;

/// Requests per second.
pub(crate) const RATES: RangeInclusive<f64> = 0.001..=10_000_000.0;
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_KEYS: [&str; 4] = ["body", "body_file", "message_file", "body_base64"];

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Load {
    pub target: LoadTarget,
    /// `None` stands for the target proxy's protocol, or HTTP/1.1.
    pub protocol: Option<Protocol>,
    pub tls: Option<ClientTls>,
    /// Requests per second.
    pub rate: f64,
    /// Counted from the end of the baseline. `None` is as long as the run.
    pub duration: Option<Duration>,
    pub method: String,
    pub headers: Headers,
    /// For gRPC, one encoded message without its length prefix.
    body: Option<Body>,
    /// From when a request was due until it counts as failed.
    pub timeout: Duration,
    /// A request that falls due while this many are unanswered is not sent.
    pub max_in_flight: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoadTarget {
    Url(HttpUrl),
    Proxy { name: String, path: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Body {
    Text(Text),
    Bytes(Vec<u8>),
    /// Becomes `Bytes` where the scenario's file is read, so an agent never opens it.
    File(PathBuf),
}

impl Load {
    /// The variables that this load reads.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let body = self
            .body
            .iter()
            .filter_map(|body| if let Body::Text(text) = body { Some(text) } else { None });
        self.headers.secrets().chain(body.filter_map(Text::variable))
    }

    pub fn resolve_body(&self, lookup: Lookup<'_>) -> Result<Option<Vec<u8>>, String> {
        let resolve = |body: &Body| match body {
            Body::Text(text) => text.resolve(lookup).map(String::into_bytes),
            Body::Bytes(bytes) => Ok(bytes.clone()),
            Body::File(_) => {
                Err("an agent does not read the body's file; send it as body_base64".to_owned())
            }
        };
        self.body.as_ref().map(resolve).transpose()
    }

    /// Takes in the body's file, and makes the paths of `tls` start at the scenario's `folder`.
    pub fn attach(
        &mut self,
        folder: &Path,
        read: impl FnOnce(&Path) -> Result<Vec<u8>, String>,
    ) -> Result<(), String> {
        self.tls.iter_mut().for_each(|tls| tls.anchor(folder));
        if let Some(Body::File(path)) = &self.body {
            let path = folder.join(path);
            self.body = Some(Body::Bytes(
                within_limit(read(&path)?).map_err(|why| format!("{}: {why}", path.display()))?,
            ));
        }
        Ok(())
    }

    pub(super) fn read(node: &Node) -> Result<Self, Problem> {
        let keys = [
            "url",
            "proxy",
            "path",
            "protocol",
            "tls",
            "rate",
            "duration",
            "method",
            "headers",
            "timeout",
            "max_in_flight",
        ];
        let table = node.table(&[&keys[..], &BODY_KEYS].concat())?;
        let (target, body) = (LoadTarget::read(&table)?, Body::read(&table)?);
        let protocols = [Protocol::Http, Protocol::Http2, Protocol::Grpc]
            .map(|protocol| (protocol.name(), protocol));
        let protocol = (table.optional("protocol", |node| node.choice(&protocols))?)
            .or(table.get("message_file").map(|_| Protocol::Grpc));
        let default_method =
            if body.is_some() || protocol == Some(Protocol::Grpc) { "POST" } else { "GET" };
        let method =
            table.optional("method", Node::method)?.unwrap_or_else(|| default_method.into());
        if method == "CONNECT" {
            return Err(table.problem("method", "load cannot open tunnels"));
        }
        if protocol == Some(Protocol::Grpc) && method != "POST" {
            return Err(table.problem(
                "method",
                "a gRPC call is always a POST; its method's name goes in the path",
            ));
        }
        if table.get("tls").is_some() && matches!(&target, LoadTarget::Url(url) if !url.is_https) {
            return Err(table.problem("tls", "this is for https:// URLs"));
        }

        Ok(Self {
            target,
            protocol,
            tls: table.optional("tls", ClientTls::read)?,
            rate: table.required("rate", |node| node.number(RATES))?,
            duration: table.optional("duration", |node| node.positive_duration(Unit::Seconds))?,
            method,
            headers: table.optional("headers", Headers::read)?.unwrap_or_default(),
            body,
            timeout: table
                .optional("timeout", |node| node.positive_duration(Unit::Seconds))?
                .unwrap_or(Duration::from_secs(10)),
            max_in_flight: table
                .optional("max_in_flight", |node| node.integer(1..=100_000))?
                .unwrap_or(2_000),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let mut json = json!({
            "protocol": self.protocol.map(Protocol::name),
            "tls": self.tls.as_ref().map(ClientTls::to_json),
            "rate": self.rate,
            "duration": self.duration.map(show_duration),
            "method": self.method,
            "headers": self.headers.to_json(),
            "timeout": show_duration(self.timeout),
            "max_in_flight": self.max_in_flight,
        });
        match &self.target {
            LoadTarget::Url(url) => json["url"] = json!(url.to_string()),
            LoadTarget::Proxy { name, path } => {
                (json["proxy"], json["path"]) = (json!(name), json!(path))
            }
        }
        match &self.body {
            Some(Body::Text(text)) => json["body"] = text.to_json(),
            Some(Body::Bytes(bytes)) => json["body_base64"] = json!(BASE64_STANDARD.encode(bytes)),
            Some(Body::File(path)) => json["body_file"] = json!(path.to_string_lossy()),
            None => {}
        }
        json
    }
}

impl Body {
    fn read(table: &Table<'_>) -> Result<Option<Self>, Problem> {
        let mut given = BODY_KEYS.into_iter().filter_map(|key| Some((key, table.get(key)?)));
        let Some((key, node)) = given.next() else { return Ok(None) };
        if let Some((_, second)) = given.next() {
            return Err(second.problem(format!("`{key}` already gives the body")));
        }
        let literal = |node: &Node| {
            within_limit(node.verbatim()?.to_owned()).map_err(|why| node.problem(why))
        };
        let decode = |text: &str| {
            within_limit(
                BASE64_STANDARD.decode(text).map_err(|error| format!("not base64: {error}"))?,
            )
        };
        Ok(Some(match key {
            "body" => Self::Text(Text::read(node, literal)?),
            "body_base64" => Self::Bytes(node.parsed(decode)?),
            _ => Self::File(node.path()?),
        }))
    }
}

fn within_limit<T: AsRef<[u8]>>(body: T) -> Result<T, String> {
    if body.as_ref().len() > MAX_BODY_BYTES {
        Err(format!("a body's limit is {} MiB", MAX_BODY_BYTES >> 20))
    } else {
        Ok(body)
    }
}

impl LoadTarget {
    fn read(table: &Table<'_>) -> Result<Self, Problem> {
        let path = table.optional("path", |node| node.parsed(parse_target))?;
        match (table.get("url"), table.get("proxy")) {
            (Some(_), None) if path.is_some() => {
                Err(table.problem("path", "with `url`, the path belongs in the URL"))
            }
            (Some(url), None) => url.parsed(HttpUrl::parse).map(Self::Url),
            (None, Some(proxy)) => Ok(Self::Proxy {
                name: proxy.name()?.to_ascii_lowercase(),
                path: path.unwrap_or_else(|| "/".into()),
            }),
            _ => Err(table.problem("url", "load needs exactly one of `url` and `proxy`")),
        }
    }
}
