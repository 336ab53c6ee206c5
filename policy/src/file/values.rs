//! The spellings of single values.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::Problem;
use super::node::{Node, Value, nearest};
use super::text::is_blank;
use crate::Share;

const MAX_DURATION: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_NAME_CHARS: usize = 100;
const MAX_HEADER_VALUE_BYTES: usize = 8192;

/// The unit that a bare number for this key most likely meant.
#[derive(Clone, Copy)]
pub enum Unit {
    Millis,
    Seconds,
}

/// Reads a share such as `0.99` or `99%`.
fn parse_share(text: &str) -> Result<Share, String> {
    let text = text.trim_matches(is_blank);
    let percent = text.strip_suffix('%');
    let number = finite(percent.unwrap_or(text))
        .ok_or_else(|| format!("{text:?} is not a share; write it like 0.25 or \"25%\""))?;
    let fraction = if percent.is_some() { number / 100.0 } else { number };
    Share::from_fraction(fraction).ok_or_else(|| {
        if percent.is_none() && number > 1.0 && number <= 100.0 {
            let meant = (number * 1e4).round() / 1e6;
            format!("a share runs from 0 to 1; did you mean {meant} or \"{number}%\"?")
        } else {
            format!("{text} is not a share from 0 to 1 in steps of 0.000001")
        }
    })
}

/// Reads a duration such as `400ms` or `1m 30s`.
fn duration_from(text: &str, likely: Unit) -> Result<Duration, String> {
    let text = text.trim_matches(is_blank);
    if let Some(number) = finite(text) {
        let unit = match likely {
            Unit::Millis if number >= 10.0 => "ms",
            Unit::Seconds if number >= 1000.0 && number % 1000.0 == 0.0 => "ms",
            _ => "s",
        };
        return Err(format!("a duration needs a unit; did you mean \"{}{unit}\"?", number.abs()));
    }
    // Lower case first, or `1M` would be a month.
    let clean = text.to_lowercase().replace(is_blank, " ");
    // The parser joins digits across a space, which would read "1 30s" as 130 seconds.
    let words: Vec<&str> = clean.split_whitespace().collect();
    let digit = |c: char| c.is_ascii_digit();
    let split_number =
        words.windows(2).any(|pair| pair[0].ends_with(digit) && pair[1].starts_with(digit));
    match humantime::parse_duration(&clean) {
        Ok(span) if span > MAX_DURATION => Err(format!("{text:?} is longer than the limit of 24h")),
        Ok(span) if !split_number => Ok(span),
        _ => Err(format!(
            "{text:?} is not a duration; write it like \"400ms\", \"20s\" or \"1m 30s\""
        )),
    }
}

fn finite(text: &str) -> Option<f64> {
    text.trim_matches(is_blank).parse().ok().filter(|number: &f64| number.is_finite())
}

/// Checks a header's name and returns it without stray spaces.
pub fn header_name(name: &str) -> Result<String, String> {
    let name = name.trim_matches(is_blank);
    http::HeaderName::try_from(name)
        .map(|_| name.to_owned())
        .map_err(|_| format!("{name:?} is not a header name"))
}

/// Checks that text can stand as a header's value without becoming anything else.
pub fn header_value(value: &str) -> Result<String, String> {
    let value = value.trim();
    if value.len() > MAX_HEADER_VALUE_BYTES {
        return Err(format!("a header's value may have at most {MAX_HEADER_VALUE_BYTES} bytes"));
    }
    http::HeaderValue::try_from(value)
        .map(|_| value.to_owned())
        .map_err(|_| "a header's value cannot hold a line break or control character".into())
}

impl Node {
    /// Text exactly as written.
    pub fn verbatim(&self) -> Result<&str, Problem> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.expected("text in quotes")),
        }
    }

    /// Text without stray spaces.
    pub fn text(&self) -> Result<&str, Problem> {
        Ok(self.verbatim()?.trim_matches(is_blank))
    }

    pub fn parsed<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Problem> {
        parse(self.text()?).map_err(|message| self.problem(message))
    }

    /// A name that is safe to print.
    pub fn name(&self) -> Result<String, Problem> {
        let name = self.text()?;
        if name.is_empty()
            || name.chars().count() > MAX_NAME_CHARS
            || name.contains(char::is_control)
        {
            return Err(
                self.problem(format!("a name has 1 to {MAX_NAME_CHARS} printable characters"))
            );
        }
        Ok(name.to_owned())
    }

    /// One of `choices`, in any letter case and with a space or hyphen for an underscore.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Problem> {
        let written = self.text()?;
        let word = written.to_lowercase().replace([' ', '-'], "_");
        choices.iter().find(|(name, _)| *name == word).map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            self.problem(format!("{written:?} is not supported; {}", nearest(&word, &names)))
        })
    }

    pub fn flag(&self) -> Result<bool, Problem> {
        match &self.value {
            Value::Flag(flag) => Ok(*flag),
            _ => self
                .choice(&[("true", true), ("false", false)])
                .map_err(|_| self.expected("true or false")),
        }
    }

    pub fn number(&self, range: RangeInclusive<f64>) -> Result<f64, Problem> {
        self.as_number().filter(|number| range.contains(number)).ok_or_else(|| {
            self.expected(&format!("a number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn integer<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Result<T, Problem> {
        // Past 2^53 a float no longer names one whole number.
        let whole = || {
            self.as_number()
                .filter(|n| n.fract() == 0.0 && (0.0..9e15).contains(n))
                .map(|n| n as u64)
        };
        let integer = match &self.value {
            Value::Integer(integer) => u64::try_from(*integer).ok(),
            Value::Text(text) => text.trim().parse().ok().or_else(whole),
            _ => whole(),
        };
        integer
            .filter(|integer| range.contains(integer))
            .and_then(|integer| T::try_from(integer).ok())
            .ok_or_else(|| {
                self.expected(&format!("a whole number from {} to {}", range.start(), range.end()))
            })
    }

    pub fn share(&self) -> Result<Share, Problem> {
        parse_share(&self.scalar("a share such as 0.25 or \"25%\"")?)
            .map_err(|message| self.problem(message))
    }

    pub fn duration(&self, likely: Unit) -> Result<Duration, Problem> {
        duration_from(&self.scalar("a duration such as \"20s\"")?, likely)
            .map_err(|message| self.problem(message))
    }

    pub fn positive_duration(&self, likely: Unit) -> Result<Duration, Problem> {
        let span = self.duration(likely)?;
        if span.is_zero() {
            Err(self.problem("this duration must be above zero"))
        } else {
            Ok(span)
        }
    }

    /// For a key whose name ends in `_ms`. "300ms" and "0.3s" can mean only one thing.
    pub fn milliseconds(&self) -> Result<f64, Problem> {
        let spelled_out =
            || self.positive_duration(Unit::Millis).map(|span| span.as_nanos() as f64 / 1e6);
        let range = 0.001..=3_600_000.0;
        self.number(range.clone()).or_else(|problem| {
            spelled_out().ok().filter(|millis| range.contains(millis)).ok_or(problem)
        })
    }

    /// Text, a number or a flag, as JSON. `3.0` is `3`.
    pub fn constant(&self) -> Result<serde_json::Value, Problem> {
        let constant = match &self.value {
            Value::Text(text) => Some(text.as_str().into()),
            Value::Flag(flag) => Some((*flag).into()),
            Value::Integer(number) => serde_json::Number::from_i128(*number).map(Into::into),
            Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e15 => {
                Some((*number as i64).into())
            }
            Value::Float(number) => serde_json::Number::from_f64(*number).map(Into::into),
            Value::List(_) | Value::Table(_) | Value::Other => None,
        };
        constant.ok_or_else(|| self.expected("text, a number, true or false"))
    }

    /// A header's value. A whole number stands for its digits.
    pub fn header_value(&self) -> Result<String, Problem> {
        match &self.value {
            Value::Integer(number) => Ok(number.to_string()),
            _ => self.parsed(header_value),
        }
    }

    /// A table of headers, sorted by name so that their order in the file means nothing.
    pub fn headers<T>(
        &self,
        read: impl Fn(&Node) -> Result<T, Problem>,
    ) -> Result<Vec<(String, T)>, Problem> {
        const MAX_HEADERS: usize = 64;
        let entries = self.entries()?;
        if entries.len() > MAX_HEADERS {
            return Err(
                self.problem(format!("{} headers; the limit is {MAX_HEADERS}", entries.len()))
            );
        }
        let mut headers: Vec<(String, T)> = Vec::new();
        for (name, node) in entries {
            let name =
                header_name(name).map_err(|message| node.problem(message))?.to_ascii_lowercase();
            if headers.iter().any(|(earlier, _)| *earlier == name) {
                return Err(node.problem("this header is given twice"));
            }
            headers.push((name, read(node)?));
        }
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(headers)
    }

    /// Headers for a message that Brownout writes, and therefore frames, itself.
    pub fn own_headers<T>(
        &self,
        read: impl Fn(&Node) -> Result<T, Problem>,
    ) -> Result<Vec<(String, T)>, Problem> {
        const FRAMING: [&str; 7] = [
            "content-length",
            "transfer-encoding",
            "connection",
            "upgrade",
            "keep-alive",
            "proxy-connection",
            "te",
        ];
        let headers = self.headers(read)?;
        match headers.iter().find(|(name, _)| FRAMING.contains(&name.as_str())) {
            Some((name, _)) => {
                Err(self.problem(format!("Brownout frames the message itself; remove `{name}`")))
            }
            None => Ok(headers),
        }
    }

    pub fn path(&self) -> Result<PathBuf, Problem> {
        self.parsed(|text| {
            if text.is_empty() {
                Err("a file's path cannot be empty".into())
            } else {
                Ok(text.into())
            }
        })
    }

    pub fn method(&self) -> Result<String, Problem> {
        self.parsed(|text| {
            let method = text.to_ascii_uppercase();
            let valid = method.len() <= 32 && http::Method::try_from(method.as_str()).is_ok();
            if valid { Ok(method) } else { Err(format!("{text:?} is not an HTTP method")) }
        })
    }

    fn as_number(&self) -> Option<f64> {
        finite(&self.scalar("").ok()?)
    }

    fn scalar(&self, wanted: &str) -> Result<String, Problem> {
        match &self.value {
            Value::Text(text) => Ok(text.clone()),
            Value::Integer(number) => Ok(number.to_string()),
            Value::Float(number) => Ok(number.to_string()),
            _ => Err(self.expected(wanted)),
        }
    }
}
