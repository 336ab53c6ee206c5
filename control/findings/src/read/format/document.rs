//! Parses JSON, MessagePack and CBOR into one form.

use serde_json::Value as Json;

use super::text::as_text;
use crate::fingerprint::MAX_DEPTH;

/// Returns the body as one JSON document, if it is JSON or a binary equivalent.
pub(in crate::read) fn parse_document(content_type: &str, body: &[u8]) -> Option<Json> {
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
        Map(members) => json_object(
            members.into_iter().map(|(key, value)| (from_msgpack(key), from_msgpack(value))),
        ),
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
            json_object(members.into_iter().map(|(key, value)| (from_cbor(key), from_cbor(value))))
        }
        _ => Json::Null,
    }
}

fn from_binary(bytes: &[u8]) -> Json {
    as_text(bytes).map_or_else(|| hex::encode(bytes).into(), Json::from)
}

fn json_object(members: impl Iterator<Item = (Json, Json)>) -> Json {
    let named = |(key, value): (Json, Json)| match key {
        Json::String(key) => (key, value),
        other => (other.to_string(), value),
    };
    Json::Object(members.map(named).collect())
}
