//! A descriptor that the reactor knows, and what the poller last said about it.

use std::cell::{RefCell, RefMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use super::Buffer;
use super::reactor::{self, Event, Operation, Token};

/// Once this much waits unread, the multishot receive is stopped and the kernel pushes back.
/// What was already in flight still arrives, at most the ring's buffers.
const FLOOD_BYTES: usize = 32 << 10;

/// Belongs to one task at a time, which is woken by any event.
pub(super) struct Source {
    /// Taken only on drop.
    fd: Option<OwnedFd>,
    token: Token,
    state: Rc<RefCell<State>>,
}

#[derive(Default)]
pub(super) struct State {
    pub readable: bool,
    pub writable: bool,
    /// The peer has closed or sent urgent data, so a short read no longer means "drained".
    pub irregular: bool,
    failed: bool,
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
    operations: [Progress; 3],
    waker: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    #[default]
    Off,
    On,
    Stopping,
}

impl Source {
    pub fn new(fd: OwnedFd) -> Self {
        let state =
            Rc::new(RefCell::new(State { readable: true, writable: true, ..State::default() }));
        Self {
            fd: Some(fd),
            token: reactor::with(|reactor| reactor.register(state.clone())),
            state,
        }
    }

    #[inline]
    pub fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// Makes sure that `operation` runs, and that its next event wakes this task.
    #[inline]
    pub fn wait<T>(&self, cx: &Context<'_>, operation: Operation) -> Poll<Result<T, Errno>> {
        let mut state = self.state();
        if !state.is_running(operation)
            && let Some(fd) = &self.fd
        {
            reactor::with(|reactor| reactor.start(fd, self.token, &mut state, operation))?;
        }
        state.wake_on_event(cx);
        Poll::Pending
    }

    /// Hands `bytes` to the ring, if there is one.
    #[inline]
    pub fn send(&self, bytes: &mut Buffer) -> bool {
        let is_queued = reactor::with(|reactor| reactor.send(self.as_fd(), self.token, bytes));
        self.state().sending = is_queued;
        is_queued
    }

    pub fn stop(&self, operation: Operation) {
        reactor::with(|reactor| reactor.stop(self.token, &mut self.state(), operation));
    }

    /// Ready once for each burst of events on a descriptor that is never read, such as a timer.
    pub fn poll_signal(&self, cx: &Context<'_>) -> Poll<Result<(), Errno>> {
        let signalled = std::mem::take(&mut self.state().readable);
        if signalled { Poll::Ready(Ok(())) } else { self.wait(cx, Operation::WatchRead) }
    }
}

impl AsFd for Source {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_ref().expect("the descriptor is there until drop").as_fd()
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Some(fd) = self.fd.take() {
            reactor::try_with(|reactor| {
                reactor.close(fd, self.token, &mut self.state.borrow_mut())
            });
        }
    }
}

impl State {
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
