//! One thread's connections to one server, in whichever version of HTTP it speaks.

use std::rc::Rc;
use std::task::Context;

use brownout_policy::Moment;

use super::dial::{DialError, Dialer};
use super::h2_client;
use super::http1_pool::Http1Pool;
use super::http2_pool::Http2Pool;
use super::route::Route;
use crate::codec::http::error::ReadError;
use crate::codec::http::message::Request;
use crate::io::{now, spawn};
use crate::transport::http1::Http1Connection;
use crate::transport::http2::client::{StreamLease, StreamSender};
use crate::transport::http2::h2_stream::{H2Sender, H2Stream};
use crate::transport::http2::relayed::connection::RelaySender;
use crate::transport::http2::relayed::stream::TaskStream;
use crate::transport::peer::HttpPeer;

pub(crate) struct Upstream {
    route: Route,
    pub dialer: Rc<Dialer>,
    pub(super) http1_pool: Http1Pool,
    http2_pool: Rc<Http2Pool<H2Sender>>,
}

/// Room for one request: an idle HTTP/1 connection, or a free stream on an HTTP/2 connection.
pub(crate) enum RequestSlot {
    H1(Box<Http1Connection>),
    H2(StreamLease<H2Sender>),
    /// The connection belongs to one client of the frame relay.
    Relayed(StreamLease<RelaySender>),
}

impl Upstream {
    pub fn new(route: Route) -> Self {
        let dialer = Rc::new(Dialer::new(&route));
        let max_head_bytes = route.max_head_bytes;
        let spawn_connection = move |pool| spawn(h2_client::run_connection(pool, max_head_bytes));
        let http2_pool =
            Rc::new(Http2Pool::new(dialer.clone(), route.connect_timeout, spawn_connection));
        Self { route, dialer, http1_pool: Http1Pool::default(), http2_pool }
    }

    /// Another pool for this server, whose connections are not shared.
    pub fn new_http2_pool<S: StreamSender>(
        &self,
        spawn_connection: impl Fn(Rc<Http2Pool<S>>) + 'static,
    ) -> Rc<Http2Pool<S>> {
        Rc::new(Http2Pool::new(self.dialer.clone(), self.route.connect_timeout, spawn_connection))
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
            return self.http2_pool.wait_for_lease(now()).await.map(RequestSlot::H2);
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
                Ok(HttpPeer::H2(Box::new(H2Stream::open(lease, (**head).clone(), *has_body)?)))
            }
            (Self::Relayed(lease), Request::H2 { head, has_body }) => {
                Ok(HttpPeer::H2(Box::new(TaskStream::open(lease, head, *has_body)?)))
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
                Ok(HttpPeer::H2(Box::new(H2Stream::open(lease, head, *has_body)?)))
            }
            (slot, request) => slot.send(request),
        }
    }
}
