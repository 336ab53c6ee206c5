//! Finds a value in a step's response, for a later step. No error repeats what was found.

use std::cell::OnceCell;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::file::{HeaderName, KeyError, Name, TableOr, impl_file_value, text_schema};

const MAX_EXPRESSION_BYTES: usize = 500;
/// The parser's time grows quickly with nesting.
const MAX_BRACKETS: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Extraction {
    Json(JsonPath),
    Header(String),
    Cookie(String),
    Regex(Pattern),
}

/// A JSONPath query (RFC 9535), with the text that it was written as.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct JsonPath(String, serde_json_path::JsonPath);

#[derive(Clone, Debug)]
pub(super) struct Pattern(regex_lite::Regex);

/// The head of a step's response, and the journey's cookies after it.
pub trait ResponseHead {
    fn header(&self, name: &str) -> Option<&[u8]>;
    fn cookie(&self, name: &str) -> Option<&str>;
}

/// A body, which is parsed at most once.
pub(super) struct ResponseBody<'a> {
    pub bytes: &'a [u8],
    json: OnceCell<Option<Value>>,
}

impl Extraction {
    pub fn reads_body(&self) -> bool {
        matches!(self, Self::Json(_) | Self::Regex(_))
    }

    /// An error is to follow "the answer".
    pub fn find(
        &self,
        head: &impl ResponseHead,
        body: &ResponseBody<'_>,
    ) -> Result<String, String> {
        match self {
            Self::Json(path) => Ok(as_text(path.find(body)?)),
            Self::Header(name) => {
                let value = head.header(name).ok_or_else(|| format!("has no header `{name}`"))?;
                Ok(String::from_utf8_lossy(value).into())
            }
            Self::Cookie(name) => {
                Ok(head.cookie(name).ok_or_else(|| format!("left no cookie `{name}`"))?.into())
            }
            Self::Regex(Pattern(regex)) => {
                let text = String::from_utf8_lossy(body.bytes);
                let groups = regex.captures(&text).ok_or("has nothing that matches the regex")?;
                Ok(groups.get(1).or(groups.get(0)).map_or("", |found| found.as_str()).into())
            }
        }
    }
}

/// A string loses its quotes.
pub(super) fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl JsonPath {
    /// The first match. An error is to follow "the answer".
    pub fn find<'b>(&self, body: &'b ResponseBody<'_>) -> Result<&'b Value, String> {
        let json = body.json.get_or_init(|| {
            serde_json::from_slice(body.bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body.bytes))
                .ok()
        });
        let found = self.1.query(json.as_ref().ok_or("is not JSON")?).first();
        found.filter(|value| !value.is_null()).ok_or_else(|| format!("has nothing at {}", self.0))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_EXPRESSION_BYTES || text.matches(['[', '(']).count() > MAX_BRACKETS {
            return Err(format!(
                "a JSONPath has at most {MAX_EXPRESSION_BYTES} bytes and {MAX_BRACKETS} brackets"
            ));
        }
        if !text.starts_with('$') {
            let meant = text.trim_start_matches(['.', '/']).replace('/', ".");
            return Err(format!("a JSONPath starts with $; did you mean \"$.{meant}\"?"));
        }
        let parsed = serde_json_path::JsonPath::parse(text)
            .map_err(|error| format!("not a JSONPath: {error}"))?;
        Ok(Self(text.into(), parsed))
    }
}

impl<'a> ResponseBody<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, json: OnceCell::new() }
    }
}

impl_file_value!(JsonPath, text_schema(), |value| JsonPath::parse(value.text()?));

impl_file_value!(Pattern, text_schema(), |value| match value.verbatim()? {
    text if text.len() > MAX_EXPRESSION_BYTES =>
        Err(format!("a regex has at most {MAX_EXPRESSION_BYTES} bytes")),
    text => regex_lite::RegexBuilder::new(text)
        .size_limit(1 << 16)
        .build()
        .map(Pattern)
        .map_err(|error| format!("not a regex: {error}")),
});

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Serialize for JsonPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl Serialize for Pattern {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.as_str())
    }
}

pub(super) type RawExtraction = TableOr<RawSource, JsonPath>;

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawSource {
    /// A header of the answer
    header: Option<HeaderName>,
    /// A cookie that the journey has been given
    cookie: Option<Name>,
    /// A regular expression for the body. Its first group is the value
    regex: Option<Pattern>,
}

impl TryFrom<RawExtraction> for Extraction {
    type Error = KeyError;

    fn try_from(raw: RawExtraction) -> Result<Self, KeyError> {
        match raw {
            TableOr::Other(path) => Ok(Self::Json(path)),
            TableOr::Table(RawSource { header: Some(name), cookie: None, regex: None }) => {
                Ok(Self::Header(name.0))
            }
            TableOr::Table(RawSource { header: None, cookie: Some(name), regex: None }) => {
                Ok(Self::Cookie(name.0))
            }
            TableOr::Table(RawSource { header: None, cookie: None, regex: Some(regex) }) => {
                Ok(Self::Regex(regex))
            }
            TableOr::Table(_) => {
                Err(KeyError::new("this needs exactly one of `header`, `cookie` and `regex`"))
            }
        }
    }
}

impl From<&Extraction> for RawExtraction {
    fn from(extraction: &Extraction) -> Self {
        let mut source = RawSource::default();
        match extraction.clone() {
            Extraction::Json(path) => return Self::Other(path),
            Extraction::Header(name) => source.header = Some(HeaderName(name)),
            Extraction::Cookie(name) => source.cookie = Some(Name(name)),
            Extraction::Regex(regex) => source.regex = Some(regex),
        }
        Self::Table(source)
    }
}
