//! The protocol of MySQL and MariaDB. A command is one query, or one execution of a prepared statement.
//!
//! The relay carries the login, which may start TLS. The codec is then shown the client's login
//! request and the server's OK.

pub(crate) mod login;
pub(crate) mod packet;
mod requests;
mod responses;
mod state;
mod statements;

use brownout_policy::fault::ErrorResponse;
use brownout_policy::findings::{Connection, Protocol};
use brownout_policy::sql::{self, Dialect};
use brownout_policy::wire::mysql::DEADLOCK;
use login::QUERY_ATTRIBUTES;
use packet::{encode_packet, error_payload};
use requests::{QUERY, RESET_STATEMENT, RequestDecoder};
use responses::ResponseDecoder;
use state::{ExpectedResponse, NextPacket, SessionState};

use super::capture::CaptureBuffer;
use super::framed::{
    Codec, DEFAULT_ERROR_MESSAGE, Rejection, RequestFrame, ResponseFrame, ResponseRole,
};
use super::sql::TransactionBoundary;

/// The plain form would obey `completion_type`, which can start a new transaction or disconnect.
const ROLL_BACK: &[u8] = b"ROLLBACK AND NO CHAIN NO RELEASE";
/// A query with no attributes, in one set.
const NO_ATTRIBUTES: &[u8] = &[0, 1];
/// The lock table is full, which also ends the transaction.
const LOCK_TABLE_FULL: u16 = 1206;
/// Clients take no longer message.
const MAX_MESSAGE_BYTES: usize = 511;

/// The codec of one MySQL connection.
#[derive(Default)]
pub(crate) struct Mysql {
    state: SessionState,
    requests: RequestDecoder,
    responses: ResponseDecoder,
}

impl Codec for Mysql {
    type Expected = ExpectedResponse;
    const FINDINGS_PROTOCOL: Option<fn(Connection) -> Protocol> = Some(Protocol::Mysql);

    #[inline]
    fn decode_request(
        &mut self,
        input: &[u8],
        is_capturing: bool,
    ) -> RequestFrame<ExpectedResponse> {
        self.requests.decode(&mut self.state, input, is_capturing)
    }

    #[inline]
    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        expected: Option<&mut ExpectedResponse>,
    ) -> ResponseFrame<'a> {
        self.responses.decode(&mut self.state, input, expected)
    }

    #[inline]
    fn take_rewritten(&mut self) -> Option<Vec<u8>> {
        self.requests.rewritten.take()
    }

    fn is_between_messages(&self) -> bool {
        self.responses.is_between_packets()
    }

    fn has_target(&self, frame: &[u8], target: &str) -> bool {
        self.requests.text(frame).is_some_and(|text| sql::has_target(text, Dialect::Mysql, target))
    }

    fn capture_request(&mut self, _: &[u8], capture: &mut CaptureBuffer) {
        self.requests.items.move_to(capture);
    }

    fn capture_response(&mut self, _: &[u8], _: ResponseRole<'_>, capture: &mut CaptureBuffer) {
        self.responses.items.move_to(capture);
    }

    fn login_hash(&self) -> u64 {
        self.requests.login_hash()
    }

    fn reject(
        &mut self,
        expected: &mut ExpectedResponse,
        error: &ErrorResponse,
        _: bool,
    ) -> Rejection {
        let number = error.code.as_deref().and_then(|code| code.parse().ok()).unwrap_or(DEADLOCK);
        let (last, mut substitutes) = (&self.requests.last, Vec::new());
        if let Some(execution) = last.execution {
            if let Some(statement) = self.state.statements.get(execution.statement) {
                statement.are_types_unsent = execution.has_types;
            }
            // The server would otherwise add the next execution's long data to this one's.
            if execution.has_long_data {
                substitutes
                    .push([&[RESET_STATEMENT][..], &execution.statement.to_le_bytes()].concat());
            }
        }
        let ends_transaction =
            last.summary.commits || last.summary.boundary == Some(TransactionBoundary::End);
        // Any other error undoes only its own statement, which the server has not seen.
        if matches!(number, DEADLOCK | LOCK_TABLE_FULL) || ends_transaction {
            let attributes =
                if self.state.has_capability(QUERY_ATTRIBUTES) { NO_ATTRIBUTES } else { &[] };
            substitutes.push([&[QUERY], attributes, ROLL_BACK].concat());
        }
        match substitutes.len().checked_sub(1) {
            Some(omitted) => expected.next = NextPacket::Substitute { omitted: omitted as u8 },
            None => {
                self.state.unanswered_requests = self.state.unanswered_requests.saturating_sub(1)
            }
        }
        expected.is_captured = false;
        let (sqlstate, usual_message) = describe_error(number);
        let default_message = format!("{usual_message}{DEFAULT_ERROR_MESSAGE}");
        let message = error.body.as_deref().unwrap_or(&default_message);
        let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        let sequence = self.requests.scanner.sequence.wrapping_add(1);
        let substitute: Vec<u8> =
            substitutes.iter().flat_map(|payload| encode_packet(0, payload)).collect();
        Rejection {
            error: encode_packet(sequence, &error_payload(number, sqlstate, message)),
            substitute: Some(substitute).filter(|bytes| !bytes.is_empty()),
            is_fatal: is_fatal(number),
        }
    }
}

/// An error's SQLSTATE, and the start of its message. Some frameworks know an error by those words.
fn describe_error(number: u16) -> (&'static str, &'static str) {
    match number {
        DEADLOCK => {
            ("40001", "Deadlock found when trying to get lock; try restarting transaction; ")
        }
        1205 => ("HY000", "Lock wait timeout exceeded; try restarting transaction; "),
        1040 => ("08004", "Too many connections; "),
        1062 | 1451 | 1452 => ("23000", ""),
        1317 | 1927 | 1969 => ("70100", ""),
        1792 => ("25006", ""),
        1047 | 1053 | 1152..=1161 => ("08S01", ""),
        _ => ("HY000", ""),
    }
}

/// Whether a server reports this error only as it closes the connection: too many connections, a
/// shutdown, a failure of the network, a killed connection or an idle one.
fn is_fatal(number: u16) -> bool {
    matches!(number, 1040 | 1053 | 1152..=1161 | 1927 | 4031)
}
