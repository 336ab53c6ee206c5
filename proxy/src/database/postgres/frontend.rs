//! Reading what a PostgreSQL client sends.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::prepared::Statement;
use super::sql::{Boundary, Summary, summarize};
use super::{Answer, Expect, Kind, NOT_POSTGRES, Postgres, ROLL_BACK, header, string};
use crate::database::dialect::{Command, Name, Sent, WHOLE_BYTES};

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
    pub(super) fn read_frontend(&mut self, input: &[u8], is_noting: bool) -> Sent<Expect> {
        if let (left @ 1.., is_command) = self.sending {
            let length = left.min(input.len());
            self.sending.0 -= length;
            return if is_command {
                Sent::Rest { length, is_last: length == left }
            } else {
                Sent::Aside { length, expect: None }
            };
        }
        if !self.has_started {
            return self.read_startup(input);
        }
        let Some((kind, whole)) = header(input) else { return Sent::Incomplete };
        let Some(whole) = whole.filter(|_| b"QPBEDCHSFXdcfp".contains(&kind)) else {
            return Sent::Unfollowable(NOT_POSTGRES);
        };
        let length = whole.min(input.len());
        if kind != b'd' && length < whole.min(WHOLE_BYTES) {
            return Sent::Incomplete;
        }
        let (body, is_last) = (&input[5..length], length == whole);
        if self.has_failed_begin && !self.is_unsynced && self.begins_transaction(kind, body) {
            // The caller takes its last BEGIN for undone, so the aborted transaction has to go.
            (self.has_failed_begin, self.is_in_transaction) = (false, false);
            let expect = Expect { answer: Answer::Omitted, ..self.expect(Kind::Query) };
            return Sent::Insert { bytes: ROLL_BACK, expect };
        }
        self.sending = (whole - length, matches!(kind, b'Q' | b'E' | b'F'));
        self.is_unsynced |= matches!(kind, b'P' | b'B' | b'E' | b'D' | b'C');
        let (summary, kind) = match kind {
            b'Q' => (summarize(string(body).0), Kind::Query),
            b'E' => {
                self.executed = self.portals.get(string(body).0);
                (self.executed.summary, Kind::Execute)
            }
            // A function call is answered as a query is.
            b'F' => (Summary::default(), Kind::Query),
            b'S' if is_last => {
                self.is_unsynced = false;
                return Sent::Sync { length, expect: self.expect(Kind::Sync) };
            }
            b'S' => return Sent::Unfollowable(NOT_POSTGRES),
            _ => {
                self.note(&input[..length], is_last, is_noting);
                return Sent::Aside { length, expect: None };
            }
        };
        let command = self.command(summary, kind);
        Sent::Command { length, is_last, command, expect: self.expect(kind) }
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

    fn read_startup(&mut self, input: &[u8]) -> Sent<Expect> {
        if input[0] != 0 {
            return Sent::Unfollowable(if input[0] == 0x16 { ENCRYPTED } else { NOT_POSTGRES });
        }
        let Some([a, b, c, d, code @ ..]) = input.first_chunk::<8>().copied() else {
            return Sent::Incomplete;
        };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        let kind = match u32::from_be_bytes(code) {
            _ if !(8..=MAX_STARTUP_BYTES).contains(&length) => {
                return Sent::Unfollowable(NOT_POSTGRES);
            }
            CANCEL_REQUEST => None,
            SSL_REQUEST | GSS_REQUEST => Some(Kind::Encryption),
            version if version >> 16 == 3 => Some(Kind::Startup),
            _ => return Sent::Unfollowable(NOT_POSTGRES),
        };
        if input.len() < length {
            return Sent::Incomplete;
        }
        self.has_started = kind == Some(Kind::Startup);
        let words: Vec<_> = input[8..length].split(|byte| *byte == 0).collect();
        let value =
            |key: &[u8]| words.chunks_exact(2).find(|pair| pair[0] == key).map(|pair| pair[1]);
        self.login = LOGIN_KEY.hash_one((value(b"user"), value(b"database")));
        Sent::Aside { length, expect: kind.map(|kind| self.expect(kind)) }
    }

    /// Follows a message that gets no answer of its own worth waiting for.
    #[inline]
    fn note(&mut self, message: &[u8], is_whole: bool, is_noting: bool) {
        let [kind, _, _, _, _, body @ ..] = message else { return };
        match (kind, body) {
            (b'P', _) => {
                let (name, rest) = string(body);
                // A named statement may be used in a run that has yet to begin.
                let parse = (is_whole && (is_noting || !name.is_empty())).then(|| message.into());
                let summary = summarize(string(rest).0);
                self.statements.insert(name, Statement { summary, parse, bind: None });
            }
            (b'B', _) => {
                let (portal, rest) = string(body);
                let statement = self.statements.get(string(rest).0);
                let bind = (is_whole && is_noting).then(|| message.into());
                self.portals.insert(portal, Statement { bind, ..statement });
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
    fn command(&mut self, summary: Summary, kind: Kind) -> Command {
        let was_in_transaction = self.is_in_transaction;
        self.last = (was_in_transaction, summary);
        if let Some(boundary) = summary.boundary {
            self.is_in_transaction = boundary == Boundary::Begin;
            self.has_failed_begin &= self.is_in_transaction;
        }
        Command {
            name: Name::new(summary.name.unwrap_or_default().as_bytes()),
            alias: None,
            statements: summary.statements,
            is_in_transaction: was_in_transaction,
            may_join_transaction: true,
            awaits_sync: kind == Kind::Execute && !was_in_transaction && summary.boundary.is_none(),
            is_answer_telling: true,
            is_timed: true,
            is_setup: false,
        }
    }

    #[inline]
    fn expect(&mut self, kind: Kind) -> Expect {
        self.clock += 1;
        Expect { kind, sent_at: self.clock, answer: Answer::Passed, has_begun: false }
    }
}
