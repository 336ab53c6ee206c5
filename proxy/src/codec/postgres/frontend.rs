//! Decodes what a PostgreSQL client sends, and tracks its statements and transaction.

use std::hash::BuildHasher;

use brownout_policy::sql::Dialect;

use super::message::{ENCRYPTED, NOT_POSTGRES, parse_header, split_c_string};
use super::prepared::{PreparedStatement, StatementCache};
use super::state::{ExpectedResponse, RequestKind, ResponseRewrite, SessionState};
use crate::codec::capture::LOGIN_KEY;
use crate::codec::command::{Command, CommandName};
use crate::codec::framed::{MAX_BUFFERED_COMMAND_BYTES, RequestFrame};
use crate::codec::sql::{self, SqlSummary, TransactionBoundary};

const CANCEL_REQUEST: u32 = 80_877_102;
const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const MAX_STARTUP_BYTES: usize = 10_000;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const MESSAGE_TYPES: &[u8] = b"QPBEDCHSFXdcfp";
pub(super) const ROLL_BACK: &[u8] = b"Q\0\0\0\x0dROLLBACK\0";

#[derive(Default)]
pub(super) struct FrontendDecoder {
    /// The startup message has been read. Until then, the client's messages have no type byte.
    has_started: bool,
    /// A hash of the user and the database, which are part of every command's identity.
    pub login_hash: u64,
    /// How many bytes of the current message are still to come.
    remaining_bytes: usize,
    is_reading_command: bool,
    statements: StatementCache,
    portals: StatementCache,
    /// The portal that the last Execute runs.
    pub executed_portal: PreparedStatement,
    /// A transaction was open before the last command.
    pub was_in_transaction: bool,
    /// What the last command's SQL holds.
    pub last_summary: SqlSummary,
    /// The client has sent extended-query messages since its last Sync.
    pub is_unsynced: bool,
}

impl FrontendDecoder {
    #[inline]
    pub fn decode(
        &mut self,
        state: &mut SessionState,
        input: &[u8],
        is_capturing: bool,
    ) -> RequestFrame<ExpectedResponse> {
        if self.remaining_bytes > 0 {
            return self.continue_message(input);
        }
        if !self.has_started {
            return self.read_startup(state, input);
        }
        let Some((kind, full_length)) = parse_header(input) else {
            return RequestFrame::Incomplete;
        };
        let Some(full_length) = full_length.filter(|_| MESSAGE_TYPES.contains(&kind)) else {
            return RequestFrame::Undecodable(NOT_POSTGRES);
        };
        let length = full_length.min(input.len());
        if kind != b'd' && length < full_length.min(MAX_BUFFERED_COMMAND_BYTES) {
            return RequestFrame::Incomplete;
        }
        let (body, is_last) = (&input[5..length], length == full_length);
        if state.has_failed_begin && !self.is_unsynced && self.begins_transaction(kind, body) {
            // The client believes that its last BEGIN did nothing, so we roll back the aborted
            // transaction that it left.
            state.set_in_transaction(false);
            let mut expected = state.expect_response(RequestKind::Query);
            expected.rewrite = ResponseRewrite::Omit;
            return RequestFrame::Insert { bytes: ROLL_BACK, expected };
        }
        self.remaining_bytes = full_length - length;
        self.is_reading_command = matches!(kind, b'Q' | b'E' | b'F');
        self.is_unsynced |= matches!(kind, b'P' | b'B' | b'E' | b'D' | b'C');
        let (summary, kind) = match kind {
            b'Q' => (summarize(split_c_string(body).0), RequestKind::Query),
            b'E' => {
                self.executed_portal = self.portals.get(split_c_string(body).0);
                (self.executed_portal.summary, RequestKind::Execute)
            }
            // A function call gets the same kind of response as a query.
            b'F' => (SqlSummary::default(), RequestKind::Query),
            b'S' if is_last => {
                self.is_unsynced = false;
                return RequestFrame::Sync {
                    length,
                    expected: state.expect_response(RequestKind::Sync),
                };
            }
            b'S' => return RequestFrame::Undecodable(NOT_POSTGRES),
            _ => {
                self.track_message(state, &input[..length], is_last, is_capturing);
                return RequestFrame::Passthrough { length, expected: None };
            }
        };
        let command = self.describe_command(state, summary, kind);
        RequestFrame::Command { length, is_last, command, expected: state.expect_response(kind) }
    }

    #[inline]
    fn continue_message(&mut self, input: &[u8]) -> RequestFrame<ExpectedResponse> {
        let length = self.remaining_bytes.min(input.len());
        self.remaining_bytes -= length;
        if self.is_reading_command {
            RequestFrame::Continuation { length, is_last: self.remaining_bytes == 0 }
        } else {
            RequestFrame::Passthrough { length, expected: None }
        }
    }

    /// Whether this is a Query, Parse or Bind for SQL that starts with BEGIN.
    fn begins_transaction(&mut self, kind: u8, body: &[u8]) -> bool {
        let (first, rest) = split_c_string(body);
        let summary = match kind {
            b'Q' => summarize(first),
            b'P' => summarize(split_c_string(rest).0),
            b'B' => self.statements.get(split_c_string(rest).0).summary,
            _ => return false,
        };
        summary.starts_with_begin
    }

    fn read_startup(
        &mut self,
        state: &mut SessionState,
        input: &[u8],
    ) -> RequestFrame<ExpectedResponse> {
        match input[0] {
            0 => {}
            TLS_HANDSHAKE_RECORD => return RequestFrame::Undecodable(ENCRYPTED),
            _ => return RequestFrame::Undecodable(NOT_POSTGRES),
        }
        let Some([a, b, c, d, code @ ..]) = input.first_chunk::<8>().copied() else {
            return RequestFrame::Incomplete;
        };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        let kind = match u32::from_be_bytes(code) {
            _ if !(8..=MAX_STARTUP_BYTES).contains(&length) => {
                return RequestFrame::Undecodable(NOT_POSTGRES);
            }
            CANCEL_REQUEST => None,
            SSL_REQUEST | GSS_REQUEST => Some(RequestKind::Encryption),
            version if version >> 16 == 3 => Some(RequestKind::Startup),
            _ => return RequestFrame::Undecodable(NOT_POSTGRES),
        };
        if input.len() < length {
            return RequestFrame::Incomplete;
        }
        self.has_started = kind == Some(RequestKind::Startup);
        let words: Vec<_> = input[8..length].split(|byte| *byte == 0).collect();
        let value =
            |key: &[u8]| words.chunks_exact(2).find(|pair| pair[0] == key).map(|pair| pair[1]);
        self.login_hash = LOGIN_KEY.hash_one((value(b"user"), value(b"database")));
        RequestFrame::Passthrough { length, expected: kind.map(|kind| state.expect_response(kind)) }
    }

    /// Tracks the effect of a message whose response we do not wait for, such as Parse or Bind.
    #[inline]
    fn track_message(
        &mut self,
        state: &mut SessionState,
        message: &[u8],
        is_whole: bool,
        is_capturing: bool,
    ) {
        let [kind, _, _, _, _, body @ ..] = message else { return };
        match (kind, body) {
            (b'P', _) => {
                let (name, rest) = split_c_string(body);
                // A named statement may be executed during a later run, so its Parse is always
                // kept.
                let parse =
                    (is_whole && (is_capturing || !name.is_empty())).then(|| message.into());
                let summary = summarize(split_c_string(rest).0);
                self.statements.insert(name, PreparedStatement { summary, parse, bind: None });
            }
            (b'B', _) => {
                let (portal, rest) = split_c_string(body);
                let statement = self.statements.get(split_c_string(rest).0);
                let bind = (is_whole && is_capturing).then(|| message.into());
                self.portals.insert(portal, PreparedStatement { bind, ..statement });
            }
            (b'C', [b'S', name @ ..]) => self.statements.remove(split_c_string(name).0),
            (b'C', [_, name @ ..]) => self.portals.remove(split_c_string(name).0),
            (b'c' | b'f', _) => state.end_copy(),
            _ => {}
        }
    }

    #[inline]
    fn describe_command(
        &mut self,
        state: &mut SessionState,
        summary: SqlSummary,
        kind: RequestKind,
    ) -> Command {
        let was_in_transaction = state.is_in_transaction;
        self.was_in_transaction = was_in_transaction;
        self.last_summary = summary;
        if let Some(boundary) = summary.boundary {
            state.set_in_transaction(boundary == TransactionBoundary::Begin);
        }
        Command {
            statements: summary.statements,
            is_in_transaction: was_in_transaction,
            may_join_transaction: true,
            awaits_sync: kind == RequestKind::Execute
                && !was_in_transaction
                && summary.boundary.is_none(),
            is_response_needed: true,
            ..Command::named(CommandName::new(summary.name.unwrap_or_default().as_bytes()))
        }
    }
}

#[inline]
fn summarize(text: &[u8]) -> SqlSummary {
    sql::summarize(text, Dialect::Postgres)
}
