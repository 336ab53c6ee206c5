//! One server of an upstream: what all shards know of it, and one shard's connections to it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::connections::Upstream;
use crate::engine::meters::ReplicaName;

pub(crate) struct Replica {
    pub name: Rc<ReplicaName>,
    pub state: Arc<ReplicaState>,
    pub(super) upstream: Rc<Upstream>,
    pub(super) addresses: Vec<SocketAddr>,
    /// It is of a name's second address family, and so probably the same server as another.
    pub(super) is_backup: bool,
}

#[derive(Default)]
pub(crate) struct ReplicaState {
    is_out: AtomicBool,
    failed_checks: AtomicU32,
    pub(super) is_being_checked: AtomicBool,
    /// It is counted only for `least_requests`.
    pub(super) open_requests: AtomicU32,
}

/// The states of one proxy's replicas. A reload keeps them, so a replica that is out stays out.
#[derive(Default)]
pub(crate) struct ReplicaStates(Mutex<BTreeMap<ReplicaName, Weak<ReplicaState>>>);

impl ReplicaState {
    #[inline]
    pub fn is_up(&self) -> bool {
        !self.is_out.load(Relaxed)
    }

    /// Returns whether it was up until now.
    pub(super) fn leave_out(&self) -> bool {
        !self.is_out.swap(true, Relaxed)
    }

    pub(super) fn note_passed_check(&self) {
        self.failed_checks.store(0, Relaxed);
        self.is_out.store(false, Relaxed);
    }

    /// Returns whether this failure is the one that leaves it out.
    pub(super) fn note_failed_check(&self, allowed_in_a_row: u32) -> bool {
        self.failed_checks.fetch_add(1, Relaxed).saturating_add(1) >= allowed_in_a_row
            && self.leave_out()
    }
}

impl ReplicaStates {
    pub(super) fn get(&self, name: &ReplicaName) -> Arc<ReplicaState> {
        let mut states = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        states.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let state = Arc::default();
            states.retain(|_, state| state.strong_count() > 0);
            states.insert(name.clone(), Arc::downgrade(&state));
            state
        })
    }
}
