//! A value in a service's JSON, compared with a constant or with a second such value.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::comparison::{Comparison, RawComparison};
use super::secrets::Headers;
use super::value::{self, JsonPointer, describe_constant, describe_pointer};
use crate::address::HttpUrl;
use crate::file::{self, KeyError, OptionalWrapper, Seconds, UnderKey, deserialize};
use crate::measure::TICK;
use crate::show_duration;

const MAX_WAIT: Duration = Duration::from_secs(600);
/// Starting a run waits for its probes, and so must not wait for long.
const MAX_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Probe {
    field: JsonField,
    comparison: Comparison,
    operand: Operand,
    pub headers: Headers,
    pub timeout: Duration,
    /// The time between requests, for a probe that is evaluated throughout the run.
    pub every: Duration,
    /// How long work that is under way at the run's end may take to make an invariant hold.
    pub settle: Duration,
}

/// The result of evaluating a probe once. It holds numbers and booleans from the responses, and never text.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub is_true: bool,
    /// What the probe's own pointer gave, if that is a number.
    pub value: Option<f64>,
    /// A sentence such as "/shipments was 422 and /orders was 421".
    pub compared: String,
}

/// One value in the JSON that a URL returns.
#[derive(Clone, Debug, PartialEq)]
struct JsonField {
    url: HttpUrl,
    pointer: String,
}

#[derive(Clone, Debug, PartialEq)]
enum Operand {
    Constant(Value),
    Field(JsonField),
}

impl Probe {
    /// The one or two URLs to fetch. Two pointers into the same URL are read from one response.
    pub fn urls(&self) -> Vec<&HttpUrl> {
        match &self.operand {
            Operand::Field(other) if other.url != self.field.url => {
                vec![&self.field.url, &other.url]
            }
            _ => vec![&self.field.url],
        }
    }

    /// Compares the bodies that `urls` gave. An error never repeats them.
    pub fn judge(&self, bodies: &[Vec<u8>]) -> Result<Observation, String> {
        let left = self.field.pick(bodies.first())?;
        let mut compared = self.field.describe(&left);
        let right = match &self.operand {
            Operand::Constant(constant) => {
                compared += &format!(", compared with {}", describe_constant(constant));
                constant.clone()
            }
            Operand::Field(other) => {
                let right = other.pick(bodies.last())?;
                compared += &format!(" and {}", other.describe(&right));
                right
            }
        };
        let is_true = self.comparison.holds(&left, &right)?;
        Ok(Observation { is_true, value: left.as_f64(), compared })
    }

    pub(super) fn to_raw(&self) -> (RawProbe, RawComparison) {
        let comparison = match &self.operand {
            Operand::Constant(constant) => RawComparison::new(self.comparison, constant),
            Operand::Field(other) => {
                RawComparison::new(self.comparison, &RawSecondField::from(other))
            }
        };
        let raw = RawProbe {
            url: Some(self.field.url.clone()),
            pointer: Some(JsonPointer(self.field.pointer.clone())),
            headers: self.headers.clone(),
            timeout: Some(Seconds(self.timeout)),
            every: Some(Seconds(self.every)),
            settle: Some(Seconds(self.settle)),
        };
        (raw, comparison)
    }
}

/// Text that it is compared with may be part of a body, and is left out.
impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", self.field.name(), self.comparison)?;
        match &self.operand {
            Operand::Constant(constant) => f.write_str(&describe_constant(constant)),
            Operand::Field(other) => f.write_str(other.name()),
        }
    }
}

impl JsonField {
    fn name(&self) -> &str {
        describe_pointer(&self.pointer)
    }

    /// Text may be a token or a person's name, and so may anything inside a list or an object.
    fn describe(&self, found: &Value) -> String {
        let shown = match found {
            Value::Null | Value::Bool(_) | Value::Number(_) => found.to_string(),
            Value::String(_) => "text (not shown)".into(),
            Value::Array(items) => format!("a list of {}", items.len()),
            Value::Object(_) => "an object (not shown)".into(),
        };
        format!("{} was {shown}", self.name())
    }

    fn pick(&self, body: Option<&Vec<u8>>) -> Result<Value, String> {
        value::value_at_pointer(body.map_or(&[], Vec::as_slice), &self.pointer)
            .map_err(|why| format!("{} {why}", self.url.without_query()))
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(super) struct RawProbe {
    /// Instead of a figure: a GET that answers with JSON
    url: Option<HttpUrl>,
    /// A JSON pointer into that
    pointer: Option<JsonPointer>,
    /// Text, or { env = "NAME" }
    headers: Headers,
    /// For each request
    timeout: Option<Seconds>,
    /// Between requests
    every: Option<Seconds>,
    /// How long work under way may take to make it hold
    settle: Option<Seconds>,
}

/// An operand that is itself read from a service, by default from the probe's own URL.
#[derive(Deserialize, Serialize)]
struct RawSecondField {
    url: Option<HttpUrl>,
    pointer: JsonPointer,
}

impl RawProbe {
    pub fn validate(
        self,
        comparison: Comparison,
        operand: &file::Value,
    ) -> Result<Probe, KeyError> {
        let field = JsonField {
            url: self.url.ok_or(KeyError::missing("url"))?,
            pointer: self.pointer.inner().ok_or(KeyError::missing("pointer"))?,
        };
        let timeout = self.timeout.inner_or(Duration::from_secs(2));
        let every = self.every.inner_or(Duration::from_secs(1));
        let settle = self.settle.inner_or(Duration::from_secs(2));
        Ok(Probe {
            operand: validate_operand(operand, comparison, &field.url).under(comparison.key())?,
            field,
            comparison,
            headers: self.headers,
            timeout: check_duration_range(timeout, Duration::from_millis(1)..=MAX_TIMEOUT)
                .under("timeout")?,
            every: check_duration_range(every, TICK..=MAX_WAIT).under("every")?,
            settle: check_duration_range(settle, Duration::ZERO..=MAX_WAIT).under("settle")?,
        })
    }
}

fn validate_operand(
    operand: &file::Value,
    comparison: Comparison,
    default_url: &HttpUrl,
) -> Result<Operand, KeyError> {
    if matches!(operand, file::Value::Table(_)) {
        let raw: RawSecondField = deserialize(operand)?;
        let url = raw.url.unwrap_or_else(|| default_url.clone());
        return Ok(Operand::Field(JsonField { url, pointer: raw.pointer.0 }));
    }
    let constant = operand.json_scalar()?;
    if comparison.needs_numbers() && !constant.is_number() {
        let message = "this takes a number, or a second place as in { pointer = \"/orders\" }";
        return Err(KeyError::new(message));
    }
    Ok(Operand::Constant(constant))
}

fn check_duration_range(
    duration: Duration,
    range: RangeInclusive<Duration>,
) -> Result<Duration, String> {
    if !range.contains(&duration) {
        let [shortest, longest] = [*range.start(), *range.end()].map(show_duration);
        return Err(format!("this runs from {shortest} to {longest}"));
    }
    Ok(duration)
}

impl From<&JsonField> for RawSecondField {
    fn from(field: &JsonField) -> Self {
        Self { url: Some(field.url.clone()), pointer: JsonPointer(field.pointer.clone()) }
    }
}

#[cfg(test)]
mod tests {
    use crate::scenario::Scenario;

    #[test]
    fn numbers_and_booleans_are_shown_and_text_is_not() {
        let body = br#"{"n": 7, "m": 8, "up": false, "key": "hunter2", "keys": ["hunter2"]}"#;
        for (keys, compared) in [
            ("pointer = '/n', equals.pointer = '/m'", "/n was 7 and /m was 8"),
            ("pointer = '/up', equals = true", "/up was false, compared with true"),
            (
                "pointer = '/key', equals.pointer = '/keys'",
                "/key was text (not shown) and /keys was a list of 1",
            ),
        ] {
            let text = format!("invariant = {{ url = 'http://127.0.0.1', {keys} }}");
            let scenario = Scenario::from_toml(text.as_bytes(), "s").unwrap();
            let seen = scenario.invariants[0].probe().unwrap().judge(&[body.to_vec()]).unwrap();
            assert_eq!((seen.is_true, &*seen.compared), (false, compared));
        }
    }
}
