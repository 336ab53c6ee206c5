//! A scenario's `[load]`.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Value, json};

use crate::address::{HttpUrl, parse_target};
use crate::fault::pairs_to_json;
use crate::file::{Node, Problem, Table, Unit, header_value};
use crate::show_duration;

/// Requests per second.
pub(crate) const RATES: RangeInclusive<f64> = 0.001..=10_000_000.0;
const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Load {
    pub target: LoadTarget,
    /// Requests per second.
    pub rate: f64,
    /// Counted from the end of the baseline. `None` is as long as the run.
    pub duration: Option<Duration>,
    pub method: String,
    /// Names are in lower case.
    pub headers: Vec<(String, Text)>,
    pub body: Option<Text>,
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

/// Text that is written in the scenario, or kept in a variable on the agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Text {
    Literal(String),
    Secret { variable: String },
}

impl Load {
    /// The variables that this load reads.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().map(|(_, value)| value).chain(&self.body).filter_map(
            |text| match text {
                Text::Literal(_) => None,
                Text::Secret { variable } => Some(variable.as_str()),
            },
        )
    }

    /// The headers with their secrets filled in. Errors name a variable and never its value.
    pub fn resolve_headers(
        &self,
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Vec<(String, String)>, String> {
        let resolve = |(name, text): &(String, Text)| {
            let value = header_value(&text.resolve(lookup)?)
                .map_err(|why| format!("header `{name}`: {why}"))?;
            Ok((name.clone(), value))
        };
        self.headers.iter().map(resolve).collect()
    }

    pub(super) fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&[
            "url",
            "proxy",
            "path",
            "rate",
            "duration",
            "method",
            "headers",
            "body",
            "timeout",
            "max_in_flight",
        ])?;
        let body = table.optional("body", |node| Text::read(node, read_body))?;
        let default_method = if body.is_some() { "POST" } else { "GET" };
        let method =
            table.optional("method", Node::method)?.unwrap_or_else(|| default_method.into());
        if method == "CONNECT" {
            return Err(table.problem("method", "load cannot open tunnels"));
        }
        let headers = |node: &Node| node.own_headers(|value| Text::read(value, Node::header_value));
        Ok(Self {
            target: LoadTarget::read(&table)?,
            rate: table.required("rate", |node| node.number(RATES))?,
            duration: table.optional("duration", |node| node.positive_duration(Unit::Seconds))?,
            method,
            headers: table.optional("headers", headers)?.unwrap_or_default(),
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
            "rate": self.rate,
            "duration": self.duration.map(show_duration),
            "method": self.method,
            "headers": pairs_to_json(&self.headers, Text::to_json),
            "body": self.body.as_ref().map(Text::to_json),
            "timeout": show_duration(self.timeout),
            "max_in_flight": self.max_in_flight,
        });
        match &self.target {
            LoadTarget::Url(url) => json["url"] = json!(url.to_string()),
            LoadTarget::Proxy { name, path } => {
                (json["proxy"], json["path"]) = (json!(name), json!(path))
            }
        }
        json
    }
}

fn read_body(node: &Node) -> Result<String, Problem> {
    let body = node.verbatim()?;
    if body.len() > MAX_BODY_BYTES {
        return Err(node.problem(format!("the limit is {} MiB", MAX_BODY_BYTES >> 20)));
    }
    Ok(body.to_owned())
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

impl Text {
    pub fn resolve(&self, lookup: &dyn Fn(&str) -> Option<String>) -> Result<String, String> {
        match self {
            Self::Literal(text) => Ok(text.clone()),
            Self::Secret { variable } => lookup(variable)
                .ok_or_else(|| format!("the variable {variable} is not set on the agent")),
        }
    }

    fn read(
        node: &Node,
        literal: impl Fn(&Node) -> Result<String, Problem>,
    ) -> Result<Self, Problem> {
        if node.is_table() {
            Ok(Self::Secret { variable: node.table(&["env"])?.required("env", Node::name)? })
        } else {
            literal(node).map(Self::Literal)
        }
    }

    fn to_json(&self) -> Value {
        match self {
            Self::Literal(text) => json!(text),
            Self::Secret { variable } => json!({ "env": variable }),
        }
    }
}
