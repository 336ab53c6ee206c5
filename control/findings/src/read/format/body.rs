//! Recognises the format of a body, and adds its fields to a fingerprint.

use super::compression::decompress;
use super::document::parse_document;
use super::text::{add_form, add_json, add_text, add_words, add_xml, as_text};
use super::{multipart, protobuf};
use crate::fingerprint::{FieldPath, FieldRole, FieldValue, FingerprintBuilder, MAX_DEPTH};

/// Shorter runs of printable bytes turn up in any binary data.
const MIN_PRINTABLE_RUN: usize = 6;
/// The flag of a compressed message in a gRPC stream.
const COMPRESSED: u8 = 1;

pub(in crate::read) fn add_body(
    builder: &mut FingerprintBuilder,
    path: FieldPath,
    content_type: &str,
    body: &[u8],
) {
    match parse_document(content_type, body) {
        Some(document) => add_json(builder, path, &document),
        None => add_non_document(builder, path, content_type, body),
    }
}

/// Adds a body that `parse_document` does not accept.
pub(in crate::read) fn add_non_document(
    builder: &mut FingerprintBuilder,
    path: FieldPath,
    content_type: &str,
    body: &[u8],
) {
    if body.is_empty() {
        return;
    }
    if path.depth >= MAX_DEPTH {
        return builder.add(path, FieldValue::Bytes(body));
    }
    if content_type.starts_with("multipart/") && add_multipart(builder, path, content_type, body) {
        return;
    }
    let text = as_text(body);
    let may_be_protobuf = content_type.contains("proto") || text.is_none();
    if may_be_protobuf && protobuf::try_add_fields(builder, path, body) {
        return;
    }
    match text {
        Some(text) if text.trim_start().starts_with('<') && add_xml(builder, path, text) => {}
        Some(text) if content_type.contains("form-urlencoded") && is_form(text) => {
            add_form(builder, path, text);
        }
        Some(text) => add_words(builder, path, text),
        None => add_binary(builder, path, body),
    }
}

/// Adds bytes that have no content type, such as a Redis argument.
pub(in crate::read) fn add_bytes(builder: &mut FingerprintBuilder, path: FieldPath, bytes: &[u8]) {
    match as_text(bytes) {
        Some(text) => add_text(builder, path, text),
        None => add_non_document(builder, path, "", bytes),
    }
}

/// Adds the messages of a gRPC, gRPC-Web or Connect stream.
pub(in crate::read) fn add_grpc_messages(
    builder: &mut FingerprintBuilder,
    path: FieldPath,
    (content_type, coding): (&str, &str),
    mut body: &[u8],
) {
    let content_type = if content_type.contains("json") { "json" } else { "proto" };
    let mut index = 0;
    while let Some(([flags, length @ ..], rest)) = body.split_first_chunk::<5>() {
        let length = rest.len().min(u32::from_be_bytes(*length) as usize);
        let message;
        (message, body) = rest.split_at(length);
        // Any other flag marks trailers.
        if *flags <= COMPRESSED {
            let message = decompress(if *flags == COMPRESSED { coding } else { "" }, message);
            add_body(builder, path.item(index), content_type, &message);
        }
        index += 1;
    }
}

/// Returns whether the body has parts. If it has none, nothing is added.
fn add_multipart(
    builder: &mut FingerprintBuilder,
    path: FieldPath,
    content_type: &str,
    body: &[u8],
) -> bool {
    multipart::for_each_part(path, content_type, body, |path, content_type, content| {
        match content_type {
            "" => add_bytes(builder, path, content),
            _ => add_body(builder, path, content_type, content),
        }
    })
}

/// An unknown binary format usually holds its strings unencoded.
fn add_binary(builder: &mut FingerprintBuilder, path: FieldPath, bytes: &[u8]) {
    builder.add_as(path, FieldValue::Bytes(bytes), FieldRole::Opaque);
    let runs = bytes.split(|byte| !byte.is_ascii_graphic());
    let strings = runs.filter(|run| run.len() >= MIN_PRINTABLE_RUN).filter_map(as_text);
    for (index, string) in strings.take(16).enumerate() {
        // The bytes of a number next to a string may happen to be printable, so no string is
        // decisive.
        builder.add_as(path.item(index), FieldValue::Text(string), FieldRole::Opaque);
    }
}

fn is_form(text: &str) -> bool {
    text.contains('=') && !text.trim_end().contains(['\n', '{'])
}
