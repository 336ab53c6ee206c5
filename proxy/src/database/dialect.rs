//! What a database's protocol has to say about its bytes. It has no socket and no clock.

use brownout_policy::command::{MAX_NAME_BYTES, STATEMENTS};
use brownout_policy::fault::{ErrorAnswer, RequestView};
use brownout_policy::findings::{Connection, Protocol};

use crate::capture::Capture;

/// A command is read whole up to this size. A larger one is streamed, and only its start is copied.
pub(super) const WHOLE_BYTES: usize = 256 << 10;
pub(super) const DEFAULT_MESSAGE: &str = "brownout: injected error";

/// `sent` and `heard` are given input that is not empty, and starts where their last piece ended.
pub(crate) trait Dialect: Default {
    /// What it takes to know a request's answer when it comes.
    type Expect;
    /// Makes the server send the answers that it is holding back.
    const FLUSH: &[u8];

    const PROTOCOL: fn(Connection) -> Protocol;

    /// The next piece of what the caller sent. `is_noting` if commands may have to be copied.
    fn sent(&mut self, input: &[u8], is_noting: bool) -> Sent<Self::Expect>;

    /// Copies the command or Sync that `sent` has just returned, whose bytes are `piece`.
    fn copy_request(&mut self, piece: &[u8], capture: &mut Capture);

    /// Copies what the findings need of this part of an answer.
    fn copy_answer(part: &[u8], role: Role<'_>, capture: &mut Capture);

    /// Stands for the user and the database.
    fn login(&self) -> u64;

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
    /// No command, but it commits those before it that are in no transaction.
    Sync {
        length: usize,
        expect: E,
    },
    /// A request of our own goes upstream before the caller's next. Its answer is omitted.
    Insert {
        bytes: &'static [u8],
        expect: E,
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
    /// Data that is not a whole message, or not worth copying.
    Bulk,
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
    /// A server closes the connection after this error.
    pub is_fatal: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Command {
    pub name: Name,
    /// A second name that `match` knows it by.
    pub alias: Option<&'static str>,
    /// For several statements in one text: a bit for the place of each in [`STATEMENTS`].
    pub statements: u64,
    /// A transaction was open before it.
    pub is_in_transaction: bool,
    /// The findings cannot make sense of later commands without it.
    pub may_join_transaction: bool,
    /// Its work is kept only once a Sync follows.
    pub awaits_sync: bool,
    /// Its answer can show whether a retry did the work again.
    pub is_answer_telling: bool,
    /// It does not ask to wait.
    pub is_timed: bool,
    /// It sets the connection up. Clients expect some of these to fail, and do not wait for others.
    pub is_setup: bool,
}

/// In upper case.
#[derive(Clone, Copy)]
pub(crate) struct Name([u8; MAX_NAME_BYTES], usize);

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
