//! A request that a scenario has Brownout send.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::attachments::FileReader;
use super::escape::{Syntax, has_dot_segment};
use super::secrets::{Headers, RawSecret, TextSource, VariableLookup};
use super::template::{MAX_ADDED_BYTES, PlaceholderValues, Scope, TOO_MUCH_ADDED, Template};
use crate::file::{
    FilePath, HttpMethod, KeyError, OptionalWrapper, TableOr, Value, text_schema, wrapper,
};
use crate::message::Message;

const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: String,
    pub headers: Headers,
    /// For gRPC, this is one encoded message without its length prefix.
    body: Option<Body>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Body {
    Text(TextSource),
    Bytes(Vec<u8>),
    /// This becomes `Bytes` in the process that reads the scenario's file, so an agent never opens it.
    File(PathBuf),
}

/// A request with its secrets filled in, and its placeholders still open.
#[derive(Clone, Debug)]
pub struct RequestTemplate {
    method: String,
    path: Template,
    headers: Vec<(String, Template)>,
    text: Option<Template>,
    bytes: Option<Vec<u8>>,
}

impl Request {
    /// The variables that it reads.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.headers.secrets().chain(self.text().and_then(TextSource::variable))
    }

    /// Fills in its secrets. Its own headers replace those of the same name in `common`.
    pub fn draft(
        &self,
        path: &str,
        common: &Headers,
        lookup: VariableLookup<'_>,
        scope: Scope<'_>,
    ) -> Result<RequestTemplate, String> {
        let mut headers = Vec::new();
        for (name, value) in self.headers.templates(lookup, scope)? {
            headers.push((name, value?));
        }
        for (name, value) in common.templates(lookup, scope)? {
            // A common header with a captured value starts with the step after the one that captures it.
            if let (Ok(value), true) = (value, headers.iter().all(|(own, _)| *own != name)) {
                headers.push((name, value));
            }
        }
        let content_type = self.headers.literal("content-type").or(common.literal("content-type"));
        let (text, bytes) = match &self.body {
            None => (None, None),
            Some(Body::Text(text)) => {
                let body = text.resolve(lookup)?;
                let syntax = Syntax::of_body(content_type, &body);
                (Some(text.template(body, syntax, scope)?), None)
            }
            Some(Body::Bytes(bytes)) => (None, Some(bytes.clone())),
            Some(Body::File(_)) => {
                return Err("an agent does not read the body's file; send it as body_base64".into());
            }
        };
        Ok(RequestTemplate {
            method: self.method.clone(),
            path: Template::parse(path, Syntax::Target, scope)?,
            headers,
            text,
            bytes,
        })
    }

    pub(super) fn has_unknown_placeholder(&self) -> bool {
        self.literals().any(Template::has_unknown_placeholder)
    }

    /// The texts in which placeholders are filled in.
    pub(super) fn literals(&self) -> impl Iterator<Item = &str> {
        self.headers.literals().chain(self.text().and_then(TextSource::literal))
    }

    /// Its method, and its path without the query.
    pub fn describe(&self, path: &str) -> String {
        format!("{} {}", self.method, path.split('?').next().unwrap_or_default())
    }

    pub(super) fn has_body(&self) -> bool {
        self.body.is_some()
    }

    pub(super) fn attach(&mut self, folder: &Path, read: FileReader<'_>) -> Result<(), String> {
        if let Some(Body::File(path)) = &self.body {
            let path = folder.join(path);
            let bytes = within_limit(read(&path, MAX_BODY_BYTES)?)
                .map_err(|why| format!("{}: {why}", path.display()))?;
            self.body = Some(Body::Bytes(bytes));
        }
        Ok(())
    }

    fn text(&self) -> Option<&TextSource> {
        match &self.body {
            Some(Body::Text(text)) => Some(text),
            _ => None,
        }
    }
}

impl RequestTemplate {
    /// Whether it has a placeholder, and so differs from one request to the next.
    pub fn varies(&self) -> bool {
        self.path.varies()
            || self.headers.iter().any(|(_, value)| value.varies())
            || self.text.as_ref().is_some_and(Template::varies)
    }

    /// Fills in the placeholders. An error never repeats a value.
    pub fn fill(&self, values: PlaceholderValues<'_>) -> Result<Message, &'static str> {
        // There is room for a journey's cookies.
        let mut headers = Vec::with_capacity(self.headers.len() + 1);
        for (name, value) in &self.headers {
            headers.push((name.clone(), value.fill(values)?));
        }
        let body = match &self.text {
            Some(text) => Some(text.fill(values)?.into_bytes()),
            None => self.bytes.clone(),
        };
        let path = self.path.fill(values)?;
        if self.path.has_outside_value() && has_dot_segment(&path) {
            return Err("a value makes `.` or `..` a part of the path");
        }
        let text_bytes = self.text.as_ref().and(body.as_ref()).map_or(0, Vec::len);
        if path.len() + text_bytes + headers.iter().map(|(_, value)| value.len()).sum::<usize>()
            > self.text_bytes() + MAX_ADDED_BYTES
        {
            return Err(TOO_MUCH_ADDED);
        }
        Ok(Message { method: self.method.clone(), path, headers, body })
    }

    /// Its size before any value is filled in.
    pub fn size_in_bytes(&self) -> usize {
        self.text_bytes()
            + self.bytes.as_ref().map_or(0, Vec::len)
            + self.headers.iter().map(|(name, _)| name.len()).sum::<usize>()
    }

    fn text_bytes(&self) -> usize {
        self.headers
            .iter()
            .map(|(_, value)| value)
            .chain([&self.path])
            .chain(&self.text)
            .map(Template::text_bytes)
            .sum()
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(super) struct RawRequest {
    /// GET, or POST with a body
    pub method: Option<HttpMethod>,
    /// Text, or { env = "NAME" }
    headers: Headers,
    /// Text, with placeholders such as {{seq}} and {{uuid}} filled in
    body: Option<TableOr<RawSecret, TextBody>>,
    /// A file that holds a binary body
    body_file: Option<FilePath>,
    /// A file that holds one encoded gRPC message
    message_file: Option<FilePath>,
    /// A binary body
    body_base64: Option<Base64Body>,
}

impl RawRequest {
    /// The keys that describe a single request, and so do not go with a mix or a replay.
    pub const SINGLE_REQUEST_KEYS: &[&str] =
        &["method", "body", "body_file", "message_file", "body_base64"];

    pub fn has_grpc_message(&self) -> bool {
        self.message_file.is_some()
    }

    pub fn validate(self, is_grpc: bool) -> Result<Request, KeyError> {
        let body = only_body([
            ("body", self.body.map(TextSource::from_raw).map(Body::Text)),
            ("body_file", self.body_file.inner().map(Body::File)),
            ("message_file", self.message_file.inner().map(Body::File)),
            ("body_base64", self.body_base64.inner().map(Body::Bytes)),
        ])?;
        let default_method = if body.is_some() || is_grpc { "POST" } else { "GET" };
        let method = self.method.inner_or(default_method.into());
        if method == "CONNECT" {
            return Err(KeyError::at("method", "Brownout cannot open tunnels"));
        }
        if is_grpc && method != "POST" {
            let message = "a gRPC call is always a POST; its method's name goes in the path";
            return Err(KeyError::at("method", message));
        }
        Ok(Request { method, headers: self.headers, body })
    }
}

/// Returns the body that is given, and refuses a second one.
fn only_body(bodies: [(&str, Option<Body>); 4]) -> Result<Option<Body>, KeyError> {
    let mut given = bodies.into_iter().filter(|(_, body)| body.is_some());
    let Some((first_key, body)) = given.next() else { return Ok(None) };
    if let Some((second_key, _)) = given.next() {
        return Err(KeyError::at(second_key, format!("`{first_key}` already gives the body")));
    }
    Ok(body)
}

impl From<&Request> for RawRequest {
    fn from(request: &Request) -> Self {
        let mut raw = Self {
            method: Some(HttpMethod(request.method.clone())),
            headers: request.headers.clone(),
            ..Self::default()
        };
        match request.body.clone() {
            Some(Body::Text(text)) => raw.body = Some(text.into_raw(TextBody)),
            Some(Body::Bytes(bytes)) => raw.body_base64 = Some(Base64Body(bytes)),
            Some(Body::File(path)) => raw.body_file = Some(FilePath(path)),
            None => {}
        }
        raw
    }
}

wrapper! {
    #[derive(Serialize)]
    struct TextBody(String), text_schema(), |value| within_limit(value.verbatim()?.to_owned())
}

wrapper! {
    struct Base64Body(Vec<u8>), text_schema(), parse_base64
}

impl Serialize for Base64Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

fn parse_base64(value: &Value) -> Result<Vec<u8>, String> {
    let bytes = BASE64_STANDARD.decode(value.text()?);
    within_limit(bytes.map_err(|error| format!("not base64: {error}"))?)
}

fn within_limit<T: AsRef<[u8]>>(body: T) -> Result<T, String> {
    if body.as_ref().len() > MAX_BODY_BYTES {
        return Err(format!("a body's limit is {} MiB", MAX_BODY_BYTES >> 20));
    }
    Ok(body)
}
