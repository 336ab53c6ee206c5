//! What a fault's `match` can see of a request, and of the connections that carry it.

use std::net::{IpAddr, SocketAddr};

use crate::address::Endpoint;

/// A request as a fault sees it, whatever protocol carried it.
pub trait RequestView {
    fn method(&self) -> &str;
    /// The path as it was sent, without its query.
    fn path(&self) -> &str;

    /// The values of the headers with this name, which is in lower case. In HTTP/2, `:authority`
    /// counts as a `host`.
    fn header_values(&self, _name: &str) -> impl Iterator<Item = &[u8]> {
        std::iter::empty()
    }

    /// Whether this is a database's command of this name, which is in upper case.
    fn is_command(&self, _name: &str) -> bool {
        false
    }

    /// Whether this is a database's command on this table, or on a key that starts with this text.
    fn has_target(&self, _target: &str) -> bool {
        false
    }

    /// It is empty if the request names none.
    fn host(&self) -> &[u8] {
        self.header_values("host").next().unwrap_or_default()
    }
}

/// Who is at each end of a request or a connection, as far as that is known.
#[derive(Clone, Copy, Default)]
pub struct Peers<'a> {
    pub client: Option<IpAddr>,
    /// The replica as the policy lists it.
    pub upstream: Option<&'a Endpoint>,
    /// What that name has resolved to.
    pub upstream_addresses: &'a [SocketAddr],
}

impl Peers<'_> {
    pub(super) fn has_upstream(&self, wanted: &Endpoint) -> bool {
        self.upstream == Some(wanted)
            || wanted.literal().is_some_and(|address| self.upstream_addresses.contains(&address))
    }
}
