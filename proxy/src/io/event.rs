//! What a poller is asked to do for a descriptor, and what it reports back.

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use crate::memory::buffer::Buffer;

/// Identifies a descriptor in events. It holds a slab key, and a generation that tells the
/// descriptor from an earlier one with the same key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Token(pub u64);

/// A multishot operation, which goes on producing events until it is stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Receive,
    WatchRead,
    WatchWrite,
}

pub(super) enum Event<'a> {
    Ready {
        token: Token,
        flags: EventFlags,
    },
    Received {
        token: Token,
        bytes: &'a [u8],
    },
    Sent {
        token: Token,
        bytes: Buffer,
        result: Result<usize, Errno>,
    },
    /// A multishot operation is over.
    Stopped {
        token: Token,
        operation: Operation,
        result: Result<usize, Errno>,
    },
}

impl Event<'_> {
    #[inline]
    pub fn token(&self) -> Token {
        let (Self::Ready { token, .. }
        | Self::Received { token, .. }
        | Self::Sent { token, .. }
        | Self::Stopped { token, .. }) = self;
        *token
    }
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Receive, Self::WatchRead, Self::WatchWrite];
}

impl Token {
    /// Packs an operation into the token's two low bits, for the kernel to hand back with each
    /// event.
    pub fn user_data(self, operation: Operation) -> u64 {
        self.0 | operation as u64
    }

    pub fn from_user_data(data: u64) -> Option<(Self, Operation)> {
        Operation::ALL.get((data & 3) as usize).map(|operation| (Self(data & !3), *operation))
    }

    pub fn key(self) -> usize {
        (self.0 as u32 >> 2) as usize
    }
}
