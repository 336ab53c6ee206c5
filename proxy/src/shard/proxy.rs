//! One proxy as one shard sees it: its faults, meters, pool and tasks.

use std::cell::{Cell, Ref, RefCell};
use std::fmt::Display;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Decision, Effect, RequestView, decide};
use brownout_policy::measure::{Failure, Meter, SuccessCriteria, Successes};
use brownout_policy::policy_file::ProxyPolicy;
use slab::Slab;

use super::{Door, Faults};
use crate::access_log::{Entry, Journal};
use crate::io::now;
use crate::live::{Armed, Claim};
use crate::notebook::{CaptureSettings, Notebook};
use crate::tls::Acceptor;
use crate::upstream::{Route, Upstream};
use crate::{ProxyId, ProxyTally};

/// What all shards share. Only accepting and closing a connection write to it.
pub(crate) struct SharedProxy {
    pub id: ProxyId,
    pub policy: ProxyPolicy,
    pub route: Route,
    pub acceptor: Option<Acceptor>,
    pub door: Arc<Door>,
}

pub(crate) struct Proxy {
    pub shared: Arc<SharedProxy>,
    /// The index of the shard that this is on.
    pub shard: usize,
    pub upstream: Rc<Upstream>,
    /// Each duplicate on its way holds a reference.
    pub duplicates: Rc<()>,
    pub meters: RefCell<Meters>,
    pub shard_faults: Rc<Faults>,
    faults: RefCell<Vec<Armed>>,
    /// Rises whenever `faults` changes.
    generation: Cell<u64>,
    phase: Cell<Phase>,
    interruption: Cell<Option<Failure>>,
    watchers: RefCell<Slab<Waker>>,
    closer: Cell<Option<Waker>>,
    /// The newest version, once a reload has replaced this one. This one stays for its open connections.
    successor: RefCell<Option<Rc<Proxy>>>,
    /// The newest that still speaks HTTP.
    http_successor: RefCell<Option<Rc<Proxy>>>,
    max_latency: Cell<Duration>,
    is_listening: Cell<bool>,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub proxy: Meter,
    pub upstream: Meter,
    pub successes: Successes,
    trouble: Option<String>,
    pub resends: u64,
    pub bytes: [u64; 2],
    /// Connections that a database proxy could not follow.
    pub unfollowed: u64,
    pub notebook: Notebook,
    pub journal: Journal,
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
    pub(super) fn new(shared: Arc<SharedProxy>, shard: usize, shard_faults: Rc<Faults>) -> Self {
        Self {
            upstream: Upstream::new(shared.route.clone()),
            successor: RefCell::default(),
            http_successor: RefCell::default(),
            max_latency: Cell::new(shared.policy.bounds.max_latency),
            is_listening: Cell::new(true),
            shared,
            shard,
            duplicates: Rc::default(),
            meters: RefCell::default(),
            shard_faults,
            faults: RefCell::default(),
            generation: Cell::new(0),
            phase: Cell::new(Phase::Serving),
            interruption: Cell::new(None),
            watchers: RefCell::default(),
            closer: Cell::new(None),
        }
    }

    #[inline]
    pub fn policy(&self) -> &ProxyPolicy {
        &self.shared.policy
    }

    /// The newest policy's, even on a connection from before it.
    #[inline]
    pub fn max_latency(&self) -> Duration {
        self.max_latency.get()
    }

    #[inline]
    pub fn newest(self: &Rc<Self>) -> Rc<Self> {
        self.successor.borrow().as_ref().unwrap_or(self).clone()
    }

    /// An HTTP caller's connection outlasts a reload, and its next request follows the new policy.
    #[inline]
    pub fn for_next_request(self: &Rc<Self>) -> Rc<Self> {
        self.http_successor.borrow().as_ref().unwrap_or(self).clone()
    }

    pub(super) fn give_way_to(&self, next: &Rc<Self>) {
        self.max_latency.set(next.max_latency());
        self.successor.replace(Some(next.clone()));
        if next.policy().protocol.is_http() {
            self.http_successor.replace(Some(next.clone()));
        }
    }

    pub(super) fn is_listening(&self) -> bool {
        self.is_listening.get() && self.phase() == Phase::Serving
    }

    pub(super) fn stop_listening(&self) {
        self.is_listening.set(false);
        self.wake_all();
    }

    /// Whether it has had its last caller.
    pub(super) fn is_spent(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) == 1
            && (!self.is_listening.get() || self.successor.borrow().is_some())
    }

    pub fn log_connection(&self, began: Moment, failure: Option<Failure>, was_slowed: bool) {
        let journal = &mut self.meters.borrow_mut().journal;
        if journal.is_kept() {
            let is_faulted = was_slowed || failure == Some(Failure::Fault);
            journal.note(Entry {
                began,
                took: now().since(began),
                failure,
                is_faulted,
                ..Entry::default()
            });
        }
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

    /// Why every connection is to be reset now: a `restart` fault, or the end of draining.
    #[inline]
    pub fn interruption(&self) -> Option<Failure> {
        self.interruption.get()
    }

    /// The task must be watching.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let mut work = std::pin::pin!(work);
        poll_fn(|cx| {
            self.interruption()
                .map_or_else(|| work.as_mut().poll(cx).map(Ok), |cause| Poll::Ready(Err(cause)))
        })
        .await
    }

    /// A connection that is turned away counts as one failed request.
    pub fn count_refusal(&self, cause: Failure) {
        self.meters.borrow_mut().proxy.count_refusal(now(), cause);
        self.log_connection(now(), Some(cause), false);
    }

    /// The same, where it was the upstream's doing.
    pub fn count_upstream_refusal(&self, cause: Failure) {
        self.meters
            .borrow_mut()
            .both()
            .into_iter()
            .for_each(|meter| meter.count_refusal(now(), cause));
        self.log_connection(now(), Some(cause), false);
    }

    /// A connection has ended. Under a `restart`, that is a hit.
    pub fn count_restart_hit(&self) {
        if self.interruption() == Some(Failure::Fault) {
            self.faults
                .borrow()
                .iter()
                .filter(|fault| is_restart(fault))
                .filter_map(Armed::claim)
                .for_each(|claim| _ = claim.land());
        }
    }

    /// Keeps the first of each tick, for the operator to read. It must hold nothing of the traffic.
    pub fn note_trouble(&self, what: &dyn Display) {
        self.meters.borrow_mut().trouble.get_or_insert_with(|| what.to_string());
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

    pub(super) fn begin_run(
        &self,
        success_criteria: &SuccessCriteria,
        recognition: Option<&Arc<CaptureSettings>>,
    ) {
        let meters = &mut *self.meters.borrow_mut();
        meters.proxy.restart(success_criteria.slow_after);
        meters.upstream.restart(success_criteria.slow_after);
        meters.successes = success_criteria.successes.clone();
        (meters.resends, meters.unfollowed) = (0, 0);
        meters.notebook = Notebook::open(self.shared.id, recognition);
    }

    pub(super) fn collect(&self, now: Moment, last: bool) -> ProxyTally {
        let collect = if last { Meter::collect_last } else { Meter::collect };
        let meters = &mut *self.meters.borrow_mut();
        if last {
            meters.successes = Successes::default();
        }
        ProxyTally {
            proxy: collect(&mut meters.proxy, now),
            upstream: collect(&mut meters.upstream, now),
            resends: std::mem::take(&mut meters.resends),
            bytes: std::mem::take(&mut meters.bytes),
            trouble: meters.trouble.take(),
            unfollowed: std::mem::take(&mut meters.unfollowed),
            attempts: meters.notebook.collect(last),
            unlogged: meters.journal.collect(),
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
        let restart = self.faults.borrow().iter().any(is_restart).then_some(Failure::Fault);
        self.interruption.set(if self.phase() == Phase::Closed {
            Some(Failure::Brownout)
        } else {
            restart
        });
        self.watchers.borrow().iter().for_each(|(_, waker)| waker.wake_by_ref());
    }
}

fn is_restart(fault: &Armed) -> bool {
    fault.fault().effect == Effect::Restart
}

impl Meters {
    pub fn both(&mut self) -> [&mut Meter; 2] {
        [&mut self.proxy, &mut self.upstream]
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
