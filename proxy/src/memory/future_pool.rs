//! Lends memory to a large future while it runs.
//!
//! A task is as large as the largest future that it awaits, even while its connection is idle.
//! Boxing that future would allocate for each request, so the boxes are reused.

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

const MAX_POOLED_BOXES: usize = 1024;

thread_local! {
    /// Each is an empty [`Slot`].
    static POOL: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

type Slot<F> = Pin<Box<Option<F>>>;

/// Runs `future` in a box from this thread's pool. The pool suits one type of future, since a box
/// of another type is freed.
#[inline]
pub(crate) fn pooled<F: Future + 'static>(future: F) -> impl Future<Output = F::Output> {
    let reused = POOL.with_borrow_mut(Vec::pop).and_then(|slot| slot.downcast::<Slot<F>>().ok());
    let mut slot = reused.unwrap_or_else(|| Box::new(Box::pin(None)));
    slot.set(Some(future));
    let mut slot = Some(slot);
    poll_fn(move |cx| {
        let running = slot.as_mut().and_then(|slot| Pin::as_mut(&mut **slot).as_pin_mut());
        let polled = running.map_or(Poll::Pending, |future| future.poll(cx));
        if let Some(mut slot) = slot.take_if(|_| polled.is_ready()) {
            slot.set(None);
            give_back(slot);
        }
        polled
    })
}

pub(crate) fn halve_pool() {
    POOL.with_borrow_mut(|pool| pool.truncate(pool.len() / 2));
}

#[inline]
fn give_back(slot: Box<dyn Any>) {
    POOL.with_borrow_mut(|pool| {
        if pool.len() < MAX_POOLED_BOXES {
            pool.push(slot);
        }
    });
}
