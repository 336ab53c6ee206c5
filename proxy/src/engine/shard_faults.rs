//! The faults that are live on one shard. They end at their deadline, or when the lease runs out.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use brownout_policy::Moment;
use brownout_policy::fault::RequestView;

use super::fault::{Clock, FaultCounts, FrontRequestScope, LiveFault, ProxyId, ShardFault};

pub(crate) struct ShardFaults {
    /// Includes faults that have ended, so that a set which arrives late cannot revive one.
    faults: RefCell<Vec<ShardFault>>,
    /// Every fault ends at this time, unless the control thread renews it.
    lease: Cell<Moment>,
    has_lease_lapsed: Cell<bool>,
    next_expiry: Cell<Moment>,
    /// Some fault has `match.during`, so every proxy has to look at its requests.
    has_scoped_fault: Cell<bool>,
    uncollected_counts: RefCell<BTreeMap<u64, FaultCounts>>,
    pub(super) random: RefCell<fastrand::Rng>,
    clock: Clock,
}

impl ShardFaults {
    pub fn new(clock: Clock) -> Self {
        Self {
            faults: RefCell::default(),
            lease: Cell::default(),
            has_lease_lapsed: Cell::default(),
            next_expiry: Cell::new(Moment::NEVER),
            has_scoped_fault: Cell::default(),
            uncollected_counts: RefCell::default(),
            random: RefCell::default(),
            clock,
        }
    }

    pub fn seed(&self, seed: u64) {
        self.random.borrow_mut().seed(seed);
    }

    /// When [`Self::expire`] next has something to do.
    #[inline]
    pub fn next_expiry(&self) -> Moment {
        self.next_expiry.get()
    }

    /// Whether a fault is live at `now`, even if the timer that ends it has not fired yet.
    #[inline]
    pub fn is_live_at(&self, fault: &ShardFault, now: Moment) -> bool {
        fault.is_live() && now < fault.shared().deadline && now < self.lease.get()
    }

    pub fn live_on(&self, proxy: ProxyId) -> Vec<ShardFault> {
        let faults = self.faults.borrow();
        let is_wanted = |fault: &&ShardFault| fault.is_live() && fault.shared().proxy == proxy;
        faults.iter().filter(is_wanted).cloned().collect()
    }

    /// Lets the faults that wait for this request hit, until the result is dropped.
    #[inline]
    pub fn open_scope(&self, request: &impl RequestView) -> Option<Box<FrontRequestScope>> {
        if !self.has_scoped_fault.get() {
            return None;
        }
        let mut waiting = self.faults.borrow().clone();
        waiting.retain(|fault| {
            fault.shared().fault.matcher.during().is_some_and(|front| front.matches(request))
        });
        Some(Box::new(FrontRequestScope::open(waiting)))
    }

    /// Makes exactly these faults live, and ends the others.
    pub fn replace(&self, wanted: &[Arc<LiveFault>], lease: Moment) {
        self.gather_counts();
        let (mut old, mut new) = (self.faults.take(), Vec::new());
        for fault in wanted {
            new.push(match old.iter().position(|known| known.id() == fault.id) {
                Some(index) => old.swap_remove(index),
                None => ShardFault::new(fault.clone(), self.clock),
            });
        }
        old.iter().for_each(ShardFault::end);
        self.has_scoped_fault.set(wanted.iter().any(|live| live.fault.matcher.during().is_some()));
        self.faults.replace(new);
        self.renew_lease(lease);
    }

    /// Ends the faults whose time is up. Returns whether any may have ended.
    pub fn expire(&self, now: Moment) -> bool {
        if now < self.next_expiry() {
            return false;
        }
        for fault in self.faults.borrow().iter() {
            if fault.is_live() && !self.is_live_at(fault, now) {
                fault.end();
                if self.lease.get() < fault.shared().deadline {
                    self.has_lease_lapsed.set(true);
                }
            }
        }
        self.schedule_expiry();
        true
    }

    pub fn renew_lease(&self, lease: Moment) {
        self.lease.set(lease);
        self.schedule_expiry();
    }

    /// The counts since the last call, by fault id.
    pub fn take_counts(&self) -> BTreeMap<u64, FaultCounts> {
        self.gather_counts();
        self.uncollected_counts.take()
    }

    /// Whether the lease has ended a fault early since the last call.
    pub fn take_lease_lapsed(&self) -> bool {
        self.has_lease_lapsed.take()
    }

    fn gather_counts(&self) {
        let mut counts = self.uncollected_counts.borrow_mut();
        for fault in self.faults.borrow().iter() {
            *counts.entry(fault.id()).or_default() += fault.take_counts();
        }
    }

    fn schedule_expiry(&self) {
        let faults = self.faults.borrow();
        let live = faults.iter().filter(|fault| fault.is_live());
        let first_end = live.map(|fault| fault.shared().deadline.min(self.lease.get())).min();
        self.next_expiry.set(first_end.unwrap_or(Moment::NEVER));
    }
}
