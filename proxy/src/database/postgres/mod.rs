//! PostgreSQL's protocol, version 3. A command is one Query or one Execute.

mod backend;
mod frontend;
mod prepared;
mod sql;

use std::ops::Range;

use brownout_policy::fault::ErrorAnswer;
use prepared::Named;
use sql::Summary;

use super::dialect::{DEFAULT_MESSAGE, Dialect, Heard, Refusal, Sent, Work};
use crate::notebook::Digest;

const NOT_POSTGRES: &str = "it does not read as PostgreSQL's protocol";

/// Stand-ins fail on the server, which then aborts a transaction and skips to the next Sync just as
/// a real error makes it. A transaction whose COMMIT fails is over, so that one is rolled back.
const FAIL_QUERY: &[u8] = b"Q\0\0\0\x1cbrownout_injected_error\0";
const ROLL_BACK: &[u8] = b"Q\0\0\0\x0dROLLBACK\0";
const FAIL_EXECUTE: &[u8] = b"E\0\0\0\x20brownout_injected_error\0\0\0\0\0";
const ROLL_BACK_AND_FAIL: &[u8] =
    b"Q\0\0\0\x0dROLLBACK\0E\0\0\0\x20brownout_injected_error\0\0\0\0\0";
const READY_AND_IDLE: &[u8] = b"Z\0\0\0\x05I";

#[derive(Default)]
pub(crate) struct Postgres {
    /// Before this, the caller's messages have no type.
    has_started: bool,
    /// A hash of the user and the database, which are part of every operation.
    login: u64,
    /// The server has said that a write of this transaction changed a row.
    has_written: bool,
    /// What is left of the caller's message, and whether that is a command.
    sending: (usize, bool),
    statements: Named<Statement>,
    portals: Named<Statement>,
    /// What has been done since BEGIN.
    transaction: Option<Work>,
    /// Whether the last command began inside a transaction, and whether it was to end one.
    last: (bool, bool),
    /// The server has had extended messages since the last Sync.
    is_unsynced: bool,
    /// Numbers the caller's commands, Syncs and ends of COPY.
    clock: u64,
    copy_ended_at: u64,
    /// The server ignores a Sync while it takes COPY data.
    void_syncs: Range<u64>,
    /// An extended message has failed, and the server ignores all until a Sync.
    is_skipping: bool,
    /// What is left of the upstream's message, and what becomes of it.
    hearing: Option<(usize, backend::Rest)>,
}

#[derive(Clone, Copy, Default)]
struct Statement {
    summary: Summary,
    /// Of its text and, in a portal, its parameters.
    hash: Option<std::num::NonZeroU64>,
}

pub(crate) struct Expect {
    kind: Kind,
    sent_at: u64,
    is_stand_in: bool,
    is_write: bool,
    /// Some of its answer has come.
    has_begun: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// One byte that says whether encryption starts.
    Encryption,
    Startup,
    Query,
    Execute,
    Sync,
}

impl Dialect for Postgres {
    type Expect = Expect;
    const FLUSH: &[u8] = b"H\0\0\0\x04";

    #[inline]
    fn sent(&mut self, input: &[u8], digest: Option<&Digest>) -> Sent<Expect> {
        self.read_frontend(input, digest)
    }

    #[inline]
    fn heard<'a>(&mut self, input: &'a [u8], next: Option<&mut Expect>) -> Heard<'a> {
        self.read_backend(input, next)
    }

    fn is_between_messages(&self) -> bool {
        self.hearing.is_none()
    }

    fn refuse(&mut self, expect: &mut Expect, error: &ErrorAnswer, is_alone: bool) -> Refusal {
        let (was_in_transaction, ends_transaction) = self.last;
        if !was_in_transaction {
            self.transaction = None;
        }
        let stand_in = match (expect.kind, was_in_transaction && ends_transaction) {
            (Kind::Execute, true) => Some(ROLL_BACK_AND_FAIL),
            (Kind::Execute, false) => Some(FAIL_EXECUTE),
            (_, true) => Some(ROLL_BACK),
            _ if was_in_transaction || self.is_unsynced || !is_alone => Some(FAIL_QUERY),
            _ => None,
        };
        expect.is_stand_in = true;
        let text = error.body.as_deref().unwrap_or(DEFAULT_MESSAGE).replace('\0', " ");
        let fields =
            format!("SERROR\0VERROR\0C{}\0M{text}\0\0", error.code.as_deref().unwrap_or("40001"));
        let ready = if stand_in.is_none() { READY_AND_IDLE } else { &[] };
        let error =
            [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes(), ready].concat();
        Refusal { error, stand_in }
    }
}

/// A message's type and its whole length, which is `None` if that is impossible.
#[inline]
fn header(input: &[u8]) -> Option<(u8, Option<usize>)> {
    let [kind, length @ ..] = *input.first_chunk::<5>()?;
    let length = i32::from_be_bytes(length);
    Some((kind, (length >= 4).then(|| length as usize + 1)))
}

/// The text up to a zero byte, and what follows that.
#[inline]
fn string(bytes: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(0, bytes).map_or((bytes, &[]), |end| (&bytes[..end], &bytes[end + 1..]))
}
