//! Writes a raw struct as the one JSON form that is stored, and hashed into a version.

use serde::Serialize;
use serde_json::{Map, Value};

use super::deserializer::FLATTEN_PREFIX;

/// Leaves out whatever is unset or empty, so that a new optional key changes no version. The keys
/// in `keep_empty` are those for which an empty list differs from the default.
pub(crate) fn to_canonical_json(raw: &impl Serialize, keep_empty: &[&str]) -> Value {
    let json = serde_json::to_value(raw).expect("raw structs have only text for keys");
    let mut json = strip_empty_values(json, keep_empty);
    json.sort_all_objects();
    json
}

fn strip_empty_values(json: Value, keep_empty: &[&str]) -> Value {
    match json {
        Value::Array(items) => {
            items.into_iter().map(|item| strip_empty_values(item, keep_empty)).collect()
        }
        Value::Object(entries) => Value::Object(tidy_entries(entries, keep_empty)),
        scalar => scalar,
    }
}

fn tidy_entries(entries: Map<String, Value>, keep_empty: &[&str]) -> Map<String, Value> {
    let mut kept = Map::new();
    for (key, value) in entries {
        match strip_empty_values(value, keep_empty) {
            Value::Null => {}
            Value::Object(inner) if key.starts_with(FLATTEN_PREFIX) => kept.extend(inner),
            Value::Object(inner) if inner.is_empty() => {}
            Value::Array(items) if items.is_empty() && !keep_empty.contains(&key.as_str()) => {}
            value => {
                kept.insert(key, value);
            }
        }
    }
    kept
}
