//! A request that a scenario has Brownout send.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Reader;
use super::secret::{Headers, Lookup, Text};
use super::template::{Template, Unique};
use crate::file::{Node, Problem, Table};

const MAX_BODY_BYTES: usize = 1 << 20;
pub(super) const BODY_KEYS: [&str; 4] = ["body", "body_file", "message_file", "body_base64"];

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub method: String,
    pub headers: Headers,
    /// For gRPC, one encoded message without its length prefix.
    body: Option<Body>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Body {
    Text(Text),
    Bytes(Vec<u8>),
    /// Becomes `Bytes` where the scenario's file is read, so an agent never opens it.
    File(PathBuf),
}

/// A request with its secrets filled in, and its placeholders still open.
#[derive(Clone, Debug)]
pub struct Draft {
    method: String,
    path: Template,
    headers: Vec<(String, Template)>,
    text: Option<Template>,
    bytes: Option<Vec<u8>>,
}

/// A request as it is sent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub method: String,
    /// With its query.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<Vec<u8>>,
}

impl Request {
    pub(super) const KEYS: &[&str] =
        &["method", "headers", "body", "body_file", "message_file", "body_base64"];

    /// The variables that it reads.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.headers.secrets().chain(self.text().and_then(Text::variable))
    }

    /// Its own headers replace those of the same name in `common`.
    pub fn draft(&self, path: &str, common: &Headers, lookup: Lookup<'_>) -> Result<Draft, String> {
        let mut headers = self.headers.templates(lookup)?;
        let inherited: Vec<_> = common
            .templates(lookup)?
            .into_iter()
            .filter(|(name, _)| headers.iter().all(|(own, _)| own != name))
            .collect();
        headers.extend(inherited);
        let (text, bytes) = match &self.body {
            None => (None, None),
            Some(Body::Text(text)) => (Some(text.template(text.resolve(lookup)?)), None),
            Some(Body::Bytes(bytes)) => (None, Some(bytes.clone())),
            Some(Body::File(_)) => {
                return Err("an agent does not read the body's file; send it as body_base64".into());
            }
        };
        Ok(Draft { method: self.method.clone(), path: Template::parse(path), headers, text, bytes })
    }

    pub(super) fn has_strange_placeholder(&self) -> bool {
        self.headers.literals().chain(self.text().and_then(Text::literal)).any(Template::stranger)
    }

    /// Its method, and its path without the query.
    pub fn describe(&self, path: &str) -> String {
        format!("{} {}", self.method, path.split('?').next().unwrap_or_default())
    }

    pub(super) fn has_body(&self) -> bool {
        self.body.is_some()
    }

    pub(super) fn attach(&mut self, folder: &Path, read: Reader<'_>) -> Result<(), String> {
        if let Some(Body::File(path)) = &self.body {
            let path = folder.join(path);
            let bytes = within_limit(read(&path, MAX_BODY_BYTES)?)
                .map_err(|why| format!("{}: {why}", path.display()))?;
            self.body = Some(Body::Bytes(bytes));
        }
        Ok(())
    }

    pub(super) fn read(table: &Table<'_>, is_grpc: bool) -> Result<Self, Problem> {
        let body = Body::read(table)?;
        let default_method = if body.is_some() || is_grpc { "POST" } else { "GET" };
        let method =
            table.optional("method", Node::method)?.unwrap_or_else(|| default_method.into());
        if method == "CONNECT" {
            return Err(table.problem("method", "Brownout cannot open tunnels"));
        }
        if is_grpc && method != "POST" {
            return Err(table.problem(
                "method",
                "a gRPC call is always a POST; its method's name goes in the path",
            ));
        }
        Ok(Self {
            method,
            headers: table.optional("headers", Headers::read)?.unwrap_or_default(),
            body,
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let mut json = json!({ "method": self.method, "headers": self.headers.to_json() });
        match &self.body {
            Some(Body::Text(text)) => json["body"] = text.to_json(),
            Some(Body::Bytes(bytes)) => json["body_base64"] = json!(BASE64_STANDARD.encode(bytes)),
            Some(Body::File(path)) => json["body_file"] = json!(path.to_string_lossy()),
            None => {}
        }
        json
    }

    fn text(&self) -> Option<&Text> {
        if let Some(Body::Text(text)) = &self.body { Some(text) } else { None }
    }
}

impl Message {
    pub fn bytes(&self) -> usize {
        self.path.len()
            + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            + self.body.as_ref().map_or(0, Vec::len)
    }
}

impl Draft {
    pub fn varies(&self) -> bool {
        self.headers
            .iter()
            .map(|(_, value)| value)
            .chain(&self.text)
            .chain([&self.path])
            .any(Template::varies)
    }

    pub fn fill(&self, unique: Unique) -> Message {
        Message {
            method: self.method.clone(),
            path: self.path.fill(unique),
            headers: self
                .headers
                .iter()
                .map(|(name, value)| (name.clone(), value.fill(unique)))
                .collect(),
            body: self
                .text
                .as_ref()
                .map(|text| text.fill(unique).into_bytes())
                .or_else(|| self.bytes.clone()),
        }
    }
}

impl Body {
    fn read(table: &Table<'_>) -> Result<Option<Self>, Problem> {
        let mut given = BODY_KEYS.into_iter().filter_map(|key| Some((key, table.get(key)?)));
        let Some((key, node)) = given.next() else { return Ok(None) };
        if let Some((_, second)) = given.next() {
            return Err(second.problem(format!("`{key}` already gives the body")));
        }
        let literal = |node: &Node| {
            within_limit(node.verbatim()?.to_owned()).map_err(|why| node.problem(why))
        };
        let decode = |text: &str| {
            within_limit(
                BASE64_STANDARD.decode(text).map_err(|error| format!("not base64: {error}"))?,
            )
        };
        Ok(Some(match key {
            "body" => Self::Text(Text::read(node, literal)?),
            "body_base64" => Self::Bytes(node.parsed(decode)?),
            _ => Self::File(node.path()?),
        }))
    }
}

fn within_limit<T: AsRef<[u8]>>(body: T) -> Result<T, String> {
    if body.as_ref().len() > MAX_BODY_BYTES {
        Err(format!("a body's limit is {} MiB", MAX_BODY_BYTES >> 20))
    } else {
        Ok(body)
    }
}
