//! What the poller last reported about one descriptor.

use std::task::{Context, Waker};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use super::event::{Event, Operation};
use crate::memory::buffer::Buffer;

/// Once this much waits unread, the multishot receive is stopped and the kernel pushes back.
/// What was already in flight still arrives, at most the ring's buffers.
const FLOOD_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct SourceState {
    pub readable: bool,
    pub writable: bool,
    /// The peer has closed or sent urgent data, so a short read no longer means "drained".
    pub irregular: bool,
    pub failed: bool,
    /// Bulk is read directly, or spliced, rather than through the ring's buffers.
    pub bulky: bool,
    pub arrived: Buffer,
    /// How the incoming stream ended, after `arrived`.
    pub ended: Option<Result<(), Errno>>,
    pub write_error: Option<Errno>,
    /// The ring has a send of this socket's.
    pub sending: bool,
    /// What the last such send left over.
    pub unsent: Buffer,
    pub operations: [Progress; 3],
    pub waker: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Progress {
    #[default]
    Off,
    On,
    Stopping,
}

impl SourceState {
    #[inline]
    pub fn is_running(&self, operation: Operation) -> bool {
        self.operations[operation as usize] != Progress::Off
    }

    #[inline]
    pub fn wake_on_event(&mut self, cx: &Context<'_>) {
        if !self.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            self.waker = Some(cx.waker().clone());
        }
    }

    /// Whether written bytes have yet to be seen off by the ring.
    #[inline]
    pub fn owes_bytes(&self) -> bool {
        self.sending || !self.unsent.is_empty()
    }

    pub fn is_broken(&self) -> bool {
        self.failed || self.write_error.is_some()
    }

    pub fn write_failed(&mut self, errno: Errno) {
        match errno {
            Errno::AGAIN => self.writable = false,
            errno => self.write_error = Some(errno),
        }
    }

    pub fn started(&mut self, operation: Operation) {
        self.operations[operation as usize] = Progress::On;
    }

    /// Whether a cancellation has to be sent.
    pub fn begin_stopping(&mut self, operation: Operation) -> bool {
        let progress = &mut self.operations[operation as usize];
        let was_on = *progress == Progress::On;
        if was_on {
            *progress = Progress::Stopping;
        }
        was_on
    }

    /// Returns an operation that brings more than the task is taking, and should be stopped.
    #[inline]
    pub fn apply(&mut self, event: Event<'_>) -> Option<Operation> {
        let mut surplus = None;
        match event {
            Event::Sent { mut bytes, result, .. } => {
                match result {
                    Ok(count) => bytes.consume(count),
                    Err(errno) => self.write_failed(errno),
                }
                (self.sending, self.unsent) = (false, bytes);
            }
            Event::Received { bytes, .. } => {
                self.arrived.extend(bytes);
                if self.arrived.len() >= FLOOD_BYTES {
                    (self.bulky, surplus) = (true, Some(Operation::Receive));
                }
            }
            Event::Ready { flags, .. } => {
                // Bulk that waits for its receiver would wake the thread for every segment.
                if self.bulky && self.readable && flags.contains(EventFlags::IN) {
                    surplus = Some(Operation::WatchRead);
                }
                let closed = EventFlags::ERR | EventFlags::HUP;
                let irregular = flags.intersects(closed | EventFlags::RDHUP | EventFlags::PRI);
                self.irregular |= irregular;
                self.readable |= irregular || flags.contains(EventFlags::IN);
                self.writable |= flags.intersects(closed | EventFlags::OUT);
                self.failed |= flags.contains(EventFlags::ERR);
            }
            Event::Stopped { operation, result, .. } => {
                self.operations[operation as usize] = Progress::Off;
                // Whatever the operation would have reported, a direct call finds out.
                (self.readable, self.writable) = (true, true);
                match (operation, result) {
                    (Operation::Receive, Ok(0)) => self.ended = Some(Ok(())),
                    (
                        _,
                        Ok(_) | Err(Errno::CANCELED | Errno::NOBUFS | Errno::INTR | Errno::AGAIN),
                    ) => {}
                    (Operation::Receive, Err(errno)) => self.ended = Some(Err(errno)),
                    (Operation::WatchRead | Operation::WatchWrite, Err(_)) => {}
                }
            }
        }
        if let Some(waker) = &self.waker {
            waker.wake_by_ref();
        }
        surplus
    }
}
