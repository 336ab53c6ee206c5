//! Lets a codec replace the addresses that a server gives for the nodes of its cluster.

use std::rc::Rc;

use brownout_policy::address::Endpoint;

pub(crate) trait AddressMap {
    /// The address that leads through the proxy to this node. An empty `host` stands for that of
    /// the server itself. `None` leaves the address as it is.
    fn advertised(&self, host: &str, port: u16) -> Option<Endpoint>;
}

/// A connection's address map. A captured connection has none, since all its nodes are captured too.
#[derive(Clone, Default)]
pub(crate) struct NodeAddresses(pub Option<Rc<dyn AddressMap>>);

impl NodeAddresses {
    pub fn are_rewritten(&self) -> bool {
        self.0.is_some()
    }

    pub fn advertised(&self, host: &[u8], port: i64) -> Option<Endpoint> {
        let port = u16::try_from(port).ok().filter(|port| *port != 0)?;
        self.0.as_ref()?.advertised(str::from_utf8(host).ok()?, port)
    }

    /// As [`Self::advertised`], for `host:port`. Redis writes an IPv6 address without brackets.
    pub fn advertised_for_text(&self, address: &[u8]) -> Option<Endpoint> {
        let (host, port) = str::from_utf8(address).ok()?.rsplit_once(':')?;
        self.advertised(host.trim_matches(['[', ']']).as_bytes(), port.parse().ok()?)
    }
}

#[cfg(any(test, feature = "harness"))]
impl NodeAddresses {
    /// Advertises every node at `proxy.test`, on the port after its own.
    pub fn example() -> Self {
        struct NextPort;

        impl AddressMap for NextPort {
            fn advertised(&self, _: &str, port: u16) -> Option<Endpoint> {
                Some(Endpoint { host: "proxy.test".into(), port: port.checked_add(1)? })
            }
        }
        Self(Some(Rc::new(NextPort)))
    }
}
