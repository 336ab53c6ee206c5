//! The comparison of a check or a condition, such as `at_most = 5`.

use std::cmp::Ordering;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use crate::file::{self, KeyError};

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
            (Value::Number(left), Value::Number(right)) => compare_numbers(left, right),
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
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key().replace("not_equals", "differs from").replace('_', " "))
    }
}

/// Whole numbers compare exactly, even where a float could not tell them apart.
fn compare_numbers(left: &Number, right: &Number) -> Ordering {
    match (left.as_i128(), right.as_i128()) {
        (Some(left), Some(right)) => left.cmp(&right),
        _ => left.as_f64().partial_cmp(&right.as_f64()).unwrap_or(Ordering::Less),
    }
}

/// The type of an operand depends on what it is compared with, so its owner checks it.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawComparison {
    /// The value must equal this
    equals: Option<file::Value>,
    /// The value must differ from this
    not_equals: Option<file::Value>,
    /// The value must be below this
    below: Option<file::Value>,
    /// The value must not be above this
    at_most: Option<file::Value>,
    /// The value must not be below this
    at_least: Option<file::Value>,
    /// The value must be above this
    above: Option<file::Value>,
}

impl RawComparison {
    pub fn new(comparison: Comparison, operand: &impl Serialize) -> Self {
        let mut raw = Self::default();
        let json = serde_json::to_value(operand).unwrap_or_default();
        *raw.operand_mut(comparison) = file::Value::deserialize(json).ok();
        raw
    }

    /// Returns the comparison that is given, if any, with its operand.
    pub fn validate_optional(mut self) -> Result<Option<(Comparison, file::Value)>, KeyError> {
        let mut found: Option<(Comparison, file::Value)> = None;
        for comparison in Comparison::ALL {
            let Some(operand) = self.operand_mut(comparison).take() else { continue };
            if let Some((first, _)) = found {
                let first = first.key();
                let message =
                    format!("`{first}` already gives the comparison; write a second entry");
                return Err(KeyError::at(comparison.key(), message));
            }
            found = Some((comparison, operand));
        }
        Ok(found)
    }

    fn operand_mut(&mut self, comparison: Comparison) -> &mut Option<file::Value> {
        match comparison {
            Comparison::Equals => &mut self.equals,
            Comparison::NotEquals => &mut self.not_equals,
            Comparison::Below => &mut self.below,
            Comparison::AtMost => &mut self.at_most,
            Comparison::AtLeast => &mut self.at_least,
            Comparison::Above => &mut self.above,
        }
    }
}

pub(super) fn missing_comparison() -> KeyError {
    KeyError::new(format!("this needs one of {}", Comparison::ALL.map(Comparison::key).join(", ")))
}
