//! What a database's protocol has to say about its bytes. It has no socket and no clock.

use std::num::NonZeroU64;

use brownout_policy::command::{MAX_NAME_BYTES, STATEMENTS};
use brownout_policy::fault::{ErrorAnswer, RequestView};
use brownout_policy::findings::Nature;

use crate::notebook::Digest;

/// A command is read whole up to this size. A larger one is streamed, and not recognised again.
pub(super) const WHOLE_BYTES: usize = 256 << 10;
pub(super) const DEFAULT_MESSAGE: &str = "brownout: injected error";

/// `sent` and `heard` are given input that is not empty, and starts where their last piece ended.
pub(crate) trait Dialect: Default {
    /// What it takes to know a request's answer when it comes.
    type Expect;
    /// Makes the server send the answers that it is holding back.
    const FLUSH: &[u8];

    /// The next piece of what the caller sent.
    fn sent(&mut self, input: &[u8], digest: Option<&Digest>) -> Sent<Self::Expect>;

    /// The next piece of what the upstream sent. `next` is the oldest request without an answer.
    fn heard<'a>(&mut self, input: &'a [u8], next: Option<&mut Self::Expect>) -> Heard<'a>;

    /// Whether the upstream's last message is over, so that one of ours may follow it.
    fn is_between_messages(&self) -> bool;

    /// Fails the command that `sent` has just returned. `is_alone` if no other awaits an answer.
    fn refuse(&mut self, expect: &mut Self::Expect, error: &ErrorAnswer, is_alone: bool)
    -> Refusal;
}

pub(crate) enum Sent<E> {
    Incomplete,
    /// Why, in words that hold nothing of the traffic.
    Unfollowable(&'static str),
    /// No command, although it may get an answer.
    Aside {
        length: usize,
        expect: Option<E>,
    },
    Command {
        length: usize,
        is_last: bool,
        command: Command,
        expect: E,
    },
    /// More of a command that is too large to be read whole.
    Rest {
        length: usize,
        is_last: bool,
    },
}

pub(crate) enum Heard<'a> {
    Incomplete,
    Unfollowable(&'static str),
    /// Answers nothing: a notice, or a published message.
    Aside {
        length: usize,
    },
    /// The server turns the connection away.
    Refused {
        length: usize,
    },
    /// The next request will get no answer.
    Skip,
    Part {
        length: usize,
        role: Role<'a>,
        is_last: bool,
    },
}

/// What a part of an answer means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role<'a> {
    Plain,
    /// The caller sends the rest of its work only after this.
    Invitation,
    /// Says that nothing was changed.
    NoWork,
    /// With its code.
    Error(&'a [u8]),
    /// Answers a stand-in, and is for us alone.
    Omit,
    /// The same, and our error goes in its place.
    Swap,
}

pub(crate) struct Refusal {
    pub error: Vec<u8>,
    /// Goes upstream in the command's place, where the server has to fail too: a transaction that
    /// lost one command must not go on to commit the others.
    pub stand_in: Option<&'static [u8]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Command {
    pub name: Name,
    /// A second name that `match` knows it by.
    pub alias: Option<&'static str>,
    /// For several statements in one text: a bit for the place of each in [`STATEMENTS`].
    pub statements: u64,
    pub work: Work,
    /// It does not ask to wait.
    pub is_timed: bool,
    /// It sets the connection up. Clients expect some of these to fail, and do not wait for others.
    pub is_setup: bool,
}

/// In upper case.
#[derive(Clone, Copy)]
pub(crate) struct Name([u8; MAX_NAME_BYTES], usize);

/// What a command or a whole transaction does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Work {
    pub operation: Option<NonZeroU64>,
    pub nature: Nature,
    /// The tables or keys that it adds to, and those that it wipes first.
    pub fills: Places,
    pub clears: Places,
}

/// A set of names, as two bits for each. It may seem to hold one that it does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Places(u64);

impl Places {
    pub fn of(name: &[u8]) -> Self {
        let hash = siphasher::sip::SipHasher13::new().hash(name);
        Self(1 << (hash % 64) | 1 << (hash / 64 % 64))
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Work {
    /// This, and then `next`.
    #[inline]
    pub fn then(self, next: Self, digest: Option<&Digest>) -> Self {
        let both = || {
            Some(
                digest?
                    .of(&self.operation?.get().to_le_bytes(), &next.operation?.get().to_le_bytes()),
            )
        };
        // Filling what was just wiped leaves the same state however often it is done.
        let replaces = next.fills.0 != 0 && next.fills.0 & !self.clears.0 == 0;
        let nature = if replaces { next.nature.min(Nature::Idempotent) } else { next.nature };
        Self {
            operation: both(),
            nature: self.nature.max(nature),
            fills: self.fills.and(next.fills),
            clears: self.clears.and(next.clears),
        }
    }

    /// Inside a transaction, nothing is written yet.
    pub fn uncommitted(self) -> Self {
        Self { nature: Nature::Read, ..self }
    }
}

impl Name {
    #[inline]
    pub fn new(word: &[u8]) -> Self {
        let word = if brownout_policy::command::is_name(word) { word } else { b"OTHER" };
        let mut name = [0; MAX_NAME_BYTES];
        name.iter_mut().zip(word).for_each(|(upper, byte)| *upper = byte.to_ascii_uppercase());
        Self(name, word.len())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

impl RequestView for Command {
    #[inline]
    fn method(&self) -> &str {
        str::from_utf8(self.name.bytes()).unwrap_or_default()
    }

    fn path(&self) -> &str {
        ""
    }

    fn has_header(&self, _: &str, _: &str) -> bool {
        false
    }

    #[inline]
    fn is_command(&self, name: &str) -> bool {
        let place = || STATEMENTS.iter().position(|statement| *statement == name);
        self.name.bytes() == name.as_bytes()
            || self.alias == Some(name)
            || (self.statements.count_ones() > 1
                && place().is_some_and(|place| self.statements >> place & 1 == 1))
    }
}
