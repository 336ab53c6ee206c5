//! Decides whether there is memory for one more of a client's streams.
//!
//! Flow control covers only bodies, so nothing limits the heads that a client sends. The one way to
//! push back on them is REFUSED_STREAM, which tells the client that it may safely try again.

use std::cell::Cell;
use std::rc::Rc;

use http::request;

use super::connection::Http2Connection;
use crate::memory::budget;
use crate::memory::budget::{MemoryCharge, Pressure};

/// About what a stream's task and state take, here and in `h2`, towards both peers.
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
    connection: Rc<Http2Connection>,
    charge: MemoryCharge,
}

impl StreamPermit {
    /// Returns `None` if the stream has to be refused.
    #[inline]
    pub fn try_acquire(head: &request::Parts, connection: &Rc<Http2Connection>) -> Option<Self> {
        if !has_room(connection.admitted_streams.get(), ADMITTED_BYTES.get()) {
            return None;
        }
        let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
        let mut bytes = STREAM_BYTES + target;
        for (name, value) in &head.headers {
            bytes += FIELD_BYTES + name.as_str().len() + value.len();
        }
        ADMITTED_BYTES.set(ADMITTED_BYTES.get() + bytes);
        connection.admitted_streams.update(|streams| streams + 1);
        Some(Self { connection: connection.clone(), charge: MemoryCharge::new(bytes) })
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
        self.connection.admitted_streams.update(|streams| streams - 1);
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
