//! A `[[check]]`: one HTTP request, gRPC health call or TCP connection, and what is expected of it.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::attachments::FileReader;
use super::comparison::{Comparison, RawComparison, missing_comparison};
use super::destination::{CHECK_PROTOCOLS, Destination, RawDestination};
use super::request::{RawRequest, Request};
use super::value::{JsonPointer, describe_constant, describe_pointer, value_at_pointer};
use crate::file::{
    FractionalMillis, Integer, KeyError, List, Name, OptionalWrapper, PositiveSeconds, Seconds,
    UnderKey, ValidatingNewtype, Value, deserialize, impl_file_value, match_keyword, sorted_set,
    text_schema,
};
use crate::policy_file::Policy;
use crate::protocol::Protocol;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TIMEOUT: Duration = Duration::from_secs(60);
/// With this limit, the name's length takes one byte in a gRPC health request.
const MAX_SERVICE_BYTES: usize = 127;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Check {
    name: Option<String>,
    pub destination: Destination,
    pub request: Request,
    /// The service that a gRPC health call asks about. If empty, it asks about the whole server.
    pub service: String,
    pub when: When,
    pub timeout: Duration,
    /// If this is empty, any 2xx passes.
    statuses: Vec<u16>,
    expected_body: Option<BodyExpectation>,
    max_ms: Option<f64>,
}

/// When in a run a check is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    Before,
    /// This counts from the end of the baseline.
    At(Duration),
    After,
}

/// How the value at a JSON pointer must compare with a constant.
#[derive(Clone, Debug, PartialEq)]
struct BodyExpectation {
    pointer: String,
    comparison: Comparison,
    constant: serde_json::Value,
}

impl Check {
    /// The protocol that it speaks. A proxy that is not HTTP gets a TCP check by default.
    pub fn protocol(&self, policy: &Policy) -> Protocol {
        if let Some(protocol) = self.destination.protocol {
            return protocol;
        }
        let Some(index) = self.destination.proxy().and_then(|name| policy.proxy_index(name)) else {
            return Protocol::Http;
        };
        let protocol = policy.proxies[index].protocol;
        if protocol.is_http() { protocol } else { Protocol::Tcp }
    }

    pub fn judge_status(&self, status: u16) -> Result<(), String> {
        if self.statuses.contains(&status) || (self.statuses.is_empty() && status / 100 == 2) {
            return Ok(());
        }
        let listed: Vec<String> = self.statuses.iter().map(u16::to_string).collect();
        let expected = if listed.is_empty() { "2xx".into() } else { listed.join(" or ") };
        Err(format!("the status was {status}, not {expected}"))
    }

    pub fn reads_body(&self) -> bool {
        self.expected_body.is_some()
    }

    /// An error never repeats the body.
    pub fn judge_body(&self, body: &[u8]) -> Result<(), String> {
        let Some(BodyExpectation { pointer, comparison, constant }) = &self.expected_body else {
            return Ok(());
        };
        let found = value_at_pointer(body, pointer).map_err(|why| format!("the server {why}"))?;
        let subject = describe_pointer(pointer);
        if comparison.holds(&found, constant).map_err(|why| format!("at {subject}, {why}"))? {
            return Ok(());
        }
        Err(format!("it is not so that {subject} {comparison} {}", describe_constant(constant)))
    }

    pub fn judge_time(&self, took_ms: f64) -> Result<(), String> {
        match self.max_ms {
            Some(max) if took_ms > max => {
                Err(format!("it took {took_ms:.1} ms, and max_ms is {max}"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a key that would have no effect on a check of this protocol.
    pub(super) fn refuse_unused_keys(&self, protocol: Protocol) -> Result<(), String> {
        let is_http = matches!(protocol, Protocol::Http | Protocol::Http2);
        let keys = [
            ("status", !is_http && !self.statuses.is_empty()),
            ("pointer", !is_http && self.expected_body.is_some()),
            ("path", !is_http && self.destination.path() != "/"),
            ("body", !is_http && self.request.has_body()),
            ("method", !is_http && self.request.method != "GET"),
            ("headers", protocol == Protocol::Tcp && !self.request.headers.is_empty()),
            ("service", protocol != Protocol::Grpc && !self.service.is_empty()),
        ];
        for (key, is_unused) in keys {
            if is_unused {
                return Err(format!(
                    "a check whose `protocol` is {} takes no {key}",
                    protocol.name()
                ));
            }
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, folder: &Path, read: FileReader<'_>) -> Result<(), String> {
        self.destination.resolve_paths(folder);
        self.request.attach(folder, read)
    }
}

/// Shows its name, or else where it goes.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            return f.write_str(name);
        }
        write!(f, "{}", self.destination)?;
        let path = self.destination.path().split('?').next().unwrap_or_default();
        if self.destination.proxy().is_some() && path != "/" {
            f.write_str(path)?;
        }
        Ok(())
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct RawCheck {
    /// For the report
    name: Option<Name>,
    /// before, after, or a time from the end of the baseline
    when: Option<When>,
    /// When it gives up
    timeout: Option<PositiveSeconds>,
    /// By default any 2xx
    #[serde(default)]
    status: List<Integer<u16, 200, 599>, 100>,
    /// A JSON pointer into the answer
    pointer: Option<JsonPointer>,
    /// The longest that it may take
    max_ms: Option<FractionalMillis>,
    /// For a gRPC health check
    service: Option<String>,
    #[serde(rename = "(flatten) destination")]
    #[schemars(flatten)]
    destination: RawDestination,
    #[serde(rename = "(flatten) request")]
    #[schemars(flatten)]
    request: RawRequest,
    #[serde(rename = "(flatten) comparison")]
    #[schemars(flatten)]
    comparison: RawComparison,
}

impl RawCheck {
    pub fn validate(self) -> Result<Check, KeyError> {
        let expected_body = validate_expectation(self.pointer.inner(), self.comparison)?;
        let max_ms = self.max_ms.inner();
        let longest_allowed = Duration::from_secs_f64(max_ms.unwrap_or(0.0) / 1e3);
        let check = Check {
            name: self.name.inner(),
            destination: self
                .destination
                .validate(CHECK_PROTOCOLS, self.request.has_grpc_message())?,
            request: self.request.validate(false)?,
            service: self.service.unwrap_or_default(),
            when: self.when.unwrap_or(When::After),
            timeout: self.timeout.inner_or(longest_allowed.clamp(DEFAULT_TIMEOUT, MAX_TIMEOUT)),
            statuses: sorted_set(self.status.into_inner()),
            expected_body,
            max_ms,
        };
        if check.timeout > MAX_TIMEOUT {
            return Err(KeyError::at("timeout", "a check waits at most 1m"));
        }
        if check.service.len() > MAX_SERVICE_BYTES {
            let message = format!("a service's name has at most {MAX_SERVICE_BYTES} bytes");
            return Err(KeyError::at("service", message));
        }
        match (check.destination.protocol, check.destination.proxy()) {
            (Some(protocol), _) => check.refuse_unused_keys(protocol)?,
            (None, None) => check.refuse_unused_keys(Protocol::Http)?,
            // The proxy's protocol is not known until a policy admits the scenario.
            (None, Some(_)) => {}
        }
        Ok(check)
    }
}

fn validate_expectation(
    pointer: Option<String>,
    comparison: RawComparison,
) -> Result<Option<BodyExpectation>, KeyError> {
    let (pointer, (comparison, operand)) = match (pointer, comparison.validate_optional()?) {
        (Some(pointer), Some(comparison)) => (pointer, comparison),
        (Some(_), None) => return Err(missing_comparison()),
        (None, Some(_)) => return Err(KeyError::missing("pointer")),
        (None, None) => return Ok(None),
    };
    let constant = operand.json_scalar().under(comparison.key())?;
    if comparison.needs_numbers() && !constant.is_number() {
        return Err(KeyError::at(comparison.key(), "this takes a number"));
    }
    Ok(Some(BodyExpectation { pointer, comparison, constant }))
}

impl From<&Check> for RawCheck {
    fn from(check: &Check) -> Self {
        let expected = check.expected_body.as_ref();
        let comparison = expected.map(|body| RawComparison::new(body.comparison, &body.constant));
        Self {
            name: check.name.clone().map(Name),
            when: (check.when != When::After).then_some(check.when),
            timeout: Some(PositiveSeconds(check.timeout)),
            status: check.statuses.iter().copied().map(Integer).collect(),
            pointer: expected.map(|body| JsonPointer(body.pointer.clone())),
            max_ms: check.max_ms.map(FractionalMillis),
            service: (!check.service.is_empty()).then(|| check.service.clone()),
            destination: RawDestination::from(&check.destination),
            request: RawRequest::from(&check.request),
            comparison: comparison.unwrap_or_default(),
        }
    }
}

impl_file_value!(When, text_schema(), parse_when);

fn parse_when(value: &Value) -> Result<When, String> {
    if !value.is_word() {
        let Seconds(at) = deserialize(value).map_err(|error| error.to_string())?;
        return Ok(When::At(at));
    }
    match_keyword(value.text()?, [("before", When::Before), ("after", When::After)])
        .map_err(|_| "this is \"before\", \"after\", or a time such as \"5s\"".into())
}

impl Serialize for When {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Before => serializer.serialize_str("before"),
            Self::At(at) => Seconds(*at).serialize(serializer),
            Self::After => serializer.serialize_str("after"),
        }
    }
}
