//! A value as it is written in TOML or JSON, before its key's type has interpreted it.

use std::fmt;
use std::ops::RangeInclusive;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::spelling::is_blank;

/// Above about 2^53, a float no longer names exactly one whole number.
const MAX_EXACT_FLOAT: f64 = 9e15;
/// The `toml` crate presents a date as a table with only this key.
const TOML_DATE_KEY: &str = "$__toml_private_datetime";

/// Neither library's value type will do: TOML's has no room for a 64-bit seed, and JSON's has no NaN.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Value {
    Text(String),
    Integer(i128),
    Float(f64),
    Bool(bool),
    List(Vec<Value>),
    /// The entries are in the file's order.
    #[serde(serialize_with = "serialize_entries")]
    Table(Vec<(String, Value)>),
    /// A date or a null, which no key takes.
    Unsupported,
}

impl Value {
    /// Returns text exactly as it was written.
    pub fn verbatim(&self) -> Result<&str, String> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(self.expected("text in quotes")),
        }
    }

    /// Returns text without the spaces around it.
    pub fn text(&self) -> Result<&str, String> {
        Ok(self.verbatim()?.trim_matches(is_blank))
    }

    /// Reads a number, which may be in quotes.
    pub fn number(&self, range: RangeInclusive<f64>) -> Result<f64, String> {
        match self.as_number() {
            Some(number) if range.contains(&number) => Ok(number),
            _ => Err(self.expected(&format!("a number from {} to {}", range.start(), range.end()))),
        }
    }

    /// Reads a whole number, which may be in quotes or written like `3.0`.
    pub fn integer<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Result<T, String> {
        if let Some(integer) = self.as_integer()
            && range.contains(&integer)
            && let Ok(integer) = T::try_from(integer)
        {
            return Ok(integer);
        }
        Err(self.expected(&format!("a whole number from {} to {}", range.start(), range.end())))
    }

    /// Converts text, a number or a boolean to JSON. `3.0` becomes `3`.
    pub(crate) fn json_scalar(&self) -> Result<serde_json::Value, String> {
        let scalar = match self {
            Self::Text(text) => Some(text.as_str().into()),
            Self::Bool(flag) => Some((*flag).into()),
            Self::Integer(number) => serde_json::Number::from_i128(*number).map(Into::into),
            Self::Float(number) if number.fract() == 0.0 && number.abs() < MAX_EXACT_FLOAT => {
                Some((*number as i64).into())
            }
            Self::Float(number) => serde_json::Number::from_f64(*number).map(Into::into),
            Self::List(_) | Self::Table(_) | Self::Unsupported => None,
        };
        scalar.ok_or_else(|| self.expected("text, a number, true or false"))
    }

    /// Whether this is text that starts with a letter, for keys that take a word or a number.
    pub(crate) fn is_word(&self) -> bool {
        self.text().is_ok_and(|text| text.starts_with(char::is_alphabetic))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Self> {
        let (_, value) = self.entries().ok()?.iter().find(|(name, _)| name == key)?;
        Some(value)
    }

    pub(super) fn entries(&self) -> Result<&[(String, Self)], String> {
        match self {
            Self::Table(entries) => Ok(entries),
            _ => Err(self.expected("one table")),
        }
    }

    /// Returns text as it is, and a number as text. `wanted` names what the key takes.
    pub(super) fn text_or_digits(&self, wanted: &str) -> Result<String, String> {
        match self {
            Self::Text(text) => Ok(text.trim_matches(is_blank).into()),
            Self::Integer(number) => Ok(number.to_string()),
            Self::Float(number) => Ok(number.to_string()),
            _ => Err(self.expected(wanted)),
        }
    }

    /// Returns the message for a value of the wrong type.
    pub(super) fn expected(&self, wanted: &str) -> String {
        let found = match self {
            Self::Text(text) => format!("{text:.60?}"),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => number.to_string(),
            Self::Bool(flag) => flag.to_string(),
            Self::List(_) => "a list".into(),
            Self::Table(_) => "a table".into(),
            Self::Unsupported => "another kind of value".into(),
        };
        format!("expected {wanted}, found {found}")
    }

    fn as_number(&self) -> Option<f64> {
        parse_finite(&self.text_or_digits("a number").ok()?)
    }

    fn as_integer(&self) -> Option<u64> {
        if let Self::Integer(integer) = self {
            return u64::try_from(*integer).ok();
        }
        if let Self::Text(text) = self
            && let Ok(integer) = text.trim().parse()
        {
            return Some(integer);
        }
        let number = self.as_number()?;
        let is_whole = number.fract() == 0.0 && (0.0..MAX_EXACT_FLOAT).contains(&number);
        is_whole.then_some(number as u64)
    }
}

pub(super) fn parse_finite(text: &str) -> Option<f64> {
    let number: f64 = text.trim_matches(is_blank).parse().ok()?;
    number.is_finite().then_some(number)
}

pub(super) fn serialize_entries<T: Serialize, S: Serializer>(
    entries: &[(String, T)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(key, value)| (key, value)))
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

pub(crate) struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Integer(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Integer(number.into()))
    }

    fn visit_i128<E>(self, number: i128) -> Result<Value, E> {
        Ok(Value::Integer(number))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Unsupported)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = table.next_key::<String>()? {
            if key == TOML_DATE_KEY {
                table.next_value::<Value>()?;
                return Ok(Value::Unsupported);
            }
            // In JSON, a key whose value is null counts as absent.
            if let Some(value) = table.next_value()? {
                entries.push((key, value));
            }
        }
        Ok(Value::Table(entries))
    }
}
