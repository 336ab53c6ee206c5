//! Reading what a PostgreSQL server sends, and telling whose answer it is.

use super::frontend::ENCRYPTED;
use super::{Answer, Expect, Kind, NOT_POSTGRES, Postgres, header};
use crate::database::dialect::{Heard, Role};

/// An error's code is among its first fields, so a longer one need not be read whole.
const HEAD_BYTES: usize = 1024;

/// What becomes of the rest of a message: `None` for an aside, and else whether it is omitted and
/// whether it ends its answer.
pub(super) type Rest = Option<(bool, bool)>;

impl Postgres {
    #[inline]
    pub(super) fn read_backend<'a>(
        &mut self,
        input: &'a [u8],
        next: Option<&mut Expect>,
    ) -> Heard<'a> {
        if let Some((left, rest)) = self.hearing {
            let length = left.min(input.len());
            self.hearing = (length < left).then_some((left - length, rest));
            return rest.map_or(Heard::Aside { length }, |(is_omitted, ends)| Heard::Part {
                length,
                role: if is_omitted { Role::Omit } else { Role::Bulk },
                is_last: ends && length == left,
            });
        }
        match (next.as_ref().map(|next| (next.kind, next.sent_at)), input[0]) {
            (Some((Kind::Encryption, _)), b'N') => {
                return Heard::Part { length: 1, role: Role::Plain, is_last: true };
            }
            (Some((Kind::Encryption, _)), b'S' | b'G') => return Heard::Unfollowable(ENCRYPTED),
            (Some((Kind::Sync, sent_at)), _) if self.void_syncs.contains(&sent_at) => {
                return Heard::Skip;
            }
            (Some((Kind::Query | Kind::Execute, _)), _) if self.is_skipping => return Heard::Skip,
            (_, b'W') => return Heard::Unfollowable("it streams replication"),
            (_, kind) if !b"123ACDEGHIKNRSTVZcdnstv".contains(&kind) => {
                return Heard::Unfollowable(NOT_POSTGRES);
            }
            _ => {}
        }
        let Some((kind, whole)) = header(input) else { return Heard::Incomplete };
        let Some(whole) = whole else { return Heard::Unfollowable(NOT_POSTGRES) };
        let length = whole.min(input.len());
        if matches!(kind, b'C' | b'E' | b'Z') && length < whole.min(HEAD_BYTES) {
            return Heard::Incomplete;
        }
        let is_refusal = kind == b'E'
            && next
                .as_ref()
                .is_some_and(|next| matches!(next.kind, Kind::Encryption | Kind::Startup));
        let part = self.attribute(kind, &input[5..length], next);
        if length < whole {
            self.hearing = Some((
                whole - length,
                part.map(|(role, ends)| (matches!(role, Role::Omit | Role::Swap), ends)),
            ));
        }
        match part {
            Some((Role::Plain, _)) if length < whole => {
                Heard::Part { length, role: Role::Bulk, is_last: false }
            }
            Some((role, ends)) => Heard::Part { length, role, is_last: ends && length == whole },
            None if is_refusal => Heard::Refused { length },
            None => Heard::Aside { length },
        }
    }

    /// The message's role in the next answer, and whether it ends that. `None` for an aside.
    #[inline]
    fn attribute<'a>(
        &mut self,
        kind: u8,
        body: &'a [u8],
        next: Option<&mut Expect>,
    ) -> Option<(Role<'a>, bool)> {
        let asked = next.as_ref().map(|next| next.kind);
        match kind {
            b'E' => {
                self.is_skipping |= asked != Some(Kind::Query);
                self.void_syncs.end = self.void_syncs.end.min(self.clock + 1);
            }
            b'Z' => self.is_skipping = false,
            _ => {}
        }
        let next = next?;
        let (role, ends) = match (next.kind, kind) {
            // A Query says something before it is ready, so a bare one is a Sync's that we took for void.
            (Kind::Query, b'Z') if !next.has_begun => return None,
            (Kind::Startup | Kind::Sync | Kind::Query, b'Z') => {
                // With nothing sent since, the server's word on the transaction beats our reading.
                if next.sent_at == self.clock {
                    self.is_in_transaction = body != b"I";
                    self.has_failed_begin &= self.is_in_transaction;
                }
                (if next.answer == Answer::Omitted { Role::Omit } else { Role::Plain }, true)
            }
            // A deferred constraint fails here.
            (Kind::Sync, b'E') => (Role::Error(sqlstate(body)), false),
            (Kind::Encryption | Kind::Startup | Kind::Sync, _) => return None,
            (_, b'E' | b'C' | b'N') if next.answer == Answer::Omitted => (Role::Omit, false),
            (_, b'E') if next.answer != Answer::Passed => (Role::Swap, next.kind == Kind::Execute),
            (_, b'C') if next.answer == Answer::TagSwapped => (Role::Swap, false),
            (_, b'C' | b'Z' | b'N') if next.answer != Answer::Passed => (Role::Omit, false),
            (_, b'E') => (Role::Error(sqlstate(body)), next.kind == Kind::Execute),
            (_, b'C' | b'I' | b's') => (Role::Plain, next.kind == Kind::Execute),
            (_, b'G') => {
                self.void_syncs = next.sent_at..if self.copy_ended_at > next.sent_at {
                    self.copy_ended_at
                } else {
                    u64::MAX
                };
                (Role::Invitation, false)
            }
            (_, b'D') => (Role::Plain, false),
            (_, b'H' | b'd' | b'c') | (Kind::Query, b'T' | b'V') => (Role::Bulk, false),
            _ => return None,
        };
        next.has_begun = true;
        Some((role, ends))
    }
}

fn sqlstate(fields: &[u8]) -> &[u8] {
    fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"C")).unwrap_or_default()
}
