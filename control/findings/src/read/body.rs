//! Splitting a body into fields by its format. A field may hold a document of its own.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde_json::Value as Json;

use super::{multipart, protobuf, xml};
use crate::sketch::{Hint, Name, Place, Role, Sketcher, Value, has_digit, parse_time};

/// What lies deeper is hashed whole.
pub(super) const MAX_DEPTH: u8 = 24;
/// Shorter runs of printable bytes turn up in any binary data.
const LEAST_PRINTABLE_RUN: usize = 6;

/// The body as one JSON document, if it is that or a binary form of it.
pub(super) fn parse_document(content_type: &str, body: &[u8]) -> Option<Json> {
    if content_type.contains("msgpack") {
        let value = rmpv::decode::read_value_with_max_depth(&mut &*body, 4 * MAX_DEPTH as usize);
        return value.ok().map(from_msgpack);
    }
    if content_type.contains("cbor") {
        return ciborium::from_reader(body).ok().map(from_cbor);
    }
    // Clients such as curl send JSON under any content type.
    if !matches!(body.trim_ascii_start().first(), Some(b'{' | b'[' | b'"')) {
        return None;
    }
    let stream = serde_json::Deserializer::from_slice(body).into_iter();
    let mut lines = stream.collect::<Result<Vec<Json>, _>>().ok()?;
    if lines.len() == 1 { lines.pop() } else { Some(Json::Array(lines)) }
}

pub(super) fn add_body(sketcher: &mut Sketcher, name: Name, content_type: &str, body: &[u8]) {
    match parse_document(content_type, body) {
        Some(document) => add_json(sketcher, name, &document),
        None => add_other(sketcher, name, content_type, body),
    }
}

/// For a body that `parse_document` does not take.
pub(super) fn add_other(sketcher: &mut Sketcher, name: Name, content_type: &str, body: &[u8]) {
    if body.is_empty() {
        return;
    }
    if name.depth >= MAX_DEPTH {
        return sketcher.add(name, Value::Bytes(body));
    }
    if content_type.starts_with("multipart/") && multipart::add(sketcher, name, content_type, body)
    {
        return;
    }
    let text = as_text(body);
    if (content_type.contains("proto") || text.is_none()) && protobuf::add(sketcher, name, body) {
        return;
    }
    match text {
        Some(text) if text.trim_start().starts_with('<') && xml::add(sketcher, name, text) => {}
        Some(text) if content_type.contains("form-urlencoded") && is_form(text) => {
            add_form(sketcher, name, text);
        }
        Some(text) => add_words(sketcher, name, text),
        None => add_binary(sketcher, name, body),
    }
}

/// A Redis argument, or bytes within a message.
pub(super) fn add_bytes(sketcher: &mut Sketcher, name: Name, bytes: &[u8]) {
    match as_text(bytes) {
        Some(text) => add_text(sketcher, name, text),
        None => add_other(sketcher, name, "", bytes),
    }
}

pub(super) fn add_json(sketcher: &mut Sketcher, name: Name, json: &Json) {
    match json {
        Json::Object(members) => {
            for (key, member) in members {
                add_json(sketcher, name.child(key), member);
            }
        }
        Json::Array(items) => {
            if name.place == Place::Answer {
                sketcher.add(name.hinting(Hint::Length), Value::Integer(items.len() as i64));
            }
            for (index, item) in items.iter().enumerate() {
                add_json(sketcher, name.item(index), item);
            }
        }
        Json::String(text) => add_text(sketcher, name, text),
        Json::Number(number) => {
            let value = match (number.as_i64(), number.as_u64()) {
                (Some(integer), _) => Value::Integer(integer),
                (_, Some(integer)) => Value::Integer(integer.cast_signed()),
                _ => Value::from_float(number.as_f64().unwrap_or_default()),
            };
            sketcher.add(name, value);
        }
        Json::Bool(flag) => {
            let role =
                if name.hint == Hint::AttemptCount { Role::AttemptCount } else { Role::Plain };
            sketcher.add_as(name, Value::Text(if *flag { "true" } else { "false" }), role);
        }
        Json::Null => {}
    }
}

pub(super) fn add_form(sketcher: &mut Sketcher, name: Name, text: &str) {
    for (key, value) in form_urlencoded::parse(text.as_bytes()) {
        if value.is_empty() {
            // A bare word, as in `?1767000000`, is a value with no name.
            add_text(sketcher, name.child("").hinting(Hint::Other), &key);
        } else {
            add_text(sketcher, name.child(&key), &value);
        }
    }
}

/// A string, which may be a document, a web token or a sentence.
pub(super) fn add_text(sketcher: &mut Sketcher, name: Name, text: &str) {
    let is_whole = matches!(name.hint, Hint::PerAttempt | Hint::IdempotencyKey | Hint::RequestId);
    if !is_whole && name.depth < MAX_DEPTH && text.len() >= 8 {
        let inner = Name { depth: name.depth + 1, ..name };
        if let Some(document) = embedded_document(text) {
            return add_json(sketcher, inner.hinting(Hint::Other), &document);
        }
        if text.starts_with('<') && xml::add(sketcher, inner, text) {
            return;
        }
        let is_phrase =
            text.contains([' ', '\n', '/', ';', '&', ',']) && has_digit(text) && !is_base64(text);
        if is_phrase && parse_time(text).is_none() {
            return add_words(sketcher, name, text);
        }
    }
    sketcher.add(name, Value::from_text(text));
}

/// JSON as it is, in Base64, or as the claims of a web token.
fn embedded_document(text: &str) -> Option<Json> {
    if text.starts_with(['{', '[']) {
        return serde_json::from_str(text).ok();
    }
    // Base64 of `{"` and a letter starts like this.
    if !text.starts_with("eyJ") {
        return None;
    }
    let encoded = text.split('.').nth(1).unwrap_or(text).trim_end_matches('=');
    let decoded = URL_SAFE_NO_PAD.decode(encoded).or_else(|_| STANDARD_NO_PAD.decode(encoded));
    serde_json::from_slice(&decoded.ok()?).ok()
}

/// Free text, word by word. In `key=value` and `key: value`, the key names the value.
pub(super) fn add_words(sketcher: &mut Sketcher, name: Name, text: &str) {
    let is_separator = |c: char| c.is_whitespace() || ",;&\"'<>()[]{}|".contains(c);
    let mut key = None;
    for (index, word) in text.split(is_separator).filter(|word| !word.is_empty()).enumerate() {
        if let Some(label) = word.strip_suffix(['=', ':']).filter(|_| !is_base64(word)) {
            key = if label.is_empty() { key } else { Some(label) };
            continue;
        }
        let pair = word.split_once('=').filter(|(_, value)| !value.trim_matches('=').is_empty());
        let (word_name, word) = match (pair, key.take()) {
            (Some((key, value)), _) => (name.child(key), value),
            (None, Some(key)) => (name.child(key), word),
            (None, None) => (name.item(index), word),
        };
        if is_base64(word) {
            sketcher.add(word_name, Value::Text(word));
            continue;
        }
        for (index, segment) in word.split('/').enumerate() {
            sketcher.add(word_name.item(index), Value::from_text(segment));
        }
    }
}

/// An unknown binary format usually holds its strings as they are.
fn add_binary(sketcher: &mut Sketcher, name: Name, bytes: &[u8]) {
    sketcher.add_as(name, Value::Bytes(bytes), Role::Opaque);
    let runs = bytes.split(|byte| !byte.is_ascii_graphic());
    let strings = runs.filter(|run| run.len() >= LEAST_PRINTABLE_RUN).filter_map(as_text);
    for (index, string) in strings.take(16).enumerate() {
        // The bytes of a number next to a string may happen to be printable, so none is decisive.
        sketcher.add_as(name.item(index), Value::Text(string), Role::Opaque);
    }
}

pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    str::from_utf8(bytes).ok().filter(|_| !bytes.iter().any(is_control))
}

fn is_form(text: &str) -> bool {
    text.contains('=') && !text.trim_end().contains(['\n', '{'])
}

fn is_base64(text: &str) -> bool {
    let digits = text.trim_end_matches('=');
    text.len() >= 16
        && text.len().is_multiple_of(4)
        && digits.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
        && digits.bytes().any(|byte| byte.is_ascii_uppercase())
}

fn from_msgpack(value: rmpv::Value) -> Json {
    use rmpv::Value::*;
    match value {
        Nil => Json::Null,
        Boolean(flag) => flag.into(),
        Integer(number) => number.as_i64().map_or(number.as_u64().into(), Json::from),
        F32(number) => number.into(),
        F64(number) => number.into(),
        String(text) => text.into_str().into(),
        // Extension -1 is a timestamp.
        Ext(-1, bytes) => serde_json::json!({ "timestamp": from_binary(&bytes) }),
        Binary(bytes) | Ext(_, bytes) => from_binary(&bytes),
        Array(items) => items.into_iter().map(from_msgpack).collect(),
        Map(members) => {
            object(members.into_iter().map(|(key, value)| (from_msgpack(key), from_msgpack(value))))
        }
    }
}

fn from_cbor(value: ciborium::Value) -> Json {
    use ciborium::Value::*;
    match value {
        Bool(flag) => flag.into(),
        Integer(number) => (i128::from(number) as i64).into(),
        Float(number) => number.into(),
        Text(text) => text.into(),
        Bytes(bytes) => from_binary(&bytes),
        Tag(_, tagged) => from_cbor(*tagged),
        Array(items) => items.into_iter().map(from_cbor).collect(),
        Map(members) => {
            object(members.into_iter().map(|(key, value)| (from_cbor(key), from_cbor(value))))
        }
        _ => Json::Null,
    }
}

fn from_binary(bytes: &[u8]) -> Json {
    as_text(bytes).map_or_else(|| hex::encode(bytes).into(), Json::from)
}

fn object(members: impl Iterator<Item = (Json, Json)>) -> Json {
    let named = |(key, value): (Json, Json)| match key {
        Json::String(key) => (key, value),
        other => (other.to_string(), value),
    };
    Json::Object(members.map(named).collect())
}
