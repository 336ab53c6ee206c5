//! Finds the route of a request, and a replica of that route.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use brownout_policy::Moment;
use brownout_policy::fault::RequestView;
use brownout_policy::policy_file::{DEFAULT_ROUTE, ProxyPolicy, UpstreamPolicy};

use super::addresses::Resolver;
use super::caller::Caller;
use super::lease::ReplicaLease;
use super::replica::{ReplicaState, ReplicaStates};
use super::replica_set::ReplicaSet;
use super::route::Route;
use crate::engine::meters::ReplicaName;

/// What all shards share of a proxy's upstreams.
pub(crate) struct RoutingTable {
    /// For each of [`ProxyPolicy::upstreams`], the way to each of its endpoints.
    routes: Vec<Vec<Route>>,
    states: Arc<ReplicaStates>,
}

/// One shard's replicas of a proxy.
pub(crate) struct Router {
    /// In the order of the policy's routes.
    routed: Vec<Rc<ReplicaSet>>,
    own: Rc<ReplicaSet>,
}

impl RoutingTable {
    /// Reads the TLS files, and starts resolving the names.
    pub fn new(
        policy: &ProxyPolicy,
        resolver: &Resolver,
        states: Arc<ReplicaStates>,
    ) -> io::Result<Self> {
        let routes_of = |(_, upstream): (&str, &UpstreamPolicy)| {
            upstream
                .endpoints
                .iter()
                .map(|endpoint| Route::for_proxy(policy, upstream, endpoint, resolver))
                .collect()
        };
        Ok(Self { routes: policy.upstreams().map(routes_of).collect::<io::Result<_>>()?, states })
    }

    /// The table of a policy that has one endpoint and no routes.
    pub fn single(route: Route) -> Self {
        Self { routes: vec![vec![route]], states: Arc::default() }
    }

    /// The way to the first endpoint of the proxy's own upstream.
    pub fn first_own(&self) -> &Route {
        &self.routes[self.routes.len() - 1][0]
    }
}

impl Router {
    pub fn new(policy: &ProxyPolicy, table: &RoutingTable) -> Self {
        let set = |name: &str, upstream: &UpstreamPolicy, index: usize| {
            Rc::new(ReplicaSet::new(
                name,
                upstream.clone(),
                table.routes[index].clone(),
                table.states.clone(),
            ))
        };
        let routed = policy
            .routes
            .iter()
            .enumerate()
            .map(|(index, route)| set(&route.name, &route.upstream, index));
        Self {
            routed: routed.collect(),
            own: set(DEFAULT_ROUTE, &policy.upstream, policy.routes.len()),
        }
    }

    #[inline]
    pub fn for_request(
        &self,
        policy: &ProxyPolicy,
        request: &impl RequestView,
        preferred: Option<&Arc<ReplicaState>>,
        caller: Option<&Caller>,
    ) -> ReplicaLease {
        let mut set = &self.own;
        if !self.routed.is_empty() {
            let (path, host) = (request.path(), std::cell::LazyCell::new(|| request.host()));
            let index = policy.routes.iter().position(|route| route.matches(path, || *host));
            set = index.map_or(set, |index| &self.routed[index]);
        }
        ReplicaLease::new(set, preferred, caller)
    }

    /// A replica of the proxy's own upstream.
    pub fn for_connection(&self, caller: Option<&Caller>) -> ReplicaLease {
        ReplicaLease::new(&self.own, None, caller)
    }

    /// Whether all traffic goes to one server.
    #[inline]
    pub fn is_single(&self) -> bool {
        self.routed.is_empty() && !self.own.has_several()
    }

    /// What a lease's traffic is counted under, beside the proxy's totals.
    #[inline]
    pub fn name_of<'a>(&self, lease: &'a ReplicaLease) -> Option<&'a Rc<ReplicaName>> {
        self.names_replicas().then_some(&lease.replica.name)
    }

    /// Each replica, and whether it gets traffic.
    pub fn replicas_up(&self) -> impl Iterator<Item = (ReplicaName, bool)> {
        let replicas = self.sets().filter(|_| self.names_replicas()).flat_map(|set| set.replicas());
        replicas.map(|replica| ((*replica.name).clone(), replica.state.is_up()))
    }

    pub fn sets(&self) -> impl Iterator<Item = &Rc<ReplicaSet>> {
        self.routed.iter().chain([&self.own])
    }

    /// Follows changes of address, and closes idle connections. Call it about once a second.
    pub fn maintain(&self, now: Moment) {
        for set in self.sets() {
            set.follow_addresses();
            set.replicas().iter().for_each(|replica| replica.upstream.sweep(now));
        }
    }

    #[inline]
    fn names_replicas(&self) -> bool {
        !self.is_single() || self.own.policy.health.is_some()
    }
}
