//! The part of a `match` that singles out a caller: its address, host, headers and W3C baggage.

use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::percent_decode;

use super::request::RequestView;
use crate::host_header::HostMatch;

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallerMatcher {
    /// The client must be in any one of these.
    pub(super) from: Vec<IpNet>,
    pub(super) host: Option<HostMatch>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) baggage: Vec<(String, String)>,
}

impl CallerMatcher {
    #[inline]
    pub fn matches(&self, request: &impl RequestView, client: Option<IpAddr>) -> bool {
        let has_header = |(name, value): &(String, String)| {
            request.header_values(name).any(|found| found == value.as_bytes())
        };
        self.matches_address(client)
            && self.host.as_ref().is_none_or(|host| host.matches(request.host()))
            && self.headers.iter().all(has_header)
            && self.baggage.iter().all(|(key, value)| has_baggage(request, key, value))
    }

    #[inline]
    pub(super) fn matches_address(&self, client: Option<IpAddr>) -> bool {
        let is_listed =
            |client: IpAddr| self.from.iter().any(|range| range.contains(&client.to_canonical()));
        self.from.is_empty() || client.is_some_and(is_listed)
    }

    pub fn is_empty(&self) -> bool {
        self.from.is_empty() && !self.has_http_conditions()
    }

    /// Whether it names a caller by something that stays the same when a request is retried. A
    /// header may not, as with one that numbers the attempts.
    pub(crate) fn is_stable(&self) -> bool {
        !self.from.is_empty() || self.host.is_some() || !self.baggage.is_empty()
    }

    /// Whether the two ask for different values of the same thing, so that no caller is both.
    pub(crate) fn excludes(&self, other: &Self) -> bool {
        let share_an_address = self.from.iter().any(|own| {
            other.from.iter().any(|theirs| own.contains(theirs) || theirs.contains(own))
        });
        let differ = |own: &[(String, String)], theirs: &[(String, String)]| {
            own.iter().any(|own| theirs.iter().any(|theirs| own.0 == theirs.0 && own.1 != theirs.1))
        };
        (!self.from.is_empty() && !other.from.is_empty() && !share_an_address)
            || self
                .host
                .as_ref()
                .zip(other.host.as_ref())
                .is_some_and(|(own, theirs)| !own.overlaps(theirs))
            || differ(&self.headers, &other.headers)
            || differ(&self.baggage, &other.baggage)
    }

    pub(super) fn has_http_conditions(&self) -> bool {
        self.host.is_some() || !self.headers.is_empty() || !self.baggage.is_empty()
    }
}

/// A member is `key=value`, perhaps followed by `;` and properties. If a key is repeated, its last
/// value counts, as it does in OpenTelemetry.
fn has_baggage(request: &impl RequestView, key: &str, wanted: &str) -> bool {
    let mut last_value = None;
    for header in request.header_values("baggage") {
        for member in header.split(|byte| *byte == b',') {
            let pair = member.split(|byte| *byte == b';').next().unwrap_or_default();
            let mut parts = pair.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
            if parts.next() == Some(key.as_bytes()) {
                last_value = parts.next();
            }
        }
    }
    last_value.is_some_and(|value| percent_decode(value).eq(wanted.bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Baggage(&'static [&'static str]);

    impl RequestView for Baggage {
        fn method(&self) -> &str {
            "GET"
        }

        fn path(&self) -> &str {
            "/"
        }

        fn header_values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
            self.0.iter().filter(move |_| name == "baggage").map(|value| value.as_bytes())
        }
    }

    #[test]
    fn baggage_is_read_as_w3c_writes_it() {
        let is_ana = |headers| has_baggage(&Baggage(headers), "user", "ana b");
        assert!(is_ana(&["user=ana%20b"]));
        assert!(is_ana(&["a=1", " b=2 , user = ana%20b ;ttl=3"]));
        assert!(is_ana(&["user=bo,user=ana%20b"]));
        assert!(!is_ana(&["user=ana%20b,user=bo"]));
        assert!(!is_ana(&["User=ana%20b", "other-user=ana%20b", "x=1;user=ana%20b", "user", ""]));
    }
}
