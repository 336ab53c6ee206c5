//! Reading what a PostgreSQL client sends.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::sync::LazyLock;

use brownout_policy::findings::Nature;

use super::sql::{Boundary, summarize};
use super::{Expect, Kind, NOT_POSTGRES, Postgres, Statement, header, string};
use crate::database::dialect::{Command, Name, Sent, WHOLE_BYTES, Work};
use crate::notebook::Digest;

const CANCEL_REQUEST: u32 = 80_877_102;
const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const MAX_STARTUP_BYTES: usize = 10_000;
pub(super) const ENCRYPTED: &str = "it is encrypted end to end; connect with sslmode=disable";

/// A named statement can outlive a run and its key, so its text is hashed with the process's.
static TEXT_KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

impl Postgres {
    #[inline]
    pub(super) fn read_frontend(&mut self, input: &[u8], digest: Option<&Digest>) -> Sent<Expect> {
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
        let digest = digest.filter(|_| is_last);
        self.sending = (whole - length, matches!(kind, b'Q' | b'E' | b'F'));
        self.is_unsynced |= matches!(kind, b'P' | b'B' | b'E' | b'D' | b'C');
        let (statement, kind) = match kind {
            b'Q' => {
                let (text, _) = string(body);
                (
                    Statement {
                        summary: summarize(text),
                        hash: digest.map(|digest| digest.of(text, &self.login.to_le_bytes())),
                    },
                    Kind::Query,
                )
            }
            b'E' => (self.portals.get(string(body).0), Kind::Execute),
            // A function call is answered as a query is.
            b'F' => (Statement::default(), Kind::Query),
            b'S' => {
                self.is_unsynced = false;
                return Sent::Aside { length, expect: Some(self.expect(Kind::Sync)) };
            }
            _ => {
                self.note(kind, body, is_last, digest);
                return Sent::Aside { length, expect: None };
            }
        };
        Sent::Command {
            length,
            is_last,
            command: self.command(statement, digest),
            expect: Expect {
                is_write: statement.summary.work.nature == Nature::Write,
                ..self.expect(kind)
            },
        }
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
        self.login = TEXT_KEY.hash_one((value(b"user"), value(b"database")));
        Sent::Aside { length, expect: kind.map(|kind| self.expect(kind)) }
    }

    /// Follows a message that gets no answer of its own worth waiting for.
    #[inline]
    fn note(&mut self, kind: u8, body: &[u8], is_whole: bool, digest: Option<&Digest>) {
        match (kind, body) {
            (b'P', _) => {
                let (name, rest) = string(body);
                let is_needed = is_whole && (digest.is_some() || !name.is_empty());
                let hash = is_needed
                    .then(|| TEXT_KEY.hash_one((self.login, rest)))
                    .and_then(NonZeroU64::new);
                self.statements
                    .insert(name, Statement { summary: summarize(string(rest).0), hash });
            }
            (b'B', _) => {
                let (portal, rest) = string(body);
                let (name, parameters) = string(rest);
                let Statement { summary, hash } = self.statements.get(name);
                let hash = digest
                    .zip(hash)
                    .map(|(digest, text)| digest.of(&text.get().to_le_bytes(), parameters));
                self.portals.insert(portal, Statement { summary, hash });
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

    /// A transaction's work is done by its COMMIT, so that is what stands for all of it.
    #[inline]
    fn command(
        &mut self,
        Statement { summary, hash }: Statement,
        digest: Option<&Digest>,
    ) -> Command {
        let own = Work { operation: hash.filter(|_| !summary.copies), ..summary.work };
        // Savepoints are not followed, so none of the earlier writes is known to stand.
        let earlier = self
            .transaction
            .map(|earlier| if summary.undoes { earlier.uncommitted() } else { earlier });
        let so_far = earlier.map_or(own, |earlier| earlier.then(own, digest));
        let was_in_transaction = self.transaction.is_some();
        self.last = (was_in_transaction, summary.boundary == Some(Boundary::End));
        self.transaction = match summary.boundary {
            Some(Boundary::Begin) => Some(if summary.commits { own.uncommitted() } else { so_far }),
            Some(Boundary::End) => None,
            None => self.transaction.map(|_| so_far),
        };
        let is_durable = summary.commits || (!was_in_transaction && summary.boundary.is_none());
        Command {
            name: Name::new(summary.name.unwrap_or_default().as_bytes()),
            alias: None,
            statements: summary.statements,
            work: if is_durable { so_far } else { own.uncommitted() },
            is_timed: true,
            is_setup: false,
        }
    }

    #[inline]
    fn expect(&mut self, kind: Kind) -> Expect {
        self.clock += 1;
        Expect { kind, sent_at: self.clock, is_stand_in: false, is_write: false, has_begun: false }
    }
}
