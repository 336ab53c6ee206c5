//! Memory beyond the budget, for messages that cannot be read a little at a time.
//!
//! While the budget is full, a few flows at a time get a share of a reserve, and the others queue.
//! That way half-read messages cannot fill the budget and then all wait for each other.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};

/// The size of each reserve, on each thread.
const RESERVE_BYTES: u32 = 8 << 20;

thread_local! {
    static POOLS: RefCell<[ReservePool; 4]> = const { RefCell::new([const { ReservePool::new() }; 4]) };
}

/// Each use has its own reserve, so that stalled flows of one kind cannot block another kind.
#[derive(Clone, Copy)]
pub(crate) enum Reserve {
    /// Large HTTP/1 heads.
    Http1Heads,
    /// What HTTP/2 clients may send before they learn of a smaller window.
    InitialWindows,
    /// Large database commands, and deep pipelines.
    Commands,
    /// Large TLS records, which can only be decrypted whole.
    TlsRecords,
}

/// A share of a reserve, or a place in the queue for one. Either is given up when it is dropped.
pub(crate) struct Reservation {
    reserve: Reserve,
    state: ReservationState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ReservationState {
    Idle,
    Waiting { ticket: u32 },
    Holding { bytes: u32 },
}

struct ReservePool {
    taken_bytes: u32,
    next_ticket: u32,
    waiters: BTreeMap<u32, Waker>,
}

/// Wakes every waiting task, so that it checks whether it still needs a reserve.
pub(crate) fn wake_waiters() {
    // The pools are gone if the thread is ending.
    let _ = POOLS.try_with(|pools| {
        let queues = pools.borrow_mut().each_mut().map(|pool| std::mem::take(&mut pool.waiters));
        queues.into_iter().flat_map(BTreeMap::into_values).for_each(Waker::wake);
    });
}

impl Reservation {
    pub fn of(reserve: Reserve) -> Self {
        Self { reserve, state: ReservationState::Idle }
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        matches!(self.state, ReservationState::Holding { .. })
    }

    /// Reserves `bytes`, unless a share is already held. If too little is left, the task is woken
    /// in its turn, when the budget stops being full, or within about a second.
    pub fn poll_take(&mut self, cx: &Context<'_>, bytes: u32) -> Poll<()> {
        POOLS.with_borrow_mut(|pools| {
            let pool = &mut pools[self.reserve as usize];
            let ticket = match self.state {
                ReservationState::Holding { .. } => return Poll::Ready(()),
                ReservationState::Waiting { ticket } => ticket,
                ReservationState::Idle => {
                    pool.next_ticket = pool.next_ticket.wrapping_add(1);
                    pool.next_ticket
                }
            };
            if bytes > RESERVE_BYTES - pool.taken_bytes {
                pool.waiters.insert(ticket, cx.waker().clone());
                self.state = ReservationState::Waiting { ticket };
                return Poll::Pending;
            }
            pool.waiters.remove(&ticket);
            pool.taken_bytes += bytes;
            self.state = ReservationState::Holding { bytes };
            Poll::Ready(())
        })
    }

    #[inline]
    pub fn release(&mut self) {
        if self.state != ReservationState::Idle {
            self.leave();
        }
    }

    #[cold]
    fn leave(&mut self) {
        let state = std::mem::replace(&mut self.state, ReservationState::Idle);
        let next = POOLS.try_with(|pools| pools.borrow_mut()[self.reserve as usize].leave(state));
        if let Ok(Some(next)) = next {
            next.wake();
        }
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

impl ReservePool {
    const fn new() -> Self {
        Self { taken_bytes: 0, next_ticket: 0, waiters: BTreeMap::new() }
    }

    /// Frees a share or a place in the queue, and returns the task to wake next. A waiter that was
    /// woken and then leaves passes its turn on.
    fn leave(&mut self, state: ReservationState) -> Option<Waker> {
        match state {
            ReservationState::Holding { bytes } => self.taken_bytes -= bytes,
            ReservationState::Waiting { ticket } if self.waiters.remove(&ticket).is_none() => {}
            ReservationState::Waiting { .. } | ReservationState::Idle => return None,
        }
        self.waiters.pop_first().map(|(_, waker)| waker)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct WakeFlag(AtomicBool);

    impl Wake for WakeFlag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    fn try_reserve_all(reserve: Reserve) -> (Reservation, Arc<WakeFlag>) {
        let (mut reservation, woken) = (Reservation::of(reserve), Arc::<WakeFlag>::default());
        let waker = Waker::from(woken.clone());
        let _ = reservation.poll_take(&Context::from_waker(&waker), RESERVE_BYTES);
        (reservation, woken)
    }

    #[test]
    fn waiters_are_woken_one_at_a_time_in_the_order_that_they_came() {
        let [(holder, _), (gone, _), (first, first_woken), (mut second, second_woken)] =
            [Reserve::Http1Heads; 4].map(try_reserve_all);
        let woken = || [&first_woken, &second_woken].map(|woken| woken.0.load(Ordering::Relaxed));
        assert!(holder.is_held() && !first.is_held());
        drop(gone);
        assert_eq!(woken(), [false, false]);
        drop(holder);
        assert_eq!(woken(), [true, false]);
        drop(first);
        assert_eq!(woken(), [true, true]);
        assert!(second.poll_take(&Context::from_waker(Waker::noop()), RESERVE_BYTES).is_ready());
    }

    #[test]
    fn one_use_cannot_take_the_reserve_of_another() {
        let [(commands, _), (heads, _)] =
            [Reserve::Commands, Reserve::Http1Heads].map(try_reserve_all);
        assert!(commands.is_held() && heads.is_held());
    }
}
