//! JSON Schemas, for editors. They have the clean spellings, and `check` has the last word.

mod policy;
mod scenario;

pub use policy::policy;
pub use scenario::scenario;
use serde_json::{Map, Value, json};

/// A key, its shape and what it means.
type Key<'a> = (&'a str, Value, &'a str);

fn document(title: &str, mut table: Value) -> Value {
    (table["$schema"], table["title"]) =
        (json!("http://json-schema.org/draft-07/schema#"), json!(title));
    table
}

fn table<'a>(required: &[&str], keys: impl IntoIterator<Item = Key<'a>>) -> Value {
    let described = |(name, mut shape, description): Key<'_>| {
        shape["description"] = json!(description);
        (name.to_owned(), shape)
    };
    let properties: Map<_, _> = keys.into_iter().map(described).collect();
    json!({ "type": "object", "additionalProperties": false, "required": required, "properties": properties })
}

/// A lone value reads as a list of one.
fn list(item: Value) -> Value {
    json!({ "anyOf": [{ "type": "array", "items": item }, item] })
}

/// A table whose keys the user chooses.
fn map(value: Value) -> Value {
    json!({ "type": "object", "additionalProperties": value })
}

fn choice<'a>(words: impl IntoIterator<Item = &'a str>) -> Value {
    json!({ "enum": Value::from_iter(words) })
}

fn text() -> Value {
    json!({ "type": "string" })
}

fn flag() -> Value {
    json!({ "type": "boolean" })
}

fn whole() -> Value {
    json!({ "type": "integer", "minimum": 0 })
}

fn number() -> Value {
    json!({ "type": "number", "minimum": 0 })
}

fn word_or_number() -> Value {
    json!({ "type": ["string", "integer"] })
}

fn duration() -> Value {
    json!({ "type": "string", "pattern": r"^\s*[0-9].*[A-Za-z]\s*$", "examples": ["400ms", "30s", "1m"] })
}

fn share() -> Value {
    json!({ "type": ["number", "string"], "minimum": 0, "maximum": 1, "pattern": r"%\s*$" })
}

fn client_tls() -> Value {
    table(
        &[],
        [
            ("ca", text(), "Trust this CA instead of the system's roots"),
            ("server_name", text(), "The name for SNI and verification"),
            ("cert", text(), "A client certificate"),
            ("key", text(), "Its private key"),
            ("verify", flag(), "false accepts any certificate"),
        ],
    )
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::file::take_known_keys;

    const POLICY: &str = "agent = {}\nwork.faults = true\nbudget = {}\ntoxiproxy = { ports = 0, upstreams = '*' }\n\
        proxy = { name = 'a', upstream = 'https://a', tls = { cert = 'c', key = 'k' }, upstream_tls = {} }";
    const LINKED: &str =
        "agent.environment = 'ci'\nplatform = { url = 'https://a', token_file = 't' }";
    const SCENARIO: &str = "findings = {}\nobjective.p99_ms = 1\ncheck = { url = 'https://a', tls = {} }\n\
        load = { url = 'https://a', tls = {}, stage = { rate = 1, duration = '1s' }, request = { path = '/' } }\n\
        fault = { proxy = 'a', kind = 'drop', ttl = '1s', match.path = '/' }\n\
        invariant = { figure = 'failures', below = 1 }\nabort_if = { figure = 'failures', above = 1 }";
    const SEARCH: &str =
        "load = { url = 'http://a', rate = 1 }\ncapacity = {}\nobjective.p99_ms = 1";

    fn tables(schema: &Value, path: &str, found: &mut BTreeMap<String, BTreeSet<String>>) {
        let schema = schema["anyOf"].get(1).unwrap_or(schema);
        for (key, shape) in schema["properties"].as_object().into_iter().flatten() {
            found.entry(path.into()).or_default().insert(key.clone());
            tables(shape, format!("{path}.{key}").trim_start_matches('.'), found);
        }
    }

    #[test]
    fn each_table_has_exactly_the_keys_that_are_read() {
        for (schema, files) in [(policy(), [POLICY, LINKED]), (scenario(), [SCENARIO, SEARCH])] {
            for file in files {
                if [POLICY, LINKED].contains(&file) {
                    crate::policy_file::Policy::from_toml(file.as_bytes()).unwrap();
                } else {
                    crate::scenario::Scenario::from_toml(file.as_bytes(), "a").unwrap();
                }
            }
            let (mut described, mut read) = (BTreeMap::new(), take_known_keys());
            tables(&schema, "", &mut described);
            // It is written by Brownout, in place of a recording.
            read.values_mut().for_each(|keys| _ = keys.remove("digest"));
            assert_eq!(described, read);
        }
    }
}
