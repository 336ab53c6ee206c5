//! What the two directions of a PostgreSQL connection need to know about each other.

use std::ops::Range;

#[derive(Default)]
pub(super) struct SessionState {
    pub is_in_transaction: bool,
    /// The open transaction is the aborted one that we left behind when we failed a BEGIN.
    pub has_failed_begin: bool,
    /// The sequence number of the client's latest command, Sync or end of COPY.
    pub last_sequence: u64,
    /// The sequence number of the client's latest end of COPY.
    pub copy_end_sequence: u64,
    /// The server ignores the Syncs with these sequence numbers, because they came during a COPY.
    pub ignored_syncs: Range<u64>,
}

/// What we keep about a request in order to read its response.
pub(crate) struct ExpectedResponse {
    pub(super) kind: RequestKind,
    pub(super) sequence: u64,
    pub(super) rewrite: ResponseRewrite,
    /// Part of the response has arrived.
    pub(super) has_begun: bool,
}

/// How a response is changed on its way to the client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ResponseRewrite {
    Unchanged,
    /// The injected error replaces the server's error.
    ReplaceError,
    /// The injected error replaces the command tag.
    ReplaceTag,
    /// The client sees none of the response.
    Omit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestKind {
    /// An SSLRequest or a GSSENCRequest. Its response is one byte, for yes or no.
    Encryption,
    Startup,
    Query,
    Execute,
    Sync,
}

impl SessionState {
    /// Numbers the client's next request, and describes the response that it is to get.
    #[inline]
    pub fn expect_response(&mut self, kind: RequestKind) -> ExpectedResponse {
        self.last_sequence += 1;
        ExpectedResponse {
            kind,
            sequence: self.last_sequence,
            rewrite: ResponseRewrite::Unchanged,
            has_begun: false,
        }
    }

    #[inline]
    pub fn set_in_transaction(&mut self, is_in_transaction: bool) {
        self.is_in_transaction = is_in_transaction;
        self.has_failed_begin &= is_in_transaction;
    }

    /// The server has started to take COPY data for the request with this sequence number.
    #[inline]
    pub fn start_copy(&mut self, sequence: u64) {
        let has_ended = self.copy_end_sequence > sequence;
        let end = if has_ended { self.copy_end_sequence } else { u64::MAX };
        self.ignored_syncs = sequence..end;
    }

    /// The client has sent CopyDone or CopyFail.
    #[inline]
    pub fn end_copy(&mut self) {
        self.last_sequence += 1;
        self.copy_end_sequence = self.last_sequence;
        self.ignored_syncs.end = self.ignored_syncs.end.min(self.last_sequence);
    }

    /// An error ends any COPY, so the server responds to the Syncs that are sent from now on.
    #[inline]
    pub fn abort_copy(&mut self) {
        self.ignored_syncs.end = self.ignored_syncs.end.min(self.last_sequence + 1);
    }
}
