//! The replicas of one route on one shard, and the choice between them.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use brownout_policy::policy_file::{Balance, MAX_REPLICAS, UpstreamPolicy};

use super::connections::Upstream;
use super::replica::{Replica, ReplicaStates};
use super::route::Route;
use crate::engine::meters::ReplicaName;

pub(crate) struct ReplicaSet {
    route_name: String,
    pub policy: UpstreamPolicy,
    /// One for each of the policy's endpoints.
    listed: Vec<Route>,
    states: Arc<ReplicaStates>,
    /// It is never empty.
    replicas: RefCell<Vec<Rc<Replica>>>,
    /// Where the search for the next replica starts.
    next: Cell<usize>,
    /// Some name's first lookup has not ended.
    awaits_lookup: Cell<bool>,
}

impl ReplicaSet {
    pub(super) fn new(
        route_name: &str,
        policy: UpstreamPolicy,
        listed: Vec<Route>,
        states: Arc<ReplicaStates>,
    ) -> Self {
        let (replicas, next, awaits_lookup) = Default::default();
        let set = Self {
            route_name: route_name.into(),
            policy,
            listed,
            states,
            replicas,
            next,
            awaits_lookup,
        };
        set.follow_addresses();
        set
    }

    pub fn replicas(&self) -> Vec<Rc<Replica>> {
        self.replicas.borrow().clone()
    }

    #[inline]
    pub fn has_several(&self) -> bool {
        self.replicas.borrow().len() > 1
    }

    /// Whether it has, or may come to have, several replicas or a health check.
    pub fn needs_checks(&self) -> bool {
        self.policy.health.is_some()
            || self.has_several()
            || self.listed.iter().any(|route| route.endpoint.literal().is_none())
    }

    #[inline]
    pub(super) fn choose(&self) -> Rc<Replica> {
        if self.awaits_lookup.get() {
            self.follow_addresses();
        }
        let replicas = self.replicas.borrow();
        let chosen = if replicas.len() > 1 { self.choose_among(|_| true) } else { None };
        chosen.unwrap_or_else(|| replicas[0].clone())
    }

    /// A replica that is out is chosen only if all are, since it may yet answer.
    #[inline]
    pub(super) fn choose_among(
        &self,
        is_allowed: impl Fn(&Replica) -> bool,
    ) -> Option<Rc<Replica>> {
        let replicas = self.replicas.borrow();
        let counts_requests = self.policy.balance == Balance::LeastRequests;
        let mut best = None;
        for index in (self.next.get().min(replicas.len())..replicas.len())
            .chain(0..replicas.len())
            .take(replicas.len())
        {
            let replica = &replicas[index];
            let open_requests =
                if counts_requests { replica.state.open_requests.load(Relaxed) } else { 0 };
            let cost = (!replica.state.is_up(), replica.is_backup, open_requests);
            if is_allowed(replica) && best.is_none_or(|(_, least)| cost < least) {
                best = Some((index, cost));
                if cost == (false, false, 0) {
                    break;
                }
            }
        }
        let (index, _) = best?;
        self.next.set(index + 1);
        Some(replicas[index].clone())
    }

    /// Makes the replicas match what the names now resolve to. Those that stay keep their connections.
    pub(super) fn follow_addresses(&self) {
        let (mut replicas, mut awaits_lookup) = (Vec::new(), false);
        for route in &self.listed {
            let addresses = route.addresses.latest();
            awaits_lookup |= addresses.is_none();
            let addresses = addresses.unwrap_or_default();
            match split_into_replicas(&addresses) {
                None => replicas.push(self.replica(
                    route.endpoint.to_string(),
                    &addresses,
                    false,
                    || route.clone(),
                )),
                Some(split) => replicas.extend(split.into_iter().map(|(address, is_backup)| {
                    let to_address = || {
                        let mut own = route.clone();
                        own.addresses = route.addresses.only(address);
                        own
                    };
                    self.replica(address.to_string(), &[address], is_backup, to_address)
                })),
            }
        }
        self.replicas.replace(replicas);
        self.awaits_lookup.set(awaits_lookup);
    }

    fn replica(
        &self,
        name: String,
        addresses: &[SocketAddr],
        is_backup: bool,
        route: impl FnOnce() -> Route,
    ) -> Rc<Replica> {
        let known = self.replicas.borrow().iter().find(|known| known.name.replica == name).cloned();
        let name = ReplicaName { route: self.route_name.clone(), replica: name };
        // Pooled connections would go on carrying requests to an address that the name has lost.
        let has_lost_no_address =
            |known: &Rc<Replica>| known.addresses.iter().all(|old| addresses.contains(old));
        match known {
            Some(known) if known.addresses == addresses && known.is_backup == is_backup => known,
            known => Rc::new(Replica {
                state: self.states.get(&name),
                name: Rc::new(name),
                upstream: known.filter(has_lost_no_address).map_or_else(
                    || Rc::new(Upstream::new(route())),
                    |known| known.upstream.clone(),
                ),
                addresses: addresses.into(),
                is_backup,
            }),
        }
    }
}

/// Each address, and whether it is a backup. `None` if the name stands for one server, which is so
/// if it has at most one address in each family.
fn split_into_replicas(addresses: &[SocketAddr]) -> Option<Vec<(SocketAddr, bool)>> {
    let prefers_ipv4 = addresses.first()?.is_ipv4();
    let mut split = Vec::from_iter(
        addresses.iter().map(|address| (*address, address.is_ipv4() != prefers_ipv4)),
    );
    // A name server may rotate its answer, which must not change whose turn it is.
    split.sort_by_key(|(address, is_backup)| (*is_backup, *address));
    split.dedup();
    split.truncate(MAX_REPLICAS);
    (!matches!(split[..], [_] | [_, (_, true)])).then_some(split)
}

#[cfg(test)]
mod tests {
    use brownout_policy::policy_file::Policy;

    use super::*;
    use crate::upstream::system_resolver;

    fn three(keys: &str) -> ReplicaSet {
        let text = format!(
            "[[proxy]]\nname='p'\nupstream=['127.0.0.1:1','127.0.0.1:2','127.0.0.1:3']\n{keys}"
        );
        let proxy = Policy::from_toml(text.as_bytes()).unwrap().proxies.remove(0);
        let route = |endpoint| {
            Route::for_proxy(&proxy, &proxy.upstream, endpoint, &system_resolver()).unwrap()
        };
        ReplicaSet::new(
            "default",
            proxy.upstream.clone(),
            proxy.endpoints().map(route).collect(),
            Arc::default(),
        )
    }

    fn ports(set: &ReplicaSet, count: usize) -> Vec<u16> {
        (0..count).map(|_| set.choose().addresses[0].port()).collect()
    }

    #[test]
    fn turns_are_even_among_those_that_are_up() {
        let set = three("");
        assert_eq!(ports(&set, 4), [1, 2, 3, 1]);
        set.replicas()[1].state.leave_out();
        assert_eq!(ports(&set, 4), [3, 1, 3, 1]);
        set.replicas().iter().for_each(|replica| _ = replica.state.leave_out());
        assert_eq!(ports(&set, 3), [2, 3, 1]);
    }

    #[test]
    fn least_requests_passes_over_a_busy_replica() {
        let set = three("balance='least_requests'");
        set.replicas()[0].state.open_requests.store(2, Relaxed);
        assert_eq!(ports(&set, 4), [2, 3, 2, 3]);
    }

    #[test]
    fn a_name_with_one_address_in_each_family_is_one_server() {
        let split = |texts: &[&str]| {
            let addresses = Vec::from_iter(texts.iter().map(|text| text.parse().unwrap()));
            split_into_replicas(&addresses)
                .map(|split| Vec::from_iter(split.into_iter().map(|(_, is_backup)| is_backup)))
        };
        assert_eq!(split(&["[::1]:1", "127.0.0.1:1", "127.0.0.1:1"]), None);
        assert_eq!(
            split(&["127.0.0.2:1", "[::1]:1", "127.0.0.1:1"]),
            Some(vec![false, false, true])
        );
    }

    #[test]
    fn connections_are_kept_only_while_the_name_keeps_their_address() {
        let set = three("");
        let keeps_connections = |addresses| {
            let before = set.replicas()[0].upstream.clone();
            set.listed[0].addresses.replace(addresses);
            set.follow_addresses();
            Rc::ptr_eq(&before, &set.replicas()[0].upstream)
        };
        assert!(keeps_connections(&["127.0.0.1:1", "[::1]:1"]));
        assert!(keeps_connections(&["[::1]:1", "127.0.0.1:1"]));
        assert!(!keeps_connections(&["127.0.0.2:1"]));
        assert!(keeps_connections(&["127.0.0.2:1"]));
    }
}
