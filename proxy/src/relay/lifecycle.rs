//! Tells a proxy's tasks when to finish, when to reset their connections, and when its faults change.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use brownout_policy::measure::Failure;
use slab::Slab;

#[derive(Default)]
pub(crate) struct Lifecycle {
    phase: Cell<Phase>,
    interruption: Cell<Option<Failure>>,
    tasks: RefCell<Slab<Waker>>,
    /// The task that waits for all the others to end.
    closer: Cell<Option<Waker>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Serving,
    /// Finish what is under way, and start nothing new.
    Draining,
    /// Reset whatever is left.
    Closed,
}

/// While it lives, its task is woken whenever the proxy's faults or phase change.
pub(crate) struct TaskRegistration<'a> {
    lifecycle: &'a Lifecycle,
    key: usize,
}

impl Lifecycle {
    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    /// Why every connection has to be reset now: a fault, or the end of draining.
    #[inline]
    pub fn interruption(&self) -> Option<Failure> {
        self.interruption.get()
    }

    pub async fn register_task(&self) -> TaskRegistration<'_> {
        let key =
            poll_fn(|cx| Poll::Ready(self.tasks.borrow_mut().insert(cx.waker().clone()))).await;
        TaskRegistration { lifecycle: self, key }
    }

    /// Runs `work` until it ends or the proxy is interrupted. The task must be registered.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let mut work = pin!(work);
        poll_fn(|cx| match self.interruption() {
            Some(cause) => Poll::Ready(Err(cause)),
            None => work.as_mut().poll(cx).map(Ok),
        })
        .await
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.set(phase);
        if phase == Phase::Closed {
            self.interruption.set(Some(Failure::Brownout));
        }
        self.wake_tasks();
    }

    pub fn faults_changed(&self, cuts_all_connections: bool) {
        if self.phase() != Phase::Closed {
            self.interruption.set(cuts_all_connections.then_some(Failure::Fault));
        }
        self.wake_tasks();
    }

    pub fn wake_tasks(&self) {
        for (_, waker) in self.tasks.borrow().iter() {
            waker.wake_by_ref();
        }
    }

    /// Ready once no task is registered.
    pub fn poll_no_tasks(&self, cx: &Context<'_>) -> Poll<()> {
        self.closer.set(Some(cx.waker().clone()));
        if self.tasks.borrow().is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for TaskRegistration<'_> {
    fn drop(&mut self) {
        self.lifecycle.tasks.borrow_mut().remove(self.key);
        if let Some(closer) = self.lifecycle.closer.take() {
            closer.wake();
        }
    }
}
