//! JSON Schemas for editors, derived from the structs that read the files. They describe only the
//! clean spellings, so `brownout check` has the last word.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::policy_file::RawPolicy;
use crate::scenario::RawScenario;

pub fn policy() -> Value {
    generate::<RawPolicy>("Brownout policy")
}

pub fn scenario() -> Value {
    generate::<RawScenario>("Brownout scenario")
}

fn generate<Raw: JsonSchema>(title: &str) -> Value {
    let mut settings = SchemaSettings::draft07()
        .with_transform(RecursiveTransform(remove_null))
        .with_transform(RecursiveTransform(inline_only_alternative))
        .with_transform(RecursiveTransform(refuse_unknown_keys));
    settings.inline_subschemas = true;
    let mut schema = settings.into_generator().into_root_schema_for::<Raw>();
    schema.insert("title".into(), title.into());
    schema.to_value()
}

fn refuse_unknown_keys(schema: &mut Schema) {
    if schema.get("properties").is_some() {
        schema.insert("additionalProperties".into(), false.into());
    }
}

/// Without its null, an optional key's `anyOf` often has just one alternative left.
fn inline_only_alternative(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let Some(Value::Array(alternatives)) = keywords.get_mut("anyOf") else { return };
    alternatives.dedup();
    let [Value::Object(only)] = alternatives.as_mut_slice() else { return };
    let only = std::mem::take(only);
    keywords.remove("anyOf");
    for (keyword, value) in only {
        keywords.entry(keyword).or_insert(value);
    }
}

/// TOML has no null, so an editor should not offer one for an optional key.
fn remove_null(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let null_alternatives =
        [("anyOf", json!({ "type": "null" })), ("type", json!("null")), ("enum", Value::Null)];
    for (keyword, null) in null_alternatives {
        if let Some(Value::Array(alternatives)) = keywords.get_mut(keyword) {
            alternatives.retain(|alternative| *alternative != null);
        }
    }
    if let Some(Value::Array(types)) = keywords.get("type")
        && let [only_type] = types.as_slice()
    {
        keywords.insert("type".into(), only_type.clone());
    }
    // The default of a whole table would repeat its keys in their raw form.
    if matches!(keywords.get("default"), Some(Value::Null | Value::Object(_))) {
        keywords.remove("default");
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::policy_file::Policy;
    use crate::scenario::Scenario;

    /// Finds the schema of the table behind a key, which may be one of several alternatives.
    fn table_in(schema: &Value) -> Option<&Value> {
        if schema.get("properties").is_some() {
            return Some(schema);
        }
        schema["anyOf"].as_array()?.iter().find_map(table_in)
    }

    /// Compares each table's keys with those that the reader lists when it meets an unknown one.
    fn compare(table: &Value, path: &str, read: &dyn Fn(&str) -> String) {
        let properties = table["properties"].as_object().unwrap();
        let message = read(&format!("{path}000000 = 1"));
        let (_, listed) = message.split_once("(valid: ").unwrap_or_else(|| panic!("{message}"));
        let listed: BTreeSet<&str> = listed.trim_end_matches(')').split(", ").collect();
        assert_eq!(listed, properties.keys().map(String::as_str).collect(), "{path}");
        assert_eq!(table["additionalProperties"], false, "{path}");
        for (key, schema) in properties {
            assert!(schema["description"].is_string(), "{path}{key} has no description");
            if let Some(inner) = table_in(schema) {
                compare(inner, &format!("{path}{key}."), read);
            }
        }
    }

    #[test]
    fn each_table_has_exactly_the_keys_that_are_read() {
        compare(&policy(), "", &|text| Policy::from_toml(text.as_bytes()).unwrap_err().message);
        compare(&scenario(), "", &|text| {
            Scenario::from_toml(text.as_bytes(), "s").unwrap_err().message
        });
    }
}
