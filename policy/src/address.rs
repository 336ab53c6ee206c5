//! Where traffic goes: hosts, ports and URLs.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::Uri;

/// A host, by name or address, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The host is in lower case, and without brackets around an IPv6 address.
    pub host: String,
    pub port: u16,
}

/// An `http://` or `https://` URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpUrl {
    pub is_https: bool,
    pub endpoint: Endpoint,
    /// The path and query, as written.
    pub target: String,
}

/// The parts of `scheme://host:port/target`, where only the host is required.
pub struct UrlParts {
    pub scheme: Option<String>,
    pub endpoint: Endpoint,
    pub target: String,
}

impl Endpoint {
    /// The address, if the host is one rather than a name.
    pub fn literal(&self) -> Option<SocketAddr> {
        self.host.parse().ok().map(|ip| SocketAddr::new(ip, self.port))
    }

    /// Parses `host:port`.
    pub fn parse(text: &str) -> Result<Self, String> {
        match UrlParts::parse(text) {
            Ok(UrlParts { scheme: None, endpoint, .. }) => Ok(endpoint),
            _ => Err("write it as host:port".into()),
        }
    }

    /// Parses `tcp://host:port`. Returns `None` for any other scheme.
    pub fn parse_tcp(text: &str) -> Option<Result<Self, String>> {
        let (scheme, rest) = text.split_once("://")?;
        if !scheme.eq_ignore_ascii_case("tcp") {
            return None;
        }
        Some(Self::parse(rest.trim_end_matches('/')))
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self.literal().is_some_and(|address| address.ip().to_canonical().is_loopback())
    }

    /// Whether connecting here is known, without a lookup, to reach a listener bound to `listen`.
    pub fn reaches(&self, listen: SocketAddr) -> bool {
        let same_host = match self.literal() {
            Some(address) if address.ip().is_unspecified() => listen.ip().is_loopback(),
            Some(address) => address.ip().to_canonical() == listen.ip(),
            None => self.host == "localhost" && is_localhost(listen.ip()),
        };
        let this_machine =
            self.is_loopback() || self.literal().is_some_and(|a| a.ip().is_unspecified());
        self.port == listen.port() && (same_host || (listen.ip().is_unspecified() && this_machine))
    }

    /// The value of a `Host` header for this endpoint.
    pub fn host_header(&self, is_https: bool) -> String {
        let whole = self.to_string();
        whole.strip_suffix(if is_https { ":443" } else { ":80" }).unwrap_or(&whole).to_owned()
    }
}

/// Whether it is link-local, or one of the cloud metadata services that lie outside those ranges.
pub fn is_link_local(ip: IpAddr) -> bool {
    const ALIBABA_METADATA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
    const AWS_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
    const GOOGLE_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254);
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local() || ip == ALIBABA_METADATA,
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip == AWS_METADATA || ip == GOOGLE_METADATA,
    }
}

fn is_localhost(ip: IpAddr) -> bool {
    ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl HttpUrl {
    pub fn parse(text: &str) -> Result<Self, String> {
        if !text.contains("://") {
            return Err("a URL starts with http:// or https://".into());
        }
        let UrlParts { scheme, endpoint, target } = UrlParts::parse(text)?;
        match scheme.as_deref() {
            Some(scheme @ ("http" | "https")) => {
                Ok(Self { is_https: scheme == "https", endpoint, target })
            }
            _ => Err("a URL starts with http:// or https://".into()),
        }
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    /// The URL without its query, which may hold secrets.
    pub fn without_query(&self) -> String {
        format!("{}{}", self.origin(), self.path())
    }

    fn origin(&self) -> String {
        format!(
            "{}://{}",
            if self.is_https { "https" } else { "http" },
            self.endpoint.host_header(self.is_https)
        )
    }

    /// Whether requests to it would cross a network unencrypted.
    pub fn is_exposed(&self) -> bool {
        !self.is_https && !self.endpoint.is_loopback()
    }

    /// Whether `other` is on this URL's host and port, at or below its path.
    pub fn covers(&self, other: &Self) -> bool {
        let base = self.path().trim_end_matches('/');
        let below = other
            .path()
            .strip_prefix(base)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        // A server may resolve these to a path above the base.
        let lower = other.path().to_ascii_lowercase();
        let may_escape_base =
            ["..", "%2e", "%2f", "%5c", "\\"].iter().any(|piece| lower.contains(piece));
        self == other
            || (self.origin() == other.origin() && below && (base.is_empty() || !may_escape_base))
    }
}

impl fmt::Display for HttpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.target)
    }
}

impl UrlParts {
    /// Errors never repeat the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let uri: Uri = text.parse().map_err(|error| {
            format!("not an address ({error}); write it like \"http://shop.internal:8080\" or \"db.internal:5432\"")
        })?;
        let authority =
            uri.authority().filter(|a| !a.host().is_empty()).ok_or("the address has no host")?;
        if authority.as_str().contains('@') {
            return Err("an address cannot hold a user name or password".into());
        }
        let scheme = uri.scheme_str().map(str::to_ascii_lowercase);
        let port = match (authority.as_str().strip_prefix(authority.host()), scheme.as_deref()) {
            (Some(""), Some("http")) => 80,
            (Some(""), Some("https")) => 443,
            (Some(""), _) => {
                return Err("the address needs a port, as in \"db.internal:5432\"".into());
            }
            _ => authority
                .port_u16()
                .filter(|port| *port > 0)
                .ok_or("a port runs from 1 to 65535")?,
        };
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let path = if uri.path().is_empty() { "/" } else { uri.path() };
        Ok(Self {
            scheme,
            endpoint: Endpoint { host, port },
            target: parse_target(&format!("{path}{query}"))?,
        })
    }
}

/// Checks a path, with or without a query, as it would stand in a request line.
pub fn parse_target(text: &str) -> Result<String, String> {
    parse_target_up_to(text, 8_192)
}

pub fn parse_target_up_to(text: &str, max_bytes: usize) -> Result<String, String> {
    if !text.starts_with('/') {
        return Err(format!(
            "a path starts with a slash; did you mean \"/{}\"?",
            text.escape_debug()
        ));
    }
    if text.len() > max_bytes || !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#') {
        return Err(format!(
            "a path has at most {max_bytes} visible ASCII characters; percent-encode the others"
        ));
    }
    Ok(text.to_owned())
}

/// Reads an address to listen on.
pub fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    if let Ok(address) = text.to_ascii_lowercase().replacen("localhost:", "127.0.0.1:", 1).parse() {
        return Ok(address);
    }
    let last_part = text.rsplit(':').next().unwrap_or_default();
    let port: u16 = last_part.parse().unwrap_or(7000);
    Err(format!("{text:?} is not an IP address and port; did you mean \"127.0.0.1:{port}\"?"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> HttpUrl {
        HttpUrl::parse(text).unwrap()
    }

    #[test]
    fn a_target_covers_its_own_host_port_and_subtree() {
        let target = url("http://Shop.internal/api");
        for inside in ["http://shop.internal:80/api", "http://shop.internal/api/cart?x=.."] {
            assert!(target.covers(&url(inside)), "{inside}");
        }
        for outside in [
            "http://shop.internal/apix",
            "http://shop.internal:81/api",
            "http://shop.internal.example/api",
            "http://shop.internal/api/../admin",
            "http://shop.internal/api/%2E%2E/admin",
        ] {
            assert!(!target.covers(&url(outside)), "{outside}");
        }
    }

    #[test]
    fn only_loopback_addresses_and_localhost_are_loopback() {
        for (text, expected) in [
            ("http://127.9.9.9", true),
            ("http://[::1]:8", true),
            ("http://LOCALHOST", true),
            ("http://localhost.example", false),
            ("http://127.0.0.1.example", false),
            ("http://0.0.0.0", false),
        ] {
            assert_eq!(url(text).endpoint.is_loopback(), expected, "{text}");
        }
    }

    #[test]
    fn link_local_addresses_are_known_in_every_spelling() {
        for text in ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "febf::1"] {
            assert!(is_link_local(text.parse().unwrap()), "{text}");
        }
        for text in ["169.255.0.1", "127.0.0.1", "10.0.0.1", "100.100.100.201", "fd00::1"] {
            assert!(!is_link_local(text.parse().unwrap()), "{text}");
        }
    }

    #[test]
    fn bad_urls_are_refused_without_repeating_a_password() {
        for bad in [
            "shop",
            "http://",
            "http://a:99999",
            "http://a:0",
            "http://a:",
            "http://u:hunter2@a",
            "http://a/b c",
        ] {
            assert!(!HttpUrl::parse(bad).unwrap_err().contains("hunter2"), "{bad}");
        }
        assert_eq!(url("http://a?b=1").target, "/?b=1");
    }
}
