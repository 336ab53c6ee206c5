//! The body that leaves on one HTTP/2 stream, within the peer's window and the memory budget.

use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use h2::SendStream;
use http::HeaderMap;

use super::connection::Http2Connection;
use crate::codec::http2::frame::MAX_FRAME_BYTES;
use crate::memory::budget;
use crate::transport::error::PeerClosed;

#[derive(Default)]
pub(super) struct OutgoingBody {
    /// It is `None` until our head is sent.
    pub stream: Option<SendStream<Bytes>>,
    pub has_ended: bool,
    /// The body is waiting for the peer to open its window.
    is_blocked: bool,
    /// The stream's task, kept while memory is short. Each chunk queued in `h2` holds a reference.
    writer: Option<Arc<Waker>>,
}

/// A chunk in `h2`'s send queue. It wakes its stream's task once `h2` has written it.
struct QueuedChunk {
    data: Bytes,
    writer: Arc<Waker>,
}

impl OutgoingBody {
    /// How many of `wanted` bytes the peer's window has room for. A short last chunk is queued
    /// without asking, which is faster and still bounded.
    #[inline]
    pub fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        connection: &Http2Connection,
        wanted: usize,
        is_last: bool,
    ) -> Poll<Result<usize, PeerClosed>> {
        if budget::read_limit().is_none() {
            self.writer = None;
            if is_last && wanted <= MAX_FRAME_BYTES && self.stream.is_some() {
                self.set_blocked(connection, false);
                return Poll::Ready(Ok(wanted));
            }
        } else {
            // A peer may grant a large window and then not read, so we queue one chunk at a time.
            let writer = self.writer.get_or_insert_with(|| Arc::new(cx.waker().clone()));
            if Arc::strong_count(writer) > 1 {
                return Poll::Pending;
            }
        }
        let room = self.poll_window(cx, wanted);
        self.set_blocked(connection, room.is_pending());
        room
    }

    #[inline]
    pub fn write_data(&mut self, data: Bytes, ends_stream: bool) -> Result<(), PeerClosed> {
        self.has_ended = ends_stream;
        let data = match self.writer.clone() {
            Some(writer) => Bytes::from_owner(QueuedChunk { data, writer }),
            None => data,
        };
        let stream = self.stream.as_mut().ok_or(PeerClosed)?;
        stream.send_data(data, ends_stream).map_err(|_| PeerClosed)
    }

    #[inline]
    pub fn write_end(&mut self, trailers: Option<HeaderMap>) -> Result<(), PeerClosed> {
        if std::mem::replace(&mut self.has_ended, true) {
            return Ok(());
        }
        let Some(trailers) = trailers else { return self.write_data(Bytes::new(), true) };
        let stream = self.stream.as_mut().ok_or(PeerClosed)?;
        stream.send_trailers(trailers).map_err(|_| PeerClosed)
    }

    /// Keeps the connection's count of blocked streams up to date.
    #[inline]
    pub fn set_blocked(&mut self, connection: &Http2Connection, is_blocked: bool) {
        if std::mem::replace(&mut self.is_blocked, is_blocked) != is_blocked {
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
        let stream = self.stream.as_mut().ok_or(PeerClosed)?;
        stream.reserve_capacity(wanted);
        loop {
            match stream.capacity() {
                0 => ready!(stream.poll_capacity(cx)).ok_or(PeerClosed)?.map_err(|_| PeerClosed)?,
                room => return Poll::Ready(Ok(room.min(wanted))),
            };
        }
    }
}

impl AsRef<[u8]> for QueuedChunk {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for QueuedChunk {
    fn drop(&mut self) {
        self.writer.wake_by_ref();
    }
}
