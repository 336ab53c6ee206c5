//! What an exchange needs of an HTTP/2 stream, whether `h2` carries it or the frame relay does.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::Reason;
use http::{HeaderMap, response};

use crate::codec::http::error::ReadError;
use crate::codec::http::message::BodyChunk;
use crate::transport::error::PeerClosed;

/// A client's stream or an upstream's. Dropping it before its end cancels it.
pub(crate) trait Http2Stream {
    /// The upstream's next head, interim or final, and whether a body follows it.
    fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(response::Parts, bool), ReadError>>;

    /// Sends a response head to the client. A failure shows later, as a reset of the stream.
    fn write_response(&mut self, head: response::Parts, has_body: bool);

    /// Keeps a stream that is not being read from piling up small frames.
    fn buffer_frames(&mut self, _: &mut Context<'_>) {}

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<BodyChunk, ReadError>>;

    /// How many of `wanted` bytes may be written now.
    fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        is_last: bool,
    ) -> Poll<Result<usize, PeerClosed>>;

    fn write_data(&mut self, data: Bytes, ends_stream: bool) -> Result<(), PeerClosed>;

    /// Ends the stream, unless its last data already has.
    fn write_end(&mut self, trailers: Option<HeaderMap>) -> Result<(), PeerClosed>;

    /// Whether all that the connection had to write has gone to the kernel since the last call.
    fn has_flushed_again(&mut self) -> bool;

    /// Whether a client's new stream might already be reset, so that `poll_reset` is worth its
    /// cost.
    fn may_be_reset(&self) -> bool;

    /// Ready once the peer has reset the stream, or its connection is gone.
    fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// Resets a client's stream, after what was already written to it.
    fn reset(&mut self, reason: Reason) -> Pin<Box<dyn Future<Output = ()> + '_>>;
}
