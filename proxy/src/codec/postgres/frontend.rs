//! Reading what a PostgreSQL client sends.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::prepared::PreparedStatement;
use super::sql::{SqlSummary, TransactionBoundary, summarize};
use super::{
    ExpectedResponse, NOT_POSTGRES, Postgres, ROLL_BACK, RequestKind, ResponseRewrite, header,
    string,
};
use crate::codec::framed::{Command, CommandName, MAX_BUFFERED_COMMAND_BYTES, RequestFrame};

const CANCEL_REQUEST: u32 = 80_877_102;
const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const MAX_STARTUP_BYTES: usize = 10_000;
pub(super) const ENCRYPTED: &str =
    "it is encrypted end to end; give the proxy a certificate with `tls`";

/// A connection can outlive a run and its key, so its login is hashed with the process's.
static LOGIN_KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

impl Postgres {
    #[inline]
    pub(super) fn read_frontend(
        &mut self,
        input: &[u8],
        is_capturing: bool,
    ) -> RequestFrame<ExpectedResponse> {
        if let (left @ 1.., is_command) = self.request_tail {
            let length = left.min(input.len());
            self.request_tail.0 -= length;
            return if is_command {
                RequestFrame::Continuation { length, is_last: length == left }
            } else {
                RequestFrame::Passthrough { length, expected: None }
            };
        }
        if !self.has_started {
            return self.read_startup(input);
        }
        let Some((kind, whole)) = header(input) else { return RequestFrame::Incomplete };
        let Some(whole) = whole.filter(|_| b"QPBEDCHSFXdcfp".contains(&kind)) else {
            return RequestFrame::Undecodable(NOT_POSTGRES);
        };
        let length = whole.min(input.len());
        if kind != b'd' && length < whole.min(MAX_BUFFERED_COMMAND_BYTES) {
            return RequestFrame::Incomplete;
        }
        let (body, is_last) = (&input[5..length], length == whole);
        if self.has_failed_begin && !self.is_unsynced && self.begins_transaction(kind, body) {
            // The client takes its last BEGIN for undone, so the aborted transaction has to go.
            (self.has_failed_begin, self.is_in_transaction) = (false, false);
            let expected = ExpectedResponse {
                response: ResponseRewrite::Omitted,
                ..self.expected(RequestKind::Query)
            };
            return RequestFrame::Insert { bytes: ROLL_BACK, expected };
        }
        self.request_tail = (whole - length, matches!(kind, b'Q' | b'E' | b'F'));
        self.is_unsynced |= matches!(kind, b'P' | b'B' | b'E' | b'D' | b'C');
        let (summary, kind) = match kind {
            b'Q' => (summarize(string(body).0), RequestKind::Query),
            b'E' => {
                self.executed = self.portals.get(string(body).0);
                (self.executed.summary, RequestKind::Execute)
            }
            // A function call is answered as a query is.
            b'F' => (SqlSummary::default(), RequestKind::Query),
            b'S' if is_last => {
                self.is_unsynced = false;
                return RequestFrame::Sync { length, expected: self.expected(RequestKind::Sync) };
            }
            b'S' => return RequestFrame::Undecodable(NOT_POSTGRES),
            _ => {
                self.note(&input[..length], is_last, is_capturing);
                return RequestFrame::Passthrough { length, expected: None };
            }
        };
        let command = self.command(summary, kind);
        RequestFrame::Command { length, is_last, command, expected: self.expected(kind) }
    }

    /// Whether this message is the first that a BEGIN needs.
    fn begins_transaction(&mut self, kind: u8, body: &[u8]) -> bool {
        let (first, rest) = string(body);
        let summary = match kind {
            b'Q' => summarize(first),
            b'P' => summarize(string(rest).0),
            b'B' => self.statements.get(string(rest).0).summary,
            _ => return false,
        };
        summary.starts_with_begin
    }

    fn read_startup(&mut self, input: &[u8]) -> RequestFrame<ExpectedResponse> {
        if input[0] != 0 {
            return RequestFrame::Undecodable(if input[0] == 0x16 {
                ENCRYPTED
            } else {
                NOT_POSTGRES
            });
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
        RequestFrame::Passthrough { length, expected: kind.map(|kind| self.expected(kind)) }
    }

    /// Follows a message that gets no answer of its own worth waiting for.
    #[inline]
    fn note(&mut self, message: &[u8], is_whole: bool, is_capturing: bool) {
        let [kind, _, _, _, _, body @ ..] = message else { return };
        match (kind, body) {
            (b'P', _) => {
                let (name, rest) = string(body);
                // A named statement may be used in a run that has yet to begin.
                let parse =
                    (is_whole && (is_capturing || !name.is_empty())).then(|| message.into());
                let summary = summarize(string(rest).0);
                self.statements.insert(name, PreparedStatement { summary, parse, bind: None });
            }
            (b'B', _) => {
                let (portal, rest) = string(body);
                let statement = self.statements.get(string(rest).0);
                let bind = (is_whole && is_capturing).then(|| message.into());
                self.portals.insert(portal, PreparedStatement { bind, ..statement });
            }
            (b'C', [b'S', name @ ..]) => self.statements.remove(string(name).0),
            (b'C', [_, name @ ..]) => self.portals.remove(string(name).0),
            (b'c' | b'f', _) => {
                self.clock += 1;
                self.copy_ended_at = self.clock;
                self.void_syncs.end = self.void_syncs.end.min(self.clock);
            }
            _ => {}
        }
    }

    #[inline]
    fn command(&mut self, summary: SqlSummary, kind: RequestKind) -> Command {
        let was_in_transaction = self.is_in_transaction;
        self.last = (was_in_transaction, summary);
        if let Some(boundary) = summary.boundary {
            self.is_in_transaction = boundary == TransactionBoundary::Begin;
            self.has_failed_begin &= self.is_in_transaction;
        }
        Command {
            name: CommandName::new(summary.name.unwrap_or_default().as_bytes()),
            alias: None,
            statements: summary.statements,
            is_in_transaction: was_in_transaction,
            may_join_transaction: true,
            awaits_sync: kind == RequestKind::Execute
                && !was_in_transaction
                && summary.boundary.is_none(),
            is_response_needed: true,
            is_timed: true,
            is_setup: false,
        }
    }

    #[inline]
    fn expected(&mut self, kind: RequestKind) -> ExpectedResponse {
        self.clock += 1;
        ExpectedResponse {
            kind,
            sent_at: self.clock,
            response: ResponseRewrite::Passed,
            has_begun: false,
        }
    }
}
