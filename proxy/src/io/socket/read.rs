//! Receives from a socket: through io_uring, directly, or by splicing.

use std::io;
use std::mem::MaybeUninit;
use std::task::{Context, Poll, ready};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};

use super::Socket;
use crate::io::event::Operation;
use crate::io::pipe::Pipe;
use crate::io::reactor;
use crate::memory::budget;

/// The least room offered to a direct read. One that fills it marks the flow as bulk.
const READ_BYTES: usize = 16 << 10;
/// After this many small reads in a row, a flow is no longer treated as bulk.
const MAX_SMALL_READS: u8 = 16;
/// After this many direct reads without a wait, other tasks get a turn.
const READS_PER_TURN: u8 = 4;

impl Socket {
    /// Bytes received and not yet consumed.
    #[inline]
    pub fn input(&self) -> &[u8] {
        &self.input
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.input.consume(count);
    }

    /// How many bytes have ever been added to the input.
    #[inline]
    pub fn filled(&self) -> u64 {
        self.filled
    }

    /// Adds to the input, and returns how many bytes it added. That is 0 once the peer has closed
    /// its side.
    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        // The pause's timer would wake the task that spliced, which may no longer own this socket.
        self.pause = None;
        let mut state = self.source.state();
        if !state.arrived.is_empty() {
            let count = state.arrived.len();
            self.input.append(&mut state.arrived);
            self.filled += count as u64;
            return Poll::Ready(Ok(count));
        }
        if let Some(ended) = state.ended {
            return Poll::Ready(ended.map(|()| 0).map_err(Into::into));
        }
        let uses_ring = state.is_running(Operation::Receive)
            || (!state.is_bulk && reactor::with(|reactor| reactor.can_receive()));
        // A poll may still be running from when the flow was bulk, or memory was short.
        let is_watched = state.is_running(Operation::WatchRead);
        drop(state);
        if uses_ring {
            if is_watched {
                self.source.stop(Operation::WatchRead);
            }
            self.source.wait(cx, Operation::Receive).map_err(Into::into)
        } else {
            self.poll_read(cx)
        }
    }

    /// Marks the flow as bulk, so that splicing can start without waiting for a large read.
    pub fn expect_bulk(&mut self) {
        self.small_reads = 0;
        self.source.state().is_bulk = true;
        self.source.stop(Operation::Receive);
    }

    /// Like `poll_fill`, but moves up to `limit` bytes of a bulk flow straight into `to`'s output.
    /// Returns how many it moved, or `None` if `poll_fill` should be used this time.
    #[inline]
    pub fn poll_splice(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut Self,
        limit: u64,
    ) -> Poll<io::Result<Option<usize>>> {
        let state = self.source.state();
        let must_read_first = !state.arrived.is_empty()
            || state.ended.is_some()
            || state.is_running(Operation::Receive);
        if !state.is_bulk || must_read_first || !self.input.is_empty() || !to.is_flushed() {
            return Poll::Ready(Ok(None));
        }
        let has_hangup_or_urgent_data = state.has_hangup_or_urgent_data;
        drop(state);
        if let Some(pause) = &mut self.pause {
            ready!(pause.poll_end(cx));
        }
        ready!(self.poll_read_turn(cx))?;
        let Some(mut pipe) = Pipe::borrow() else { return Poll::Ready(Ok(None)) };
        match pipe.fill(&self.source, limit) {
            // Splicing stops at urgent data and can mistake it for the end. A plain read does not.
            Ok(0) => Poll::Ready(Ok(None)),
            // io_uring reports urgent data with every arrival, so the kernel is asked again.
            Err(Errno::AGAIN)
                if has_hangup_or_urgent_data && self.reports(PollFlags::RDHUP | PollFlags::PRI) =>
            {
                Poll::Ready(Ok(None))
            }
            Ok(count) => {
                to.queue_pipe(pipe);
                let pause = self.pause.get_or_insert_default();
                pause.note_splice(count, limit);
                if pause.is_long_transfer() {
                    to.unsent_limit.raise_for_long_transfer(&to.source);
                }
                self.note_read(count);
                Poll::Ready(Ok(Some(count)))
            }
            Err(errno) => self.read_failed(cx, errno),
        }
    }

    /// Whether bytes, a FIN or a reset have come that the reactor has yet to see.
    #[inline]
    pub fn has_unseen_events(&self) -> bool {
        net::recv(&self.source, &mut [0; 1], RecvFlags::PEEK) != Err(Errno::AGAIN)
    }

    /// Whether a FIN or a reset has come, even behind bytes that are still unread.
    pub fn has_hung_up(&self) -> bool {
        self.reports(PollFlags::RDHUP)
    }

    /// Whether the kernel reports any of these conditions now, or an error.
    fn reports(&self, conditions: PollFlags) -> bool {
        poll(&mut [PollFd::new(&self.source, conditions)], Some(&Default::default())) == Ok(1)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        ready!(self.poll_read_turn(cx))?;
        let received = match budget::read_limit() {
            Some(limit) => self.receive_at_most(limit),
            None => self.receive(),
        };
        match received {
            Ok((count, room)) => {
                let mut state = self.source.state();
                state.readable = count == room || state.has_hangup_or_urgent_data;
                state.is_bulk |= count == room;
                state.ended = (count == 0).then_some(Ok(()));
                drop(state);
                self.filled += count as u64;
                self.note_read(count);
                Poll::Ready(Ok(count))
            }
            Err(errno) => self.read_failed(cx, errno),
        }
    }

    /// Returns how many bytes came, and how many there was room for.
    fn receive(&mut self) -> Result<(usize, usize), Errno> {
        let block = self.input.with_room(READ_BYTES);
        let room = block.capacity() - block.len();
        let received = net::recv(&self.source, spare_capacity(block), RecvFlags::empty());
        // An empty buffer gives its block back.
        self.input.consume(0);
        Ok((received?.0, room))
    }

    /// As `receive`, but the input grows by no more than what came.
    #[inline(never)]
    fn receive_at_most(&mut self, limit: usize) -> Result<(usize, usize), Errno> {
        let (mut scratch, room) = ([MaybeUninit::uninit(); READ_BYTES], limit.min(READ_BYTES));
        let ((bytes, _), _) = net::recv(&self.source, &mut scratch[..room], RecvFlags::empty())?;
        self.input.extend(bytes);
        Ok((bytes.len(), room))
    }

    /// Ready when a direct read may find bytes, and this socket has reads left in its turn.
    fn poll_read_turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Errno>> {
        if !self.source.state().readable {
            self.reads_this_turn = 0;
            return self.source.wait(cx, Operation::WatchRead);
        }
        if self.reads_this_turn == READS_PER_TURN {
            self.reads_this_turn = 0;
            reactor::with(|reactor| reactor.defer(cx.waker()));
            return Poll::Pending;
        }
        self.reads_this_turn += 1;
        Poll::Ready(Ok(()))
    }

    fn note_read(&mut self, count: usize) {
        self.small_reads = if count < READ_BYTES { self.small_reads + 1 } else { 0 };
        if self.small_reads == MAX_SMALL_READS {
            self.small_reads = 0;
            self.source.state().is_bulk = false;
        }
    }

    fn read_failed<T>(&mut self, cx: &mut Context<'_>, errno: Errno) -> Poll<io::Result<T>> {
        if errno != Errno::AGAIN {
            self.source.state().ended = Some(Err(errno));
            return Poll::Ready(Err(errno.into()));
        }
        self.reads_this_turn = 0;
        self.source.state().readable = false;
        self.source.wait(cx, Operation::WatchRead).map_err(Into::into)
    }
}
