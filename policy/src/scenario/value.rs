//! Comparing a value in a service's JSON. No error repeats what was found.

use std::cmp::Ordering;
use std::fmt;

use serde_json::{Number, Value};

use crate::file::{Node, Problem, Table};

const MAX_POINTER_BYTES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equals,
    NotEquals,
    Below,
    AtMost,
    AtLeast,
    Above,
}

impl Comparison {
    pub const ALL: [Self; 6] =
        [Self::Equals, Self::NotEquals, Self::Below, Self::AtMost, Self::AtLeast, Self::Above];

    pub fn key(self) -> &'static str {
        match self {
            Self::Equals => "equals",
            Self::NotEquals => "not_equals",
            Self::Below => "below",
            Self::AtMost => "at_most",
            Self::AtLeast => "at_least",
            Self::Above => "above",
        }
    }

    pub fn needs_numbers(self) -> bool {
        !matches!(self, Self::Equals | Self::NotEquals)
    }

    pub fn holds(self, left: &Value, right: &Value) -> Result<bool, String> {
        let order = match (left, right) {
            (Value::Number(left), Value::Number(right)) => compare(left, right),
            _ if self.needs_numbers() => {
                return Err(format!("`{}` compares numbers, and a value is not one", self.key()));
            }
            // Otherwise "7" against 7 would differ for ever, and say nothing of the service.
            (Value::String(_), Value::Number(_) | Value::Bool(_))
            | (Value::Number(_) | Value::Bool(_), Value::String(_)) => {
                return Err("one value is text and the other is not".into());
            }
            _ if left == right => Ordering::Equal,
            _ => Ordering::Less,
        };
        Ok(self.accepts(order))
    }

    pub fn constant(self, operand: &Node) -> Result<Value, Problem> {
        let constant = operand.constant()?;
        if self.needs_numbers() && !constant.is_number() {
            Err(operand.problem("this takes a number"))
        } else {
            Ok(constant)
        }
    }

    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equals => order.is_eq(),
            Self::NotEquals => order.is_ne(),
            Self::Below => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::AtLeast => order.is_ge(),
            Self::Above => order.is_gt(),
        }
    }

    pub fn read<'a>(node: &Node, table: &Table<'a>) -> Result<(Self, &'a Node), Problem> {
        let mut given = Self::ALL
            .into_iter()
            .filter_map(|comparison| Some((comparison, table.get(comparison.key())?)));
        match (given.next(), given.next()) {
            (Some(only), None) => Ok(only),
            (Some((first, _)), Some((_, second))) => Err(second.problem(format!(
                "`{}` already gives the comparison; write a second entry",
                first.key()
            ))),
            (None, _) => {
                Err(node
                    .problem(format!("this needs one of {}", Self::ALL.map(Self::key).join(", "))))
            }
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key().replace("not_equals", "differs from").replace('_', " "))
    }
}

pub fn pick(body: &[u8], pointer: &str) -> Result<Value, String> {
    let mut json: Value =
        serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body))
            .map_err(|_| "did not answer with JSON")?;
    json.pointer_mut(pointer)
        .map(Value::take)
        .filter(|value| !value.is_null())
        .ok_or_else(|| format!("has nothing at {pointer}"))
}

pub(super) fn name(pointer: &str) -> &str {
    if pointer.is_empty() { "the answer" } else { pointer }
}

/// Text may be part of a body, and is left out.
pub(super) fn shown(constant: &Value) -> String {
    if constant.is_string() { "the given text".into() } else { constant.to_string() }
}

pub fn parse_pointer(text: &str) -> Result<String, String> {
    if text.len() > MAX_POINTER_BYTES || text.contains(char::is_control) {
        Err(format!("a pointer has at most {MAX_POINTER_BYTES} printable characters"))
    } else if text.is_empty() || text.starts_with('/') {
        Ok(text.into())
    } else {
        let meant = text.trim_start_matches(['$', '.', '#', '/']).replace('.', "/");
        Err(format!("a JSON pointer starts with a slash; did you mean \"/{meant}\"?"))
    }
}

/// Whole numbers compare exactly, even where a float could not tell them apart.
fn compare(left: &Number, right: &Number) -> Ordering {
    match (left.as_i128(), right.as_i128()) {
        (Some(left), Some(right)) => left.cmp(&right),
        _ => left.as_f64().partial_cmp(&right.as_f64()).unwrap_or(Ordering::Less),
    }
}
