//! What routing, faults and upstreams may need to know of a client's connection.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::{Rc, Weak};

use brownout_policy::policy_file::ProxyProtocol;

use super::connections::Upstream;
use crate::codec::proxy_protocol::{ConnectionAddresses, encode_header};
use crate::transport::connection::Transport;

pub(crate) struct Caller {
    addresses: Option<ConnectionAddresses>,
    pub is_tls: bool,
    /// It is empty unless the client showed one.
    pub certificate: Box<[u8]>,
    /// Each shared pool, and the one that stands in for it.
    own_upstreams: RefCell<Vec<(Weak<Upstream>, Rc<Upstream>)>>,
}

impl Caller {
    pub fn of(client: &Transport) -> Self {
        Self {
            addresses: client.addresses(),
            is_tls: client.is_tls(),
            certificate: client.peer_certificate().unwrap_or_default().into(),
            own_upstreams: RefCell::default(),
        }
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.addresses.map(|ends| ends.source.ip())
    }

    /// A PROXY header names one client, so no other client may use the connections that have it.
    pub(super) fn own_upstream(
        &self,
        shared: &Rc<Upstream>,
        version: ProxyProtocol,
    ) -> Rc<Upstream> {
        let mut own_upstreams = self.own_upstreams.borrow_mut();
        own_upstreams.retain(|(shared, _)| shared.strong_count() > 0);
        if let Some((_, own)) =
            own_upstreams.iter().find(|(known, _)| known.as_ptr() == Rc::as_ptr(shared))
        {
            return own.clone();
        }
        let mut route = shared.route().clone();
        route.proxy_header = Some(encode_header(version, self.addresses).into());
        let own = Rc::new(Upstream::new(route));
        own_upstreams.push((Rc::downgrade(shared), own.clone()));
        own
    }
}
