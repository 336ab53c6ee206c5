//! The types of keys that hold a duration, such as `"400ms"` or `"1m 30s"`.
//!
//! A duration always needs a unit. The unit in a type's name is only the one that an error
//! suggests for a bare number.

use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::{Schema, json_schema};
use serde::{Serialize, Serializer};

use super::spelling::is_blank;
use super::value::{Value, parse_finite};
use super::wrapper::{number_schema, wrapper};
use crate::show_duration;

const MAX_DURATION: Duration = Duration::from_secs(24 * 60 * 60);
const MILLISECONDS: RangeInclusive<f64> = 0.001..=3_600_000.0;

wrapper! {
    /// A duration that is usually given in seconds.
    pub struct Seconds(Duration), schema(), |value| parse(value, LikelyUnit::Seconds)
}

wrapper! {
    /// A duration that is usually given in milliseconds.
    pub struct Millis(Duration), schema(), |value| parse(value, LikelyUnit::Millis)
}

wrapper! {
    /// A duration above zero that is usually given in seconds.
    pub struct PositiveSeconds(Duration), schema(), |value| parse_positive(value, LikelyUnit::Seconds)
}

wrapper! {
    /// A duration above zero that is usually given in milliseconds.
    pub struct PositiveMillis(Duration), schema(), |value| parse_positive(value, LikelyUnit::Millis)
}

wrapper! {
    /// A number of milliseconds, for a key whose name ends in `_ms` and so already gives the unit.
    #[derive(Serialize)]
    pub struct FractionalMillis(f64), number_schema(MILLISECONDS), parse_milliseconds
}

macro_rules! serialize_as_text {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&show_duration(self.0))
            }
        }
    )*};
}

serialize_as_text!(Seconds, Millis, PositiveSeconds, PositiveMillis);

/// The unit that a bare number for a key most likely meant.
#[derive(Clone, Copy)]
enum LikelyUnit {
    Millis,
    Seconds,
}

fn schema() -> Schema {
    json_schema!({
        "type": "string",
        "pattern": r"^\s*[0-9].*[A-Za-z]\s*$",
        "examples": ["400ms", "30s", "1m"],
    })
}

fn parse(value: &Value, likely: LikelyUnit) -> Result<Duration, String> {
    let text = value.text_or_digits("a duration such as \"20s\"")?;
    if let Some(number) = parse_finite(&text) {
        let unit = match likely {
            LikelyUnit::Millis if number >= 10.0 => "ms",
            LikelyUnit::Seconds if number >= 1000.0 && number % 1000.0 == 0.0 => "ms",
            _ => "s",
        };
        return Err(format!("a duration needs a unit; did you mean \"{}{unit}\"?", number.abs()));
    }
    // Without lower case, `1M` would be a month.
    let clean = text.to_lowercase().replace(is_blank, " ");
    match humantime::parse_duration(&clean) {
        Ok(duration) if duration > MAX_DURATION => {
            Err(format!("{text:?} is longer than the limit of 24h"))
        }
        Ok(duration) if !has_space_between_digits(&clean) => Ok(duration),
        _ => Err(format!(
            "{text:?} is not a duration; write it like \"400ms\", \"20s\" or \"1m 30s\""
        )),
    }
}

/// `humantime` joins digits across a space, and so would read "1 30s" as 130 seconds.
fn has_space_between_digits(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let words: Vec<&str> = text.split_whitespace().collect();
    words.windows(2).any(|pair| pair[0].ends_with(is_digit) && pair[1].starts_with(is_digit))
}

fn parse_positive(value: &Value, likely: LikelyUnit) -> Result<Duration, String> {
    let duration = parse(value, likely)?;
    if duration.is_zero() {
        return Err("this duration must be above zero".into());
    }
    Ok(duration)
}

/// Also takes "300ms" and "0.3s", which can mean only one thing.
pub(crate) fn parse_milliseconds(value: &Value) -> Result<f64, String> {
    if let Ok(duration) = parse(value, LikelyUnit::Millis) {
        let millis = duration.as_nanos() as f64 / 1e6;
        if MILLISECONDS.contains(&millis) {
            return Ok(millis);
        }
    }
    value.number(MILLISECONDS)
}
