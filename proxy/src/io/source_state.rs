//! What the poller last reported about one descriptor.

use std::task::{Context, Waker};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use super::event::{Event, Operation};
use crate::memory::buffer::Buffer;

/// Once this much is unread, we stop the multishot receive so that TCP slows the sender. Bytes
/// already in flight still arrive, but no more than the ring's buffers hold.
const MAX_UNREAD_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct SourceState {
    pub readable: bool,
    pub writable: bool,
    /// The peer has closed or may have sent urgent data, so a short read no longer proves that nothing is
    /// left.
    pub has_hangup_or_urgent_data: bool,
    pub failed: bool,
    /// The flow carries bulk data, which is read directly or spliced rather than through the ring's
    /// buffers.
    pub is_bulk: bool,
    /// Bytes that the ring has received and the task has not yet taken.
    pub arrived: Buffer,
    /// How the incoming stream ended, after `arrived`.
    pub ended: Option<Result<(), Errno>>,
    pub write_error: Option<Errno>,
    /// A send for this socket is in progress in the ring.
    pub sending: bool,
    /// The task has nothing to do when that send succeeds.
    pub ignores_sent: bool,
    /// The bytes that the ring's last send could not write.
    pub unsent: Buffer,
    pub operations: [OperationState; 3],
    pub waker: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum OperationState {
    #[default]
    Idle,
    Running,
    Stopping,
}

impl SourceState {
    #[inline]
    pub fn is_running(&self, operation: Operation) -> bool {
        self.operations[operation as usize] != OperationState::Idle
    }

    #[inline]
    pub fn wake_on_event(&mut self, cx: &Context<'_>) {
        if !self.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            self.waker = Some(cx.waker().clone());
        }
    }

    /// Whether some bytes that were given to the ring have not been sent yet.
    #[inline]
    pub fn has_unsent_ring_bytes(&self) -> bool {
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
        self.operations[operation as usize] = OperationState::Running;
    }

    /// Records the end of the incoming stream, unless the receive stopped for a passing reason.
    #[inline]
    fn note_receive_stopped(&mut self, result: Result<usize, Errno>) {
        match result {
            Ok(0) => self.ended = Some(Ok(())),
            Ok(_) | Err(Errno::CANCELED | Errno::NOBUFS | Errno::INTR | Errno::AGAIN) => {}
            Err(errno) => self.ended = Some(Err(errno)),
        }
    }

    /// Marks a running operation as stopping. Returns whether a cancellation has to be sent.
    pub fn begin_stopping(&mut self, operation: Operation) -> bool {
        let state = &mut self.operations[operation as usize];
        let was_running = *state == OperationState::Running;
        if was_running {
            *state = OperationState::Stopping;
        }
        was_running
    }

    /// Records an event and wakes the task. Returns an operation that should be stopped, because it
    /// delivers more than the task is taking.
    #[inline]
    pub fn apply(&mut self, event: Event<'_>) -> Option<Operation> {
        let mut to_stop = None;
        match event {
            Event::Sent { mut bytes, result, .. } => {
                match result {
                    Ok(count) => bytes.consume(count),
                    Err(errno) => self.write_failed(errno),
                }
                (self.sending, self.unsent) = (false, bytes);
                if std::mem::take(&mut self.ignores_sent) && self.unsent.is_empty() {
                    return None;
                }
            }
            Event::Received { bytes, .. } => {
                self.arrived.extend(bytes);
                if self.arrived.len() >= MAX_UNREAD_BYTES {
                    (self.is_bulk, to_stop) = (true, Some(Operation::Receive));
                }
            }
            Event::Ready { flags, .. } => {
                // A bulk flow that waits for its receiver would wake the thread for every segment.
                if self.is_bulk && self.readable && flags.contains(EventFlags::IN) {
                    to_stop = Some(Operation::WatchRead);
                }
                let closed = EventFlags::ERR | EventFlags::HUP;
                let has_hangup_or_urgent_data =
                    flags.intersects(closed | EventFlags::RDHUP | EventFlags::PRI);
                self.has_hangup_or_urgent_data |= has_hangup_or_urgent_data;
                self.readable |= has_hangup_or_urgent_data || flags.contains(EventFlags::IN);
                self.writable |= flags.intersects(closed | EventFlags::OUT);
                self.failed |= flags.contains(EventFlags::ERR);
            }
            Event::Stopped { operation, result, .. } => {
                self.operations[operation as usize] = OperationState::Idle;
                // The next direct read or write finds out whatever the operation would have
                // reported.
                (self.readable, self.writable) = (true, true);
                if operation == Operation::Receive {
                    self.note_receive_stopped(result);
                }
            }
        }
        if let Some(waker) = &self.waker {
            waker.wake_by_ref();
        }
        to_stop
    }
}
