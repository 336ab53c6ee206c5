//! The nodes that clusters have named, each with a listener that leads to it through its proxy.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::ProxyPolicy;

use crate::engine::fault::ProxyId;
use crate::io::{BoundListener, bind_once, now};
use crate::upstream::Resolver;
use crate::upstream::addresses::ResolvedAddresses;

const MAX_NODES_PER_PROXY: usize = 256;
/// A node that has no connection, and has not been named for this long, loses its listener. Where
/// nodes get a new address with each restart, the old ones would otherwise pile up.
pub(super) const NODE_RETENTION: Duration = Duration::from_secs(3_600);

/// All shards share it. It is locked only for a message that names nodes.
pub(crate) struct NodeRegistry {
    resolver: Resolver,
    state: Mutex<Listeners>,
}

#[derive(Default)]
struct Listeners {
    of_proxies: Vec<(ProxyId, SocketAddr)>,
    nodes: Vec<Arc<Node>>,
}

pub(crate) struct Node {
    proxy: ProxyId,
    /// The proxy's upstream when the node was named. After a reload it may be another cluster.
    seeds: Vec<Endpoint>,
    pub endpoint: Endpoint,
    pub addresses: ResolvedAddresses,
    pub listen: SocketAddr,
    last_used_nanos: AtomicU64,
}

/// Where a client is to find a node.
pub(super) enum NodeListener {
    /// The address is one of ours, as when a server has been told to announce a proxy.
    Unchanged,
    Known(u16),
    /// The caller has to accept clients on this new listener.
    New(Arc<Node>, BoundListener),
}

impl NodeRegistry {
    pub fn new(resolver: Resolver) -> Self {
        Self { resolver, state: Mutex::default() }
    }

    /// `None` says that the proxy has stopped listening.
    pub fn set_proxy_address(&self, proxy: ProxyId, address: Option<SocketAddr>) {
        let of_proxies = &mut self.state().of_proxies;
        of_proxies.retain(|(id, _)| *id != proxy);
        of_proxies.extend(address.map(|address| (proxy, address)));
    }

    /// Finds or opens the listener for a node that this proxy's cluster has named.
    pub(super) fn listener_for(
        &self,
        proxy: ProxyId,
        policy: &ProxyPolicy,
        endpoint: Endpoint,
    ) -> io::Result<NodeListener> {
        let mut state = self.state();
        let of_nodes = state.nodes.iter().map(|node| node.listen);
        if state
            .of_proxies
            .iter()
            .map(|(_, address)| *address)
            .chain(of_nodes)
            .any(|ours| endpoint.reaches(ours))
        {
            return Ok(NodeListener::Unchanged);
        }
        let of_proxy = || state.nodes.iter().filter(|node| node.proxy == proxy);
        if let Some(node) =
            of_proxy().find(|node| node.endpoint == endpoint && node.belongs_to(policy))
        {
            node.note_use();
            return Ok(NodeListener::Known(node.listen.port()));
        }
        if of_proxy().count() >= MAX_NODES_PER_PROXY {
            return Err(io::Error::other(format!(
                "a proxy has at most {MAX_NODES_PER_PROXY} nodes"
            )));
        }
        let listener = bind_in_range(policy.listen.ip(), policy)?;
        let node = Arc::new(Node {
            proxy,
            seeds: policy.upstream.endpoints.clone(),
            addresses: ResolvedAddresses::start_resolving(&endpoint, &self.resolver)?,
            endpoint,
            listen: listener.local_addr()?,
            last_used_nanos: now().as_nanos().into(),
        });
        state.nodes.push(node.clone());
        Ok(NodeListener::New(node, listener))
    }

    pub(super) fn remove(&self, node: &Arc<Node>) {
        self.state().nodes.retain(|other| !Arc::ptr_eq(other, node));
    }

    fn state(&self) -> MutexGuard<'_, Listeners> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Node {
    pub(super) fn belongs_to(&self, policy: &ProxyPolicy) -> bool {
        policy.protocol.names_nodes() && self.seeds == policy.upstream.endpoints
    }

    pub(super) fn note_use(&self) {
        self.last_used_nanos.store(now().as_nanos(), Ordering::Relaxed);
    }

    /// The registry and the task that accepts each hold a reference, and so does every connection.
    pub(super) fn is_unused(self: &Arc<Self>) -> bool {
        let last_used = Moment::from_nanos(self.last_used_nanos.load(Ordering::Relaxed));
        Arc::strong_count(self) <= 2 && now().since(last_used) >= NODE_RETENTION
    }
}

fn bind_in_range(ip: IpAddr, policy: &ProxyPolicy) -> io::Result<BoundListener> {
    let Some(ports) = policy.node_ports.clone() else { return bind_once(SocketAddr::new(ip, 0)) };
    let mut listeners = ports.filter_map(|port| bind_once(SocketAddr::new(ip, port)).ok());
    listeners.next().ok_or_else(|| io::Error::other("no port of `node_ports` is free"))
}
