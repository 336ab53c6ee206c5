//! A request or an answer, split into its headers and its body.

use std::borrow::Cow;

use serde_json::Value as Json;

use crate::read::body::{add_json, add_other, as_text, parse_document};
use crate::read::compression::expand;
use crate::read::intent::is_json_rpc;
use crate::read::protobuf;
use crate::sketch::{Hint, Name, Sketcher};

pub(in crate::read) const MAX_HEADERS: usize = 256;

#[derive(Clone, Copy)]
pub(in crate::read) struct Headers<'a>(&'a [httparse::Header<'a>]);

/// Its body is expanded.
pub(super) struct Message<'a> {
    pub headers: Headers<'a>,
    pub content_type: &'a str,
    body: Cow<'a, [u8]>,
    pub document: Option<Json>,
}

impl<'a> Headers<'a> {
    /// Also returns what follows the headers.
    pub fn parse(
        bytes: &'a [u8],
        room: &'a mut [httparse::Header<'a>],
    ) -> Option<(Self, &'a [u8])> {
        match httparse::parse_headers(bytes, room).ok()? {
            httparse::Status::Complete((length, headers)) => {
                Some((Self(headers), &bytes[length..]))
            }
            httparse::Status::Partial => None,
        }
    }

    /// It is empty if the header is missing.
    pub fn get(self, name: &str) -> &'a str {
        let found = self.0.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, Cow<'a, str>)> {
        self.0.iter().map(|header| (header.name, String::from_utf8_lossy(header.value)))
    }
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8], room: &'a mut [httparse::Header<'a>]) -> Option<Self> {
        let (headers, body) = Headers::parse(bytes, room)?;
        let content_type = headers.get("content-type");
        let body = expand(headers.get("content-encoding"), body);
        let document = parse_document(content_type, &body);
        Some(Self { headers, content_type, body, document })
    }

    pub fn is_grpc(&self) -> bool {
        self.content_type.starts_with("application/grpc")
    }

    /// The body if it is text and no JSON, or else nothing.
    pub fn text(&self) -> &str {
        self.document.is_none().then(|| as_text(&self.body)).flatten().unwrap_or_default()
    }

    pub fn add_body(&self, sketcher: &mut Sketcher, root: Name) {
        match &self.document {
            Some(Json::Array(batch)) if batch.iter().all(is_json_rpc) => {
                for (index, message) in batch.iter().enumerate() {
                    add_json_rpc(sketcher, root.item(index), message);
                }
            }
            Some(message) if is_json_rpc(message) => add_json_rpc(sketcher, root, message),
            Some(document) => add_json(sketcher, root, document),
            None if self.is_grpc() || self.content_type.starts_with("application/connect+") => {
                let coding = match self.headers.get("grpc-encoding") {
                    "" => self.headers.get("connect-content-encoding"),
                    coding => coding,
                };
                protobuf::add_frames(sketcher, root, (self.content_type, coding), &self.body);
            }
            None => add_other(sketcher, root, self.content_type, &self.body),
        }
    }
}

/// The `id` of a JSON-RPC message only pairs it with its answer.
fn add_json_rpc(sketcher: &mut Sketcher, name: Name, message: &Json) {
    for (key, member) in message.as_object().into_iter().flatten() {
        let child = name.child(key);
        add_json(
            sketcher,
            if key == "id" { child.hinting(Hint::PerAttempt) } else { child },
            member,
        );
    }
}

pub(super) fn split_first_line(bytes: &[u8]) -> Option<(Cow<'_, str>, &[u8])> {
    let bytes = bytes.trim_ascii_start();
    let end = memchr::memchr(b'\n', bytes)?;
    Some((String::from_utf8_lossy(bytes[..end].trim_ascii_end()), &bytes[end + 1..]))
}

/// The path and the query, also of a target in absolute form.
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
