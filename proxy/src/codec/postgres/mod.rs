//! PostgreSQL's protocol, version 3. A command is one Query or one Execute.

mod backend;
mod frontend;
mod prepared;
mod sql;
pub(crate) mod startup;

use std::ops::Range;
use std::rc::Rc;

use brownout_policy::fault::ErrorAnswer;
use brownout_policy::findings::{Connection, Protocol};
use prepared::{PreparedStatement, StatementCache};
use sql::{SqlSummary, TransactionBoundary};

use super::capture::CaptureBuffer;
use super::framed::{
    Codec, DEFAULT_ERROR_MESSAGE, Rejection, RequestFrame, ResponseFrame, ResponseRole,
};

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
    /// Before this, the client's messages have no type.
    has_started: bool,
    /// A hash of the user and the database, which are part of every operation.
    login_hash: u64,
    /// What is left of the client's message, and whether that is a command.
    request_tail: (usize, bool),
    statements: StatementCache,
    portals: StatementCache,
    /// What the last Execute runs.
    executed: PreparedStatement,
    is_in_transaction: bool,
    /// Whether the last command began inside a transaction, and what its text holds.
    last: (bool, SqlSummary),
    /// The open transaction is the aborted one that we left for a BEGIN that we failed.
    has_failed_begin: bool,
    /// The server has had extended messages since the last Sync.
    is_unsynced: bool,
    /// Numbers the client's commands, Syncs and ends of COPY.
    clock: u64,
    copy_ended_at: u64,
    /// The server ignores a Sync while it takes COPY data.
    void_syncs: Range<u64>,
    /// An extended message has failed, and the server ignores all until a Sync.
    is_skipping: bool,
    /// What is left of the upstream's message, and what becomes of it.
    response_tail: Option<(usize, MessageTail)>,
}

/// What becomes of the rest of a message: `None` for an aside, and else whether it is omitted and
/// whether it ends its answer.
type MessageTail = Option<(bool, bool)>;

pub(crate) struct ExpectedResponse {
    kind: RequestKind,
    sent_at: u64,
    response: ResponseRewrite,
    /// Some of its answer has come.
    has_begun: bool,
}

/// What the client gets of an answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ResponseRewrite {
    Passed,
    /// Our error, in place of the server's.
    ErrorSwapped,
    /// Our error, in place of the command tag.
    TagSwapped,
    Omitted,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RequestKind {
    /// One byte that says whether encryption starts.
    Encryption,
    Startup,
    Query,
    Execute,
    Sync,
}

impl Codec for Postgres {
    type Expected = ExpectedResponse;
    const FLUSH_REQUEST: &[u8] = b"H\0\0\0\x04";
    const FINDINGS_PROTOCOL: Option<fn(Connection) -> Protocol> = Some(Protocol::Postgres);

    #[inline]
    fn decode_request(
        &mut self,
        input: &[u8],
        is_capturing: bool,
    ) -> RequestFrame<ExpectedResponse> {
        self.read_frontend(input, is_capturing)
    }

    fn capture_request(&mut self, piece: &[u8], capture: &mut CaptureBuffer) {
        if !piece.starts_with(b"E") {
            return capture.add(piece);
        }
        let PreparedStatement { parse, bind, .. } = std::mem::take(&mut self.executed);
        capture.end(parse.is_some() && bind.is_some());
        parse.iter().chain(&bind).for_each(|message: &Rc<[u8]>| capture.add(message));
    }

    fn capture_response(part: &[u8], role: ResponseRole<'_>, capture: &mut CaptureBuffer) {
        match (role, part) {
            (ResponseRole::Error(_) | ResponseRole::Replace, _) => capture.add(b"E\0\0\0\x04"),
            (ResponseRole::Plain, [b'D', ..]) if capture.len() + part.len() > ROW_COPY_BYTES => {}
            (ResponseRole::Plain, _) => capture.add(part),
            _ => {}
        }
    }

    fn login_hash(&self) -> u64 {
        self.login_hash
    }

    #[inline]
    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        next: Option<&mut ExpectedResponse>,
    ) -> ResponseFrame<'a> {
        self.read_backend(input, next)
    }

    fn is_between_messages(&self) -> bool {
        self.response_tail.is_none()
    }

    fn reject(
        &mut self,
        expected: &mut ExpectedResponse,
        error: &ErrorAnswer,
        is_alone: bool,
    ) -> Rejection {
        let (was_in_transaction, summary) = self.last;
        let code = error.code.as_deref().unwrap_or("40001");
        let is_fatal = is_fatal(code);
        let ends = was_in_transaction && summary.boundary == Some(TransactionBoundary::End);
        let begins = !was_in_transaction && summary.boundary == Some(TransactionBoundary::Begin);
        let substitute = match expected.kind {
            _ if is_fatal => None,
            RequestKind::Execute if ends => Some(ROLL_BACK_AND_FAIL),
            RequestKind::Execute if begins => Some(BEGIN_AND_FAIL_EXECUTE),
            RequestKind::Execute => Some(FAIL_EXECUTE),
            _ if ends => Some(ROLL_BACK),
            _ if begins => Some(BEGIN_AND_FAIL_QUERY),
            _ if was_in_transaction || self.is_unsynced || !is_alone => Some(FAIL_QUERY),
            _ => None,
        };
        self.has_failed_begin |= begins;
        expected.response = if substitute == Some(ROLL_BACK) {
            ResponseRewrite::TagSwapped
        } else {
            ResponseRewrite::ErrorSwapped
        };
        let text = error.body.as_deref().unwrap_or(DEFAULT_ERROR_MESSAGE).replace('\0', " ");
        let severity = if is_fatal { "FATAL" } else { "ERROR" };
        let fields = format!("S{severity}\0V{severity}\0C{code}\0M{text}\0\0");
        let ready = if substitute.is_none() && !is_fatal { READY_AND_IDLE } else { &[] };
        let error =
            [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes(), ready].concat();
        Rejection { error, substitute, is_fatal }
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
