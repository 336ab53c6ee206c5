//! One HTTP/1.1 connection to a client or an upstream. It reads heads, and moves bodies to another
//! connection.

use std::task::{Context, Poll, ready};

use http::HeaderMap;

use super::connection::Transport;
use super::error::{PumpError, describe_tls_error};
use crate::codec::capture::CaptureBuffer;
use crate::codec::http::body::{BodyDecoder, BodyPiece, has_empty_line};
use crate::codec::http::error::{HeadError, ReadError};
use crate::codec::http::fields;
use crate::codec::http::fields::write_field;
use crate::codec::http::head::{Framing, RequestHead, ResponseHead};
use crate::codec::http::message::BodyChunk;
use crate::codec::http::translate::end_to_end_fields;
use crate::memory::budget;
use crate::memory::budget::{ChargedBytes, Pressure};
use crate::memory::reserve::{Reservation, Reserve};

/// With this much data ahead, splicing is worth its two extra calls.
const MIN_SPLICE_BYTES: u64 = 32 << 10;
/// While the memory budget is full, a request's head needs a reservation to grow past this. Waiting
/// for one counts towards `head_timeout`, so unfinished heads cannot keep the budget full.
const UNRESERVED_HEAD_BYTES: usize = 8 << 10;

pub(crate) struct Http1Connection {
    pub transport: Transport,
    /// The body that is arriving.
    body: BodyDecoder,
    /// How many data bytes of the arriving body have been forwarded or skipped.
    pub passed: u64,
    /// The arriving body had no framing, and ended when the connection closed.
    pub ended_by_close: bool,
    /// The framing of the body being written. For a fixed length, it holds the bytes still to
    /// write.
    outgoing_framing: Framing,
    max_head_bytes: usize,
    /// How much of the input is known to hold no whole head.
    searched_bytes: usize,
    /// It is held from when a head grows large until the next request.
    reservation: Reservation,
}

impl Http1Connection {
    pub fn new(transport: Transport, max_head_bytes: usize) -> Self {
        let body = BodyDecoder::new(Framing::Length(0), 0);
        Self {
            transport,
            body,
            passed: 0,
            ended_by_close: false,
            outgoing_framing: Framing::Length(0),
            max_head_bytes,
            searched_bytes: 0,
            reservation: Reservation::of(Reserve::Http1Heads),
        }
    }

    #[inline]
    pub fn poll_request(&mut self, cx: &mut Context<'_>) -> Poll<Result<RequestHead, ReadError>> {
        let head = ready!(self.poll_head(cx, UNRESERVED_HEAD_BYTES, RequestHead::parse))?;
        self.expect_body(head.framing);
        Poll::Ready(Ok(head))
    }

    #[inline]
    pub fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
        request: &RequestHead,
    ) -> Poll<Result<ResponseHead, ReadError>> {
        let head =
            ready!(self.poll_head(cx, usize::MAX, |input| ResponseHead::parse(input, request)))?;
        self.expect_body(head.framing);
        Poll::Ready(Ok(head))
    }

    #[inline]
    pub fn is_body_done(&self) -> bool {
        self.body.is_done()
    }

    /// Moves the body to `to` exactly as it is framed, reading no faster than `to` takes it.
    #[inline]
    pub fn poll_pump(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut Self,
        capture: &mut Option<Box<CaptureBuffer>>,
    ) -> Poll<Result<(), PumpError>> {
        loop {
            let scanned = self.consume_body_pieces(
                |bytes| to.transport.write(bytes),
                |piece, bytes| {
                    if let (BodyPiece::Data(_), Some(capture)) = (piece, capture.as_mut()) {
                        capture.add(bytes);
                    }
                },
            );
            ready!(to.transport.poll_flush(cx)).map_err(|_| PumpError::Write)?;
            if scanned.map_err(PumpError::Read)? {
                if self.ended_by_close {
                    to.transport.mirror_tls_close(&self.transport);
                }
                return Poll::Ready(Ok(()));
            }
            // Bytes that are to be copied cannot be spliced.
            let is_copying = capture.as_ref().is_some_and(|capture| capture.is_still_capturing());
            let ahead = if is_copying { 0 } else { self.body.data_ahead() };
            if ahead >= MIN_SPLICE_BYTES && ahead != u64::MAX {
                self.transport.expect_bulk();
            }
            let spliced = if ahead > 0 {
                ready!(self.transport.poll_splice(cx, &mut to.transport, ahead))
            } else {
                Ok(None)
            };
            match spliced.map_err(|_| PumpError::Read(ReadError::Reset))? {
                Some(count) => {
                    self.body.advance(count);
                    self.passed += count as u64;
                }
                None => ready!(self.poll_more_body(cx)).map_err(PumpError::Read)?,
            }
        }
    }

    /// The body's next data, without its framing.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<BodyChunk, ReadError>> {
        loop {
            let (mut data, mut trailers) = (ChargedBytes::default(), None);
            let taken = self.consume_body_pieces(
                |_| {},
                |piece, bytes| match piece {
                    BodyPiece::Data(_) => data.extend(bytes),
                    BodyPiece::Trailers(_) => {
                        trailers =
                            end_to_end_fields(fields::head_lines(bytes).map(fields::split_field))
                                .ok()
                    }
                    BodyPiece::Framing(_) | BodyPiece::End => {}
                },
            );
            // Data that came before an error is returned first. The next call returns the error.
            if !data.is_empty() || taken.clone()? {
                let trailers = trailers.filter(|trailers| !trailers.is_empty());
                return Poll::Ready(Ok(BodyChunk {
                    data: data.into(),
                    is_last: taken == Ok(true),
                    trailers,
                }));
            }
            ready!(self.poll_more_body(cx))?;
        }
    }

    #[inline]
    pub fn write_head(&mut self, head: &[u8], framing: Framing) {
        self.transport.write(head);
        self.outgoing_framing = framing;
    }

    /// Writes data in the framing of the last head written. Bytes past a stated length are dropped.
    pub fn write_data(&mut self, data: &[u8]) {
        match &mut self.outgoing_framing {
            Framing::Length(left) => {
                let count = (data.len() as u64).min(*left);
                *left -= count;
                self.transport.write(&data[..count as usize]);
            }
            Framing::Chunked => {
                self.transport.write(format!("{:x}\r\n", data.len()).as_bytes());
                self.transport.write(data);
                self.transport.write(b"\r\n");
            }
            Framing::UntilClose => self.transport.write(data),
        }
    }

    /// Whether the receiver could tell that the body was cut, if the connection merely closed.
    pub fn can_signal_truncation(&self) -> bool {
        self.outgoing_framing != Framing::UntilClose
    }

    /// Ends the body. The trailers are dropped unless it is chunked.
    pub fn write_end(&mut self, trailers: Option<&HeaderMap>) {
        if std::mem::replace(&mut self.outgoing_framing, Framing::Length(0)) != Framing::Chunked {
            return;
        }
        let mut end = b"0\r\n".to_vec();
        for (name, value) in trailers.into_iter().flatten() {
            write_field(&mut end, name.as_ref(), value.as_bytes());
        }
        end.extend(b"\r\n");
        self.transport.write(&end);
    }

    fn expect_body(&mut self, framing: Framing) {
        self.body = BodyDecoder::new(framing, self.max_head_bytes);
        self.passed = 0;
    }

    /// Consumes all the body bytes in the input whose framing has been checked. `on_piece` gets
    /// them piece by piece, and then `on_all` gets them at once. Returns whether the body is done.
    #[inline]
    fn consume_body_pieces(
        &mut self,
        on_all: impl FnOnce(&[u8]),
        mut on_piece: impl FnMut(BodyPiece, &[u8]),
    ) -> Result<bool, ReadError> {
        let (input, mut length) = (self.transport.input(), 0);
        let done = loop {
            match self.body.next(&input[length..]) {
                Ok(Some(
                    piece @ (BodyPiece::Data(count)
                    | BodyPiece::Framing(count)
                    | BodyPiece::Trailers(count)),
                )) => {
                    self.passed += if piece == BodyPiece::Data(count) { count as u64 } else { 0 };
                    on_piece(piece, &input[length..length + count]);
                    length += count;
                }
                Ok(Some(BodyPiece::End)) => break Ok(true),
                Ok(None) => break Ok(false),
                Err(error) => break Err(error.into()),
            }
        };
        if length > 0 {
            on_all(&input[..length]);
            self.transport.consume(length);
        }
        done
    }

    fn poll_more_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ReadError>> {
        match ready!(self.poll_more_input(cx)) {
            Err(ReadError::Closed) if self.body.close() => {
                self.ended_by_close = true;
                Poll::Ready(Ok(()))
            }
            other => Poll::Ready(other),
        }
    }

    #[inline]
    pub fn poll_more_input(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ReadError>> {
        Poll::Ready(match ready!(self.transport.poll_fill(cx)) {
            Ok(0) if !self.transport.was_reset() => Err(ReadError::Closed),
            Ok(0) => Err(ReadError::Reset),
            Err(error) => Err(describe_tls_error(&error).map_or(ReadError::Reset, ReadError::Tls)),
            Ok(_) => Ok(()),
        })
    }

    #[inline]
    fn poll_head<H>(
        &mut self,
        cx: &mut Context<'_>,
        unreserved_bytes: usize,
        parse: impl Fn(&[u8]) -> Result<Option<(H, usize)>, HeadError>,
    ) -> Poll<Result<H, ReadError>> {
        loop {
            if self.searched_bytes == 0 {
                self.reservation.release();
                // Some senders put a spare line end after a body.
                let input = self.transport.input();
                let blank_bytes =
                    input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
                self.transport.consume(blank_bytes);
            }
            let input = self.transport.input();
            let input = &input[..input.len().min(self.max_head_bytes)];
            if input.len() > self.searched_bytes {
                if (self.searched_bytes == 0 || has_empty_line(input, self.searched_bytes))
                    && let Some((head, length)) = parse(input)?
                {
                    self.searched_bytes = 0;
                    self.transport.consume(length);
                    return Poll::Ready(Ok(head));
                }
                self.searched_bytes = input.len();
            }
            if self.searched_bytes == self.max_head_bytes {
                return Poll::Ready(Err(HeadError::TooLarge.into()));
            }
            if self.searched_bytes >= unreserved_bytes && budget::pressure() == Pressure::Full {
                ready!(self.reservation.poll_take(cx, self.max_head_bytes as u32));
            }
            ready!(self.poll_more_input(cx))?;
        }
    }
}
