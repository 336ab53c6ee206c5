//! Sends to a socket: in io_uring's batches, directly, or out of a pipe.

use std::io::{self, IoSlice};
use std::task::{Context, Poll};

use rustix::net::{self, SendFlags};

use super::Socket;
use crate::io::event::Operation;
use crate::io::pipe::Pipe;

/// Writes this large skip the copy into the queue. Smaller ones go through the ring in batches.
const DIRECT_WRITE_BYTES: usize = 4 << 10;
/// A write this large counts as bulk. Even with the memory budget full, bulk data comes in larger
/// pieces.
const BULK_BYTES: usize = 1 << 10;

impl Socket {
    /// Stops sending through io_uring. This suits an owner that batches its own writes, for which
    /// the wake-up after each io_uring send would cost more than the system call.
    pub fn send_directly(&mut self) {
        self.sends_directly = true;
    }

    /// Queues bytes. Errors surface in `poll_flush`.
    #[inline]
    pub fn write(&mut self, mut bytes: &[u8]) {
        self.note_write();
        let mut state = self.source.state();
        if state.write_error.is_some() {
            return;
        }
        if self.output.len() + bytes.len() >= BULK_BYTES {
            self.unsent_limit.update(&self.source);
        }
        let is_large = bytes.len() >= DIRECT_WRITE_BYTES;
        if is_large && self.pipe.is_none() && state.writable && !state.has_unsent_ring_bytes() {
            let slices = [IoSlice::new(&self.output), IoSlice::new(bytes)];
            match net::sendmsg(&self.source, &slices, &mut Default::default(), SendFlags::NOSIGNAL)
            {
                Ok(sent) => {
                    let queued = self.output.len().min(sent);
                    self.output.consume(queued);
                    bytes = &bytes[sent - queued..];
                }
                Err(errno) => state.write_failed(errno),
            }
        }
        self.output.extend(bytes);
    }

    /// Queues spliced bytes. Nothing else is queued.
    pub(super) fn queue_pipe(&mut self, pipe: Pipe) {
        self.note_write();
        self.unsent_limit.update(&self.source);
        self.pipe = Some(pipe);
    }

    #[inline]
    fn note_write(&mut self) {
        if let Some(pause) = &mut self.pause {
            pause.end_transfer();
        }
    }

    /// Ready once the kernel has everything that was written or spliced.
    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut state = self.source.state();
            if state.sending {
                state.ignores_sent = false;
                state.wake_on_event(cx);
                return Poll::Pending;
            }
            if !state.unsent.is_empty() {
                state.unsent.append(&mut self.output);
                self.output.append(&mut state.unsent);
            }
            if let Some(errno) = state.write_error {
                self.output.clear();
                self.pipe = None;
                return Poll::Ready(Err(errno.into()));
            }
            if self.output.is_empty() && self.pipe.is_none() {
                return Poll::Ready(Ok(()));
            }
            let is_writable = state.writable;
            drop(state);
            if !is_writable {
                return self.source.wait(cx, Operation::WatchWrite).map_err(Into::into);
            }
            let is_batched = self.output.len() < DIRECT_WRITE_BYTES && !self.sends_directly;
            let sent = match &mut self.pipe {
                Some(pipe) => pipe.drain(&self.source),
                None if is_batched && self.source.send(&mut self.output) => Ok(()),
                None => net::send(&self.source, &self.output, SendFlags::NOSIGNAL)
                    .map(|sent| self.output.consume(sent)),
            };
            self.pipe.take_if(|pipe| pipe.is_empty());
            if let Err(errno) = sent {
                self.source.state().write_failed(errno);
            }
        }
    }

    /// Call this after a pending flush, if the task would next only wait for more from `sender`. While
    /// that is awaited already, the task is not woken just to learn that the flush has succeeded.
    #[inline]
    pub fn skip_wake_while_awaiting(&self, sender: &Self) {
        let sender_state = sender.source.state();
        let is_awaited = sender.input.is_empty()
            && sender_state.arrived.is_empty()
            && sender_state.ended.is_none()
            && sender_state.is_running(Operation::Receive);
        let mut state = self.source.state();
        state.ignores_sent = state.sending && self.output.is_empty() && is_awaited;
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.output.is_empty()
            && self.pipe.is_none()
            && !self.source.state().has_unsent_ring_bytes()
    }

    /// Whether the peer has stopped taking bytes.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.source.state().writable
    }

    /// Written bytes that the kernel does not have yet, not counting those the ring is sending.
    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.output.len()
    }

    /// Tries once to send what is queued, for a socket about to be dropped.
    pub fn flush_before_drop(&mut self) {
        if !self.output.is_empty() {
            let _ = net::send(&self.source, &self.output, SendFlags::NOSIGNAL);
        }
    }
}
