//! Reaching an upstream: its addresses, new connections, pooled ones, and a client on top.

mod addresses;
mod client;
mod dial;
mod links;
mod pool;

use std::rc::Rc;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

pub use addresses::{Resolver, system_resolver};
use brownout_policy::Moment;
use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Protocol;
use brownout_policy::tls::ClientTls;
pub(crate) use client::fetch;
pub use client::{Client, FetchError, Fetched, Prepared};
pub(crate) use dial::DialError;
pub(crate) use links::Lease;

use crate::h1::Wire;
use crate::message::{Leg, ReadError, Request};
use crate::tls::{Connector, PostgresTls};

/// How to reach one server. Every thread that does has a clone.
#[derive(Clone)]
pub struct Route {
    addresses: addresses::Addresses,
    /// For TLS from a connection's first byte.
    tls: Option<Connector>,
    postgres_tls: Option<Arc<PostgresTls>>,
    protocol: Protocol,
    /// The value for `Host`.
    host: String,
    connect_timeout: Duration,
    max_head_bytes: usize,
    refuses_link_local: bool,
}

/// One thread's connections to one server.
pub(crate) struct Upstream {
    route: Route,
    pub dialer: dial::Dialer,
    pool: pool::Pool,
    links: links::Links,
}

/// Room for one request.
pub(crate) enum Slot {
    H1(Box<Wire>),
    H2(Lease),
}

impl Route {
    /// Reads the TLS files, and starts following the name.
    pub fn new(
        endpoint: &Endpoint,
        protocol: Protocol,
        tls: Option<&ClientTls>,
        resolver: &Resolver,
        (connect_timeout, max_head_bytes): (Duration, usize),
    ) -> std::io::Result<Self> {
        let (mut connector, mut postgres_tls) = (None, None);
        if protocol == Protocol::Postgres {
            postgres_tls = Some(PostgresTls::new(tls, endpoint).map_err(std::io::Error::other)?);
        } else if let Some(tls) = tls {
            connector =
                Some(Connector::new(tls, endpoint, protocol).map_err(std::io::Error::other)?);
        }
        Ok(Self {
            tls: connector,
            postgres_tls: postgres_tls.map(Arc::new),
            addresses: addresses::Addresses::follow(endpoint, resolver)?,
            protocol,
            host: endpoint.host_header(tls.is_some()),
            connect_timeout,
            max_head_bytes,
            refuses_link_local: false,
        })
    }

    pub(crate) fn refusing_link_local(self, refuses_link_local: bool) -> Self {
        Self { refuses_link_local, ..self }
    }

    /// `None` unless the upstream speaks PostgreSQL.
    pub(crate) fn postgres_tls(&self) -> Option<&PostgresTls> {
        self.postgres_tls.as_deref()
    }

    #[inline]
    pub(crate) fn adapt(
        &self,
        request: &mut Request,
        rewrite_host: bool,
    ) -> Result<(), crate::h1::HeadError> {
        request.adapt(self.protocol.is_http_2(), self.tls.is_some(), &self.host, rewrite_host)
    }
}

impl Upstream {
    pub fn new(route: Route) -> Rc<Self> {
        Rc::new(Self {
            dialer: dial::Dialer::new(&route),
            route,
            pool: Default::default(),
            links: Default::default(),
        })
    }

    #[inline]
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Room on an open connection. A request that cannot be sent twice asks to be `certain` that
    /// it is still open, at the price of one system call.
    #[inline]
    pub fn reuse(&self, cx: &mut Context<'_>, certain: bool) -> Option<Slot> {
        if self.route.protocol.is_http_2() {
            self.links.lease().map(Slot::H2)
        } else {
            self.pool.take(cx, certain).map(Slot::H1)
        }
    }

    /// Room on a new connection or, for HTTP/2, on whichever first has some.
    pub async fn connect(self: &Rc<Self>) -> Result<Slot, DialError> {
        if self.route.protocol.is_http_2() {
            return links::wait_for_lease(self).await.map(Slot::H2);
        }
        Ok(Slot::H1(Box::new(Wire::new(self.dialer.dial().await?, self.route.max_head_bytes))))
    }

    /// Takes back a leg whose exchange ended cleanly.
    #[inline]
    pub fn keep(&self, leg: Leg, now: Moment) {
        if let Leg::H1(wire) = leg {
            self.pool.put(wire, now);
        }
    }

    /// Closes idle connections that are old or dead. Call it about once a second.
    pub fn sweep(&self, now: Moment) {
        self.pool.sweep(now);
        self.links.sweep(now);
    }
}

impl Slot {
    /// As `send`, but an HTTP/2 head is moved out rather than copied, and is of no use afterwards.
    #[inline]
    pub fn send_last(self, request: &mut Request) -> Result<Leg, ReadError> {
        match (self, request) {
            (Self::H2(lease), Request::H2 { head, has_body }) => {
                let head = std::mem::replace(&mut **head, http::Request::new(()).into_parts().0);
                Ok(Leg::H2(Box::new(lease.send(head, *has_body)?)))
            }
            (slot, request) => slot.send(request),
        }
    }

    /// Sends the head of a request that [`Route::adapt`] has seen.
    #[inline]
    pub fn send(self, request: &Request) -> Result<Leg, ReadError> {
        match (self, request) {
            (Self::H1(mut wire), Request::H1(head)) => {
                wire.write_head(head.bytes(), head.framing);
                Ok(Leg::H1(wire))
            }
            (Self::H2(lease), Request::H2 { head, has_body }) => {
                Ok(Leg::H2(Box::new(lease.send((**head).clone(), *has_body)?)))
            }
            _ => unreachable!("a request is adapted before it is sent"),
        }
    }
}
