//! The task that turns the poller's events into woken tasks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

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
    /// Tasks that gave way, to be woken behind those that the next events wake.
    deferred: Vec<Waker>,
    /// The reactor's own task, while it sleeps.
    sleeper: Option<Waker>,
    /// Some socket may have a multishot receive.
    is_receiving: bool,
}

pub(super) enum Poller {
    Ring(Box<Ring>),
    Epoll(Epoll),
}

/// Runs `act` on this thread's reactor. `None` if it has none, as while the thread ends.
#[inline]
pub(super) fn try_with<T>(act: impl FnOnce(&mut Reactor) -> T) -> Option<T> {
    REACTOR.try_with(|reactor| reactor.borrow_mut().as_mut().map(act)).ok().flatten()
}

#[inline]
pub(super) fn with<T>(act: impl FnOnce(&mut Reactor) -> T) -> T {
    try_with(act).expect("sockets and timers are used inside `block_on`")
}

/// Gives this thread a reactor, and returns the task that drives it.
pub(super) fn install(poller: Poller) -> io::Result<impl Future<Output = ()>> {
    let descriptor = match &poller {
        Poller::Ring(ring) => ring.descriptor(),
        Poller::Epoll(epoll) => epoll.descriptor(),
    };
    // monoio awaits only sockets, but awaiting readiness works on any descriptor.
    let events = monoio::net::TcpStream::from_std(descriptor.try_clone_to_owned()?.into())?;
    REACTOR.set(Some(Reactor {
        poller,
        sources: Slab::new(),
        generation: 0,
        deferred: Vec::new(),
        sleeper: None,
        is_receiving: false,
    }));
    Ok(async move {
        loop {
            let mut readable = pin!(events.readable(false));
            poll_fn(|cx| {
                let woken_by_events = readable.as_mut().poll(cx).is_ready();
                with(|reactor| {
                    if woken_by_events || reactor.sleeper.is_none() {
                        reactor.turn();
                    }
                    reactor.sleeper.get_or_insert_with(|| cx.waker().clone());
                });
                if woken_by_events { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
    })
}

/// Submits the last cancellations, so that sockets close now rather than with the ring.
pub(super) fn uninstall() {
    try_with(Reactor::turn);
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
        Operation::ALL.into_iter().for_each(|operation| self.stop(token, state, operation));
        if let Poller::Ring(ring) = &mut self.poller {
            ring.close(fd);
            self.kick();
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
                self.kick();
            }
            Poller::Epoll(epoll) => {
                epoll.watch(fd.as_fd(), token)?;
                state.started(Operation::WatchRead);
                state.started(Operation::WatchWrite);
            }
        }
        Ok(())
    }

    /// Takes `bytes` to send with the next batch, if this poller can.
    #[inline]
    pub fn send(&mut self, fd: BorrowedFd<'_>, token: Token, bytes: &mut Buffer) -> bool {
        let Poller::Ring(ring) = &mut self.poller else { return false };
        ring.send(fd.as_raw_fd(), token, std::mem::take(bytes));
        self.kick();
        true
    }

    pub fn stop(&mut self, token: Token, state: &mut SourceState, operation: Operation) {
        if let Poller::Ring(ring) = &mut self.poller
            && state.begin_stopping(operation)
        {
            ring.cancel(token, operation);
            self.kick();
        }
    }

    /// Wakes a task after the next look at the poller. monoio would run a task that woke itself
    /// ahead of all others.
    pub fn defer(&mut self, waker: &Waker) {
        self.deferred.push(waker.clone());
        self.kick();
    }

    fn kick(&mut self) {
        if let Some(sleeper) = self.sleeper.take() {
            sleeper.wake();
        }
    }

    fn turn(&mut self) {
        let (sources, is_ring) = (&self.sources, matches!(self.poller, Poller::Ring(_)));
        let mut surplus = Vec::new();
        let mut deliver = |event: Event<'_>| {
            let (Event::Ready { token, .. }
            | Event::Sent { token, .. }
            | Event::Received { token, .. }
            | Event::Stopped { token, .. }) = event;
            if let Some((_, state)) =
                sources.get(token.key()).filter(|(current, _)| *current == token)
            {
                let mut state = state.borrow_mut();
                if let Some(operation) = state
                    .apply(event)
                    .filter(|operation| is_ring && state.begin_stopping(*operation))
                {
                    surplus.push((token, operation));
                }
            }
        };
        match &mut self.poller {
            Poller::Ring(ring) => {
                ring.poll(&mut deliver);
                if self.is_receiving && budget::pressure() != Pressure::None {
                    self.is_receiving = false;
                    for (_, (token, state)) in sources {
                        if state.borrow_mut().begin_stopping(Operation::Receive) {
                            surplus.push((*token, Operation::Receive));
                        }
                    }
                }
                if !surplus.is_empty() {
                    surplus
                        .into_iter()
                        .for_each(|(token, operation)| ring.cancel(token, operation));
                    return self.turn();
                }
            }
            Poller::Epoll(epoll) => epoll.poll(&mut deliver),
        }
        self.deferred.drain(..).for_each(Waker::wake);
    }
}
