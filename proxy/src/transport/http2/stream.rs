//! One HTTP/2 stream, a client's or an upstream's.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, response};

use super::client::StreamLease;
use super::connection::Http2Connection;
use crate::codec::http::error::ReadError;
use crate::codec::http::message::BodyChunk;
use crate::codec::http2::validator::MAX_FRAME_BYTES;
use crate::io::{now, sleep_until, yield_now};
use crate::memory::budget;
use crate::memory::budget::ChargedBytes;
use crate::transport::error::PeerClosed;

/// How long frames already queued get to leave before the reset that would discard them.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// Dropping it before its end cancels it.
pub(crate) struct Http2Stream {
    role: StreamRole,
    /// `None` until our head is sent, and once our end is.
    send: Option<SendStream<Bytes>>,
    has_ended: bool,
    /// `None` until the peer's head arrives.
    receive: Option<RecvStream>,
    /// Data taken from `h2` and not yet passed on. The peer's window stays shut for it.
    /// It is a copy, since a slice would keep all of the buffer that `h2` read it into.
    data: ChargedBytes,
    /// Bytes for which the peer has not been given its window back.
    unreleased: usize,
    end: Option<Result<Option<HeaderMap>, ReadError>>,
    /// It waits for the peer to open its window.
    is_blocked: bool,
    /// Set while memory is short. Each piece that is queued in `h2` shares it.
    writer: Option<Arc<Waker>>,
    flushes_seen: u64,
}

/// A piece in `h2`'s queue, which wakes its stream's task once it has left.
struct Queued {
    data: Bytes,
    writer: Arc<Waker>,
}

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
        stream.expect_body(body, has_body);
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
        (stream.send, stream.has_ended) = (Some(send), !has_body);
        Ok(stream)
    }

    fn new(role: StreamRole) -> Self {
        Self {
            role,
            send: None,
            has_ended: false,
            receive: None,
            data: ChargedBytes::default(),
            unreleased: 0,
            end: None,
            is_blocked: false,
            writer: None,
            flushes_seen: 0,
        }
    }

    fn expect_body(&mut self, body: RecvStream, has_body: bool) {
        if has_body { self.receive = Some(body) } else { self.end = Some(Ok(None)) }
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
        if lease.connection().is_irregular.get()
            && let Some(interim) = ready!(response.poll_informational(cx))
        {
            return Poll::Ready(Ok((interim?.into_parts().0, false)));
        }
        let (head, body) = ready!(Pin::new(response).poll(cx))?.into_parts();
        let has_body = !body.is_end_stream();
        self.expect_body(body, has_body);
        Poll::Ready(Ok((head, has_body)))
    }

    /// Errors surface as a reset.
    #[inline]
    pub fn write_response(&mut self, head: response::Parts, has_body: bool) {
        let StreamRole::Server { respond, .. } = &mut self.role else { return };
        if head.status.is_informational() {
            let _ = respond.send_informational(http::Response::from_parts(head, ()));
        } else {
            self.send = respond.send_response(http::Response::from_parts(head, ()), !has_body).ok();
            self.has_ended = !has_body;
        }
    }

    /// Takes what has arrived out of `h2`, where each small frame costs far more than its bytes.
    #[inline]
    pub fn absorb(&mut self, cx: &mut Context<'_>) {
        let Some(receive) = &mut self.receive else { return };
        while self.end.is_none() {
            match receive.poll_data(cx) {
                Poll::Pending => return,
                Poll::Ready(Some(Ok(data))) => {
                    self.data.extend(&data);
                    self.unreleased += data.len();
                    self.role.connection().hold(data.len());
                    if receive.is_end_stream() {
                        self.end = Some(Ok(None));
                    }
                }
                Poll::Ready(Some(Err(error))) => self.end = Some(Err(error.into())),
                Poll::Ready(None) => match receive.poll_trailers(cx) {
                    Poll::Pending => return,
                    Poll::Ready(trailers) => self.end = Some(trailers.map_err(Into::into)),
                },
            }
        }
    }

    #[inline]
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<BodyChunk, ReadError>> {
        self.absorb(cx);
        let mut data = Bytes::new();
        if !self.data.is_empty() {
            self.role.connection().note_read(self.data.len());
            data = std::mem::take(&mut self.data).into();
        }
        let end = match &mut self.end {
            Some(Ok(trailers)) => {
                // `h2` gives the last of the window back when the stream is dropped.
                return Poll::Ready(Ok(BodyChunk {
                    data,
                    is_last: true,
                    trailers: trailers.take(),
                }));
            }
            end => end,
        };
        match end {
            _ if !data.is_empty() => {
                self.release();
                Poll::Ready(Ok(BodyChunk { data, is_last: false, trailers: None }))
            }
            Some(Err(error)) => Poll::Ready(Err(error.clone())),
            _ => Poll::Pending,
        }
    }

    /// Gives the peer its window back for all that has been taken out of `h2`.
    #[inline]
    fn release(&mut self) {
        let bytes = std::mem::take(&mut self.unreleased);
        if let Some(receive) = &mut self.receive {
            // This fails only for more than was received.
            let _ = receive.flow_control().release_capacity(bytes);
        }
        self.role.connection().release(bytes);
    }

    /// How many of `wanted` bytes the peer's window has room for. A short last piece is simply
    /// queued, which is bounded and saves asking.
    #[inline]
    pub fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        is_last: bool,
    ) -> Poll<Result<usize, PeerClosed>> {
        if budget::read_limit().is_none() {
            self.writer = None;
            if is_last && wanted <= MAX_FRAME_BYTES as usize && self.send.is_some() {
                self.set_blocked(false);
                return Poll::Ready(Ok(wanted));
            }
        } else {
            // A peer may grant large windows and then not read, so only one piece is queued at a time.
            let writer = self.writer.get_or_insert_with(|| Arc::new(cx.waker().clone()));
            if Arc::strong_count(writer) > 1 {
                return Poll::Pending;
            }
        }
        let room = self.poll_window(cx, wanted);
        self.set_blocked(room.is_pending());
        room
    }

    #[inline]
    fn set_blocked(&mut self, is_blocked: bool) {
        if std::mem::replace(&mut self.is_blocked, is_blocked) != is_blocked {
            let connection = self.role.connection();
            connection
                .blocked_streams
                .update(|count| if is_blocked { count + 1 } else { count - 1 });
            connection.resume();
        }
    }

    #[inline]
    fn poll_window(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
    ) -> Poll<Result<usize, PeerClosed>> {
        let send = self.send.as_mut().ok_or(PeerClosed)?;
        send.reserve_capacity(wanted);
        loop {
            match send.capacity() {
                0 => ready!(send.poll_capacity(cx)).ok_or(PeerClosed)?.map_err(|_| PeerClosed)?,
                room => return Poll::Ready(Ok(room.min(wanted))),
            };
        }
    }

    #[inline]
    pub fn write_data(&mut self, data: Bytes, ends: bool) -> Result<(), PeerClosed> {
        self.has_ended = ends;
        let data = match self.writer.clone() {
            Some(writer) => Bytes::from_owner(Queued { data, writer }),
            None => data,
        };
        self.send.as_mut().ok_or(PeerClosed)?.send_data(data, ends).map_err(|_| PeerClosed)
    }

    #[inline]
    pub fn write_end(&mut self, trailers: Option<HeaderMap>) -> Result<(), PeerClosed> {
        match (std::mem::replace(&mut self.has_ended, true), trailers) {
            (true, _) => Ok(()),
            (false, Some(trailers)) => self
                .send
                .as_mut()
                .ok_or(PeerClosed)?
                .send_trailers(trailers)
                .map_err(|_| PeerClosed),
            (false, None) => self.write_data(Bytes::new(), true),
        }
    }

    /// Whether all that the connection had to write has gone to the kernel since the last call.
    pub fn has_flushed_again(&mut self) -> bool {
        let flushes = self.role.connection().flushes.get();
        std::mem::replace(&mut self.flushes_seen, flushes) != flushes
    }

    /// Whether it is worth asking if a client's new stream is already reset.
    #[inline]
    pub fn may_be_reset(&self) -> bool {
        let StreamRole::Server { connection, .. } = &self.role else { return false };
        // A body can be malformed, for which `h2` resets the stream itself.
        connection.is_irregular.get() || self.receive.is_some()
    }

    /// Ready once the peer has reset the stream, or its connection is gone.
    #[inline]
    pub fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match (&mut self.send, &mut self.role) {
            (Some(send), _) => send.poll_reset(cx).map(drop),
            (None, StreamRole::Server { respond, .. }) => respond.poll_reset(cx).map(drop),
            (None, StreamRole::Client { .. }) => Poll::Pending,
        }
    }

    /// Resets a client's stream, behind what has already been written to it.
    pub async fn reset(&mut self, reason: Reason) {
        let StreamRole::Server { respond, connection } = &mut self.role else { return };
        if self.send.is_some() {
            let (flushes, give_up) = (connection.flushes.get(), now() + FLUSH_PATIENCE);
            yield_now().await;
            yield_now().await;
            while connection.flushes.get() == flushes
                && !connection.transport.borrow().is_flushed()
                && now() < give_up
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
        self.set_blocked(false);
        self.role.connection().note_read(self.data.len());
        self.role.connection().release(self.unreleased);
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

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.writer.wake_by_ref();
    }
}

impl From<h2::Error> for ReadError {
    fn from(error: h2::Error) -> Self {
        match (error.reason(), error.get_io()) {
            (_, Some(error)) => error.into(),
            (Some(Reason::REFUSED_STREAM), _) if error.is_remote() => {
                Self::NotStarted { is_going_away: false }
            }
            // Streams that the peer had begun survive its GOAWAY, unless that reports an error.
            (Some(Reason::NO_ERROR), _) if error.is_go_away() && error.is_remote() => {
                Self::NotStarted { is_going_away: true }
            }
            (Some(reason), _) if error.is_reset() && error.is_remote() => Self::StreamReset(reason),
            _ if error.is_remote() => Self::Closed,
            _ => Self::BrokeHttp2,
        }
    }
}
