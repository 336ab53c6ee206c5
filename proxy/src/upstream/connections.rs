//! One thread's connections to one server, in whichever version of HTTP it speaks.

use std::rc::Rc;
use std::task::Context;

use brownout_policy::Moment;

use super::dial::{DialError, Dialer};
use super::http1_pool::Http1Pool;
use super::http2_pool::Http2Pool;
use super::route::Route;
use crate::codec::http::error::ReadError;
use crate::codec::http::message::Request;
use crate::transport::http1::Http1Connection;
use crate::transport::http2::client::StreamLease;
use crate::transport::http2::stream::Http2Stream;
use crate::transport::peer::HttpPeer;

pub(crate) struct Upstream {
    route: Route,
    pub dialer: Rc<Dialer>,
    pub(super) http1_pool: Http1Pool,
    http2_pool: Rc<Http2Pool>,
}

/// Room for one request: an idle HTTP/1 connection, or a free stream on an HTTP/2 connection.
pub(crate) enum RequestSlot {
    H1(Box<Http1Connection>),
    H2(StreamLease),
}

impl Upstream {
    pub fn new(route: Route) -> Self {
        let dialer = Rc::new(Dialer::new(&route));
        let http2_pool = Rc::new(Http2Pool::new(dialer.clone(), &route));
        Self { route, dialer, http1_pool: Http1Pool::default(), http2_pool }
    }

    #[inline]
    pub fn route(&self) -> &Route {
        &self.route
    }

    /// A slot on a connection that is already open. For a request that cannot be sent twice,
    /// `must_be_open` spends one system call to check that the server has not closed it.
    #[inline]
    pub fn reuse(&self, cx: &mut Context<'_>, must_be_open: bool) -> Option<RequestSlot> {
        if self.route.protocol.is_http_2() {
            self.http2_pool.lease().map(RequestSlot::H2)
        } else {
            self.http1_pool.take(cx, must_be_open).map(RequestSlot::H1)
        }
    }

    /// A slot on a new connection or, for HTTP/2, on whichever connection first has one.
    pub async fn connect(&self) -> Result<RequestSlot, DialError> {
        if self.route.protocol.is_http_2() {
            return self.http2_pool.wait_for_lease().await.map(RequestSlot::H2);
        }
        let transport = self.dialer.dial().await?;
        Ok(RequestSlot::H1(Box::new(Http1Connection::new(transport, self.route.max_head_bytes))))
    }

    /// Takes back a connection whose exchange ended cleanly.
    #[inline]
    pub fn keep(&self, peer: HttpPeer, now: Moment) {
        if let HttpPeer::H1(connection) = peer {
            self.http1_pool.put(connection, now);
        }
    }

    /// Closes idle connections that are old or dead. Call it about once a second.
    pub fn sweep(&self, now: Moment) {
        self.http1_pool.sweep(now);
        self.http2_pool.sweep(now);
    }
}

impl RequestSlot {
    /// Sends the head of a request that [`Route::adapt`] has translated.
    #[inline]
    pub fn send(self, request: &Request) -> Result<HttpPeer, ReadError> {
        match (self, request) {
            (Self::H1(mut connection), Request::H1(head)) => {
                connection.write_head(head.bytes(), head.framing);
                Ok(HttpPeer::H1(connection))
            }
            (Self::H2(lease), Request::H2 { head, has_body }) => {
                Ok(HttpPeer::H2(Box::new(Http2Stream::open(lease, (**head).clone(), *has_body)?)))
            }
            _ => unreachable!("a request is adapted before it is sent"),
        }
    }

    /// As [`Self::send`], but an HTTP/2 head is moved out rather than copied, and is empty
    /// afterwards.
    #[inline]
    pub fn send_taking_head(self, request: &mut Request) -> Result<HttpPeer, ReadError> {
        match (self, request) {
            (Self::H2(lease), Request::H2 { head, has_body }) => {
                let head = std::mem::replace(&mut **head, http::Request::new(()).into_parts().0);
                Ok(HttpPeer::H2(Box::new(Http2Stream::open(lease, head, *has_body)?)))
            }
            (slot, request) => slot.send(request),
        }
    }
}
