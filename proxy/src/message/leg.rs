//! One end of an exchange: an HTTP/1 connection or an HTTP/2 stream.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;

use super::{Answer, Gone, Part, ReadError, Request, translate};
use crate::h1::{Framing, HeadError, Wire};
use crate::h2::Stream;

pub(crate) enum Leg {
    H1(Box<Wire>),
    H2(Box<Stream>),
}

/// How an HTTP/1 caller's answer may be framed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    pub is_head: bool,
    pub takes_chunks: bool,
    pub persists: bool,
}

impl Leg {
    #[inline]
    pub fn wire(&mut self) -> Option<&mut Wire> {
        match self {
            Self::H1(wire) => Some(wire),
            Self::H2(_) => None,
        }
    }

    /// The upstream's next head, interim or final.
    #[inline]
    pub fn poll_answer(
        &mut self,
        cx: &mut Context<'_>,
        request: &Request,
    ) -> Poll<Result<Answer, ReadError>> {
        match (self, request) {
            (Self::H1(wire), Request::H1(head)) => wire.poll_answer(cx, head).map_ok(Answer::H1),
            (Self::H2(stream), _) => match ready!(stream.poll_answer(cx))? {
                (head, _) if head.status.as_u16() == 101 => Poll::Ready(Err(ReadError::BrokeHttp2)),
                (head, has_body) => Poll::Ready(Ok(Answer::Fields { head, has_body })),
            },
            (Self::H1(_), Request::H2 { .. }) => {
                unreachable!("a request is adapted before it is sent")
            }
        }
    }

    /// Writes a head to the caller. Says whether its connection can carry another exchange.
    #[inline]
    pub fn write_answer(&mut self, answer: Answer, manner: Manner) -> Result<bool, HeadError> {
        match (self, answer) {
            (Self::H1(wire), Answer::H1(head)) => {
                wire.write_head(head.bytes(), head.framing);
                Ok(manner.persists && head.persists)
            }
            (Self::H1(wire), Answer::Fields { head, has_body }) => {
                let (bytes, framing) = translate::answer_bytes(&head, has_body, manner);
                // Data on an answer that HTTP/1 ends at its head would be read as the next answer.
                let is_bodyless =
                    !has_body || manner.is_head || matches!(head.status.as_u16(), 204 | 304);
                wire.write_head(&bytes, if is_bodyless { Framing::Length(0) } else { framing });
                Ok(manner.persists && framing != Framing::UntilClose)
            }
            (Self::H2(stream), answer) => {
                let (head, has_body) = answer.into_fields()?;
                stream.write_answer(head, has_body);
                Ok(false)
            }
        }
    }

    /// Keeps a stream that is not being read from piling up small frames.
    #[inline]
    pub fn absorb(&mut self, cx: &mut Context<'_>) {
        if let Self::H2(stream) = self {
            stream.absorb(cx);
        }
    }

    #[inline]
    pub fn poll_part(&mut self, cx: &mut Context<'_>) -> Poll<Result<Part, ReadError>> {
        match self {
            Self::H1(wire) => wire.poll_part(cx),
            Self::H2(stream) => stream.poll_part(cx),
        }
    }

    /// How many of `wanted` bytes may be written now.
    #[inline]
    pub(super) fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        wanted: usize,
        is_last: bool,
    ) -> Poll<Result<usize, Gone>> {
        match self {
            Self::H1(wire) => {
                wire.transport.poll_room(cx).map(|room| room.map(|()| wanted).map_err(|_| Gone))
            }
            Self::H2(stream) => stream.poll_room(cx, wanted, is_last),
        }
    }

    /// With `ends`, nothing follows, not even trailers. `write_end` is still to be called.
    #[inline]
    pub fn write_data(&mut self, data: Bytes, ends: bool) -> Result<(), Gone> {
        match self {
            _ if data.is_empty() => {}
            Self::H1(wire) => wire.write_data(&data),
            Self::H2(stream) => stream.write_data(data, ends)?,
        }
        Ok(())
    }

    #[inline]
    pub fn write_end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Gone> {
        match self {
            Self::H1(wire) => wire.write_end(trailers.as_ref()),
            Self::H2(stream) => stream.write_end(trailers)?,
        }
        Ok(())
    }

    /// An HTTP/2 stream's frames are flushed by its connection.
    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Gone>> {
        self.wire()
            .map_or(Poll::Ready(Ok(())), |wire| wire.transport.poll_flush(cx).map_err(|_| Gone))
    }
}
