//! One proxy as one shard sees it: its faults, meters, pool and tasks.

use std::cell::{Cell, Ref, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::{Context, Poll, Waker};

use brownout_policy::Moment;
use brownout_policy::fault::{Decision, RequestView, decide};
use brownout_policy::measure::{Meter, OkStatuses, Yardstick};
use brownout_policy::owner::ProxyPolicy;
use slab::Slab;

use super::Faults;
use crate::io::Socket;
use crate::live::{Armed, Claim};
use crate::upstream::{Addresses, DialError, Dialer, Pool};
use crate::{ProxyId, ProxyTally};

/// What all shards share. Only accepting and closing a connection write to it.
pub(crate) struct SharedProxy {
    pub id: ProxyId,
    pub policy: ProxyPolicy,
    pub addresses: Addresses,
    pub connections: AtomicUsize,
}

pub(crate) struct Proxy {
    pub shared: Arc<SharedProxy>,
    dialer: Dialer,
    pub pool: Pool,
    pub meters: RefCell<Meters>,
    pub shard_faults: Rc<Faults>,
    faults: RefCell<Vec<Armed>>,
    /// Rises whenever `faults` changes.
    generation: Cell<u64>,
    phase: Cell<Phase>,
    watchers: RefCell<Slab<Waker>>,
    closer: Cell<Option<Waker>>,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub proxy: Meter,
    pub upstream: Meter,
    pub ok_statuses: OkStatuses,
    pub resends: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Serving,
    /// Finish what is under way, and start nothing.
    Draining,
    /// Reset and go.
    Closed,
}

/// While it lives, its task is woken whenever the proxy's faults or phase change.
pub(crate) struct Watcher<'a> {
    proxy: &'a Proxy,
    key: usize,
}

impl Proxy {
    pub(super) fn new(shared: Arc<SharedProxy>, shard_faults: Rc<Faults>) -> Self {
        Self {
            dialer: Dialer::new(shared.addresses.clone(), shared.policy.limits.connect_timeout),
            shared,
            pool: Pool::default(),
            meters: RefCell::default(),
            shard_faults,
            faults: RefCell::default(),
            generation: Cell::new(0),
            phase: Cell::new(Phase::Serving),
            watchers: RefCell::default(),
            closer: Cell::new(None),
        }
    }

    #[inline]
    pub fn policy(&self) -> &ProxyPolicy {
        &self.shared.policy
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.get()
    }

    pub fn faults(&self) -> Ref<'_, Vec<Armed>> {
        self.faults.borrow()
    }

    /// The hook for every protocol that has requests.
    #[inline]
    pub fn decide(&self, request: &impl RequestView, now: Moment) -> Decision<Claim> {
        let faults = self.faults.borrow();
        if faults.is_empty() {
            return Decision::default();
        }
        let random = &mut self.shard_faults.random.borrow_mut();
        if now < self.shard_faults.next_expiry() {
            return decide(&faults, request, random);
        }
        let live: Vec<Armed> =
            faults.iter().filter(|fault| self.shard_faults.is_live(fault, now)).cloned().collect();
        decide(&live, request, random)
    }

    /// A new connection to the upstream. Gives up if the proxy closes meanwhile.
    pub async fn dial(&self) -> Result<Socket, DialError> {
        let mut dial = std::pin::pin!(self.dialer.dial());
        poll_fn(|cx| match self.phase() {
            Phase::Closed => Poll::Ready(Err(DialError::Stopped)),
            Phase::Serving | Phase::Draining => dial.as_mut().poll(cx),
        })
        .await
    }

    pub async fn watch(&self) -> Watcher<'_> {
        let key =
            poll_fn(|cx| Poll::Ready(self.watchers.borrow_mut().insert(cx.waker().clone()))).await;
        Watcher { proxy: self, key }
    }

    pub(super) fn set_faults<'a>(&self, live: impl Iterator<Item = &'a Armed>) {
        let live: Vec<Armed> = live.cloned().collect();
        let id = |fault: &Armed| fault.shared().id;
        if !live.iter().map(id).eq(self.faults.borrow().iter().map(id)) {
            self.faults.replace(live);
            self.generation.set(self.generation.get() + 1);
            self.wake_all();
        }
    }

    pub(super) fn end_faults(&self) {
        self.faults.borrow().iter().for_each(Armed::end);
        self.set_faults(std::iter::empty());
    }

    pub(super) fn begin_run(&self, yardstick: &Yardstick) {
        let meters = &mut *self.meters.borrow_mut();
        meters.proxy.restart(yardstick.slow_after);
        meters.upstream.restart(yardstick.slow_after);
        meters.ok_statuses = yardstick.ok_statuses.clone();
        meters.resends = 0;
    }

    pub(super) fn collect(&self, now: Moment, last: bool) -> ProxyTally {
        let collect = if last { Meter::collect_last } else { Meter::collect };
        let meters = &mut *self.meters.borrow_mut();
        ProxyTally {
            proxy: collect(&mut meters.proxy, now),
            upstream: collect(&mut meters.upstream, now),
            resends: std::mem::take(&mut meters.resends),
        }
    }

    pub(super) fn enter(&self, phase: Phase) {
        self.phase.set(phase);
        self.wake_all();
    }

    /// Ready once no task is watching.
    pub(super) fn poll_deserted(&self, cx: &Context<'_>) -> Poll<()> {
        self.closer.set(Some(cx.waker().clone()));
        if self.watchers.borrow().is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn wake_all(&self) {
        self.watchers.borrow().iter().for_each(|(_, waker)| waker.wake_by_ref());
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        self.proxy.watchers.borrow_mut().remove(self.key);
        if let Some(closer) = self.proxy.closer.take() {
            closer.wake();
        }
    }
}
