//! Turns the poller's events into woken tasks.

use std::cell::RefCell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::task::Waker;

use rustix::io::Errno;
use slab::Slab;

use super::epoll::Epoll;
use super::event::{Event, Operation, Token};
use super::ring::Ring;
use super::source_state::SourceState;
use crate::memory::budget::{self, Pressure};
use crate::memory::buffer::Buffer;

thread_local! {
    static REACTOR: RefCell<Option<Reactor>> = const { RefCell::new(None) };
}

pub(super) struct Reactor {
    poller: Poller,
    sources: Slab<(Token, Rc<RefCell<SourceState>>)>,
    generation: u32,
    /// Tasks that have yielded. They are woken after the tasks that the next events wake.
    deferred: Vec<Waker>,
    /// Some socket may have a multishot receive running.
    is_receiving: bool,
}

pub(super) enum Poller {
    Ring(Box<Ring>),
    Epoll(Epoll),
}

/// Runs `action` on this thread's reactor. Returns `None` if there is none, as when the thread is
/// ending.
#[inline]
pub(super) fn try_with<T>(action: impl FnOnce(&mut Reactor) -> T) -> Option<T> {
    REACTOR.try_with(|reactor| reactor.borrow_mut().as_mut().map(action)).ok().flatten()
}

#[inline]
pub(super) fn with<T>(action: impl FnOnce(&mut Reactor) -> T) -> T {
    try_with(action).expect("sockets and timers are used inside `block_on`")
}

/// Gives this thread a reactor.
pub(super) fn install(poller: Poller) {
    REACTOR.set(Some(Reactor {
        poller,
        sources: Slab::new(),
        generation: 0,
        deferred: Vec::new(),
        is_receiving: false,
    }));
}

/// Submits the last cancellations, so that sockets close now rather than with the ring.
pub(super) fn uninstall() {
    try_with(|reactor| reactor.turn(false));
    drop(REACTOR.take());
}

impl Reactor {
    pub fn register(&mut self, state: Rc<RefCell<SourceState>>) -> Token {
        self.generation = self.generation.wrapping_add(1);
        let entry = self.sources.vacant_entry();
        let token = Token(u64::from(self.generation) << 32 | (entry.key() as u64) << 2);
        entry.insert((token, state));
        token
    }

    pub fn close(&mut self, fd: OwnedFd, token: Token, state: &mut SourceState) {
        self.sources.remove(token.key());
        for operation in Operation::ALL {
            self.stop(token, state, operation);
        }
        if let Poller::Ring(ring) = &mut self.poller {
            ring.close(fd);
        }
    }

    /// A multishot receive takes all that the kernel has, so none runs while memory is short.
    #[inline]
    pub fn can_receive(&self) -> bool {
        matches!(&self.poller, Poller::Ring(ring) if ring.can_receive())
            && budget::pressure() == Pressure::None
    }

    pub fn start(
        &mut self,
        fd: &OwnedFd,
        token: Token,
        state: &mut SourceState,
        operation: Operation,
    ) -> Result<(), Errno> {
        match &mut self.poller {
            Poller::Ring(ring) => {
                ring.start(fd.as_raw_fd(), token, operation);
                state.started(operation);
                self.is_receiving |= operation == Operation::Receive;
            }
            Poller::Epoll(epoll) => {
                epoll.watch(fd.as_fd(), token)?;
                state.started(Operation::WatchRead);
                state.started(Operation::WatchWrite);
            }
        }
        Ok(())
    }

    /// Takes `bytes` to send with the next batch. Returns false, and leaves them, if the poller is
    /// epoll.
    #[inline]
    pub fn send(&mut self, fd: BorrowedFd<'_>, token: Token, bytes: &mut Buffer) -> bool {
        let Poller::Ring(ring) = &mut self.poller else { return false };
        ring.send(fd.as_raw_fd(), token, std::mem::take(bytes));
        true
    }

    pub fn stop(&mut self, token: Token, state: &mut SourceState, operation: Operation) {
        if let Poller::Ring(ring) = &mut self.poller
            && state.begin_stopping(operation)
        {
            ring.cancel(token, operation);
        }
    }

    /// Wakes a task after the reactor's next turn.
    pub fn defer(&mut self, waker: &Waker) {
        self.deferred.push(waker.clone());
    }

    /// Delivers the poller's events, and then wakes the tasks that have yielded. With
    /// `may_sleep`, it waits for an event if no task has.
    pub fn turn(&mut self, may_sleep: bool) {
        let may_sleep = may_sleep && self.deferred.is_empty();
        let sources = &self.sources;
        let is_ring = matches!(self.poller, Poller::Ring(_));
        let mut to_cancel = Vec::new();
        let mut deliver = |event: Event<'_>| {
            let token = event.token();
            let Some((current_token, state)) = sources.get(token.key()) else { return };
            // The event may be for a closed descriptor whose key has been reused.
            if *current_token != token {
                return;
            }
            let mut state = state.borrow_mut();
            if let Some(operation) = state.apply(event)
                && is_ring
                && state.begin_stopping(operation)
            {
                to_cancel.push((token, operation));
            }
        };
        match &mut self.poller {
            Poller::Ring(ring) => {
                ring.poll(may_sleep, &mut deliver);
                if self.is_receiving && budget::pressure() != Pressure::None {
                    self.is_receiving = false;
                    for (_, (token, state)) in sources {
                        if state.borrow_mut().begin_stopping(Operation::Receive) {
                            to_cancel.push((*token, Operation::Receive));
                        }
                    }
                }
                if !to_cancel.is_empty() {
                    for (token, operation) in to_cancel {
                        ring.cancel(token, operation);
                    }
                    // Another turn submits the cancellations.
                    return self.turn(false);
                }
            }
            Poller::Epoll(epoll) => epoll.poll(may_sleep, &mut deliver),
        }
        self.deferred.drain(..).for_each(Waker::wake);
    }
}
