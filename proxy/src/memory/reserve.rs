//! Memory beyond the budget, for what cannot be taken in a little at a time.
//!
//! While the budget is full, a few flows at a time get a share of a reserve and the others queue.
//! So half-read messages cannot fill the budget and then all wait for each other.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};

/// The size of each reserve, on each thread.
const RESERVE_BYTES: u32 = 8 << 20;

thread_local! {
    static POOLS: RefCell<[Pool; 4]> = const { RefCell::new([const { Pool::new() }; 4]) };
}

/// Each use has its own, so that stalled flows of one kind cannot shut out another.
#[derive(Clone, Copy)]
pub(crate) enum Reserve {
    /// Large HTTP/1 heads.
    Heads,
    /// What HTTP/2 clients may send before they hear of a smaller window.
    FirstWindows,
    /// Large database commands, and deep pipelines.
    Commands,
    /// Large TLS records, which can only be decrypted whole.
    Records,
}

/// A share of a reserve, or a place in the queue for one. Either is given up when it is dropped.
pub(crate) struct Reservation {
    reserve: Reserve,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Waiting { ticket: u32 },
    Holding { bytes: u32 },
}

struct Pool {
    taken_bytes: u32,
    next_ticket: u32,
    waiters: BTreeMap<u32, Waker>,
}

/// Has every waiting task look again at whether it still needs a reserve.
pub(crate) fn wake_waiters() {
    // The pools are gone if the thread is ending.
    let _ = POOLS.try_with(|pools| {
        let queues = pools.borrow_mut().each_mut().map(|pool| std::mem::take(&mut pool.waiters));
        queues.into_iter().flat_map(BTreeMap::into_values).for_each(Waker::wake);
    });
}

impl Reservation {
    pub fn of(reserve: Reserve) -> Self {
        Self { reserve, state: State::Idle }
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        matches!(self.state, State::Holding { .. })
    }

    /// Takes this much, unless a share is already held. If too little is left, the task is woken
    /// in its turn, when the budget stops being full, or within about a second.
    pub fn poll_take(&mut self, cx: &Context<'_>, bytes: u32) -> Poll<()> {
        POOLS.with_borrow_mut(|pools| {
            let pool = &mut pools[self.reserve as usize];
            let ticket = match self.state {
                State::Holding { .. } => return Poll::Ready(()),
                State::Waiting { ticket } => ticket,
                State::Idle => {
                    pool.next_ticket = pool.next_ticket.wrapping_add(1);
                    pool.next_ticket
                }
            };
            if bytes > RESERVE_BYTES - pool.taken_bytes {
                pool.waiters.insert(ticket, cx.waker().clone());
                self.state = State::Waiting { ticket };
                return Poll::Pending;
            }
            pool.waiters.remove(&ticket);
            pool.taken_bytes += bytes;
            self.state = State::Holding { bytes };
            Poll::Ready(())
        })
    }

    #[inline]
    pub fn give_back(&mut self) {
        if self.state != State::Idle {
            self.leave();
        }
    }

    #[cold]
    fn leave(&mut self) {
        let state = std::mem::replace(&mut self.state, State::Idle);
        let next = POOLS.try_with(|pools| pools.borrow_mut()[self.reserve as usize].leave(state));
        if let Ok(Some(next)) = next {
            next.wake();
        }
    }
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        self.give_back();
    }
}

impl Pool {
    const fn new() -> Self {
        Self { taken_bytes: 0, next_ticket: 0, waiters: BTreeMap::new() }
    }

    /// Returns the task whose turn has come. One that was woken and then leaves passes its turn on.
    fn leave(&mut self, state: State) -> Option<Waker> {
        match state {
            State::Holding { bytes } => self.taken_bytes -= bytes,
            State::Waiting { ticket } if self.waiters.remove(&ticket).is_none() => {}
            State::Waiting { .. } | State::Idle => return None,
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
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    fn ask(reserve: Reserve) -> (Reservation, Arc<Woken>) {
        let (mut reservation, woken) = (Reservation::of(reserve), Arc::<Woken>::default());
        let waker = Waker::from(woken.clone());
        let _ = reservation.poll_take(&Context::from_waker(&waker), RESERVE_BYTES);
        (reservation, woken)
    }

    #[test]
    fn waiters_are_woken_one_at_a_time_in_the_order_that_they_came() {
        let [(holder, _), (gone, _), (first, first_woken), (mut second, second_woken)] =
            [Reserve::Heads; 4].map(ask);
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
        let [(commands, _), (heads, _)] = [Reserve::Commands, Reserve::Heads].map(ask);
        assert!(commands.is_held() && heads.is_held());
    }
}
