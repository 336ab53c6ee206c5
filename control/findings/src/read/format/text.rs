//! Adds JSON, XML, forms and free text to a fingerprint. A string in any of them may hold another.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde_json::Value as Json;

use super::xml;
use crate::fingerprint::{
    FieldPath, FieldRole, FieldValue, FingerprintBuilder, MAX_DEPTH, MessagePart, NameHint,
    has_digit, parse_time,
};

pub(in crate::read) fn add_json(builder: &mut FingerprintBuilder, path: FieldPath, json: &Json) {
    match json {
        Json::Object(members) => {
            for (key, member) in members {
                add_json(builder, path.child(key), member);
            }
        }
        Json::Array(items) => {
            if path.part == MessagePart::Response {
                builder
                    .add(path.with_hint(NameHint::Length), FieldValue::Integer(items.len() as i64));
            }
            for (index, item) in items.iter().enumerate() {
                add_json(builder, path.item(index), item);
            }
        }
        Json::String(text) => add_text(builder, path, text),
        Json::Number(number) => {
            let value = match (number.as_i64(), number.as_u64()) {
                (Some(integer), _) => FieldValue::Integer(integer),
                (_, Some(integer)) => FieldValue::Integer(integer.cast_signed()),
                _ => FieldValue::from_float(number.as_f64().unwrap_or_default()),
            };
            builder.add(path, value);
        }
        Json::Bool(flag) => {
            let role = if path.hint == NameHint::AttemptCount {
                FieldRole::AttemptCount
            } else {
                FieldRole::Plain
            };
            builder.add_as(path, FieldValue::Text(if *flag { "true" } else { "false" }), role);
        }
        Json::Null => {}
    }
}

/// Returns whether the text is XML. If it is not, nothing is added.
pub(super) fn add_xml(builder: &mut FingerprintBuilder, root: FieldPath, text: &str) -> bool {
    let Some(fields) = xml::fields(root, text) else { return false };
    for (path, text) in &fields {
        add_text(builder, *path, text);
    }
    !fields.is_empty()
}

pub(in crate::read) fn add_form(builder: &mut FingerprintBuilder, path: FieldPath, text: &str) {
    for (key, value) in form_urlencoded::parse(text.as_bytes()) {
        if value.is_empty() {
            // A bare word, as in `?1767000000`, is a value with no name.
            add_text(builder, path.child("").with_hint(NameHint::Other), &key);
        } else {
            add_text(builder, path.child(&key), &value);
        }
    }
}

/// Adds a string, which may itself be a document, a web token or a sentence.
pub(in crate::read) fn add_text(builder: &mut FingerprintBuilder, path: FieldPath, text: &str) {
    let is_whole =
        matches!(path.hint, NameHint::PerAttempt | NameHint::IdempotencyKey | NameHint::RequestId);
    if !is_whole && path.depth < MAX_DEPTH && text.len() >= 8 {
        let inner = FieldPath { depth: path.depth + 1, ..path };
        if let Some(document) = embedded_document(text) {
            return add_json(builder, inner.with_hint(NameHint::Other), &document);
        }
        if text.starts_with('<') && add_xml(builder, inner, text) {
            return;
        }
        let is_phrase =
            text.contains([' ', '\n', '/', ';', '&', ',']) && has_digit(text) && !is_base64(text);
        if is_phrase && parse_time(text).is_none() {
            return add_words(builder, path, text);
        }
    }
    builder.add(path, FieldValue::from_text(text));
}

/// Finds JSON in a string, either plain, in Base64, or as the claims of a web token.
fn embedded_document(text: &str) -> Option<Json> {
    if text.starts_with(['{', '[']) {
        return serde_json::from_str(text).ok();
    }
    // This is how `{"` followed by a letter starts in Base64.
    if !text.starts_with("eyJ") {
        return None;
    }
    let encoded = text.split('.').nth(1).unwrap_or(text).trim_end_matches('=');
    let decoded = URL_SAFE_NO_PAD.decode(encoded).or_else(|_| STANDARD_NO_PAD.decode(encoded));
    serde_json::from_slice(&decoded.ok()?).ok()
}

/// Adds free text word by word. In `key=value` and `key: value`, the key names the value.
pub(in crate::read) fn add_words(builder: &mut FingerprintBuilder, path: FieldPath, text: &str) {
    let is_separator = |c: char| c.is_whitespace() || ",;&\"'<>()[]{}|".contains(c);
    let mut key = None;
    for (index, word) in text.split(is_separator).filter(|word| !word.is_empty()).enumerate() {
        if let Some(label) = word.strip_suffix(['=', ':']).filter(|_| !is_base64(word)) {
            if !label.is_empty() {
                key = Some(label);
            }
            continue;
        }
        let pair = word.split_once('=').filter(|(_, value)| !value.trim_matches('=').is_empty());
        let (word_path, word) = match (pair, key.take()) {
            (Some((key, value)), _) => (path.child(key), value),
            (None, Some(key)) => (path.child(key), word),
            (None, None) => (path.item(index), word),
        };
        if is_base64(word) {
            builder.add(word_path, FieldValue::Text(word));
            continue;
        }
        for (index, segment) in word.split('/').enumerate() {
            builder.add(word_path.item(index), FieldValue::from_text(segment));
        }
    }
}

/// Returns the bytes as text, if they are UTF-8 without control characters.
pub(in crate::read) fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    str::from_utf8(bytes).ok().filter(|_| !bytes.iter().any(is_control))
}

fn is_base64(text: &str) -> bool {
    let digits = text.trim_end_matches('=');
    text.len() >= 16
        && text.len().is_multiple_of(4)
        && digits.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
        && digits.bytes().any(|byte| byte.is_ascii_uppercase())
}
