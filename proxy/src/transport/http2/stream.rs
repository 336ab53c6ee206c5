//! One HTTP/2 stream, a client's or an upstream's.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};
use http::{HeaderMap, response};

use super::client::StreamLease;
use super::connection::Http2Connection;
use super::incoming::IncomingBody;
use super::outgoing::OutgoingBody;
use crate::codec::http::error::ReadError;
use crate::codec::http::message::BodyChunk;
use crate::io::{now, sleep_until, yield_now};
use crate::transport::error::PeerClosed;

/// How long frames already queued get to leave before the reset that would discard them.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping a stream before its end cancels it.
pub(crate) struct Http2Stream {
    role: StreamRole,
    outgoing: OutgoingBody,
    incoming: IncomingBody,
    /// The connection's count of flushes at the last call to `has_flushed_again`.
    flushes_seen: u64,
}

/// Our side of the stream: we are the server towards a client, and the client towards an upstream.
enum StreamRole {
    Server { respond: SendResponse<Bytes>, connection: Rc<Http2Connection> },
    Client { response: ResponseFuture, lease: StreamLease },
}

impl Http2Stream {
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
        lease: StreamLease,
        head: http::request::Parts,
        has_body: bool,
    ) -> Result<Self, ReadError> {
        let (response, send) = lease.send_head(head, has_body)?;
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

    /// The next head, interim or final, and whether a body follows it.
    #[inline]
    pub fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(response::Parts, bool), ReadError>> {
        let StreamRole::Client { response, lease } = &mut self.role else {
            return Poll::Ready(Err(ReadError::Closed));
        };
        if lease.connection().has_seen_reset_or_interim.get()
            && let Some(interim) = ready!(response.poll_informational(cx))
        {
            return Poll::Ready(Ok((interim?.into_parts().0, false)));
        }
        let (head, body) = ready!(Pin::new(response).poll(cx))?.into_parts();
        let has_body = !body.is_end_stream();
        self.incoming.start(body, has_body);
        Poll::Ready(Ok((head, has_body)))
    }

    /// Sends a response head to the client. A failure shows later, as a reset of the stream.
    #[inline]
    pub fn write_response(&mut self, head: response::Parts, has_body: bool) {
        let StreamRole::Server { respond, .. } = &mut self.role else { return };
        if head.status.is_informational() {
            let _ = respond.send_informational(http::Response::from_parts(head, ()));
        } else {
            self.outgoing.stream =
                respond.send_response(http::Response::from_parts(head, ()), !has_body).ok();
            self.outgoing.has_ended = !has_body;
        }
    }

    /// Takes what has arrived out of `h2`, where each small frame costs far more than its bytes.
    #[inline]
    pub fn buffer_frames(&mut self, cx: &mut Context<'_>) {
        self.incoming.buffer_frames(cx, self.role.connection());
    }

    #[inline]
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<BodyChunk, ReadError>> {
        self.incoming.poll_chunk(cx, self.role.connection())
    }

    /// How many of `wanted` bytes may be written now.
    #[inline]
    pub fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        is_last: bool,
    ) -> Poll<Result<usize, PeerClosed>> {
        self.outgoing.poll_room(cx, self.role.connection(), wanted, is_last)
    }

    #[inline]
    pub fn write_data(&mut self, data: Bytes, ends_stream: bool) -> Result<(), PeerClosed> {
        self.outgoing.write_data(data, ends_stream)
    }

    #[inline]
    pub fn write_end(&mut self, trailers: Option<HeaderMap>) -> Result<(), PeerClosed> {
        self.outgoing.write_end(trailers)
    }

    /// Whether all that the connection had to write has gone to the kernel since the last call.
    pub fn has_flushed_again(&mut self) -> bool {
        let flushes = self.role.connection().flushes.get();
        std::mem::replace(&mut self.flushes_seen, flushes) != flushes
    }

    /// Whether a client's new stream might already be reset, so that `poll_reset` is worth its
    /// cost.
    #[inline]
    pub fn may_be_reset(&self) -> bool {
        let StreamRole::Server { connection, .. } = &self.role else { return false };
        // A body can be malformed, for which `h2` resets the stream itself.
        connection.has_seen_reset_or_interim.get() || self.incoming.is_expected()
    }

    /// Ready once the peer has reset the stream, or its connection is gone.
    #[inline]
    pub fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match (&mut self.outgoing.stream, &mut self.role) {
            (Some(send), _) => send.poll_reset(cx).map(drop),
            (None, StreamRole::Server { respond, .. }) => respond.poll_reset(cx).map(drop),
            (None, StreamRole::Client { .. }) => Poll::Pending,
        }
    }

    /// Resets a client's stream, after giving what was already written to it time to leave.
    pub async fn reset(&mut self, reason: Reason) {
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

impl Drop for Http2Stream {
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
            Self::Client { lease, .. } => lease.connection(),
        }
    }
}
