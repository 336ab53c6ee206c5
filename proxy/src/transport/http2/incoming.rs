//! The body that arrives on one HTTP/2 stream, and the flow-control window that it uses up.

use std::task::{Context, Poll};

use bytes::Bytes;
use h2::RecvStream;
use http::HeaderMap;

use super::connection::Http2Connection;
use crate::codec::http::error::ReadError;
use crate::codec::http::message::BodyChunk;
use crate::memory::budget::ChargedBytes;

#[derive(Default)]
pub(super) struct IncomingBody {
    /// It is `None` until the peer's head arrives, and if that head has no body.
    stream: Option<RecvStream>,
    /// Data taken from `h2` and not yet passed on. It is a copy, since a slice would keep alive
    /// the whole buffer that `h2` read it into.
    data: ChargedBytes,
    /// Bytes for which the peer has not been given its window back.
    unreleased_bytes: usize,
    /// How the body ended: with its trailers, if any, or with an error.
    end: Option<Result<Option<HeaderMap>, ReadError>>,
}

impl IncomingBody {
    /// Call this when the peer's head has arrived.
    pub fn start(&mut self, stream: RecvStream, has_body: bool) {
        if has_body {
            self.stream = Some(stream);
        } else {
            self.end = Some(Ok(None));
        }
    }

    /// Whether the peer's head announced a body.
    #[inline]
    pub fn is_expected(&self) -> bool {
        self.stream.is_some()
    }

    /// Takes what has arrived out of `h2`, where each small frame costs far more than its bytes.
    #[inline]
    pub fn buffer_frames(&mut self, cx: &mut Context<'_>, connection: &Http2Connection) {
        let Some(stream) = &mut self.stream else { return };
        while self.end.is_none() {
            match stream.poll_data(cx) {
                Poll::Pending => return,
                Poll::Ready(Some(Ok(data))) => {
                    self.data.extend(&data);
                    self.unreleased_bytes += data.len();
                    connection.note_buffered(data.len());
                    if stream.is_end_stream() {
                        self.end = Some(Ok(None));
                    }
                }
                Poll::Ready(Some(Err(error))) => self.end = Some(Err(error.into())),
                Poll::Ready(None) => match stream.poll_trailers(cx) {
                    Poll::Pending => return,
                    Poll::Ready(trailers) => self.end = Some(trailers.map_err(Into::into)),
                },
            }
        }
    }

    #[inline]
    pub fn poll_chunk(
        &mut self,
        cx: &mut Context<'_>,
        connection: &Http2Connection,
    ) -> Poll<Result<BodyChunk, ReadError>> {
        self.buffer_frames(cx, connection);
        let mut data = Bytes::new();
        if !self.data.is_empty() {
            connection.note_read(self.data.len());
            data = std::mem::take(&mut self.data).into();
        }
        match &mut self.end {
            // `h2` gives the last of the window back when the stream is dropped.
            Some(Ok(trailers)) => {
                Poll::Ready(Ok(BodyChunk { data, is_last: true, trailers: trailers.take() }))
            }
            _ if !data.is_empty() => {
                self.release_window(connection);
                Poll::Ready(Ok(BodyChunk { data, is_last: false, trailers: None }))
            }
            Some(Err(error)) => Poll::Ready(Err(error.clone())),
            None => Poll::Pending,
        }
    }

    /// Takes this body's bytes out of the connection's counts. Call it once, as the stream ends.
    #[inline]
    pub fn discard(&self, connection: &Http2Connection) {
        connection.note_read(self.data.len());
        connection.note_released(self.unreleased_bytes);
    }

    /// Gives the peer its window back for all that has been taken out of `h2`.
    #[inline]
    fn release_window(&mut self, connection: &Http2Connection) {
        let bytes = std::mem::take(&mut self.unreleased_bytes);
        if let Some(stream) = &mut self.stream {
            // This fails only when asked to release more than was received.
            let _ = stream.flow_control().release_capacity(bytes);
        }
        connection.note_released(bytes);
    }
}
