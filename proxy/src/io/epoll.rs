//! The epoll poller, for systems where io_uring is not allowed.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::event::{Event, Operation, Token};

/// Any further events wait for the reactor's next turn.
const EVENTS_PER_TURN: usize = 1024;

pub(super) struct Epoll {
    epoll_fd: OwnedFd,
    events: Vec<epoll::Event>,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll_fd: epoll::create(CreateFlags::CLOEXEC)?,
            events: Vec::with_capacity(EVENTS_PER_TURN),
        })
    }

    /// Watches both directions until the descriptor is closed.
    pub fn watch(&self, fd: BorrowedFd<'_>, token: Token) -> rustix::io::Result<()> {
        let flags =
            EventFlags::IN | EventFlags::PRI | EventFlags::RDHUP | EventFlags::OUT | EventFlags::ET;
        epoll::add(
            &self.epoll_fd,
            fd,
            EventData::new_u64(token.user_data(Operation::WatchRead)),
            flags,
        )
    }

    /// Hands each event to `deliver`. With `may_sleep`, it waits for the first.
    pub fn poll(&mut self, may_sleep: bool, mut deliver: impl FnMut(Event<'_>)) {
        let timeout = (!may_sleep).then(Timespec::default);
        // A signal can end the wait early, and the next turn then waits again.
        let _ = epoll::wait(&self.epoll_fd, spare_capacity(&mut self.events), timeout.as_ref());
        for event in self.events.drain(..) {
            if let Some((token, _)) = Token::from_user_data(event.data.u64()) {
                deliver(Event::Ready { token, flags: event.flags });
            }
        }
    }
}
