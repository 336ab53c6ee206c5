//! Runs tasks on one thread, under a clock that moves only when all of them wait.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use brownout_policy::Moment;

use crate::memory::budget;

/// A real monotonic clock is never at zero, and the data plane relies on that.
const START: Moment = Moment::from_nanos(1 << 40);
/// A wait that outlasts this on the simulated clock would never end.
const MAX_WAIT: Duration = Duration::from_secs(3_600);
/// More polls than this in one wait mean that some task spins.
const MAX_POLLS: u32 = 5_000_000;
/// The id under which the future of [`run`] is woken.
const MAIN_TASK: usize = usize::MAX;

thread_local! {
    static NOW: Cell<Moment> = const { Cell::new(START) };
    static EXECUTOR: RefCell<Executor> = RefCell::default();
}

/// How far the simulation departs from an orderly machine. The default does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Disorder {
    /// Reads and writes stop at any byte.
    pub splits_bytes: bool,
    /// Tasks that are ready run in any order.
    pub shuffles_tasks: bool,
    /// For this long, the clock sometimes jumps past what is due, as on a machine that was paused.
    pub clock_jumps_for: Duration,
}

#[derive(Default)]
struct Executor {
    /// By id. A task is taken out while it is polled, and for good once it has ended.
    tasks: Vec<Option<Task>>,
    ready: Arc<Mutex<Vec<usize>>>,
    deferred: Vec<Waker>,
    timers: BTreeMap<TimerKey, Waker>,
    timers_made: u64,
    random: fastrand::Rng,
    disorder: Disorder,
    peak_memory_bytes: usize,
}

type Task = (Pin<Box<dyn Future<Output = ()>>>, Waker);
type TimerKey = (Moment, u64);

struct TaskWaker {
    id: usize,
    ready: Arc<Mutex<Vec<usize>>>,
}

#[derive(Debug, Default)]
pub struct Timer(Option<TimerKey>);

/// Drops every task, and starts again from `seed`.
pub fn reset(seed: u64, disorder: Disorder) {
    // Tasks use the executor as they are dropped, so it must not be borrowed meanwhile.
    drop(EXECUTOR.with_borrow_mut(|executor| std::mem::take(&mut executor.tasks)));
    let random = fastrand::Rng::with_seed(seed);
    drop(EXECUTOR.replace(Executor { random, disorder, ..Executor::default() }));
    NOW.set(START);
}

/// Runs `main` and the spawned tasks until `main` ends. The other tasks go on in the next call.
#[track_caller]
pub fn run<T>(main: impl Future<Output = T>) -> T {
    let (mut main, main_waker, deadline) = (pin!(main), new_waker(MAIN_TASK), now() + MAX_WAIT);
    main_waker.wake_by_ref();
    for _ in 0..MAX_POLLS {
        match EXECUTOR.with_borrow_mut(Executor::next_ready) {
            Some(MAIN_TASK) => {
                if let Poll::Ready(output) =
                    main.as_mut().poll(&mut Context::from_waker(&main_waker))
                {
                    return output;
                }
            }
            Some(id) => poll_task(id),
            None => {
                let has_woken = EXECUTOR.with_borrow_mut(Executor::wake_next);
                assert!(has_woken && now() < deadline, "what is awaited never happens");
            }
        }
    }
    panic!("a task spins without making progress");
}

pub fn now() -> Moment {
    NOW.get()
}

/// The time since [`reset`].
pub fn elapsed() -> Duration {
    now().since(START)
}

pub fn with_random<T>(draw: impl FnOnce(&mut fastrand::Rng) -> T) -> T {
    EXECUTOR.with_borrow_mut(|executor| draw(&mut executor.random))
}

/// How many of the `available` bytes the next read or write moves.
pub fn split_point(available: usize) -> usize {
    EXECUTOR.with_borrow_mut(|executor| match executor.random.u8(..4) {
        _ if !executor.disorder.splits_bytes || available <= 1 => available,
        0 => executor.random.usize(1..=available.min(4)),
        1 => available,
        _ => executor.random.usize(1..=available),
    })
}

/// The most that was charged to the memory budget between any two polls since [`reset`].
pub fn peak_memory_bytes() -> usize {
    EXECUTOR.with_borrow(|executor| executor.peak_memory_bytes)
}

pub fn spawn(future: impl Future<Output = ()> + 'static) {
    let waker = new_waker(EXECUTOR.with_borrow(|executor| executor.tasks.len()));
    waker.wake_by_ref();
    EXECUTOR.with_borrow_mut(|executor| executor.tasks.push(Some((Box::pin(future), waker))));
}

pub fn wake_later(cx: &Context<'_>) {
    EXECUTOR.with_borrow_mut(|executor| executor.deferred.push(cx.waker().clone()));
}

pub async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        wake_later(cx);
        Poll::Pending
    })
    .await;
}

fn new_waker(id: usize) -> Waker {
    let ready = EXECUTOR.with_borrow(|executor| executor.ready.clone());
    Arc::new(TaskWaker { id, ready }).into()
}

fn poll_task(id: usize) {
    let task = EXECUTOR.with_borrow_mut(|executor| executor.tasks[id].take());
    let Some((mut future, waker)) = task else { return };
    if future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        EXECUTOR.with_borrow_mut(|executor| executor.tasks[id] = Some((future, waker)));
    }
}

impl Executor {
    fn next_ready(&mut self) -> Option<usize> {
        self.peak_memory_bytes = self.peak_memory_bytes.max(budget::used_bytes());
        let mut ready = self.ready.lock().unwrap();
        if ready.is_empty() {
            return None;
        }
        let index = if self.disorder.shuffles_tasks { self.random.usize(..ready.len()) } else { 0 };
        Some(ready.remove(index))
    }

    /// Wakes the tasks that gave way, or else moves the clock. Returns false if nothing is waiting.
    fn wake_next(&mut self) -> bool {
        if !self.deferred.is_empty() {
            self.deferred.drain(..).for_each(Waker::wake);
            return true;
        }
        let Some((&(due, _), _)) = self.timers.first_key_value() else { return false };
        let jumps_end = START + self.disorder.clock_jumps_for;
        if due < jumps_end && self.random.u8(..8) == 0 {
            NOW.set(jumps_end.min(due + Duration::from_micros(self.random.u64(..2_000_000))));
        }
        NOW.set(now().max(due));
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now()) {
            timer.remove().wake();
        }
        true
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut ready = self.ready.lock().unwrap();
        if !ready.contains(&self.id) {
            ready.push(self.id);
        }
    }
}

impl Timer {
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Moment) -> Poll<()> {
        self.cancel();
        if now() >= deadline {
            return Poll::Ready(());
        }
        if deadline != Moment::NEVER {
            EXECUTOR.with_borrow_mut(|executor| {
                executor.timers_made += 1;
                let key = *self.0.insert((deadline, executor.timers_made));
                executor.timers.insert(key, cx.waker().clone());
            });
        }
        Poll::Pending
    }

    fn cancel(&mut self) {
        if let Some(key) = self.0.take() {
            // The executor is gone if the thread is ending.
            let _ = EXECUTOR.try_with(|executor| executor.borrow_mut().timers.remove(&key));
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.cancel();
    }
}
