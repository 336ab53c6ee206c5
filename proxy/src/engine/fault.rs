//! A live fault: what all shards share of it, one shard's view, and a claim on one hit.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use brownout_policy::Moment;
use brownout_policy::fault::Gate;
use brownout_policy::fault::{Candidate, Fault, Kind};

use super::behavior::Behavior;
use super::response_store::{RequestKey, ResponseStore, StoredResponse};

use crate::memory::budget::{MemoryCharge, Pressure, pressure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProxyId(pub(crate) usize);

/// A fault as the control thread hands it to every shard.
#[derive(Debug)]
pub struct LiveFault {
    /// Unique among all faults that the data plane is ever given.
    pub id: u64,
    pub proxy: ProxyId,
    pub fault: Fault,
    pub deadline: Moment,
    // The next three are touched only if the fault has a `count`.
    claimed_hits: AtomicU64,
    finished_hits: AtomicU64,
    last_finished_nanos: AtomicU64,
    /// How many requests `after` has let pass.
    spared_requests: AtomicU64,
    /// How many requests that `match.during` names are open.
    open_front_requests: AtomicU64,
    /// When a rate that all connections share next has room.
    rate_free_at_nanos: AtomicU64,
    /// Hits on connections that no shard has accepted, until some shard collects them.
    connect_hits: AtomicU64,
    /// Some shard has ended it.
    has_ended: AtomicBool,
    pub(super) responses: ResponseStore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultCounts {
    pub hits: u64,
    /// The fault was drawn, and could not be carried out.
    pub skipped: u64,
}

/// One shard's view of a live fault. Once it has ended, it never comes back.
#[derive(Clone, Debug)]
pub(crate) struct ShardFault(Rc<ShardFaultState>);

#[derive(Debug)]
struct ShardFaultState {
    shared: Arc<LiveFault>,
    has_ended: Cell<bool>,
    counts: Cell<FaultCounts>,
    /// For the responses that the fault keeps.
    memory: RefCell<MemoryCharge>,
    clock: Clock,
}

/// Only for noting when a hit is dropped, since a destructor cannot be told the time.
pub(crate) type Clock = fn() -> Moment;

/// One of a fault's hits, reserved for one exchange or connection. If the fault never gets to act,
/// for example because the upstream is down, the hit is given back.
#[derive(Debug)]
pub(crate) struct HitClaim {
    pub fault: ShardFault,
    is_recorded: Cell<bool>,
}

/// While this lives, the faults whose `match.during` names its request can hit.
pub(crate) struct FrontRequestScope(Vec<ShardFault>);

impl LiveFault {
    pub fn new(id: u64, proxy: ProxyId, fault: Fault, deadline: Moment) -> Arc<Self> {
        Arc::new(Self {
            id,
            proxy,
            fault,
            deadline,
            claimed_hits: AtomicU64::new(0),
            finished_hits: AtomicU64::new(0),
            last_finished_nanos: AtomicU64::new(0),
            spared_requests: AtomicU64::new(0),
            open_front_requests: AtomicU64::new(0),
            rate_free_at_nanos: AtomicU64::new(0),
            connect_hits: AtomicU64::new(0),
            has_ended: AtomicBool::new(false),
            responses: ResponseStore::default(),
        })
    }

    /// When the last of `count` hits finished. Until then the fault must stay live, since ending it
    /// would release what those hits are holding.
    pub fn spent_at(&self) -> Option<Moment> {
        if self.finished_hits.load(Ordering::Acquire) < self.fault.count? {
            return None;
        }
        Some(Moment::from_nanos(self.last_finished_nanos.load(Ordering::Relaxed)))
    }

    /// What it does to a connection that begins now.
    pub fn gate(&self, now: Moment) -> Gate {
        match Behavior::of(&self.fault.effect) {
            Behavior::Gate(gate)
                if now < self.deadline && !self.has_ended.load(Ordering::Relaxed) =>
            {
                gate
            }
            _ => Gate::Open,
        }
    }

    /// This many connections have met its [`Self::gate`].
    pub fn count_connect_hits(&self, hits: u64) {
        self.connect_hits.fetch_add(hits, Ordering::Relaxed);
    }

    /// Moves the time at which the shared rate next has room, and returns the new time.
    pub(super) fn reserve_shared_rate(&self, advance: impl Fn(Moment) -> Moment) -> Moment {
        let update = |nanos| Some(advance(Moment::from_nanos(nanos)).as_nanos());
        let (Ok(before) | Err(before)) =
            self.rate_free_at_nanos.fetch_update(Ordering::Relaxed, Ordering::Relaxed, update);
        advance(Moment::from_nanos(before))
    }
}

impl std::ops::AddAssign for FaultCounts {
    fn add_assign(&mut self, other: Self) {
        self.hits += other.hits;
        self.skipped += other.skipped;
    }
}

impl ShardFault {
    pub fn new(shared: Arc<LiveFault>, clock: Clock) -> Self {
        let (has_ended, counts, memory) = Default::default();
        Self(Rc::new(ShardFaultState { shared, has_ended, counts, memory, clock }))
    }

    pub fn shared(&self) -> &LiveFault {
        &self.0.shared
    }

    pub fn id(&self) -> u64 {
        self.0.shared.id
    }

    pub fn kind(&self) -> Kind {
        self.fault().effect.kind()
    }

    #[inline]
    pub(super) fn behavior(&self) -> Behavior<'_> {
        Behavior::of(&self.fault().effect)
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        !self.0.has_ended.get()
    }

    pub fn end(&self) {
        self.0.has_ended.set(true);
        self.0.shared.has_ended.store(true, Ordering::Relaxed);
        self.0.shared.responses.clear();
        self.0.memory.take();
    }

    pub fn take_counts(&self) -> FaultCounts {
        let counts = self.0.counts.take();
        FaultCounts {
            hits: counts.hits + self.0.shared.connect_hits.swap(0, Ordering::Relaxed),
            ..counts
        }
    }

    /// Keeps a response for a later read, unless the fault has ended or memory is short.
    pub fn store_response(&self, key: RequestKey, response: StoredResponse) {
        if let Behavior::Replay(max_age) = self.behavior()
            && self.is_live()
            && pressure() == Pressure::None
        {
            let stored_bytes = self.0.shared.responses.insert(key, response, max_age);
            self.0.memory.borrow_mut().set(stored_bytes);
        }
    }

    pub fn stored_response(&self, key: &RequestKey, now: Moment) -> Option<StoredResponse> {
        let Behavior::Replay(max_age) = self.behavior() else { return None };
        self.0.shared.responses.get(key, max_age, now)
    }

    /// The fault was drawn, and could not be carried out.
    pub fn count_skip(&self) {
        self.0.counts.update(|counts| FaultCounts { skipped: counts.skipped + 1, ..counts });
    }
}

impl Candidate for ShardFault {
    type Claim = HitClaim;

    #[inline]
    fn fault(&self) -> &Fault {
        &self.0.shared.fault
    }

    #[inline]
    fn is_open(&self) -> bool {
        let has_hits_left = |count| self.0.shared.claimed_hits.load(Ordering::Relaxed) < count;
        let is_in_scope = |_| self.0.shared.open_front_requests.load(Ordering::Relaxed) > 0;
        self.is_live()
            && self.fault().count.is_none_or(has_hits_left)
            && self.fault().matcher.during().is_none_or(is_in_scope)
    }

    fn claim(&self) -> Option<HitClaim> {
        if let after @ 1.. = self.fault().after {
            let spare_one = |spared| (spared < after).then_some(spared + 1);
            let spared_requests = &self.0.shared.spared_requests;
            spared_requests.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spare_one).err()?;
        }
        if let Some(count) = self.fault().count {
            let take_one = |claimed| (claimed < count).then_some(claimed + 1);
            let claimed_hits = &self.0.shared.claimed_hits;
            claimed_hits.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).ok()?;
        }
        Some(HitClaim { fault: self.clone(), is_recorded: Cell::new(false) })
    }
}

impl FrontRequestScope {
    pub(super) fn open(faults: Vec<ShardFault>) -> Self {
        for fault in &faults {
            fault.shared().open_front_requests.fetch_add(1, Ordering::Relaxed);
        }
        Self(faults)
    }
}

impl Drop for FrontRequestScope {
    fn drop(&mut self) {
        for fault in &self.0 {
            fault.shared().open_front_requests.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl HitClaim {
    /// Call this at the moment the fault acts. It counts the hit, at most once, and returns false
    /// if the fault has ended meanwhile and so must not act.
    pub fn record_hit(&self) -> bool {
        let is_live = self.fault.is_live();
        if is_live && !self.is_recorded.replace(true) {
            self.fault.0.counts.update(|counts| FaultCounts { hits: counts.hits + 1, ..counts });
        }
        is_live
    }
}

impl Drop for HitClaim {
    fn drop(&mut self) {
        let shared = self.fault.shared();
        if shared.fault.count.is_none() {
            return;
        }
        if self.is_recorded.get() {
            let now = (self.fault.0.clock)();
            shared.last_finished_nanos.fetch_max(now.as_nanos(), Ordering::Relaxed);
            shared.finished_hits.fetch_add(1, Ordering::Release);
        } else {
            shared.claimed_hits.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

/// A fault on the first proxy, from the keys of a scenario's `[[fault]]`.
#[cfg(test)]
pub(crate) fn live_fault(id: u64, keys: &str, deadline: Moment) -> Arc<LiveFault> {
    let text = format!("[[fault]]\nproxy='p'\nttl='1s'\n{keys}");
    let scenario = brownout_policy::scenario::Scenario::from_toml(text.as_bytes(), "test");
    LiveFault::new(id, ProxyId(0), scenario.unwrap().faults.remove(0), deadline)
}
