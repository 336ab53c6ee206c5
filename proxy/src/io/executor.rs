//! A thread's queue of tasks that are ready to run.

use std::cell::RefCell;
use std::collections::VecDeque;

use async_task::Runnable;

/// Tasks that keep waking each other get this many further runs before sockets are looked at again.
const MAX_CHAINED_RUNS: usize = 256;

thread_local! {
    static READY: RefCell<VecDeque<Runnable>> = const { RefCell::new(VecDeque::new()) };
}

/// The task's waker must be used only on this thread.
#[inline]
pub(super) fn spawn(future: impl Future<Output = ()> + 'static) {
    let (runnable, task) = async_task::spawn_local(future, schedule);
    task.detach();
    schedule(runnable);
}

#[inline]
fn schedule(runnable: Runnable) {
    // The queue is gone if the thread is ending.
    let _ = READY.try_with(|ready| ready.borrow_mut().push_back(runnable));
}

/// Runs the ready tasks, and those that they wake. Returns whether some are still ready.
#[inline]
pub(super) fn run_ready() -> bool {
    for _ in 0..READY.with_borrow(VecDeque::len) + MAX_CHAINED_RUNS {
        let Some(runnable) = READY.with_borrow_mut(VecDeque::pop_front) else { return false };
        runnable.run();
    }
    true
}

pub(super) fn drop_ready() {
    while READY.with_borrow_mut(VecDeque::pop_front).is_some() {}
}
