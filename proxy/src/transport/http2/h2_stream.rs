//! One HTTP/2 stream that the `h2` crate carries, a client's or an upstream's.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{HeaderMap, response};

use super::client::{StreamLease, StreamSender};
use super::connection::Http2Connection;
use super::incoming::IncomingBody;
use super::outgoing::OutgoingBody;
use super::stream::Http2Stream;
use crate::codec::http::error::ReadError;
use crate::codec::http::message::BodyChunk;
use crate::codec::http2::limits::MAX_STREAMS;
use crate::io::{now, sleep_until, yield_now};
use crate::transport::error::PeerClosed;

/// How long frames already queued get to leave before the reset that would discard them.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Opens streams on one connection to a server.
pub(crate) struct H2Sender {
    sender: RefCell<SendRequest<Bytes>>,
    connection: Rc<Http2Connection>,
}

pub(crate) struct H2Stream {
    role: StreamRole,
    outgoing: OutgoingBody,
    incoming: IncomingBody,
    /// The connection's count of flushes at the last call to `has_flushed_again`.
    flushes_seen: u64,
}

/// Our side of the stream: we are the server towards a client, and the client towards an upstream.
enum StreamRole {
    Server { respond: SendResponse<Bytes>, connection: Rc<Http2Connection> },
    Client { response: ResponseFuture, lease: StreamLease<H2Sender> },
}

impl H2Sender {
    pub fn new(sender: SendRequest<Bytes>, connection: Rc<Http2Connection>) -> Self {
        Self { sender: RefCell::new(sender), connection }
    }

    /// The limit from the server's latest SETTINGS. It is 0 after a GOAWAY.
    #[inline]
    pub fn max_streams(&self) -> usize {
        let mut sender = self.sender.borrow_mut();
        match sender.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Err(_)) => 0,
            _ => sender.current_max_send_streams().min(MAX_STREAMS),
        }
    }
}

impl StreamSender for H2Sender {}

impl H2Stream {
    pub fn from_client(
        body: RecvStream,
        respond: SendResponse<Bytes>,
        connection: Rc<Http2Connection>,
        has_body: bool,
    ) -> Self {
        let mut stream = Self::new(StreamRole::Server { respond, connection });
        stream.incoming.start(body, has_body);
        stream
    }

    /// Opens a stream to a server by sending a request's head.
    #[inline]
    pub fn open(
        lease: StreamLease<H2Sender>,
        head: http::request::Parts,
        has_body: bool,
    ) -> Result<Self, ReadError> {
        // A clone of the sender has no stream of its own waiting to open, so it is always ready.
        let mut sender = lease.sender().sender.borrow().clone();
        let Ok((response, send)) =
            sender.send_request(http::Request::from_parts(head, ()), !has_body)
        else {
            if lease.sender().max_streams() == 0 {
                lease.retire_connection();
            }
            return Err(ReadError::NotStarted { is_going_away: true });
        };
        let mut stream = Self::new(StreamRole::Client { response, lease });
        stream.outgoing.stream = Some(send);
        stream.outgoing.has_ended = !has_body;
        Ok(stream)
    }

    fn new(role: StreamRole) -> Self {
        Self {
            role,
            outgoing: OutgoingBody::default(),
            incoming: IncomingBody::default(),
            flushes_seen: 0,
        }
    }

    /// A reset discards what `h2` has queued, so that is given time to leave.
    async fn reset_after_flush(&mut self, reason: Reason) {
        let StreamRole::Server { respond, connection } = &mut self.role else { return };
        if self.outgoing.stream.is_some() {
            let (flushes, deadline) = (connection.flushes.get(), now() + FLUSH_TIMEOUT);
            yield_now().await;
            yield_now().await;
            while connection.flushes.get() == flushes
                && !connection.transport.borrow().is_flushed()
                && now() < deadline
            {
                sleep_until(now() + Duration::from_millis(1)).await;
            }
        }
        respond.send_reset(reason);
    }
}

impl Http2Stream for H2Stream {
    #[inline]
    fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(response::Parts, bool), ReadError>> {
        let StreamRole::Client { response, lease } = &mut self.role else {
            return Poll::Ready(Err(ReadError::Closed));
        };
        if lease.sender().connection.has_seen_reset_or_interim.get()
            && let Some(interim) = ready!(response.poll_informational(cx))
        {
            return Poll::Ready(Ok((interim?.into_parts().0, false)));
        }
        let (head, body) = ready!(Pin::new(response).poll(cx))?.into_parts();
        let has_body = !body.is_end_stream();
        self.incoming.start(body, has_body);
        Poll::Ready(Ok((head, has_body)))
    }

    #[inline]
    fn write_response(&mut self, head: response::Parts, has_body: bool) {
        let StreamRole::Server { respond, .. } = &mut self.role else { return };
        if head.status.is_informational() {
            let _ = respond.send_informational(http::Response::from_parts(head, ()));
        } else {
            self.outgoing.stream =
                respond.send_response(http::Response::from_parts(head, ()), !has_body).ok();
            self.outgoing.has_ended = !has_body;
        }
    }

    #[inline]
    fn buffer_frames(&mut self, cx: &mut Context<'_>) {
        self.incoming.buffer_frames(cx, self.role.connection());
    }

    #[inline]
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<BodyChunk, ReadError>> {
        self.incoming.poll_chunk(cx, self.role.connection())
    }

    #[inline]
    fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        is_last: bool,
    ) -> Poll<Result<usize, PeerClosed>> {
        self.outgoing.poll_room(cx, self.role.connection(), wanted, is_last)
    }

    #[inline]
    fn write_data(&mut self, data: Bytes, ends_stream: bool) -> Result<(), PeerClosed> {
        self.outgoing.write_data(data, ends_stream)
    }

    #[inline]
    fn write_end(&mut self, trailers: Option<HeaderMap>) -> Result<(), PeerClosed> {
        self.outgoing.write_end(trailers)
    }

    fn has_flushed_again(&mut self) -> bool {
        let flushes = self.role.connection().flushes.get();
        std::mem::replace(&mut self.flushes_seen, flushes) != flushes
    }

    #[inline]
    fn may_be_reset(&self) -> bool {
        let StreamRole::Server { connection, .. } = &self.role else { return false };
        // A body can be malformed, for which `h2` resets the stream itself.
        connection.has_seen_reset_or_interim.get() || self.incoming.is_expected()
    }

    #[inline]
    fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match (&mut self.outgoing.stream, &mut self.role) {
            (Some(send), _) => send.poll_reset(cx).map(drop),
            (None, StreamRole::Server { respond, .. }) => respond.poll_reset(cx).map(drop),
            (None, StreamRole::Client { .. }) => Poll::Pending,
        }
    }

    fn reset(&mut self, reason: Reason) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(self.reset_after_flush(reason))
    }
}

impl Drop for H2Stream {
    #[inline]
    fn drop(&mut self) {
        let connection = self.role.connection();
        self.outgoing.set_blocked(connection, false);
        self.incoming.discard(connection);
    }
}

impl StreamRole {
    #[inline]
    fn connection(&self) -> &Http2Connection {
        match self {
            Self::Server { connection, .. } => connection,
            Self::Client { lease, .. } => &lease.sender().connection,
        }
    }
}
