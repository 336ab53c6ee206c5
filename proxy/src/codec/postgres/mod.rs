//! PostgreSQL's protocol, version 3. A command is one Query or one Execute.

mod backend;
mod frontend;
mod message;
mod prepared;
pub(crate) mod startup;
mod state;

use backend::BackendDecoder;
use brownout_policy::fault::ErrorResponse;
use brownout_policy::findings::{Connection, Protocol};
use brownout_policy::sql::{self, Dialect};
use frontend::{FrontendDecoder, ROLL_BACK};
use message::split_c_string;
use prepared::PreparedStatement;
use state::{ExpectedResponse, RequestKind, ResponseRewrite, SessionState};

use super::capture::CaptureBuffer;
use super::framed::{
    Codec, DEFAULT_ERROR_MESSAGE, Rejection, RequestFrame, ResponseFrame, ResponseRole,
};
use super::sql::TransactionBoundary;

/// These substitutes fail on the server, which then aborts its transaction and skips to the next
/// Sync, as it does after a real error. A failed COMMIT ends its transaction, so its substitute
/// rolls back.
const FAIL_QUERY: &[u8] = b"Q\0\0\0\x1cbrownout_injected_error\0";
const FAIL_EXECUTE: &[u8] = b"E\0\0\0\x20brownout_injected_error\0\0\0\0\0";
const ROLL_BACK_AND_FAIL: &[u8] =
    b"Q\0\0\0\x0dROLLBACK\0E\0\0\0\x20brownout_injected_error\0\0\0\0\0";
/// A failed BEGIN leaves an aborted transaction, so that no command pipelined behind it commits
/// alone.
const BEGIN_AND_FAIL_QUERY: &[u8] = b"Q\0\0\0\x2aBEGIN; SELECT brownout_injected_error\0";
const BEGIN_AND_FAIL_EXECUTE: &[u8] =
    b"Q\0\0\0\x0aBEGIN\0E\0\0\0\x20brownout_injected_error\0\0\0\0\0";
const READY_AND_IDLE: &[u8] = b"Z\0\0\0\x05I";

/// Rows are captured for the findings only while the captured response stays within this size.
const MAX_CAPTURED_ROW_BYTES: usize = 4 << 10;

/// The codec of one PostgreSQL connection.
#[derive(Default)]
pub(crate) struct Postgres {
    state: SessionState,
    frontend: FrontendDecoder,
    backend: BackendDecoder,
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
        self.frontend.decode(&mut self.state, input, is_capturing)
    }

    fn has_target(&self, frame: &[u8], target: &str) -> bool {
        let text = match (frame, self.frontend.executed_portal.parse.as_deref()) {
            ([b'Q', _, _, _, _, text @ ..], _) => text,
            ([b'E', ..], Some([_, _, _, _, _, parse @ ..])) => split_c_string(parse).1,
            _ => return false,
        };
        sql::has_target(split_c_string(text).0, Dialect::Postgres, target)
    }

    fn capture_request(&mut self, frame: &[u8], capture: &mut CaptureBuffer) {
        if !frame.starts_with(b"E") {
            return capture.add(frame);
        }
        let PreparedStatement { parse, bind, .. } =
            std::mem::take(&mut self.frontend.executed_portal);
        capture.end(parse.is_some() && bind.is_some());
        for message in parse.iter().chain(&bind) {
            capture.add(message);
        }
    }

    fn capture_response(
        &mut self,
        frame: &[u8],
        role: ResponseRole<'_>,
        capture: &mut CaptureBuffer,
    ) {
        match (role, frame) {
            (ResponseRole::Error(_) | ResponseRole::Replace, _) => capture.add(b"E\0\0\0\x04"),
            (ResponseRole::Plain, [b'D', ..])
                if capture.len() + frame.len() > MAX_CAPTURED_ROW_BYTES => {}
            (ResponseRole::Plain, _) => capture.add(frame),
            _ => {}
        }
    }

    fn login_hash(&self) -> u64 {
        self.frontend.login_hash
    }

    #[inline]
    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        expected: Option<&mut ExpectedResponse>,
    ) -> ResponseFrame<'a> {
        self.backend.decode(&mut self.state, input, expected)
    }

    fn is_between_messages(&self) -> bool {
        self.backend.is_between_messages()
    }

    fn reject(
        &mut self,
        expected: &mut ExpectedResponse,
        error: &ErrorResponse,
        is_alone: bool,
    ) -> Rejection {
        let FrontendDecoder { was_in_transaction, last_summary: summary, is_unsynced, .. } =
            self.frontend;
        let code = error.code.as_deref().unwrap_or("40001");
        let is_fatal = is_fatal(code);
        let ends_transaction =
            was_in_transaction && summary.boundary == Some(TransactionBoundary::End);
        let begins_transaction =
            !was_in_transaction && summary.boundary == Some(TransactionBoundary::Begin);
        let substitute = match expected.kind {
            _ if is_fatal => None,
            RequestKind::Execute if ends_transaction => Some(ROLL_BACK_AND_FAIL),
            RequestKind::Execute if begins_transaction => Some(BEGIN_AND_FAIL_EXECUTE),
            RequestKind::Execute => Some(FAIL_EXECUTE),
            _ if ends_transaction => Some(ROLL_BACK),
            _ if begins_transaction => Some(BEGIN_AND_FAIL_QUERY),
            _ if was_in_transaction || is_unsynced || !is_alone => Some(FAIL_QUERY),
            _ => None,
        };
        self.state.has_failed_begin |= begins_transaction;
        expected.rewrite = if substitute == Some(ROLL_BACK) {
            ResponseRewrite::ReplaceTag
        } else {
            ResponseRewrite::ReplaceError
        };
        let trailer = if substitute.is_none() && !is_fatal { READY_AND_IDLE } else { &[] };
        let text = error.body.as_deref().unwrap_or(DEFAULT_ERROR_MESSAGE);
        let error = encode_error(code, text, is_fatal, trailer);
        Rejection { error, substitute: substitute.map(Vec::from), is_fatal }
    }
}

/// Encodes an ErrorResponse, followed by the messages in `trailer`.
fn encode_error(code: &str, text: &str, is_fatal: bool, trailer: &[u8]) -> Vec<u8> {
    let text = text.replace('\0', " ");
    let severity = if is_fatal { "FATAL" } else { "ERROR" };
    let fields = format!("S{severity}\0V{severity}\0C{code}\0M{text}\0\0");
    let length = (fields.len() as u32 + 4).to_be_bytes();
    [b"E", &length[..], fields.as_bytes(), trailer].concat()
}

/// Whether a server reports this SQLSTATE only as it ends the session: a shutdown, a session's
/// timeout, a failed connection or login, or too many connections.
fn is_fatal(code: &str) -> bool {
    ["57P", "08", "28"].iter().any(|class| code.starts_with(class))
        || matches!(code, "25P03" | "25P04" | "53300")
}

#[cfg(test)]
mod tests {
    use super::message::{parse_header, split_c_string};
    use super::*;

    #[test]
    fn every_substitute_consists_of_whole_messages() {
        for mut bytes in [
            FAIL_QUERY,
            ROLL_BACK,
            FAIL_EXECUTE,
            ROLL_BACK_AND_FAIL,
            BEGIN_AND_FAIL_QUERY,
            BEGIN_AND_FAIL_EXECUTE,
        ] {
            while !bytes.is_empty() {
                let (kind, length) = parse_header(bytes).unwrap();
                let message;
                (message, bytes) = bytes.split_at(length.unwrap());
                assert_eq!(split_c_string(&message[5..]).1.len(), if kind == b'E' { 4 } else { 0 });
                assert_eq!(message.last(), Some(&0));
            }
        }
    }
}
