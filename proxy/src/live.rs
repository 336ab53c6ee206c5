//! Live faults: what all shards share, each shard's own view, and a claim on one hit.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Delay, Fault};

use crate::ProxyId;
use crate::io::now;

/// A fault as the control thread hands it to every shard.
#[derive(Debug)]
pub struct LiveFault {
    /// Unique among all faults that the plane is ever given.
    pub id: u64,
    pub proxy: ProxyId,
    pub fault: Fault,
    pub deadline: Moment,
    /// These three are touched only if the fault has a `count`.
    claimed: AtomicU64,
    settled: AtomicU64,
    last_settled_nanos: AtomicU64,
    /// When a throttle that all connections share next has room.
    free_at_nanos: AtomicU64,
}

impl LiveFault {
    pub fn new(id: u64, proxy: ProxyId, fault: Fault, deadline: Moment) -> Arc<Self> {
        let zero = || AtomicU64::new(0);
        Arc::new(Self {
            id,
            proxy,
            fault,
            deadline,
            claimed: zero(),
            settled: zero(),
            last_settled_nanos: zero(),
            free_at_nanos: zero(),
        })
    }

    /// Moves a shared throttle's next free moment, and returns it.
    pub(crate) fn book(&self, book: impl Fn(Moment) -> Moment) -> Moment {
        let update = |nanos| Some(book(Moment::from_nanos(nanos)).as_nanos());
        let (Ok(before) | Err(before)) =
            self.free_at_nanos.fetch_update(Ordering::Relaxed, Ordering::Relaxed, update);
        book(Moment::from_nanos(before))
    }

    /// When the last of `count` hits had run its course. Until then the fault must stay in the
    /// set, since taking it out would release what those hits hold.
    pub fn spent_at(&self) -> Option<Moment> {
        (self.settled.load(Ordering::Acquire) >= self.fault.count?)
            .then(|| Moment::from_nanos(self.last_settled_nanos.load(Ordering::Relaxed)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FaultCounts {
    pub hits: u64,
    pub skipped: u64,
}

impl std::ops::AddAssign for FaultCounts {
    fn add_assign(&mut self, other: Self) {
        self.hits += other.hits;
        self.skipped += other.skipped;
    }
}

/// One shard's view of a live fault. Once ended, it never comes back.
#[derive(Clone, Debug)]
pub(crate) struct Armed(Rc<Local>);

#[derive(Debug)]
struct Local {
    shared: Arc<LiveFault>,
    ended: Cell<bool>,
    counts: Cell<FaultCounts>,
}

impl Armed {
    pub fn new(shared: Arc<LiveFault>) -> Self {
        Self(Rc::new(Local { shared, ended: Cell::new(false), counts: Cell::default() }))
    }

    pub fn shared(&self) -> &LiveFault {
        &self.0.shared
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        !self.0.ended.get()
    }

    pub fn end(&self) {
        self.0.ended.set(true);
    }

    pub fn take_counts(&self) -> FaultCounts {
        self.0.counts.take()
    }

    /// The fault was drawn, and could not be carried out.
    pub fn count_skip(&self) {
        self.0.counts.update(|counts| FaultCounts { skipped: counts.skipped + 1, ..counts });
    }
}

impl Candidate for Armed {
    type Claim = Claim;

    #[inline]
    fn fault(&self) -> &Fault {
        &self.0.shared.fault
    }

    #[inline]
    fn is_open(&self) -> bool {
        self.is_live()
            && self
                .fault()
                .count
                .is_none_or(|count| self.0.shared.claimed.load(Ordering::Relaxed) < count)
    }

    fn claim(&self) -> Option<Claim> {
        if let Some(count) = self.fault().count {
            let take_one = |claimed| (claimed < count).then_some(claimed + 1);
            self.0
                .shared
                .claimed
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one)
                .ok()?;
        }
        Some(Claim { fault: self.clone(), landed: Cell::new(false) })
    }
}

/// One hit, set aside. If it never lands, say because the upstream was down, it is given back.
#[derive(Debug)]
pub(crate) struct Claim {
    pub fault: Armed,
    landed: Cell<bool>,
}

impl Claim {
    /// The moment to act has come. Counts the hit, once, unless the fault has ended meanwhile.
    pub fn land(&self) -> bool {
        let is_live = self.fault.is_live();
        if is_live && !self.landed.replace(true) {
            self.fault.0.counts.update(|counts| FaultCounts { hits: counts.hits + 1, ..counts });
        }
        is_live
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let shared = self.fault.shared();
        match (shared.fault.count, self.landed.get()) {
            (None, _) => {}
            (Some(_), false) => drop(shared.claimed.fetch_sub(1, Ordering::Relaxed)),
            (Some(_), true) => {
                shared.last_settled_nanos.fetch_max(now().as_nanos(), Ordering::Relaxed);
                shared.settled.fetch_add(1, Ordering::Release);
            }
        }
    }
}

/// When something that arrived at `arrived` may pass. A fault that has ended no longer holds it.
pub(crate) fn release_time(delays: &[Delay<Claim>], arrived: Moment) -> Moment {
    delays
        .iter()
        .filter(|delay| delay.claim.land())
        .fold(arrived, |release, delay| release + delay.length)
}
