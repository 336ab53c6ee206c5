//! The types of keys that hold HTTP headers.

use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, json_schema};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::collections::Map;
use super::spelling::is_blank;
use super::value::{Value, serialize_entries};
use super::wrapper::{ValidatingNewtype, text_schema, wrapper};

const MAX_HEADERS: usize = 64;
const MAX_VALUE_BYTES: usize = 8192;
const FRAMING_HEADERS: [&str; 7] = [
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "keep-alive",
    "proxy-connection",
    "te",
];

wrapper! {
    /// A header's name, in lower case.
    #[derive(Serialize)]
    pub struct HeaderName(String), text_schema(), |value| header_name(value.text()?)
}

wrapper! {
    /// A header's value. A whole number stands for its digits.
    #[derive(Serialize)]
    pub struct HeaderValue(String), json_schema!({ "type": ["string", "integer"] }), parse_value
}

/// Headers by their lower-case names. They are sorted, so their order in the file means nothing.
#[derive(Serialize, JsonSchema)]
#[serde(bound = "T: Serialize")]
#[schemars(with = "Map<T>", bound = "T: JsonSchema")]
pub struct HeaderTable<T>(#[serde(serialize_with = "serialize_entries")] pub Vec<(String, T)>);

/// Headers for a message that Brownout frames itself, so `Content-Length` and the like are refused.
#[derive(Serialize, JsonSchema)]
pub struct FramedHeaders<T>(pub HeaderTable<T>);

/// Checks that text can be a header's value without starting another header, and trims it.
pub fn header_value(value: &str) -> Result<String, String> {
    let value = value.trim();
    if value.len() > MAX_VALUE_BYTES {
        return Err(format!("a header's value may have at most {MAX_VALUE_BYTES} bytes"));
    }
    match http::HeaderValue::try_from(value) {
        Ok(_) => Ok(value.into()),
        Err(_) => Err("a header's value cannot hold a line break or control character".into()),
    }
}

fn header_name(name: &str) -> Result<String, String> {
    let name = name.trim_matches(is_blank);
    match http::HeaderName::try_from(name) {
        Ok(_) => Ok(name.to_ascii_lowercase()),
        Err(_) => Err(format!("{name:?} is not a header name")),
    }
}

fn parse_value(value: &Value) -> Result<String, String> {
    match value {
        Value::Integer(number) => Ok(number.to_string()),
        _ => header_value(value.text()?),
    }
}

impl HeaderTable<HeaderValue> {
    pub(crate) fn from_pairs(headers: &[(String, String)]) -> Self {
        let wrap = |(name, value): &(String, String)| (name.clone(), HeaderValue(value.clone()));
        Self(headers.iter().map(wrap).collect())
    }
}

impl<T: ValidatingNewtype> ValidatingNewtype for HeaderTable<T> {
    type Inner = Vec<(String, T::Inner)>;

    fn into_inner(self) -> Self::Inner {
        self.0.into_iter().map(|(name, value)| (name, value.into_inner())).collect()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for HeaderTable<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(HeaderVisitor(PhantomData))
    }
}

struct HeaderVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for HeaderVisitor<T> {
    type Value = HeaderTable<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of headers")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Self::Value, A::Error> {
        let count = table.size_hint().unwrap_or(0);
        if count > MAX_HEADERS {
            return Err(A::Error::custom(format!("{count} headers; the limit is {MAX_HEADERS}")));
        }
        let mut headers: Vec<(String, T)> = Vec::new();
        while let Some(name) = table.next_key::<String>()? {
            let name = header_name(&name).map_err(A::Error::custom)?;
            if headers.iter().any(|(earlier, _)| *earlier == name) {
                return Err(A::Error::custom("this header is given twice"));
            }
            headers.push((name, table.next_value()?));
        }
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(HeaderTable(headers))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for FramedHeaders<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let headers = HeaderTable::deserialize(deserializer)?;
        for (name, _) in &headers.0 {
            if FRAMING_HEADERS.contains(&name.as_str()) {
                let message = format!("Brownout frames the message itself; remove `{name}`");
                return Err(D::Error::custom(message));
            }
        }
        Ok(Self(headers))
    }
}
