//! The names of keys: those that a struct takes, and those that a file gives.

use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer};

use super::error::KeyError;
use super::value::Value;

/// The keys that are written in a table. A raw struct gets them by having this as a flattened field.
#[derive(Default)]
pub struct GivenKeys(Vec<String>);

impl GivenKeys {
    pub fn contains(&self, key: &str) -> bool {
        self.0.iter().any(|given| given == key)
    }

    /// Returns the first of `keys` that is given.
    pub fn first_of<'a>(&self, keys: &[&'a str]) -> Option<&'a str> {
        keys.iter().copied().find(|key| self.contains(key))
    }

    /// Refuses any of `others` if `key` is given.
    pub fn refuse_together(&self, key: &str, others: &[&str]) -> Result<(), KeyError> {
        match self.first_of(others) {
            Some(other) if self.contains(key) => {
                Err(KeyError::at(other, format!("this does not go with `{key}`")))
            }
            _ => Ok(()),
        }
    }
}

impl<'de> Deserialize<'de> for GivenKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = Value::deserialize(deserializer)?;
        let entries = table.entries().unwrap_or_default();
        Ok(Self(entries.iter().map(|(key, _)| key.clone()).collect()))
    }
}

/// Returns the keys that the struct `Raw` takes, in order. Flattened fields are not expanded.
pub fn key_names<Raw: DeserializeOwned>() -> &'static [&'static str] {
    let mut names: &[&str] = &[];
    // Serde announces the names before it asks for a value, so the error that follows is expected.
    let _ = Raw::deserialize(FieldNameRecorder(&mut names));
    names
}

struct FieldNameRecorder<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for FieldNameRecorder<'_> {
    type Error = KeyError;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _visitor: V) -> Result<V::Value, KeyError> {
        Err(KeyError::new("there is no value to read"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
