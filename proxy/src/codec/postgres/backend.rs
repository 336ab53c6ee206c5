//! Reading what a PostgreSQL server sends, and telling whose answer it is.

use super::frontend::ENCRYPTED;
use super::{ExpectedResponse, NOT_POSTGRES, Postgres, RequestKind, ResponseRewrite, header};
use crate::codec::framed::{ResponseFrame, ResponseRole};

/// An error's code is among its first fields, so a longer one need not be read whole.
const HEAD_BYTES: usize = 1024;

impl Postgres {
    #[inline]
    pub(super) fn read_backend<'a>(
        &mut self,
        input: &'a [u8],
        next: Option<&mut ExpectedResponse>,
    ) -> ResponseFrame<'a> {
        if let Some((left, rest)) = self.response_tail {
            let length = left.min(input.len());
            self.response_tail = (length < left).then_some((left - length, rest));
            return rest.map_or(ResponseFrame::Unsolicited { length }, |(is_omitted, ends)| {
                ResponseFrame::Part {
                    length,
                    role: if is_omitted { ResponseRole::Omit } else { ResponseRole::Bulk },
                    is_last: ends && length == left,
                }
            });
        }
        match (next.as_ref().map(|next| (next.kind, next.sent_at)), input[0]) {
            (Some((RequestKind::Encryption, _)), b'N') => {
                return ResponseFrame::Part { length: 1, role: ResponseRole::Plain, is_last: true };
            }
            (Some((RequestKind::Encryption, _)), b'S' | b'G') => {
                return ResponseFrame::Undecodable(ENCRYPTED);
            }
            (Some((RequestKind::Sync, sent_at)), _) if self.void_syncs.contains(&sent_at) => {
                return ResponseFrame::Skip;
            }
            (Some((RequestKind::Query | RequestKind::Execute, _)), _) if self.is_skipping => {
                return ResponseFrame::Skip;
            }
            (_, b'W') => return ResponseFrame::Undecodable("it streams replication"),
            (_, kind) if !b"123ACDEGHIKNRSTVZcdnstv".contains(&kind) => {
                return ResponseFrame::Undecodable(NOT_POSTGRES);
            }
            _ => {}
        }
        let Some((kind, whole)) = header(input) else { return ResponseFrame::Incomplete };
        let Some(whole) = whole else { return ResponseFrame::Undecodable(NOT_POSTGRES) };
        let length = whole.min(input.len());
        if matches!(kind, b'C' | b'E' | b'Z') && length < whole.min(HEAD_BYTES) {
            return ResponseFrame::Incomplete;
        }
        let is_refusal = kind == b'E'
            && next.as_ref().is_some_and(|next| {
                matches!(next.kind, RequestKind::Encryption | RequestKind::Startup)
            });
        let part = self.attribute(kind, &input[5..length], next);
        if length < whole {
            self.response_tail = Some((
                whole - length,
                part.map(|(role, ends)| {
                    (matches!(role, ResponseRole::Omit | ResponseRole::Replace), ends)
                }),
            ));
        }
        match part {
            Some((ResponseRole::Plain, _)) if length < whole => {
                ResponseFrame::Part { length, role: ResponseRole::Bulk, is_last: false }
            }
            Some((role, ends)) => {
                ResponseFrame::Part { length, role, is_last: ends && length == whole }
            }
            None if is_refusal => ResponseFrame::Refused { length },
            None => ResponseFrame::Unsolicited { length },
        }
    }

    /// The message's role in the next answer, and whether it ends that. `None` for an aside.
    #[inline]
    fn attribute<'a>(
        &mut self,
        kind: u8,
        body: &'a [u8],
        next: Option<&mut ExpectedResponse>,
    ) -> Option<(ResponseRole<'a>, bool)> {
        let asked = next.as_ref().map(|next| next.kind);
        match kind {
            b'E' => {
                self.is_skipping |= asked != Some(RequestKind::Query);
                self.void_syncs.end = self.void_syncs.end.min(self.clock + 1);
            }
            b'Z' => self.is_skipping = false,
            _ => {}
        }
        let next = next?;
        let (role, ends) = match (next.kind, kind) {
            // A Query says something before it is ready, so a bare one is a Sync's that we took for void.
            (RequestKind::Query, b'Z') if !next.has_begun => return None,
            (RequestKind::Startup | RequestKind::Sync | RequestKind::Query, b'Z') => {
                // With nothing sent since, the server's word on the transaction beats our reading.
                if next.sent_at == self.clock {
                    self.is_in_transaction = body != b"I";
                    self.has_failed_begin &= self.is_in_transaction;
                }
                (
                    if next.response == ResponseRewrite::Omitted {
                        ResponseRole::Omit
                    } else {
                        ResponseRole::Plain
                    },
                    true,
                )
            }
            // A deferred constraint fails here.
            (RequestKind::Sync, b'E') => (ResponseRole::Error(sqlstate(body)), false),
            (RequestKind::Encryption | RequestKind::Startup | RequestKind::Sync, _) => return None,
            (_, b'E' | b'C' | b'N') if next.response == ResponseRewrite::Omitted => {
                (ResponseRole::Omit, false)
            }
            (_, b'E') if next.response != ResponseRewrite::Passed => {
                (ResponseRole::Replace, next.kind == RequestKind::Execute)
            }
            (_, b'C') if next.response == ResponseRewrite::TagSwapped => {
                (ResponseRole::Replace, false)
            }
            (_, b'C' | b'Z' | b'N') if next.response != ResponseRewrite::Passed => {
                (ResponseRole::Omit, false)
            }
            (_, b'E') => (ResponseRole::Error(sqlstate(body)), next.kind == RequestKind::Execute),
            (_, b'C' | b'I' | b's') => (ResponseRole::Plain, next.kind == RequestKind::Execute),
            (_, b'G') => {
                self.void_syncs = next.sent_at..if self.copy_ended_at > next.sent_at {
                    self.copy_ended_at
                } else {
                    u64::MAX
                };
                (ResponseRole::ReadyForData, false)
            }
            (_, b'D') => (ResponseRole::Plain, false),
            (_, b'H' | b'd' | b'c') | (RequestKind::Query, b'T' | b'V') => {
                (ResponseRole::Bulk, false)
            }
            _ => return None,
        };
        next.has_begun = true;
        Some((role, ends))
    }
}

fn sqlstate(fields: &[u8]) -> &[u8] {
    fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"C")).unwrap_or_default()
}
