//! The faults that are live on one shard, and their ending by deadline and by lease.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use brownout_policy::Moment;

use super::Proxy;
use crate::io::budget::{self, Charge};
use crate::live::Armed;
use crate::{FaultCounts, LiveFault};

/// Bytes that delays may hold in one direction of one connection. At the cap it stops reading.
const MAX_HELD_BYTES_EACH_WAY: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Faults {
    /// Includes those that have ended, so that a set sent late cannot revive one.
    set: RefCell<Vec<Armed>>,
    lease: Cell<Moment>,
    lease_lapsed: Cell<bool>,
    /// `None` while no fault is live.
    next_expiry: Cell<Option<Moment>>,
    hits: RefCell<BTreeMap<u64, FaultCounts>>,
    pub random: RefCell<fastrand::Rng>,
    /// What delays hold on TCP and database connections.
    pub held: RefCell<Charge>,
}

impl Faults {
    /// From this moment, no fault may be applied until `expire` has looked again.
    #[inline]
    pub fn next_expiry(&self) -> Moment {
        self.next_expiry.get().unwrap_or(Moment::NEVER)
    }

    /// Whether a fault is live at `now`, even if the timer that ends it has yet to ring.
    #[inline]
    pub fn is_live(&self, fault: &Armed, now: Moment) -> bool {
        fault.is_live() && now < fault.shared().deadline && now < self.lease.get()
    }

    /// Whether one direction of a connection, which holds this much, may read more.
    pub fn may_hold_more(held_bytes: usize) -> bool {
        held_bytes < budget::allowance().unwrap_or(MAX_HELD_BYTES_EACH_WAY)
    }

    pub(super) fn replace(&self, faults: &[Arc<LiveFault>], lease: Moment, proxies: &[Rc<Proxy>]) {
        self.gather_hits();
        let mut old = self.set.take();
        let keep_or_arm = |fault: &Arc<LiveFault>| match old
            .iter()
            .position(|armed| armed.shared().id == fault.id)
        {
            Some(index) => old.swap_remove(index),
            None => Armed::new(fault.clone()),
        };
        self.set.replace(faults.iter().map(keep_or_arm).collect());
        old.iter().for_each(Armed::end);
        self.lease.set(lease);
        self.publish(proxies);
    }

    pub(super) fn expire(&self, now: Moment, proxies: &[Rc<Proxy>]) {
        if now < self.next_expiry() {
            return;
        }
        for fault in
            self.set.borrow().iter().filter(|fault| fault.is_live() && !self.is_live(fault, now))
        {
            fault.end();
            self.lease_lapsed
                .set(self.lease_lapsed.get() || self.lease.get() < fault.shared().deadline);
        }
        self.publish(proxies);
    }

    /// Renews the lease. Returns the hits, and whether a lease ran out, since the last call.
    pub(super) fn collect(&self, lease: Moment) -> (BTreeMap<u64, FaultCounts>, bool) {
        self.lease.set(lease);
        self.schedule_expiry();
        self.gather_hits();
        (self.hits.take(), self.lease_lapsed.take())
    }

    fn gather_hits(&self) {
        for fault in self.set.borrow().iter() {
            *self.hits.borrow_mut().entry(fault.shared().id).or_default() += fault.take_counts();
        }
    }

    pub(super) fn publish(&self, proxies: &[Rc<Proxy>]) {
        self.schedule_expiry();
        let set = self.set.borrow();
        for proxy in proxies {
            proxy.set_faults(
                set.iter()
                    .filter(|fault| fault.is_live() && fault.shared().proxy == proxy.shared.id),
            );
        }
    }

    fn schedule_expiry(&self) {
        let set = self.set.borrow();
        let first_deadline =
            set.iter().filter(|fault| fault.is_live()).map(|fault| fault.shared().deadline).min();
        self.next_expiry.set(first_deadline.map(|deadline| deadline.min(self.lease.get())));
    }
}
