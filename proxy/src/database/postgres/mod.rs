//! PostgreSQL's protocol, version 3. A command is one Query or one Execute.

mod backend;
mod frontend;
mod prepared;
mod sql;

use std::ops::Range;
use std::rc::Rc;

use brownout_policy::fault::ErrorAnswer;
use brownout_policy::findings::{Connection, Protocol};
use prepared::{Named, Statement};
use sql::{Boundary, Summary};

use super::dialect::{DEFAULT_MESSAGE, Dialect, Heard, Refusal, Role, Sent};
use crate::capture::Capture;

const NOT_POSTGRES: &str = "it does not read as PostgreSQL's protocol";

/// Stand-ins fail on the server, which then aborts a transaction and skips to the next Sync just as
/// a real error makes it. A transaction whose COMMIT fails is over, so that one is rolled back.
const FAIL_QUERY: &[u8] = b"Q\0\0\0\x1cbrownout_injected_error\0";
const ROLL_BACK: &[u8] = b"Q\0\0\0\x0dROLLBACK\0";
const FAIL_EXECUTE: &[u8] = b"E\0\0\0\x20brownout_injected_error\0\0\0\0\0";
const ROLL_BACK_AND_FAIL: &[u8] =
    b"Q\0\0\0\x0dROLLBACK\0E\0\0\0\x20brownout_injected_error\0\0\0\0\0";
/// A failed BEGIN leaves an aborted transaction, so that nothing behind it is committed alone.
const BEGIN_AND_FAIL_QUERY: &[u8] = b"Q\0\0\0\x2aBEGIN; SELECT brownout_injected_error\0";
const BEGIN_AND_FAIL_EXECUTE: &[u8] =
    b"Q\0\0\0\x0aBEGIN\0E\0\0\0\x20brownout_injected_error\0\0\0\0\0";
const READY_AND_IDLE: &[u8] = b"Z\0\0\0\x05I";

/// Rows are copied for the findings while the copy of an answer is smaller than this.
const ROW_COPY_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Postgres {
    /// Before this, the caller's messages have no type.
    has_started: bool,
    /// A hash of the user and the database, which are part of every operation.
    login: u64,
    /// What is left of the caller's message, and whether that is a command.
    sending: (usize, bool),
    statements: Named,
    portals: Named,
    /// What the last Execute runs.
    executed: Statement,
    is_in_transaction: bool,
    /// Whether the last command began inside a transaction, and what its text holds.
    last: (bool, Summary),
    /// The open transaction is the aborted one that we left for a BEGIN that we failed.
    has_failed_begin: bool,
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

pub(crate) struct Expect {
    kind: Kind,
    sent_at: u64,
    answer: Answer,
    /// Some of its answer has come.
    has_begun: bool,
}

/// What the caller gets of an answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Passed,
    /// Our error, in place of the server's.
    ErrorSwapped,
    /// Our error, in place of the command tag.
    TagSwapped,
    Omitted,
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
    const PROTOCOL: fn(Connection) -> Protocol = Protocol::Postgres;

    #[inline]
    fn sent(&mut self, input: &[u8], is_noting: bool) -> Sent<Expect> {
        self.read_frontend(input, is_noting)
    }

    fn copy_request(&mut self, piece: &[u8], capture: &mut Capture) {
        if !piece.starts_with(b"E") {
            return capture.add(piece);
        }
        let Statement { parse, bind, .. } = std::mem::take(&mut self.executed);
        capture.end(parse.is_some() && bind.is_some());
        parse.iter().chain(&bind).for_each(|message: &Rc<[u8]>| capture.add(message));
    }

    fn copy_answer(part: &[u8], role: Role<'_>, capture: &mut Capture) {
        match (role, part) {
            (Role::Error(_) | Role::Swap, _) => capture.add(b"E\0\0\0\x04"),
            (Role::Plain, [b'D', ..]) if capture.len() + part.len() > ROW_COPY_BYTES => {}
            (Role::Plain, _) => capture.add(part),
            _ => {}
        }
    }

    fn login(&self) -> u64 {
        self.login
    }

    #[inline]
    fn heard<'a>(&mut self, input: &'a [u8], next: Option<&mut Expect>) -> Heard<'a> {
        self.read_backend(input, next)
    }

    fn is_between_messages(&self) -> bool {
        self.hearing.is_none()
    }

    fn refuse(&mut self, expect: &mut Expect, error: &ErrorAnswer, is_alone: bool) -> Refusal {
        let (was_in_transaction, summary) = self.last;
        let code = error.code.as_deref().unwrap_or("40001");
        let is_fatal = is_fatal(code);
        let ends = was_in_transaction && summary.boundary == Some(Boundary::End);
        let begins = !was_in_transaction && summary.boundary == Some(Boundary::Begin);
        let stand_in = match expect.kind {
            _ if is_fatal => None,
            Kind::Execute if ends => Some(ROLL_BACK_AND_FAIL),
            Kind::Execute if begins => Some(BEGIN_AND_FAIL_EXECUTE),
            Kind::Execute => Some(FAIL_EXECUTE),
            _ if ends => Some(ROLL_BACK),
            _ if begins => Some(BEGIN_AND_FAIL_QUERY),
            _ if was_in_transaction || self.is_unsynced || !is_alone => Some(FAIL_QUERY),
            _ => None,
        };
        self.has_failed_begin |= begins;
        expect.answer =
            if stand_in == Some(ROLL_BACK) { Answer::TagSwapped } else { Answer::ErrorSwapped };
        let text = error.body.as_deref().unwrap_or(DEFAULT_MESSAGE).replace('\0', " ");
        let severity = if is_fatal { "FATAL" } else { "ERROR" };
        let fields = format!("S{severity}\0V{severity}\0C{code}\0M{text}\0\0");
        let ready = if stand_in.is_none() && !is_fatal { READY_AND_IDLE } else { &[] };
        let error =
            [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes(), ready].concat();
        Refusal { error, stand_in, is_fatal }
    }
}

/// Whether a server reports this SQLSTATE only as it ends the session: a shutdown, a session's
/// timeout, a failed connection or login, or too many connections.
fn is_fatal(code: &str) -> bool {
    ["57P", "08", "28"].iter().any(|class| code.starts_with(class))
        || matches!(code, "25P03" | "25P04" | "53300")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stand_in_is_a_row_of_whole_messages() {
        for mut bytes in [
            FAIL_QUERY,
            ROLL_BACK,
            FAIL_EXECUTE,
            ROLL_BACK_AND_FAIL,
            BEGIN_AND_FAIL_QUERY,
            BEGIN_AND_FAIL_EXECUTE,
        ] {
            while !bytes.is_empty() {
                let (kind, length) = header(bytes).unwrap();
                let message;
                (message, bytes) = bytes.split_at(length.unwrap());
                assert_eq!(string(&message[5..]).1.len(), if kind == b'E' { 4 } else { 0 });
                assert_eq!(message.last(), Some(&0));
            }
        }
    }
}
