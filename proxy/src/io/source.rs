//! A descriptor that is registered with the reactor.

use std::cell::{RefCell, RefMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::task::{Context, Poll};

use rustix::io::Errno;

use super::event::{Operation, Token};
use super::reactor;
use super::source_state::SourceState;
use crate::memory::buffer::Buffer;

/// A source belongs to one task at a time, and any of its events wakes that task.
pub(super) struct Source {
    /// It is `None` only during drop.
    fd: Option<OwnedFd>,
    token: Token,
    state: Rc<RefCell<SourceState>>,
}

impl Source {
    pub fn new(fd: OwnedFd) -> Self {
        let state = Rc::new(RefCell::new(SourceState {
            readable: true,
            writable: true,
            ..SourceState::default()
        }));
        Self {
            fd: Some(fd),
            token: reactor::with(|reactor| reactor.register(state.clone())),
            state,
        }
    }

    #[inline]
    pub fn state(&self) -> RefMut<'_, SourceState> {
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
