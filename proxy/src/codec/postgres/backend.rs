//! Decodes what a PostgreSQL server sends, and matches each message with its request.

use super::message::{ENCRYPTED, NOT_POSTGRES, parse_header};
use super::state::{ExpectedResponse, RequestKind, ResponseRewrite, SessionState};
use crate::codec::framed::{ResponseFrame, ResponseRole};

/// We wait for this much of a message that we look into. An error's code is among its first fields.
const INSPECTED_BYTES: usize = 1024;
const MESSAGE_TYPES: &[u8] = b"123ACDEGHIKNRSTVZcdnstv";

#[derive(Default)]
pub(super) struct BackendDecoder {
    /// An extended-query message has failed, so the server ignores everything until a Sync.
    is_skipping_to_sync: bool,
    /// How many bytes of the current message are still to come, and what they belong to.
    remainder: Option<(usize, PartialMessageOwner)>,
}

/// What the rest of a partly read message belongs to.
#[derive(Clone, Copy)]
enum PartialMessageOwner {
    Unsolicited,
    Response { is_omitted: bool, ends_response: bool },
}

impl BackendDecoder {
    pub fn is_between_messages(&self) -> bool {
        self.remainder.is_none()
    }

    #[inline]
    pub fn decode<'a>(
        &mut self,
        state: &mut SessionState,
        input: &'a [u8],
        expected: Option<&mut ExpectedResponse>,
    ) -> ResponseFrame<'a> {
        if let Some((remaining, remainder)) = self.remainder {
            return self.continue_message(input, remaining, remainder);
        }
        let request = expected.as_ref().map(|expected| (expected.kind, expected.sequence));
        match (request, input[0]) {
            (Some((RequestKind::Encryption, _)), b'N') => {
                ResponseFrame::Part { length: 1, role: ResponseRole::Plain, is_last: true }
            }
            (Some((RequestKind::Encryption, _)), b'S' | b'G') => {
                ResponseFrame::Undecodable(ENCRYPTED)
            }
            (Some((RequestKind::Sync, sequence)), _) if state.ignored_syncs.contains(&sequence) => {
                ResponseFrame::Skip
            }
            (Some((RequestKind::Query | RequestKind::Execute, _)), _)
                if self.is_skipping_to_sync =>
            {
                ResponseFrame::Skip
            }
            (_, b'W') => ResponseFrame::Undecodable("it streams replication"),
            (_, kind) if !MESSAGE_TYPES.contains(&kind) => ResponseFrame::Undecodable(NOT_POSTGRES),
            _ => self.start_message(state, input, expected),
        }
    }

    #[inline]
    fn start_message<'a>(
        &mut self,
        state: &mut SessionState,
        input: &'a [u8],
        expected: Option<&mut ExpectedResponse>,
    ) -> ResponseFrame<'a> {
        let Some((kind, full_length)) = parse_header(input) else {
            return ResponseFrame::Incomplete;
        };
        let Some(full_length) = full_length else {
            return ResponseFrame::Undecodable(NOT_POSTGRES);
        };
        let length = full_length.min(input.len());
        if matches!(kind, b'C' | b'E' | b'Z') && length < full_length.min(INSPECTED_BYTES) {
            return ResponseFrame::Incomplete;
        }
        let request = expected.as_ref().map(|expected| expected.kind);
        match kind {
            b'E' => {
                self.is_skipping_to_sync |= request != Some(RequestKind::Query);
                state.abort_copy();
            }
            b'Z' => self.is_skipping_to_sync = false,
            _ => {}
        }
        let part = expected
            .and_then(|expected| role_in_response(state, kind, &input[5..length], expected));
        let is_whole = length == full_length;
        if !is_whole {
            let remainder = match part {
                Some((role, ends_response)) => {
                    let is_omitted = matches!(role, ResponseRole::Omit | ResponseRole::Replace);
                    PartialMessageOwner::Response { is_omitted, ends_response }
                }
                None => PartialMessageOwner::Unsolicited,
            };
            self.remainder = Some((full_length - length, remainder));
        }
        let is_logging_in = matches!(request, Some(RequestKind::Encryption | RequestKind::Startup));
        match part {
            Some((ResponseRole::Plain, _)) if !is_whole => {
                ResponseFrame::Part { length, role: ResponseRole::Bulk, is_last: false }
            }
            Some((role, ends_response)) => {
                ResponseFrame::Part { length, role, is_last: ends_response && is_whole }
            }
            None if kind == b'E' && is_logging_in => ResponseFrame::Refused { length },
            None => ResponseFrame::Unsolicited { length },
        }
    }

    #[inline]
    fn continue_message<'a>(
        &mut self,
        input: &[u8],
        remaining: usize,
        remainder: PartialMessageOwner,
    ) -> ResponseFrame<'a> {
        let length = remaining.min(input.len());
        self.remainder = (length < remaining).then_some((remaining - length, remainder));
        let PartialMessageOwner::Response { is_omitted, ends_response } = remainder else {
            return ResponseFrame::Unsolicited { length };
        };
        let role = if is_omitted { ResponseRole::Omit } else { ResponseRole::Bulk };
        ResponseFrame::Part { length, role, is_last: ends_response && length == remaining }
    }
}

/// Returns a message's role in the expected response, and whether it ends that response.
/// Returns `None` if the message is not part of it.
#[inline]
fn role_in_response<'a>(
    state: &mut SessionState,
    kind: u8,
    body: &'a [u8],
    expected: &mut ExpectedResponse,
) -> Option<(ResponseRole<'a>, bool)> {
    let rewrite = expected.rewrite;
    // The response to a Query goes on until ReadyForQuery. The response to an Execute does not.
    let is_execute = expected.kind == RequestKind::Execute;
    let part = match (expected.kind, kind) {
        // A Query always gets some message before ReadyForQuery. So this one belongs to a Sync
        // that we thought the server would ignore.
        (RequestKind::Query, b'Z') if !expected.has_begun => return None,
        (RequestKind::Startup | RequestKind::Sync | RequestKind::Query, b'Z') => {
            // If nothing was sent since, the server's status is surer than our reading of the SQL.
            if expected.sequence == state.last_sequence {
                state.set_in_transaction(body != b"I");
            }
            let is_omitted = rewrite == ResponseRewrite::Omit;
            (if is_omitted { ResponseRole::Omit } else { ResponseRole::Plain }, true)
        }
        // A deferred constraint fails at the Sync.
        (RequestKind::Sync, b'E') => (ResponseRole::Error(sqlstate(body)), false),
        (RequestKind::Encryption | RequestKind::Startup | RequestKind::Sync, _) => return None,
        (_, b'E' | b'C' | b'N') if rewrite == ResponseRewrite::Omit => (ResponseRole::Omit, false),
        (_, b'E') if rewrite != ResponseRewrite::Unchanged => (ResponseRole::Replace, is_execute),
        (_, b'C') if rewrite == ResponseRewrite::ReplaceTag => (ResponseRole::Replace, false),
        (_, b'C' | b'Z' | b'N') if rewrite != ResponseRewrite::Unchanged => {
            (ResponseRole::Omit, false)
        }
        (_, b'E') => (ResponseRole::Error(sqlstate(body)), is_execute),
        (_, b'C' | b'I' | b's') => (ResponseRole::Plain, is_execute),
        (_, b'G') => {
            state.start_copy(expected.sequence);
            (ResponseRole::ReadyForData, false)
        }
        (_, b'D') => (ResponseRole::Plain, false),
        (_, b'H' | b'd' | b'c') | (RequestKind::Query, b'T' | b'V') => (ResponseRole::Bulk, false),
        _ => return None,
    };
    expected.has_begun = true;
    Some(part)
}

fn sqlstate(fields: &[u8]) -> &[u8] {
    fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"C")).unwrap_or_default()
}
