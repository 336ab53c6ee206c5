//! A pattern for a request's `Host`, such as `api.test` or `*.shop.test`.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::file::{impl_file_value, text_schema};

const MAX_HOST_BYTES: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostMatch {
    /// It is in lower case. For a wildcard it starts with the dot.
    name: String,
    is_wildcard: bool,
    /// `None` stands for any port, or none.
    port: Option<String>,
}

impl HostMatch {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let (name, port) = split_port(text.as_bytes());
        let (name, is_wildcard) = match name {
            [b'*', suffix @ ..] if suffix.starts_with(b".") => (suffix, true),
            _ => (name, false),
        };
        let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._[]".contains(byte);
        let is_ipv6 = name.starts_with(b"[");
        let is_name = (1..=MAX_HOST_BYTES).contains(&name.len())
            && name.iter().all(|byte| is_allowed(byte) || (is_ipv6 && *byte == b':'));
        let port = port.map(|port| String::from_utf8_lossy(port).into_owned());
        if !is_name || port.as_ref().is_some_and(|port| port.parse::<u16>().is_err()) {
            return Err(
                "write a host with no scheme or path, as in \"api.test\" or \"*.shop.test\"".into(),
            );
        }
        Ok(Self { name: String::from_utf8_lossy(name).into_owned(), is_wildcard, port })
    }

    /// `host` is as the client sent it, in any letter case and perhaps with a port.
    #[inline]
    pub fn matches(&self, host: &[u8]) -> bool {
        let (name, port) = split_port(host);
        let start = if self.is_wildcard { name.len().saturating_sub(self.name.len()) } else { 0 };
        name[start..].eq_ignore_ascii_case(self.name.as_bytes())
            && self.port.as_ref().is_none_or(|own| port == Some(own.as_bytes()))
    }

    /// Whether some host matches both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let covers = |one: &Self, other: &Self| one.is_wildcard && other.name.ends_with(&one.name);
        let share_a_port = self.port.is_none() || other.port.is_none() || self.port == other.port;
        share_a_port && (self.name == other.name || covers(self, other) || covers(other, self))
    }
}

/// The name loses a final dot, which names the same host.
#[inline]
fn split_port(host: &[u8]) -> (&[u8], Option<&[u8]>) {
    let (name, port) = match host.iter().rposition(|byte| matches!(byte, b':' | b']')) {
        Some(colon) if host[colon] == b':' => (&host[..colon], Some(&host[colon + 1..])),
        _ => (host, None),
    };
    (name.strip_suffix(b".").unwrap_or(name), port)
}

impl fmt::Display for HostMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_wildcard { "*" } else { "" }, self.name)?;
        self.port.as_ref().map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl_file_value!(HostMatch, text_schema(), |value| HostMatch::parse(value.text()?));

impl Serialize for HostMatch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_matches_in_any_case_and_on_any_port_unless_one_is_given() {
        let matches =
            |pattern, host: &str| HostMatch::parse(pattern).unwrap().matches(host.as_bytes());
        assert!(matches("api.test", "API.test:8080") && matches("api.test", "api.test."));
        assert!(!matches("api.test", "my-api.test") && !matches("api.test", ""));
        assert!(matches("api.test:81", "api.test:81") && !matches("api.test:81", "api.test"));
        assert!(matches("*.shop.test", "a.b.shop.test") && !matches("*.shop.test", "shop.test"));
        assert!(matches("[::1]", "[::1]:80"));
        for bad in ["http://api.test", "api.test/v2", "api.*", "", "api.test:http"] {
            assert!(HostMatch::parse(bad).is_err(), "{bad}");
        }
    }
}
