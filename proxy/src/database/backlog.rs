//! Keeps a connection's unfinished and unanswered commands within the shard's memory budget.
//!
//! A command is read whole before it is judged, and a server may answer nothing until a pipeline's
//! Sync. Neither can be taken in a little at a time, so with the budget full both need the reserve.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use super::dialect::WHOLE_BYTES;
use super::session::{MAX_PENDING, Pending};
use crate::io::budget::{self, Charge, Pressure};
use crate::io::reserve::{Reservation, Reserve};
use crate::io::wake_later;

/// A command up to this size never waits for the reserve.
const USUAL_COMMAND_BYTES: usize = 8 << 10;
/// Nor does a pipeline up to this depth.
const USUAL_PENDING: usize = 32;
/// The deepest pipeline while the budget is full.
const RESERVED_PENDING: usize = 1024;
/// A whole command is held twice: as it was read, and on its way out.
const RESERVED_BYTES: u32 = 2 * WHOLE_BYTES as u32;
/// About what the meters keep for an unanswered command, in tables that grow by doubling.
const METERED_BYTES: usize = 256;
/// The same, with the faults that were drawn for the command and its place in a lane.
const FAULTED_BYTES: usize = 1 << 10;

pub(super) struct Backlog {
    charge: Charge,
    reservation: Reservation,
}

/// With this many unanswered, a pipeline can grow no deeper, even with the reserve.
#[inline]
pub(super) fn deepest_pipeline() -> usize {
    if budget::pressure() == Pressure::Full { RESERVED_PENDING } else { MAX_PENDING }
}

impl Backlog {
    pub fn new() -> Self {
        Self { charge: Charge::default(), reservation: Reservation::of(Reserve::Commands) }
    }

    /// Puts the queue of unanswered commands on the budget.
    #[inline]
    pub fn count<E>(&mut self, pending: &VecDeque<Pending<'_, E>>) {
        let is_faulted = pending.back().is_some_and(|last| last.faults.is_some());
        let elsewhere = pending.len() * if is_faulted { FAULTED_BYTES } else { METERED_BYTES };
        self.charge.set(pending.capacity() * size_of::<Pending<'_, E>>() + elsewhere);
    }

    /// Whether another command may join this many that are unanswered.
    #[inline]
    pub fn takes_command(&self, pending: usize) -> bool {
        pending < USUAL_PENDING
            || (pending < deepest_pipeline()
                && (budget::pressure() != Pressure::Full || self.reservation.is_held()))
    }

    /// Ready when more may be read. Call it only once earlier commands are on their way, since it
    /// gives back the share of the reserve that covered them.
    #[inline]
    pub fn poll_room(&mut self, cx: &mut Context<'_>, unread: usize, pending: usize) -> Poll<()> {
        let is_usual = unread < USUAL_COMMAND_BYTES && pending < USUAL_PENDING;
        if is_usual || budget::pressure() != Pressure::Full {
            self.reservation.give_back();
        } else if !self.reservation.is_held() {
            ready!(self.reservation.poll_take(cx, RESERVED_BYTES));
            // Whole commands may have been left in the input, and no event will announce them.
            wake_later(cx);
        }
        Poll::Ready(())
    }
}
