//! One HTTP/1.1 connection, on either side: heads in, and a body moved to another connection.

use std::task::{Context, Poll, ready};

use super::body::{Body, has_empty_line};
use super::{AnswerHead, BodyError, Framing, HeadError, Piece, RequestHead};
use crate::io::Socket;

/// With this much data ahead, splicing is worth its two extra calls.
const SPLICE_BYTES: u64 = 32 << 10;

pub(crate) struct Wire {
    pub socket: Socket,
    /// The body that is arriving.
    body: Body,
    /// Data bytes of that body that have been moved on or skipped.
    pub passed: u64,
    max_head_bytes: usize,
    /// How much of the input is known to hold no whole head.
    searched: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("closed the connection")]
    Closed,
    #[error("reset the connection")]
    Reset,
    #[error("sent {0}")]
    Head(#[from] HeadError),
    #[error("sent {0}")]
    Body(#[from] BodyError),
}

/// Which end stopped a body on its way.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PumpError {
    Read(ReadError),
    Write,
}

impl Wire {
    pub fn new(socket: Socket, max_head_bytes: usize) -> Self {
        Self {
            socket,
            body: Body::new(Framing::Length(0), 0),
            passed: 0,
            max_head_bytes,
            searched: 0,
        }
    }

    #[inline]
    pub fn poll_request(&mut self, cx: &mut Context<'_>) -> Poll<Result<RequestHead, ReadError>> {
        let head = ready!(self.poll_head(cx, RequestHead::parse))?;
        self.expect_body(head.framing);
        Poll::Ready(Ok(head))
    }

    #[inline]
    pub fn poll_answer(
        &mut self,
        cx: &mut Context<'_>,
        request: &RequestHead,
    ) -> Poll<Result<AnswerHead, ReadError>> {
        let head = ready!(self.poll_head(cx, |input| AnswerHead::parse(input, request)))?;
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
    ) -> Poll<Result<(), PumpError>> {
        loop {
            let scanned = self.take_pieces(|bytes| to.socket.write(bytes));
            ready!(to.socket.poll_flush(cx)).map_err(|_| PumpError::Write)?;
            if scanned.map_err(PumpError::Read)? {
                return Poll::Ready(Ok(()));
            }
            let ahead = self.body.data_ahead();
            if ahead >= SPLICE_BYTES && ahead != u64::MAX {
                self.socket.expect_bulk();
            }
            let spliced = if ahead > 0 {
                ready!(self.socket.poll_splice(cx, &mut to.socket, ahead))
            } else {
                Ok(None)
            };
            match spliced.map_err(|_| PumpError::Read(ReadError::Reset))? {
                Some(count) => {
                    self.body.pass(count);
                    self.passed += count as u64;
                }
                None => ready!(self.poll_more_body(cx)).map_err(PumpError::Read)?,
            }
        }
    }

    /// Reads the rest of the body and keeps none of it.
    #[inline]
    pub fn poll_skip(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ReadError>> {
        while !self.take_pieces(|_| {})? {
            ready!(self.poll_more_body(cx))?;
        }
        Poll::Ready(Ok(()))
    }

    fn expect_body(&mut self, framing: Framing) {
        self.body = Body::new(framing, self.max_head_bytes);
        self.passed = 0;
    }

    /// Hands over every checked byte of the body in the input. Says whether the body is done.
    #[inline]
    fn take_pieces(&mut self, mut take: impl FnMut(&[u8])) -> Result<bool, ReadError> {
        let (input, mut length) = (self.socket.input(), 0);
        let done = loop {
            match self.body.next(&input[length..]) {
                Ok(Some(Piece::Data(count))) => {
                    self.passed += count as u64;
                    length += count;
                }
                Ok(Some(Piece::Framing(count) | Piece::Trailers(count))) => length += count,
                Ok(Some(Piece::End)) => break Ok(true),
                Ok(None) => break Ok(false),
                Err(error) => break Err(error.into()),
            }
        };
        if length > 0 {
            take(&input[..length]);
            self.socket.consume(length);
        }
        done
    }

    fn poll_more_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ReadError>> {
        match ready!(self.poll_more(cx)) {
            Err(ReadError::Closed) if self.body.close() => Poll::Ready(Ok(())),
            other => Poll::Ready(other),
        }
    }

    #[inline]
    pub fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ReadError>> {
        Poll::Ready(match ready!(self.socket.poll_fill(cx)) {
            Ok(0) if !self.socket.was_reset() => Err(ReadError::Closed),
            Ok(0) | Err(_) => Err(ReadError::Reset),
            Ok(_) => Ok(()),
        })
    }

    #[inline]
    fn poll_head<H>(
        &mut self,
        cx: &mut Context<'_>,
        parse: impl Fn(&[u8]) -> Result<Option<(H, usize)>, HeadError>,
    ) -> Poll<Result<H, ReadError>> {
        loop {
            if self.searched == 0 {
                // Some senders put a spare line end after a body.
                let blank = self
                    .socket
                    .input()
                    .iter()
                    .take_while(|byte| matches!(byte, b'\r' | b'\n'))
                    .count();
                self.socket.consume(blank);
            }
            let input = self.socket.input();
            let input = &input[..input.len().min(self.max_head_bytes)];
            if input.len() > self.searched {
                if (self.searched == 0 || has_empty_line(input, self.searched))
                    && let Some((head, length)) = parse(input)?
                {
                    self.searched = 0;
                    self.socket.consume(length);
                    return Poll::Ready(Ok(head));
                }
                self.searched = input.len();
            }
            if self.searched == self.max_head_bytes {
                return Poll::Ready(Err(HeadError::TooLarge.into()));
            }
            ready!(self.poll_more(cx))?;
        }
    }
}
