//! A `[[check]]`: one HTTP request, gRPC health call or TCP connection, and what is expected of it.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::Reader;
use super::destination::Destination;
use super::request::Request;
use super::value::{self, Comparison};
use crate::file::{Node, Problem, Unit};
use crate::policy_file::{Policy, Protocol};
use crate::show_duration;

const MAX_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_SERVICE_BYTES: usize = 127;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Check {
    name: Option<String>,
    pub destination: Destination,
    pub request: Request,
    /// For gRPC. Empty asks about the whole server.
    pub service: String,
    pub when: When,
    pub timeout: Duration,
    /// Empty stands for any 2xx.
    statuses: Vec<u16>,
    /// A JSON pointer, and how what is there compares with a constant.
    value: Option<(String, Comparison, Value)>,
    max_ms: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    Before,
    /// Counted from the end of the baseline.
    At(Duration),
    After,
}

impl Check {
    /// What it speaks. A proxy that is not HTTP gets a TCP check unless it says otherwise.
    pub fn protocol(&self, policy: &Policy) -> Protocol {
        let proxy = self
            .destination
            .proxy()
            .and_then(|name| policy.proxy_index(name))
            .map(|index| policy.proxies[index].protocol);
        let implied =
            proxy.map(|protocol| if protocol.is_http() { protocol } else { Protocol::Tcp });
        self.destination.protocol.or(implied).unwrap_or(Protocol::Http)
    }

    /// A key that would have no effect on a check of this protocol.
    pub(super) fn misfit(&self, protocol: Protocol) -> Result<(), String> {
        let is_http = matches!(protocol, Protocol::Http | Protocol::Http2);
        let keys = [
            ("status", !is_http && !self.statuses.is_empty()),
            ("pointer", !is_http && self.value.is_some()),
            ("path", !is_http && self.destination.path() != "/"),
            ("body", !is_http && self.request.has_body()),
            ("method", !is_http && self.request.method != "GET"),
            ("headers", protocol == Protocol::Tcp && self.request.headers != Default::default()),
            ("service", protocol != Protocol::Grpc && !self.service.is_empty()),
        ];
        let misfit = keys.iter().find(|(_, is_misfit)| *is_misfit);
        misfit.map_or(Ok(()), |(key, _)| {
            Err(format!("a check whose `protocol` is {} takes no {key}", protocol.name()))
        })
    }

    pub fn judge_status(&self, status: u16) -> Result<(), String> {
        let wanted: Vec<_> = self.statuses.iter().map(u16::to_string).collect();
        match wanted.is_empty() {
            true if status / 100 != 2 => Err(format!("the status was {status}, not 2xx")),
            false if !self.statuses.contains(&status) => {
                Err(format!("the status was {status}, not {}", wanted.join(" or ")))
            }
            _ => Ok(()),
        }
    }

    pub fn reads_body(&self) -> bool {
        self.value.is_some()
    }

    /// An error never repeats the body.
    pub fn judge_body(&self, body: &[u8]) -> Result<(), String> {
        let Some((pointer, comparison, constant)) = &self.value else { return Ok(()) };
        let found = value::pick(body, pointer).map_err(|why| format!("the server {why}"))?;
        let is_true = comparison
            .holds(&found, constant)
            .map_err(|why| format!("at {}, {why}", value::name(pointer)))?;
        is_true.then_some(()).ok_or_else(|| {
            format!(
                "it is not so that {} {comparison} {}",
                value::name(pointer),
                value::shown(constant)
            )
        })
    }

    pub fn judge_time(&self, took_ms: f64) -> Result<(), String> {
        self.max_ms
            .filter(|max| took_ms > *max)
            .map_or(Ok(()), |max| Err(format!("it took {took_ms:.1} ms, and max_ms is {max}")))
    }

    pub(super) fn attach(&mut self, folder: &Path, read: Reader<'_>) -> Result<(), String> {
        self.destination.tls.iter_mut().for_each(|tls| tls.anchor(folder));
        self.request.attach(folder, read)
    }

    pub(super) fn read(node: &Node) -> Result<Self, Problem> {
        let (own, comparisons) = (
            ["name", "when", "timeout", "status", "pointer", "max_ms", "service"],
            Comparison::ALL.map(Comparison::key),
        );
        let table = node.table(&[&own, Destination::KEYS, Request::KEYS, &comparisons].concat())?;
        let value = if table.get("pointer").is_some()
            || comparisons.iter().any(|key| table.get(key).is_some())
        {
            let (comparison, operand) = Comparison::read(node, &table)?;
            Some((
                table.required("pointer", |node| node.parsed(value::parse_pointer))?,
                comparison,
                comparison.constant(operand)?,
            ))
        } else {
            None
        };
        let max_ms = table.optional("max_ms", Node::milliseconds)?;
        let patience = Duration::from_secs_f64(max_ms.unwrap_or(0.0) / 1e3)
            .clamp(Duration::from_secs(5), MAX_TIMEOUT);
        let check = Self {
            name: table.optional("name", Node::name)?,
            destination: Destination::read(
                &table,
                &[Protocol::Http, Protocol::Http2, Protocol::Grpc, Protocol::Tcp],
            )?,
            request: Request::read(&table, false)?,
            service: table.optional("service", Node::text)?.unwrap_or_default().into(),
            when: table.optional("when", When::read)?.unwrap_or(When::After),
            timeout: table
                .optional("timeout", |node| node.positive_duration(Unit::Seconds))?
                .unwrap_or(patience),
            statuses: table
                .optional("status", |node| node.set(100, |status| status.integer(200..=599)))?
                .unwrap_or_default(),
            value,
            max_ms,
        };
        if check.timeout > MAX_TIMEOUT {
            return Err(table.problem("timeout", "a check waits at most 1m"));
        }
        if check.service.len() > MAX_SERVICE_BYTES {
            return Err(table.problem(
                "service",
                format!("a service's name has at most {MAX_SERVICE_BYTES} bytes"),
            ));
        }
        let known = check.destination.protocol.or(check
            .destination
            .proxy()
            .is_none()
            .then_some(Protocol::Http));
        known.map_or(Ok(()), |protocol| check.misfit(protocol)).map_err(|why| node.problem(why))?;
        Ok(check)
    }

    pub(super) fn to_json(&self) -> Value {
        let mut json = self.request.to_json();
        self.destination.add_to(&mut json);
        json["name"] = json!(self.name);
        json["service"] = json!((!self.service.is_empty()).then_some(&self.service));
        json["when"] = match self.when {
            When::Before => json!("before"),
            When::At(at) => json!(show_duration(at)),
            When::After => Value::Null,
        };
        (json["timeout"], json["status"], json["max_ms"]) =
            (json!(show_duration(self.timeout)), json!(self.statuses), json!(self.max_ms));
        if let Some((pointer, comparison, constant)) = &self.value {
            (json["pointer"], json[comparison.key()]) = (json!(pointer), constant.clone());
        }
        json
    }
}

impl When {
    fn read(node: &Node) -> Result<Self, Problem> {
        if node.text().is_ok_and(|text| text.starts_with(char::is_alphabetic)) {
            node.choice(&[("before", Self::Before), ("after", Self::After)]).map_err(|_| {
                node.problem("this is \"before\", \"after\", or a time such as \"5s\"")
            })
        } else {
            node.duration(Unit::Seconds).map(Self::At)
        }
    }
}

/// Its name, or else where it goes.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self
            .destination
            .proxy()
            .and_then(|_| self.destination.path().split('?').next())
            .filter(|path| *path != "/");
        match &self.name {
            Some(name) => f.write_str(name),
            None => write!(f, "{}{}", self.destination, path.unwrap_or_default()),
        }
    }
}
