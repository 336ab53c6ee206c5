//! The poller on epoll, for where io_uring is denied.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::event::{Event, Operation, Token};

/// More than this are left for the next turn.
const EVENTS_PER_TURN: usize = 1024;

pub(super) struct Epoll {
    set: OwnedFd,
    events: Vec<epoll::Event>,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            set: epoll::create(CreateFlags::CLOEXEC)?,
            events: Vec::with_capacity(EVENTS_PER_TURN),
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.set.as_fd()
    }

    /// Watches both directions until the descriptor is closed.
    pub fn watch(&self, fd: BorrowedFd<'_>, token: Token) -> rustix::io::Result<()> {
        let flags =
            EventFlags::IN | EventFlags::PRI | EventFlags::RDHUP | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.set, fd, EventData::new_u64(token.with(Operation::WatchRead)), flags)
    }

    /// Hands each event to `deliver`. Never blocks.
    pub fn poll(&mut self, mut deliver: impl FnMut(Event<'_>)) {
        // After a failure the set stays readable, so the reactor comes straight back.
        let _ =
            epoll::wait(&self.set, spare_capacity(&mut self.events), Some(&Timespec::default()));
        for event in self.events.drain(..) {
            if let Some((token, _)) = Token::split(event.data.u64()) {
                deliver(Event::Ready { token, flags: event.flags });
            }
        }
    }
}
