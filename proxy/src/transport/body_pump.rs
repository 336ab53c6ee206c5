//! Moves one HTTP body from one peer to another, no faster than the receiver takes it.

use std::task::{Context, Poll, ready};

use brownout_policy::GrpcCode;
use bytes::Bytes;
use http::HeaderMap;

use super::error::PumpError;
use super::peer::HttpPeer;
use crate::codec::capture::CaptureBuffer;
use crate::codec::http::error::ReadError;
use crate::codec::http::grpc;
use crate::codec::http::message::BodyChunk;
use crate::engine::action::StreamAction;
use crate::engine::body_faults::BodyFaults;
use crate::io::{Timer, now};
use crate::memory::budget;
use crate::memory::budget::ChargedBytes;

#[derive(Default)]
pub(crate) struct BodyPump {
    /// What has been read and not yet written. At most one chunk is held.
    pending: Option<Box<BodyChunk>>,
    /// Once a chunk has been read without its framing, the rest of the body must be too.
    is_reframing: bool,
    is_written: bool,
    /// Data bytes that have been forwarded or skipped.
    pub passed: u64,
    /// The gRPC status in the trailers.
    pub grpc_code: Option<GrpcCode>,
    slow_path: Option<Box<SlowPath>>,
    /// Copies the start of the body's data for the findings.
    pub capture: Option<Box<CaptureBuffer>>,
}

/// The state for faults and copies, which both need to see a body chunk by chunk.
#[derive(Default)]
struct SlowPath {
    faults: Option<BodyFaults>,
    timer: Timer,
    /// A copy of the body so far, for sending it again, and the size past which it is given up.
    copy: Option<(ChargedBytes, usize)>,
    copied_trailers: Option<HeaderMap>,
}

impl BodyPump {
    /// A pump whose whole body is already in memory.
    pub fn from_bytes(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        Self::starting_with(BodyChunk { data, is_last: true, trailers })
    }

    /// Whether the whole body has been written, although perhaps not flushed.
    #[inline]
    pub fn is_written(&self) -> bool {
        self.is_written
    }

    pub fn set_faults(&mut self, faults: Option<BodyFaults>) {
        if faults.is_some() {
            self.slow_path.get_or_insert_default().faults = faults;
        }
    }

    pub fn is_waiting_on_fault(&self) -> bool {
        let faults = self.slow_path.as_ref().and_then(|slow_path| slow_path.faults.as_ref());
        faults.is_some_and(BodyFaults::is_waiting)
    }

    /// Keeps a copy of the body, unless it grows past `limit` or what the memory budget allows.
    pub fn keep_copy(&mut self, limit: usize) {
        self.slow_path.get_or_insert_default().copy = Some((ChargedBytes::default(), limit));
    }

    /// The body and its trailers, if all of it has passed and a copy was kept.
    pub fn take_copy(&mut self) -> Option<(Bytes, Option<HeaderMap>)> {
        if self.is_written { self.slow_path.as_mut()?.take_copy() } else { None }
    }

    /// A pump that starts over with the copy, and then reads on from where this one stopped.
    pub fn restart_from_copy(&mut self) -> Option<Self> {
        let is_last = self.is_written || self.pending.as_ref().is_some_and(|chunk| chunk.is_last);
        let (data, trailers) = self.slow_path.as_mut()?.take_copy()?;
        let mut pump = Self::starting_with(BodyChunk { data, is_last, trailers });
        pump.capture = self.capture.take();
        Some(pump)
    }

    /// Reads ahead to learn whether the body has any data at all.
    pub fn poll_has_data(&mut self, cx: &mut Context<'_>, from: &mut HttpPeer) -> Poll<bool> {
        // A read error is ignored here, since it is returned again when the body is pumped.
        if self.pending.is_none()
            && let Ok(chunk) = ready!(from.poll_chunk(cx))
        {
            self.observe(&chunk);
            self.pending = Some(Box::new(chunk));
        }
        Poll::Ready(self.pending.as_ref().is_some_and(|chunk| !chunk.data.is_empty()))
    }

    /// Ready once the body is flushed. `from` may be `None` only if the pump already has the whole
    /// body.
    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut from: Option<&mut HttpPeer>,
        to: &mut HttpPeer,
    ) -> Poll<Result<(), PumpError>> {
        // Between two HTTP/1 connections a body keeps its framing, and so can be spliced.
        if let (Some(HttpPeer::H1(from)), HttpPeer::H1(to)) = (&mut from, &mut *to)
            && self.slow_path.is_none()
            && !self.is_reframing
        {
            let pumped = from.poll_pump(cx, to, &mut self.capture);
            self.passed = from.passed;
            self.is_written = from.is_body_done();
            return pumped;
        }
        while !self.is_written {
            let mut chunk = match (self.pending.take(), &mut from) {
                (Some(chunk), _) => *chunk,
                (None, None) => BodyChunk { is_last: true, ..BodyChunk::default() },
                (None, Some(from)) => ready!(self.poll_read(cx, from, to))?,
            };
            let written = self.poll_write(cx, &mut chunk, to);
            if !matches!(written, Poll::Ready(Ok(()))) {
                self.pending = Some(Box::new(chunk));
                return written;
            }
        }
        to.poll_flush(cx).map_err(Into::into)
    }

    /// Reads the rest of the body and keeps none of it.
    pub fn poll_skip(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut HttpPeer,
    ) -> Poll<Result<(), ReadError>> {
        if let Some(chunk) = self.pending.take() {
            self.passed += chunk.data.len() as u64;
            self.is_written = chunk.is_last;
        }
        self.slow_path = None;
        while !self.is_written {
            let chunk = ready!(from.poll_chunk(cx))?;
            self.observe(&chunk);
            self.passed += chunk.data.len() as u64;
            self.is_written = chunk.is_last;
        }
        Poll::Ready(Ok(()))
    }

    /// Reads the body's next data, for a caller that keeps it.
    pub fn poll_take(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut HttpPeer,
    ) -> Poll<Result<Bytes, ReadError>> {
        let chunk = ready!(from.poll_chunk(cx))?;
        self.observe(&chunk);
        self.passed += chunk.data.len() as u64;
        self.is_written = chunk.is_last;
        Poll::Ready(Ok(chunk.data))
    }

    fn starting_with(chunk: BodyChunk) -> Self {
        Self { pending: Some(Box::new(chunk)), is_reframing: true, ..Self::default() }
    }

    #[inline]
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut HttpPeer,
        to: &mut HttpPeer,
    ) -> Poll<Result<BodyChunk, PumpError>> {
        match from.poll_chunk(cx) {
            Poll::Ready(Ok(chunk)) if chunk.is_last && !mirror_unclean_close(from, to) => {
                Poll::Ready(Err(PumpError::Read(ReadError::Closed)))
            }
            Poll::Ready(Ok(chunk)) => {
                self.observe(&chunk);
                Poll::Ready(Ok(chunk))
            }
            waiting_or_failed => {
                ready!(to.poll_flush(cx))?;
                waiting_or_failed.map_err(PumpError::Read)
            }
        }
    }

    /// Does the bookkeeping for each chunk that is read.
    #[inline]
    fn observe(&mut self, chunk: &BodyChunk) {
        self.is_reframing = true;
        self.grpc_code = chunk.trailers.as_ref().and_then(grpc::code);
        if let Some(capture) = &mut self.capture {
            capture.add(&chunk.data);
        }
        if let Some(slow_path) = &mut self.slow_path {
            slow_path.copy_chunk(chunk);
        }
    }

    #[inline]
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunk: &mut BodyChunk,
        to: &mut HttpPeer,
    ) -> Poll<Result<(), PumpError>> {
        while !chunk.data.is_empty() {
            let count = match &mut self.slow_path {
                Some(slow_path) => {
                    ready!(slow_path.poll_room(cx, to, self.passed, chunk.data.len()))?
                }
                None => ready!(to.poll_room(cx, chunk.data.len(), chunk.is_last))?,
            };
            let ends_message =
                count == chunk.data.len() && chunk.is_last && chunk.trailers.is_none();
            to.write_data(chunk.data.split_to(count), ends_message)?;
            self.passed += count as u64;
        }
        if chunk.is_last {
            to.write_end(chunk.trailers.take())?;
            self.is_written = true;
            if let Some(slow_path) = &mut self.slow_path
                && let Some(faults) = &mut slow_path.faults
            {
                faults.finish();
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A body that ends with its connection is known to be whole only if TLS closed cleanly. If it did
/// not, `to` is closed the same way. Returns false if `to` has no way to express that.
#[inline]
fn mirror_unclean_close(from: &HttpPeer, to: &mut HttpPeer) -> bool {
    match (from, to) {
        (HttpPeer::H1(from), HttpPeer::H1(to)) if from.ended_by_close => {
            to.transport.mirror_tls_close(&from.transport);
            true
        }
        (HttpPeer::H1(from), HttpPeer::H2(_)) if from.ended_by_close => {
            !from.transport.lacks_close_notify()
        }
        _ => true,
    }
}

impl SlowPath {
    fn take_copy(&mut self) -> Option<(Bytes, Option<HeaderMap>)> {
        let (copy, _) = self.copy.take()?;
        Some((copy.into(), self.copied_trailers.take()))
    }

    fn copy_chunk(&mut self, chunk: &BodyChunk) {
        let Some((copy, limit)) = &mut self.copy else { return };
        // A copy is freed only at the body's end, so waiting for memory could deadlock. It is given
        // up instead.
        if !chunk.data.is_empty() && copy.len() + chunk.data.len() > budget::copy_limit(*limit) {
            self.copy = None;
            return;
        }
        copy.extend(&chunk.data);
        self.copied_trailers.clone_from(&chunk.trailers);
    }

    /// How many of the `available` bytes after the first `passed` the faults allow and `to` has
    /// room for.
    fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut HttpPeer,
        passed: u64,
        available: usize,
    ) -> Poll<Result<usize, PumpError>> {
        let Some(faults) = &mut self.faults else {
            return to.poll_room(cx, available, false).map_err(Into::into);
        };
        let allowed = loop {
            if faults.needs_flush(passed) {
                ready!(to.poll_flush(cx))?;
            }
            match faults.next(passed, available, now()) {
                StreamAction::Forward(count) => break count,
                StreamAction::HoldUntil(due) => ready!(self.timer.poll_until(cx, due)),
                StreamAction::Cut(_) => return Poll::Ready(Err(PumpError::Truncated)),
            }
        };
        let count = ready!(to.poll_room(cx, allowed, false))?;
        faults.note_forwarded(count);
        Poll::Ready(Ok(count))
    }
}
