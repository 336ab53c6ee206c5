//! The types of keys that hold one name, number, path or address.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::value::{Value, parse_finite};
use super::wrapper::{ValidatingNewtype, impl_file_value, number_schema, text_schema, wrapper};
use crate::address::{Endpoint, HttpUrl, parse_listen, parse_target};
use crate::{HostPattern, Share};

/// The rates, in requests per second, that load can have.
pub const RATES: RangeInclusive<f64> = 0.001..=10_000_000.0;
const RATES_FROM_ZERO: RangeInclusive<f64> = 0.0..=*RATES.end();
const MAX_NAME_CHARS: usize = 100;

wrapper! {
    /// Short text that is safe to print.
    #[derive(Serialize)]
    pub struct Name(String), text_schema(), parse_name
}

wrapper! {
    /// A path on disk, which is not empty.
    pub struct FilePath(PathBuf), text_schema(), parse_file_path
}

wrapper! {
    /// An IP address and port to listen on.
    pub struct ListenAddress(SocketAddr), text_schema(), |value| parse_listen(value.text()?)
}

wrapper! {
    /// A path with an optional query, as it stands in a request line.
    #[derive(Serialize)]
    pub struct RequestTarget(String), text_schema(), |value| parse_target(value.text()?)
}

wrapper! {
    /// A path with no query and no wildcard.
    #[derive(Serialize)]
    pub struct MatchedPath(String), text_schema(), parse_matched_path
}

wrapper! {
    /// A range such as `10.0.0.0/8`, or one address.
    pub struct AddressRange(IpNet), text_schema(), parse_address_range
}

wrapper! {
    /// An HTTP method, in upper case.
    #[derive(Serialize)]
    pub struct HttpMethod(String), text_schema(), parse_method
}

wrapper! {
    /// Requests per second.
    #[derive(Serialize)]
    pub struct Rate(f64), number_schema(RATES), |value| value.number(RATES)
}

wrapper! {
    /// Requests per second, where a pause is allowed.
    #[derive(Serialize)]
    pub struct RateOrZero(f64), number_schema(RATES_FROM_ZERO), |value| value.number(RATES_FROM_ZERO)
}

/// A whole number from `MIN` to `MAX`.
#[derive(Serialize)]
pub struct Integer<T, const MIN: u64, const MAX: u64>(pub T);

impl_file_value!(HttpUrl, text_schema(), |value| HttpUrl::parse(value.text()?));
impl_file_value!(Endpoint, text_schema(), |value| Endpoint::parse(value.text()?));
impl_file_value!(HostPattern, text_schema(), |value| HostPattern::parse(value.text()?));
impl_file_value!(
    Share,
    json_schema!({ "type": ["number", "string"], "minimum": 0, "maximum": 1, "pattern": r"%\s*$" }),
    parse_share
);

pub(crate) fn parse_name(value: &Value) -> Result<String, String> {
    let name = value.text()?;
    if name.is_empty() || name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control) {
        return Err(format!("a name has 1 to {MAX_NAME_CHARS} printable characters"));
    }
    Ok(name.into())
}

fn parse_file_path(value: &Value) -> Result<PathBuf, String> {
    match value.text()? {
        "" => Err("a file's path cannot be empty".into()),
        path => Ok(path.into()),
    }
}

fn parse_matched_path(value: &Value) -> Result<String, String> {
    let text = value.text()?;
    if text.contains('?') {
        return Err(
            "a path is matched without its query; leave out the `?` and what follows".into()
        );
    }
    if text.contains('*') {
        return Err(
            "a path has no wildcards; `path_prefix` matches everything that starts with it".into(),
        );
    }
    parse_target(text)
}

fn parse_address_range(value: &Value) -> Result<IpNet, String> {
    let text = value.text()?;
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.to_canonical().into());
    }
    text.parse()
        .map_err(|_| format!("{text:?} is not an address or a range such as \"10.0.0.0/8\""))
}

fn parse_method(value: &Value) -> Result<String, String> {
    let text = value.text()?;
    let method = text.to_ascii_uppercase();
    if method.len() > 32 || http::Method::try_from(method.as_str()).is_err() {
        return Err(format!("{text:?} is not an HTTP method"));
    }
    Ok(method)
}

/// Reads a share such as `0.99` or `"99%"`.
pub(crate) fn parse_share(value: &Value) -> Result<Share, String> {
    let text = value.text_or_digits("a share such as 0.25 or \"25%\"")?;
    let percent = text.strip_suffix('%');
    let Some(number) = parse_finite(percent.unwrap_or(&text)) else {
        return Err(format!("{text:?} is not a share; write it like 0.25 or \"25%\""));
    };
    let fraction = if percent.is_some() { number / 100.0 } else { number };
    if let Some(share) = Share::from_fraction(fraction) {
        return Ok(share);
    }
    let looks_like_percent = percent.is_none() && number > 1.0 && number <= 100.0;
    if looks_like_percent {
        let meant = (number * 1e4).round() / 1e6;
        return Err(format!("a share runs from 0 to 1; did you mean {meant} or \"{number}%\"?"));
    }
    Err(format!("{text} is not a share from 0 to 1 in steps of 0.000001"))
}

impl Serialize for Share {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.fraction())
    }
}

impl Serialize for HttpUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for AddressRange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl Serialize for Endpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for FilePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0.display())
    }
}

impl<T, const MIN: u64, const MAX: u64> ValidatingNewtype for Integer<T, MIN, MAX> {
    type Inner = T;

    fn into_inner(self) -> T {
        self.0
    }
}

impl<'de, T: TryFrom<u64>, const MIN: u64, const MAX: u64> Deserialize<'de>
    for Integer<T, MIN, MAX>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let integer = Value::deserialize(deserializer)?.integer(MIN..=MAX);
        integer.map(Self).map_err(serde::de::Error::custom)
    }
}

impl<T, const MIN: u64, const MAX: u64> JsonSchema for Integer<T, MIN, MAX> {
    fn schema_name() -> Cow<'static, str> {
        format!("Integer from {MIN} to {MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer", "minimum": MIN, "maximum": MAX })
    }
}

/// A key of this type takes any value, and leaves the checking to its table.
impl JsonSchema for Value {
    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({})
    }
}
