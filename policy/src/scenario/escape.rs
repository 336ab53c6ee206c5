//! Writes a value from a data file or a response so that it stays one value where it goes.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::IgnoredAny;
use url::{Position, Url};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// What kind of text a template is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    Target,
    Header,
    Json,
    Form,
    Markup,
    /// Nothing in it has a special meaning, as in a bound parameter.
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Escape {
    /// The value is a whole URL or path, as in a `Location`.
    WholeTarget,
    Percent,
    Header,
    InJsonString,
    JsonValue,
    Markup,
    None,
}

impl Syntax {
    pub fn of_body(content_type: Option<&str>, body: &str) -> Self {
        match content_type.map(str::to_ascii_lowercase) {
            Some(name) if name.contains("json") => Self::Json,
            Some(name) if name.contains("x-www-form-urlencoded") => Self::Form,
            Some(name) if name.contains("xml") || name.contains("html") => Self::Markup,
            None if body.trim_start().starts_with(['{', '[']) && !body.starts_with("{{") => {
                Self::Json
            }
            _ => Self::Plain,
        }
    }

    /// The escape for a value that follows the text `before`.
    pub fn escape_after(self, before: &str) -> Escape {
        match self {
            Self::Target if before.is_empty() => Escape::WholeTarget,
            Self::Target | Self::Form => Escape::Percent,
            Self::Header => Escape::Header,
            Self::Json if ends_in_string(before) => Escape::InJsonString,
            Self::Json => Escape::JsonValue,
            Self::Markup => Escape::Markup,
            Self::Plain => Escape::None,
        }
    }
}

impl Escape {
    /// An error never repeats the value.
    pub fn write(self, value: &str, base: &str, output: &mut String) -> Result<(), &'static str> {
        match self {
            Self::WholeTarget => {
                *output += &target_of(value, base).ok_or("a value is neither a URL nor a path")?
            }
            Self::Percent => output.extend(utf8_percent_encode(value, RESERVED)),
            Self::Header if value.bytes().any(|byte| byte.is_ascii_control()) => {
                return Err("a value for a header holds a line break or control character");
            }
            Self::JsonValue if serde_json::from_str::<IgnoredAny>(value).is_err() => {
                let _ = write!(output, "{}", serde_json::Value::from(value));
            }
            Self::InJsonString
                if value.bytes().any(|byte| byte < b' ' || matches!(byte, b'"' | b'\\')) =>
            {
                let quoted = serde_json::Value::from(value).to_string();
                *output += &quoted[1..quoted.len() - 1];
            }
            Self::Markup => {
                for character in value.chars() {
                    match character {
                        '<' | '>' | '&' | '"' | '\'' => {
                            _ = write!(output, "&#{};", u32::from(character))
                        }
                        _ => output.push(character),
                    }
                }
            }
            Self::Header | Self::JsonValue | Self::InJsonString | Self::None => *output += value,
        }
        Ok(())
    }
}

/// A URL loses its host, since load goes only where the scenario says. A relative one starts from `base`.
fn target_of(reference: &str, base: &str) -> Option<String> {
    let url = Url::parse(&format!("http://host{base}")).ok()?.join(reference).ok()?;
    let is_http = matches!(url.scheme(), "http" | "https") && !reference.is_empty();
    crate::address::parse_target(&url[Position::BeforePath..Position::AfterQuery])
        .ok()
        .filter(|_| is_http)
}

fn ends_in_string(json: &str) -> bool {
    let (mut is_in_string, mut is_escaped) = (false, false);
    for byte in json.bytes() {
        is_in_string ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
    }
    is_in_string
}

/// Servers resolve `.` and `..` even when they are encoded, which could lead out of an allowed path.
pub(super) fn has_dot_segment(target: &str) -> bool {
    let path = Cow::from(percent_decode_str(target.split('?').next().unwrap_or_default()));
    path.split(|byte| b"/\\;".contains(byte)).any(|segment| matches!(segment, b"." | b".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_segments_are_found_however_they_are_written() {
        assert!(
            ["/a/../b", "/a/%2e%2E", "/a/..%2Fb", "/a/..;/b", "/."]
                .into_iter()
                .all(has_dot_segment)
        );
        assert!(!["/a/b..c", "/a/.b", "/a?b=/../"].into_iter().any(has_dot_segment));
    }

    #[test]
    fn a_reference_is_resolved_as_a_browser_does() {
        let target = |reference| target_of(reference, "/app/login?next=1");
        assert_eq!(target("home?x=a%20b#top").unwrap(), "/app/home?x=a%20b");
        assert_eq!(target("../é").unwrap(), "/%C3%A9");
        assert_eq!(target("//other.test/a").unwrap(), "/a");
        assert_eq!((target("mailto:a@x.test"), target("")), (None, None));
    }
}
