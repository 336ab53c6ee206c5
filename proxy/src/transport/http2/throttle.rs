//! Limits how much of an HTTP/2 connection is read at a time.
//!
//! Thousands of clients can each fill their initial window before they learn of a smaller one. When
//! the memory budget and its reserve are full, we read only a little from each, and leave the rest
//! in the kernel.

use std::task::{Context, Poll};

use crate::codec::http2::frame::DEFAULT_WINDOW;
use crate::memory::budget::{self, Pressure};
use crate::memory::reserve::{Reservation, Reserve};
use crate::transport::connection::Transport;

/// After reading this much, a connection yields so that its bytes can be passed on.
const READ_BYTES_PER_TURN: usize = 128 << 10;
/// About what is read from a client that has no share of the reserve.
const PAUSE_BYTES: usize = 4 << 10;

pub(super) struct ReadThrottle {
    /// It is held while a client's initial window is read into a full memory budget.
    reservation: Reservation,
}

/// What decides how much a connection may read.
#[derive(Clone, Copy)]
pub(super) struct ReadState {
    /// The peer is a client that has not acknowledged a small stream window.
    pub is_client_with_large_window: bool,
    /// Bytes that the streams have received and not passed on.
    pub unread_bytes: usize,
    /// Some stream waits for a WINDOW_UPDATE, which may be among the bytes in the kernel.
    pub has_blocked_streams: bool,
}

impl ReadState {
    #[inline]
    pub fn may_overrun_budget(self) -> bool {
        self.is_client_with_large_window && budget::pressure() == Pressure::Full
    }
}

impl ReadThrottle {
    pub fn new() -> Self {
        Self { reservation: Reservation::of(Reserve::InitialWindows) }
    }

    /// How much may be read in this turn. While it is pending, the caller must see that its task is
    /// woken when `state` changes.
    #[inline]
    pub fn poll_turn_bytes(
        &mut self,
        cx: &Context<'_>,
        state: ReadState,
        transport: &Transport,
    ) -> Poll<usize> {
        if state.unread_bytes < PAUSE_BYTES {
            self.reservation.release();
        }
        if !state.may_overrun_budget() {
            return Poll::Ready(READ_BYTES_PER_TURN);
        }
        let must_pause = state.unread_bytes >= PAUSE_BYTES
            && !state.has_blocked_streams
            && self.reservation.poll_take(cx, DEFAULT_WINDOW as u32).is_pending()
            // A client that has left is read to its end, since that is what frees its streams.
            && !transport.socket().has_hung_up();
        if must_pause { Poll::Pending } else { Poll::Ready(PAUSE_BYTES) }
    }
}
