//! Deadlines on one timerfd for each thread.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, Waker};

use brownout_policy::Moment;
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};

use super::source::Source;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

thread_local! {
    static DEADLINES: RefCell<Option<Deadlines>> = const { RefCell::new(None) };
}

struct Deadlines {
    timerfd: Source,
    armed_for: Moment,
    /// At most one entry for each live [`Timer`].
    waiting: BTreeMap<TimerKey, Waker>,
    next_id: u64,
}

type TimerKey = (Moment, u64);

/// The monotonic clock, the same on every thread.
#[inline]
pub fn now() -> Moment {
    let time = clock_gettime(ClockId::Monotonic);
    Moment::from_nanos(time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64)
}

/// One task's timer. Moving its deadline later costs nothing: it fires at the old time, and is then
/// set again.
#[derive(Debug, Default)]
pub struct Timer(Option<TimerKey>);

impl Timer {
    #[inline]
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Moment) -> Poll<()> {
        if deadline == Moment::NEVER {
            return Poll::Pending;
        }
        let now = now();
        if now >= deadline {
            return Poll::Ready(());
        }
        let is_armed = self.0.is_some_and(|(fires_at, _)| now < fires_at && fires_at <= deadline);
        if !is_armed {
            self.cancel();
            self.0 = DEADLINES.with_borrow_mut(|deadlines| {
                Some(deadlines.as_mut()?.insert(deadline, cx.waker()))
            });
        }
        Poll::Pending
    }

    fn cancel(&mut self) {
        if let Some(key) = self.0.take() {
            // The waker is dropped after the borrow, since it may hold the last reference to a
            // task.
            let _ = DEADLINES
                .try_with(|deadlines| deadlines.borrow_mut().as_mut()?.waiting.remove(&key));
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// Gives this thread its timerfd, and returns the task that wakes timers when it fires.
pub(super) fn install() -> io::Result<impl Future<Output = ()>> {
    let timerfd = Source::new(timerfd_create(
        TimerfdClockId::Monotonic,
        TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC,
    )?);
    DEADLINES.set(Some(Deadlines {
        timerfd,
        armed_for: Moment::NEVER,
        waiting: BTreeMap::new(),
        next_id: 0,
    }));
    Ok(poll_fn(|cx| {
        DEADLINES.with_borrow_mut(|deadlines| {
            let Some(deadlines) = deadlines else { return Poll::Ready(()) };
            while let Poll::Ready(watched) = deadlines.timerfd.poll_signal(cx) {
                watched.expect("without its timer a thread could not end a fault");
                deadlines.wake_expired();
            }
            Poll::Pending
        })
    }))
}

pub(super) fn uninstall() {
    drop(DEADLINES.take());
}

impl Deadlines {
    fn insert(&mut self, deadline: Moment, waker: &Waker) -> TimerKey {
        self.next_id += 1;
        self.waiting.insert((deadline, self.next_id), waker.clone());
        if deadline < self.armed_for {
            self.arm(deadline);
        }
        (deadline, self.next_id)
    }

    fn wake_expired(&mut self) {
        let now = now();
        self.armed_for = Moment::NEVER;
        while let Some(first) = self.waiting.first_entry() {
            let (deadline, _) = *first.key();
            if deadline > now {
                return self.arm(deadline);
            }
            first.remove().wake();
        }
    }

    fn arm(&mut self, deadline: Moment) {
        self.armed_for = deadline;
        let nanos = deadline.as_nanos();
        let it_value = Timespec {
            tv_sec: (nanos / NANOS_PER_SECOND) as _,
            tv_nsec: (nanos % NANOS_PER_SECOND) as _,
        };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.timerfd, TimerfdTimerFlags::ABSTIME, &once)
            .expect("the time is valid");
    }
}
