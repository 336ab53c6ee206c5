//! Decides whether there is memory for one more of a client's streams.
//!
//! Flow control covers only bodies, so nothing limits the heads that a client sends. The one way to
//! push back on them is REFUSED_STREAM, which tells the client that it may safely try again.

use std::cell::Cell;

use http::request;

use crate::memory::budget;
use crate::memory::budget::{MemoryCharge, Pressure};

/// About what a stream's task and state take, towards both peers.
const STREAM_BYTES: usize = 4 << 10;
/// What a field takes in a map, beside its name and value.
const FIELD_BYTES: usize = 128;
/// No stream is refused while the streams themselves take less than this, however full bodies have
/// made the budget.
const GUARANTEED_BYTES: usize = 96 << 20;
/// No stream is refused on a connection with fewer than this, so that busy connections cannot block
/// the rest.
const GUARANTEED_STREAMS: usize = 8;

thread_local! {
    static ADMITTED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// One stream's place in the memory budget.
pub(crate) struct StreamPermit {
    charge: MemoryCharge,
}

impl StreamPermit {
    /// Returns `None` if the stream has to be refused. `other_streams` are open on its connection.
    #[inline]
    pub fn try_acquire(bytes: usize, other_streams: usize) -> Option<Self> {
        if !has_room(other_streams, ADMITTED_BYTES.get()) {
            return None;
        }
        ADMITTED_BYTES.set(ADMITTED_BYTES.get() + bytes);
        Some(Self { charge: MemoryCharge::new(bytes) })
    }

    /// As [`Self::try_acquire`], for a stream that gets a task and keeps its head.
    #[inline]
    pub fn for_task(head: &request::Parts, other_streams: usize) -> Option<Self> {
        let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        let mut bytes = STREAM_BYTES + target;
        for (name, value) in &head.headers {
            bytes += FIELD_BYTES + name.as_str().len() + value.len();
        }
        Self::try_acquire(bytes, other_streams)
    }
}

#[inline]
fn has_room(streams_on_connection: usize, admitted_bytes: usize) -> bool {
    admitted_bytes < GUARANTEED_BYTES
        || budget::pressure() != Pressure::Full
        || streams_on_connection < GUARANTEED_STREAMS
}

impl Drop for StreamPermit {
    #[inline]
    fn drop(&mut self) {
        ADMITTED_BYTES.set(ADMITTED_BYTES.get() - self.charge.bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crowded_connection_is_refused_and_only_if_streams_filled_the_budget() {
        assert!(has_room(1_000, GUARANTEED_BYTES));
        let _full = Pressure::Full.apply();
        assert!(!has_room(1_000, GUARANTEED_BYTES));
        assert!(has_room(1_000, 10_000 * STREAM_BYTES));
        assert!(has_room(GUARANTEED_STREAMS - 1, GUARANTEED_BYTES));
    }
}
