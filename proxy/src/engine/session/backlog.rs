//! Keeps a connection's unfinished and unanswered commands within the shard's memory budget.
//!
//! A command is read whole before faults are drawn for it, and a server may answer nothing until a
//! pipeline's Sync. Neither can be read a little at a time, so with the budget full both need the reserve.

use std::task::{Context, Poll};

use super::pending::{PendingRequest, PendingRequests};
use crate::codec::framed::MAX_BUFFERED_COMMAND_BYTES;
use crate::memory::budget;
use crate::memory::budget::{MemoryCharge, Pressure};
use crate::memory::reserve::{Reservation, Reserve};

/// With this many unanswered requests, no more are read.
const MAX_PENDING: usize = 16_384;
/// The deepest pipeline while the budget is full.
const MAX_PENDING_ON_RESERVE: usize = 1024;
/// A pipeline up to this depth never waits for the reserve.
const USUAL_PENDING: usize = 32;
/// A command up to this size never waits for the reserve.
const USUAL_COMMAND_BYTES: usize = 8 << 10;
/// A whole command is held twice: as it was read, and on its way out.
const RESERVED_BYTES: u32 = 2 * MAX_BUFFERED_COMMAND_BYTES as u32;
/// About what the meters keep for an unanswered command, in tables that grow by doubling.
const BYTES_PER_COMMAND: usize = 256;
/// About what a command takes together with its faults and its entry in a hold queue.
const BYTES_PER_FAULTED_COMMAND: usize = 1 << 10;

pub(super) struct BacklogBudget {
    charge: MemoryCharge,
    reservation: Reservation,
}

/// A pipeline with this many unanswered requests can grow no deeper, even with the reserve.
#[inline]
pub(super) fn max_pipeline_depth() -> usize {
    if budget::pressure() == Pressure::Full { MAX_PENDING_ON_RESERVE } else { MAX_PENDING }
}

impl BacklogBudget {
    pub fn new() -> Self {
        Self { charge: MemoryCharge::default(), reservation: Reservation::of(Reserve::Commands) }
    }

    /// Charges the unanswered commands to the budget.
    #[inline]
    pub fn update<E>(&mut self, pending: &PendingRequests<E>) {
        let is_faulted = pending.queue.back().is_some_and(|newest| newest.faults.is_some());
        let bytes_each = if is_faulted { BYTES_PER_FAULTED_COMMAND } else { BYTES_PER_COMMAND };
        let queue_bytes = pending.queue.capacity() * size_of::<PendingRequest<E>>();
        self.charge.set(queue_bytes + pending.len() * bytes_each);
    }

    /// Whether another command may join this many that are unanswered.
    #[inline]
    pub fn has_room_for_command(&self, pending: usize) -> bool {
        pending < USUAL_PENDING
            || (pending < max_pipeline_depth()
                && (budget::pressure() != Pressure::Full || self.reservation.is_held()))
    }

    /// Ready when more may be read, with whether a share of the reserve has just been granted.
    /// Call it only once earlier commands are on their way, since it gives back their share.
    #[inline]
    pub fn poll_memory(
        &mut self,
        cx: &Context<'_>,
        unread_bytes: usize,
        pending: usize,
    ) -> Poll<bool> {
        let is_usual = unread_bytes < USUAL_COMMAND_BYTES && pending < USUAL_PENDING;
        if is_usual || budget::pressure() != Pressure::Full {
            self.reservation.release();
        } else if !self.reservation.is_held() {
            return self.reservation.poll_take(cx, RESERVED_BYTES).map(|()| true);
        }
        Poll::Ready(false)
    }
}
