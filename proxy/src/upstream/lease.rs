//! The replica that one request or connection has been given, and its move to another.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use brownout_policy::Moment;
use brownout_policy::address::Endpoint;
use brownout_policy::fault::Peers;
use brownout_policy::policy_file::Balance;

use super::caller::Caller;
use super::connections::Upstream;
use super::dial::DialError;
use super::replica::{Replica, ReplicaState};
use super::replica_set::ReplicaSet;
use super::route::Route;
use crate::engine::meters::Meters;
use crate::io::now;

/// Counts as one of the replica's open requests until it is dropped.
pub(crate) struct ReplicaLease {
    set: Rc<ReplicaSet>,
    pub replica: Rc<Replica>,
    /// It is set if the upstream is sent a PROXY header.
    own_upstream: Option<Rc<Upstream>>,
}

/// The replicas that one request or connection has failed to reach.
pub(crate) struct Failover {
    tried: Vec<Arc<ReplicaState>>,
    began: Moment,
}

impl ReplicaLease {
    /// Takes `preferred` if the set has it.
    #[inline]
    pub(super) fn new(
        set: &Rc<ReplicaSet>,
        preferred: Option<&Arc<ReplicaState>>,
        caller: Option<&Caller>,
    ) -> Self {
        let preferred = preferred
            .and_then(|state| set.choose_among(|replica| Arc::ptr_eq(&replica.state, state)));
        Self::on(set, preferred.unwrap_or_else(|| set.choose()), caller)
    }

    #[inline]
    fn on(set: &Rc<ReplicaSet>, replica: Rc<Replica>, caller: Option<&Caller>) -> Self {
        if set.policy.balance == Balance::LeastRequests {
            replica.state.open_requests.fetch_add(1, Relaxed);
        }
        let sends_header = set.policy.send_proxy_protocol.zip(caller);
        let own_upstream =
            sends_header.map(|(version, caller)| caller.own_upstream(&replica.upstream, version));
        Self { set: set.clone(), replica, own_upstream }
    }

    #[inline]
    pub fn upstream(&self) -> &Rc<Upstream> {
        self.own_upstream.as_ref().unwrap_or(&self.replica.upstream)
    }

    #[inline]
    pub fn route(&self) -> &Route {
        self.upstream().route()
    }

    /// The replica as the policy lists it.
    pub fn endpoint(&self) -> &Endpoint {
        &self.route().endpoint
    }

    #[inline]
    pub fn has_alternatives(&self) -> bool {
        self.set.has_several()
    }

    #[inline]
    pub fn peers(&self, client: Option<IpAddr>) -> Peers<'_> {
        Peers {
            client,
            upstream: Some(&self.route().endpoint),
            upstream_addresses: &self.replica.addresses,
        }
    }

    /// Leaves the replica out, if it is to blame and there are others.
    pub fn note_dial_error(&self, error: &DialError, meters: &Meters) {
        if !error.is_local() && self.has_alternatives() && self.replica.state.leave_out() {
            meters.report_problem(&format_args!(
                "replica {} is left out, because it {error}",
                self.replica.name.replica
            ));
        }
    }

    /// Moves to a replica that has not been tried. Call this only if nothing has reached this one.
    /// Returns false if there is none, or if two connections' timeouts have already passed.
    pub fn fail_over(&mut self, failover: &mut Failover, caller: Option<&Caller>) -> bool {
        failover.tried.push(self.replica.state.clone());
        let has_time = now().since(failover.began) < 2 * self.route().connect_timeout;
        let is_untried = |replica: &Replica| {
            !failover.tried.iter().any(|tried| Arc::ptr_eq(tried, &replica.state))
        };
        let Some(other) = self.set.choose_among(is_untried).filter(|_| has_time) else {
            return false;
        };
        *self = Self::on(&self.set, other, caller);
        true
    }
}

impl Drop for ReplicaLease {
    #[inline]
    fn drop(&mut self) {
        if self.set.policy.balance == Balance::LeastRequests {
            self.replica.state.open_requests.fetch_sub(1, Relaxed);
        }
    }
}

impl Failover {
    pub fn begin() -> Self {
        Self { tried: Vec::new(), began: now() }
    }
}
