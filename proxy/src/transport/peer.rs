//! One end of an exchange: an HTTP/1 connection or an HTTP/2 stream.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;

use super::error::PeerClosed;
use super::http1::Http1Connection;
use super::http2::stream::Http2Stream;
use crate::codec::http::error::{HeadError, ReadError};
use crate::codec::http::head::Framing;
use crate::codec::http::message::{BodyChunk, Request, Response};
use crate::codec::http::translate::{ResponseOptions, encode_http1_response};

pub(crate) enum HttpPeer {
    H1(Box<Http1Connection>),
    H2(Box<dyn Http2Stream>),
}

impl HttpPeer {
    #[inline]
    pub fn http1(&mut self) -> Option<&mut Http1Connection> {
        match self {
            Self::H1(http1) => Some(http1),
            Self::H2(_) => None,
        }
    }

    /// The upstream's next head, interim or final.
    #[inline]
    pub fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
        request: &Request,
    ) -> Poll<Result<Response, ReadError>> {
        match (self, request) {
            (Self::H1(http1), Request::H1(head)) => {
                http1.poll_response(cx, head).map_ok(Response::H1)
            }
            (Self::H2(stream), _) => match ready!(stream.poll_response(cx))? {
                (head, _) if head.status.as_u16() == 101 => {
                    Poll::Ready(Err(ReadError::Http2Violation))
                }
                (head, has_body) => Poll::Ready(Ok(Response::Fields { head, has_body })),
            },
            (Self::H1(_), Request::H2 { .. }) => {
                unreachable!("a request is adapted before it is sent")
            }
        }
    }

    /// Writes a response head to the client. Returns whether the client's connection can carry
    /// another exchange.
    #[inline]
    pub fn write_response(
        &mut self,
        response: Response,
        options: ResponseOptions,
    ) -> Result<bool, HeadError> {
        match (self, response) {
            (Self::H1(http1), Response::H1(head)) => {
                http1.write_head(head.bytes(), head.framing);
                Ok(options.persists && head.persists)
            }
            (Self::H1(http1), Response::Fields { head, has_body }) => {
                let (bytes, framing) = encode_http1_response(&head, has_body, options);
                // HTTP/1 ends these responses at the head, so any data would be read as the next
                // response.
                let is_bodyless =
                    !has_body || options.is_head || matches!(head.status.as_u16(), 204 | 304);
                http1.write_head(&bytes, if is_bodyless { Framing::Length(0) } else { framing });
                Ok(options.persists && framing != Framing::UntilClose)
            }
            (Self::H2(stream), response) => {
                let (head, has_body) = response.into_fields()?;
                stream.write_response(head, has_body);
                Ok(false)
            }
        }
    }

    /// Keeps a stream that is not being read from piling up small frames.
    #[inline]
    pub fn buffer_frames(&mut self, cx: &mut Context<'_>) {
        if let Self::H2(stream) = self {
            stream.buffer_frames(cx);
        }
    }

    #[inline]
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<BodyChunk, ReadError>> {
        match self {
            Self::H1(http1) => http1.poll_chunk(cx),
            Self::H2(stream) => stream.poll_chunk(cx),
        }
    }

    /// How many of `wanted` bytes may be written now.
    #[inline]
    pub fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        is_last: bool,
    ) -> Poll<Result<usize, PeerClosed>> {
        match self {
            Self::H1(http1) => {
                ready!(http1.transport.poll_room(cx)).map_err(|_| PeerClosed)?;
                Poll::Ready(Ok(wanted))
            }
            Self::H2(stream) => stream.poll_room(cx, wanted, is_last),
        }
    }

    /// `ends_message` means that nothing follows, not even trailers. `write_end` must still be
    /// called.
    #[inline]
    pub fn write_data(&mut self, data: Bytes, ends_message: bool) -> Result<(), PeerClosed> {
        match self {
            _ if data.is_empty() => {}
            Self::H1(http1) => http1.write_data(&data),
            Self::H2(stream) => stream.write_data(data, ends_message)?,
        }
        Ok(())
    }

    #[inline]
    pub fn write_end(&mut self, trailers: Option<HeaderMap>) -> Result<(), PeerClosed> {
        match self {
            Self::H1(http1) => http1.write_end(trailers.as_ref()),
            Self::H2(stream) => stream.write_end(trailers)?,
        }
        Ok(())
    }

    /// An HTTP/2 stream's frames are flushed by its connection.
    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), PeerClosed>> {
        match self {
            Self::H1(http1) => http1.transport.poll_flush(cx).map_err(|_| PeerClosed),
            Self::H2(_) => Poll::Ready(Ok(())),
        }
    }
}
