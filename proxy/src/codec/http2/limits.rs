//! The limits that hold for an HTTP/2 peer, whether its frames are relayed or go through `h2`.

/// The most streams on one connection, to a client or to the upstream.
pub(crate) const MAX_STREAMS: usize = 1024;
/// The most streams that a client may both open and reset within one read.
pub(crate) const MAX_RESETS_IN_ONE_READ: usize = MAX_STREAMS;
/// A reset frees its stream's place at once, so the limit on streams alone does not bound the work.
pub(crate) const MAX_RESETS_PER_SECOND: u32 = 10_000;
/// The most malformed streams over a connection's whole life.
pub(crate) const MAX_STREAM_ERRORS: usize = 16_384;
/// Flow control does not cover heads, so nothing else bounds those that the client has not read.
pub(crate) const MAX_UNREAD_INTERIM_RESPONSES: u32 = 1000;
