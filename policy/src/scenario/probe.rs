//! A value in a service's JSON, compared with a constant or with a second such value.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use super::secret::Headers;
use super::value::{self, Comparison, parse_pointer};
use crate::address::HttpUrl;
use crate::file::{Node, Problem, Table, Unit};
use crate::show_duration;

const MAX_WAIT: Duration = Duration::from_secs(600);
/// Starting a run waits for its probes, and so must not wait for long.
const MAX_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Probe {
    place: Place,
    comparison: Comparison,
    operand: Operand,
    pub headers: Headers,
    pub timeout: Duration,
    /// Between looks, while it is looked at all through the run.
    pub every: Duration,
    /// How long work that is under way at the run's end may take to make an invariant hold.
    pub settle: Duration,
}

/// What one look at a probe showed. It holds numbers and booleans from the answers, and never text.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub is_true: bool,
    /// What the probe's own pointer gave, if that is a number.
    pub value: Option<f64>,
    /// Such as "/shipments was 422 and /orders was 421".
    pub compared: String,
}

#[derive(Clone, Debug, PartialEq)]
struct Place {
    url: HttpUrl,
    pointer: String,
}

#[derive(Clone, Debug, PartialEq)]
enum Operand {
    Constant(Value),
    Place(Place),
}

impl Probe {
    pub(super) const KEYS: &[&str] = &["url", "pointer", "headers", "timeout", "every", "settle"];

    /// One or two. Two pointers into the same URL are read from one answer.
    pub fn urls(&self) -> Vec<&HttpUrl> {
        match &self.operand {
            Operand::Place(other) if other.url != self.place.url => {
                vec![&self.place.url, &other.url]
            }
            _ => vec![&self.place.url],
        }
    }

    /// Compares the bodies that `urls` gave. An error never repeats them.
    pub fn judge(&self, bodies: &[Vec<u8>]) -> Result<Observation, String> {
        let left = self.place.pick(bodies.first())?;
        let mut compared = self.place.describe(&left);
        let right = match &self.operand {
            Operand::Constant(constant) => {
                compared += &format!(", compared with {}", value::shown(constant));
                constant.clone()
            }
            Operand::Place(other) => {
                let right = other.pick(bodies.last())?;
                compared += &format!(" and {}", other.describe(&right));
                right
            }
        };
        let is_true = self.comparison.holds(&left, &right)?;
        Ok(Observation { is_true, value: left.as_f64(), compared })
    }

    pub(super) fn read(
        table: &Table<'_>,
        comparison: Comparison,
        operand: &Node,
    ) -> Result<Self, Problem> {
        let place = Place::read(table, None)?;
        let operand = if operand.is_table() {
            Operand::Place(Place::read(&operand.table(&["url", "pointer"])?, Some(&place.url))?)
        } else {
            match operand.constant()? {
                constant if comparison.needs_numbers() && !constant.is_number() => {
                    return Err(operand.problem(
                        "this takes a number, or a second place as in { pointer = \"/orders\" }",
                    ));
                }
                constant => Operand::Constant(constant),
            }
        };
        let span = |key, default, range: std::ops::RangeInclusive<Duration>| {
            let span = table
                .optional(key, |node| node.duration(Unit::Seconds))?
                .unwrap_or(Duration::from_secs(default));
            let limits = || {
                format!(
                    "this runs from {} to {}",
                    show_duration(*range.start()),
                    show_duration(*range.end())
                )
            };
            if range.contains(&span) { Ok(span) } else { Err(table.problem(key, limits())) }
        };
        Ok(Self {
            place,
            comparison,
            operand,
            headers: table.optional("headers", Headers::read)?.unwrap_or_default(),
            timeout: span("timeout", 2, Duration::from_millis(1)..=MAX_TIMEOUT)?,
            every: span("every", 1, crate::measure::TICK..=MAX_WAIT)?,
            settle: span("settle", 2, Duration::ZERO..=MAX_WAIT)?,
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let operand = match &self.operand {
            Operand::Constant(constant) => constant.clone(),
            Operand::Place(other) => {
                json!({ "url": other.url.to_string(), "pointer": other.pointer })
            }
        };
        json!({
            "url": self.place.url.to_string(),
            "pointer": self.place.pointer,
            self.comparison.key(): operand,
            "headers": self.headers.to_json(),
            "timeout": show_duration(self.timeout),
            "every": show_duration(self.every),
            "settle": show_duration(self.settle),
        })
    }
}

/// Text that it is compared with may be part of a body, and is left out.
impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", self.place.name(), self.comparison)?;
        match &self.operand {
            Operand::Constant(constant) => f.write_str(&value::shown(constant)),
            Operand::Place(other) => f.write_str(other.name()),
        }
    }
}

impl Place {
    fn name(&self) -> &str {
        value::name(&self.pointer)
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
        value::pick(body.map_or(&[], Vec::as_slice), &self.pointer)
            .map_err(|why| format!("{} {why}", self.url.without_query()))
    }

    fn read(table: &Table<'_>, default_url: Option<&HttpUrl>) -> Result<Self, Problem> {
        let url =
            table.optional("url", |node| node.parsed(HttpUrl::parse))?.or(default_url.cloned());
        Ok(Self {
            url: url.ok_or_else(|| table.problem("url", "this key is required"))?,
            pointer: table.required("pointer", |node| node.parsed(parse_pointer))?,
        })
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
