//! Splits an HTTP request or response into its headers and its body.

use std::borrow::Cow;

use serde_json::Value as Json;

use super::intent::is_json_rpc;
use crate::fingerprint::{FieldPath, FingerprintBuilder, NameHint};
use crate::read::format::body::{add_grpc_messages, add_non_document};
use crate::read::format::compression::decompress;
use crate::read::format::document::parse_document;
use crate::read::format::headers::Headers;
use crate::read::format::text::{add_json, as_text};

/// An HTTP message whose body has been decompressed.
pub(super) struct HttpMessage<'a> {
    pub headers: Headers<'a>,
    pub content_type: &'a str,
    body: Cow<'a, [u8]>,
    pub document: Option<Json>,
}

impl<'a> HttpMessage<'a> {
    pub fn parse(bytes: &'a [u8], header_slots: &'a mut [httparse::Header<'a>]) -> Option<Self> {
        let (headers, body) = Headers::parse(bytes, header_slots)?;
        let content_type = headers.get("content-type");
        let body = decompress(headers.get("content-encoding"), body);
        let document = parse_document(content_type, &body);
        Some(Self { headers, content_type, body, document })
    }

    pub fn is_grpc(&self) -> bool {
        self.content_type.starts_with("application/grpc")
    }

    /// Returns the body if it is text other than JSON, and an empty string otherwise.
    pub fn text(&self) -> &str {
        if self.document.is_some() {
            return "";
        }
        as_text(&self.body).unwrap_or_default()
    }

    pub fn add_body(&self, builder: &mut FingerprintBuilder, root: FieldPath) {
        match &self.document {
            Some(Json::Array(batch)) if batch.iter().all(is_json_rpc) => {
                for (index, message) in batch.iter().enumerate() {
                    add_json_rpc(builder, root.item(index), message);
                }
            }
            Some(message) if is_json_rpc(message) => add_json_rpc(builder, root, message),
            Some(document) => add_json(builder, root, document),
            None if self.is_grpc() || self.content_type.starts_with("application/connect+") => {
                let coding = match self.headers.get("grpc-encoding") {
                    "" => self.headers.get("connect-content-encoding"),
                    coding => coding,
                };
                add_grpc_messages(builder, root, (self.content_type, coding), &self.body);
            }
            None => add_non_document(builder, root, self.content_type, &self.body),
        }
    }
}

/// The `id` of a JSON-RPC message only pairs it with its response.
fn add_json_rpc(builder: &mut FingerprintBuilder, root: FieldPath, message: &Json) {
    for (key, member) in message.as_object().into_iter().flatten() {
        let mut path = root.child(key);
        if key == "id" {
            path = path.with_hint(NameHint::PerAttempt);
        }
        add_json(builder, path, member);
    }
}

pub(super) fn split_first_line(bytes: &[u8]) -> Option<(Cow<'_, str>, &[u8])> {
    let bytes = bytes.trim_ascii_start();
    let end = memchr::memchr(b'\n', bytes)?;
    Some((String::from_utf8_lossy(bytes[..end].trim_ascii_end()), &bytes[end + 1..]))
}

/// Splits a request target into its path and its query. The target may be in absolute form.
pub(super) fn split_target(target: &str) -> (&str, &str) {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let path = match path.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => {
            rest.find('/').map_or("/", |at| &rest[at..])
        }
        _ => path,
    };
    (path, query)
}
