//! The keys of `[[fault]]` that depend on its kind: `kind` itself, and the kinds' parameters.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::kinds::{Effect, Kind};
use crate::file::{KeyError, Value, ValueVisitor, impl_file_value, match_keyword};

/// The keys of all kinds, each once.
static PARAMETER_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let mut keys = Vec::new();
    for key in Kind::ALL.iter().flat_map(|kind| kind.keys()) {
        if !keys.contains(key) {
            keys.push(*key);
        }
    }
    keys
});

/// A fault's parameters. They cannot be interpreted until its `kind` has been read.
pub(super) enum RawParameters {
    FromFile(Value),
    /// This form is used to write a fault back as JSON.
    FromEffect(Effect),
}

impl RawParameters {
    pub fn validate(self, kind: Kind) -> Result<Effect, KeyError> {
        let table = match self {
            Self::FromFile(table) => table,
            Self::FromEffect(effect) => return Ok(effect),
        };
        for key in PARAMETER_KEYS.iter() {
            if table.get(key).is_some() && !kind.keys().contains(key) {
                return Err(not_taken_by(kind, key));
            }
        }
        kind.read_effect(&table)
    }
}

pub(super) fn not_taken_by(kind: Kind, key: &str) -> KeyError {
    KeyError::at(key, format!("a fault of kind `{}` does not take this key", kind.name()))
}

impl<'de> Deserialize<'de> for RawParameters {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table =
            deserializer.deserialize_struct("RawParameters", &PARAMETER_KEYS, ValueVisitor)?;
        Ok(Self::FromFile(table))
    }
}

impl Serialize for RawParameters {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::FromFile(table) => table.serialize(serializer),
            Self::FromEffect(effect) => effect.serialize_parameters(serializer),
        }
    }
}

/// Merges the schemas of all kinds. A key's description says what each kind makes of it.
impl JsonSchema for RawParameters {
    fn schema_name() -> Cow<'static, str> {
        "RawParameters".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut merged: BTreeMap<String, MergedKey> = BTreeMap::new();
        for kind in Kind::ALL {
            let schema = kind.parameter_schema(generator).to_value();
            for (key, key_schema) in schema["properties"].as_object().into_iter().flatten() {
                merged.entry(key.clone()).or_default().add(*kind, key_schema.clone());
            }
        }
        let properties: BTreeMap<String, serde_json::Value> =
            merged.into_iter().map(|(key, merged)| (key, merged.into_schema())).collect();
        json_schema!({ "type": "object", "properties": properties })
    }
}

/// The schema of one key, which several kinds may take.
#[derive(Default)]
struct MergedKey {
    alternatives: Vec<serde_json::Value>,
    descriptions: Vec<String>,
}

impl MergedKey {
    fn add(&mut self, kind: Kind, mut schema: serde_json::Value) {
        if let Some(keywords) = schema.as_object_mut() {
            let description = keywords.remove("description").unwrap_or_default();
            let description = description.as_str().unwrap_or_default();
            self.descriptions.push(format!("{}: {description}", kind.name()));
        }
        if !self.alternatives.contains(&schema) {
            self.alternatives.push(schema);
        }
    }

    fn into_schema(self) -> serde_json::Value {
        let mut schema = match self.alternatives.as_slice() {
            [only] => only.clone(),
            several => serde_json::json!({ "anyOf": several }),
        };
        schema["description"] = self.descriptions.join("\n").into();
        schema
    }
}

/// Every value that `kind` can have, with the aliases last.
fn kind_names() -> Vec<(&'static str, Kind)> {
    let mut names: Vec<_> = Kind::ALL.iter().map(|kind| (kind.name(), *kind)).collect();
    for kind in Kind::ALL {
        names.extend(kind.aliases().iter().map(|alias| (*alias, *kind)));
    }
    names
}

fn parse_kind(value: &Value) -> Result<Kind, String> {
    let name = value.text()?;
    if matches!(name.to_lowercase().as_str(), "timeout" | "hang") {
        let advice = "no fault is endless; use `latency` with a `delay` past the caller's timeout, \
                      or `drop_answer`";
        return Err(advice.into());
    }
    match_keyword(name, kind_names())
}

fn kind_schema() -> Schema {
    let names: Vec<&str> = kind_names().into_iter().map(|(name, _)| name).collect();
    json_schema!({ "enum": names })
}

impl_file_value!(Kind, kind_schema(), parse_kind);

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
