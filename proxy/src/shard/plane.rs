//! The control thread's handle on the shards. Each call returns once every shard has confirmed it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::policy_file::ProxyPolicy;
use crossbeam_channel::Sender;

use super::balancer::ConnectionBalancer;
use super::command::{CollectedTallies, ShardCommand, ShardMailboxes};
use super::nodes::NodeRegistry;
use super::worker::run_shard;
use crate::engine::access_log::AccessLogBatch;
use crate::engine::fault::{LiveFault, ProxyId};
use crate::engine::runs::{RunId, RunSettings};
use crate::io::{BoundListener, Driver, Inbox, Mailbox, bind, now, start_thread};
use crate::relay::captured::CapturedConnection;
use crate::relay::proxy::ProxyConfig;
use crate::transport::tls::bad_certificate::BadCertificates;
use crate::transport::tls::{TlsAcceptor, TlsConnector};
use crate::upstream::Resolver;
use crate::upstream::replica::ReplicaStates;
use crate::upstream::router::RoutingTable;

/// Shards end every fault themselves if they hear nothing from the control thread for this long.
pub const LEASE: Duration = Duration::from_secs(3);
/// A shard that takes longer than this to confirm a command is taken for lost.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it closes the listeners and resets every connection.
pub struct DataPlane {
    shards: Vec<Arc<Mailbox<ShardCommand>>>,
    threads: Vec<std::thread::JoinHandle<()>>,
    resolver: Resolver,
    nodes: Arc<NodeRegistry>,
    /// By proxy id.
    balancers: Vec<Arc<ConnectionBalancer>>,
    /// By proxy id.
    replica_states: BTreeMap<ProxyId, Arc<ReplicaStates>>,
    /// A shard has failed to reply. It may be stuck for good, so nothing waits for it again.
    has_lost_shard: Cell<bool>,
}

/// A proxy that is ready to be added. Dropping it frees its port.
pub struct StagedProxy {
    config: Arc<ProxyConfig>,
    listeners: Vec<BoundListener>,
}

#[derive(Debug, thiserror::Error)]
pub enum DataPlaneError {
    #[error("cannot start a shard: {0}")]
    Start(#[from] io::Error),
    #[error("proxy `{name}` cannot listen on {address}: {source}")]
    Listen { name: String, address: SocketAddr, source: io::Error },
    #[error("proxy `{name}`: {why}")]
    Setup { name: String, why: String },
    #[error("a shard has stopped answering")]
    ShardLost,
}

/// Reads a proxy's certificates and keys as starting it would, and starts nothing.
pub fn check_tls(policy: &ProxyPolicy) -> Result<(), DataPlaneError> {
    for (_, upstream) in policy.upstreams() {
        let Some(tls) = &upstream.tls else { continue };
        for endpoint in &upstream.endpoints {
            TlsConnector::new(tls, endpoint, upstream.protocol)
                .map_err(|error| setup_error(policy, error))?;
        }
    }
    tls_acceptor(policy).map(drop)
}

impl DataPlane {
    /// Starts `workers` shards, or one for each core that the affinity mask and cgroup allow.
    pub fn start(
        driver: Driver,
        workers: Option<usize>,
        resolver: Resolver,
    ) -> Result<Self, DataPlaneError> {
        let workers =
            workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        let mut plane = Self {
            shards: Vec::new(),
            threads: Vec::new(),
            nodes: Arc::new(NodeRegistry::new(resolver.clone())),
            resolver,
            balancers: Vec::new(),
            replica_states: BTreeMap::new(),
            has_lost_shard: Cell::new(false),
        };
        for index in 0..workers {
            let core = core_for(index, workers, &cores);
            let run = move |inbox: Inbox<_>| run_shard(index, inbox.listen());
            let (mailbox, thread) = start_thread(format!("shard-{index}"), driver, core, run)?;
            plane.shards.push(mailbox.into());
            plane.threads.push(thread);
        }
        Ok(plane)
    }

    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    /// Starts a proxy, and returns the address that it listens on.
    pub fn add_proxy(
        &mut self,
        policy: &ProxyPolicy,
    ) -> Result<(ProxyId, SocketAddr), DataPlaneError> {
        let staged = self.stage(policy, None)?;
        self.commit(staged)
    }

    /// Does the part of adding a proxy that can fail. One that `replaces` another keeps its id and its listener.
    pub fn stage(
        &mut self,
        policy: &ProxyPolicy,
        replaces: Option<ProxyId>,
    ) -> Result<StagedProxy, DataPlaneError> {
        let acceptor = tls_acceptor(policy)?;
        let id = replaces.unwrap_or(ProxyId(self.balancers.len()));
        let states = self.replica_states.entry(id).or_default().clone();
        let routing = RoutingTable::new(policy, &self.resolver, states)
            .map_err(|error| setup_error(policy, error))?;
        let listeners = if replaces.is_none() { self.listen(policy)? } else { Vec::new() };
        let config = Arc::new(ProxyConfig::new(id, policy.clone(), routing, acceptor));
        Ok(StagedProxy { config, listeners })
    }

    /// Starts a staged proxy, and returns the address that it listens on.
    pub fn commit(&self, staged: StagedProxy) -> Result<(ProxyId, SocketAddr), DataPlaneError> {
        let (id, mut listeners) = (staged.config.id, staged.listeners.into_iter());
        let balancer = &self.balancers[id.0];
        let shards: ShardMailboxes = self.shards.iter().map(Arc::downgrade).collect();
        self.broadcast(|done| ShardCommand::AddProxy {
            config: staged.config.clone(),
            balancer: balancer.clone(),
            shards: shards.clone(),
            nodes: self.nodes.clone(),
            listener: listeners.next(),
            done,
        })?;
        if !staged.config.policy.is_captured {
            balancer.enable_handoff();
            self.nodes.set_proxy_address(id, Some(balancer.address));
        }
        Ok((id, balancer.address))
    }

    /// Hands a connection to a captured proxy. One shard serves them all, so that their records are
    /// in one order.
    pub fn serve_captured(&self, id: ProxyId, connection: CapturedConnection) {
        if let Some(shard) = self.shards.first() {
            shard.send(ShardCommand::ServeCaptured { id, connection });
        }
    }

    /// The proxy's open connections go on until they close.
    pub fn stop_listening(&self, id: ProxyId) -> Result<(), DataPlaneError> {
        self.nodes.set_proxy_address(id, None);
        self.broadcast(|done| ShardCommand::StopListening { id, done }).map(drop)
    }

    /// Sets where the access log's entries go from now on, if anywhere.
    pub fn set_access_log(
        &self,
        writer: Option<Sender<AccessLogBatch>>,
    ) -> Result<(), DataPlaneError> {
        self.broadcast(|done| ShardCommand::SetAccessLog { writer: writer.clone(), done }).map(drop)
    }

    /// The proxy's open connections on each shard.
    pub fn open_connections(&self, id: ProxyId) -> impl Iterator<Item = usize> {
        self.balancers[id.0].connections_per_shard()
    }

    /// Includes proxies that no longer listen.
    pub fn proxies(&self) -> Vec<ProxyId> {
        (0..self.balancers.len()).map(ProxyId).collect()
    }

    /// Stops listening, lets what is under way finish for at most `grace`, and then resets the rest.
    pub fn remove_proxies(
        &mut self,
        ids: &[ProxyId],
        grace: Duration,
    ) -> Result<(), DataPlaneError> {
        ids.iter().for_each(|id| self.nodes.set_proxy_address(*id, None));
        let deadline = now() + grace;
        let remove = |done| ShardCommand::RemoveProxies { ids: ids.to_vec(), deadline, done };
        self.broadcast_slow(grace, remove).map(drop)
    }

    /// Measures for exactly these runs from here on. With a `seed`, faults are drawn from it.
    pub fn set_runs(&self, runs: &[RunSettings], seed: Option<u64>) -> Result<(), DataPlaneError> {
        let (runs, mut seeds) = (Arc::<[_]>::from(runs), seed.map(fastrand::Rng::with_seed));
        self.broadcast(|done| ShardCommand::SetRuns {
            runs: runs.clone(),
            seed: seeds.as_mut().map(|seeds| seeds.u64(..)),
            done,
        })
        .map(drop)
    }

    /// Makes exactly these faults live, and renews the lease.
    pub fn set_faults(&self, faults: &[Arc<LiveFault>]) -> Result<(), DataPlaneError> {
        let (faults, lease) = (Arc::<[_]>::from(faults), now() + LEASE);
        self.broadcast(|done| ShardCommand::SetFaults { faults: faults.clone(), lease, done })
            .map(drop)
    }

    /// Takes and merges what the shards have measured, and renews the lease. It may be the last
    /// collection of one run.
    pub fn collect(&self, ending: Option<RunId>) -> Result<CollectedTallies, DataPlaneError> {
        let (mut merged, lease) = (CollectedTallies::default(), now() + LEASE);
        for collection in self.broadcast(|reply| ShardCommand::Collect { ending, lease, reply })? {
            merged.merge(collection);
        }
        Ok(merged)
    }

    /// Binds one listener for each shard.
    fn listen(&mut self, policy: &ProxyPolicy) -> Result<Vec<BoundListener>, DataPlaneError> {
        if policy.is_captured {
            self.balancers
                .push(Arc::new(ConnectionBalancer::new(policy.listen, self.shards.len())));
            return Ok(Vec::new());
        }
        let listeners = bind(policy.listen, self.shards.len()).map_err(|source| {
            DataPlaneError::Listen { name: policy.name.clone(), address: policy.listen, source }
        })?;
        let address = listeners.first().ok_or(DataPlaneError::ShardLost)?.local_addr()?;
        self.balancers.push(Arc::new(ConnectionBalancer::new(address, self.shards.len())));
        Ok(listeners)
    }

    /// Sends each shard a command, and waits for all the replies.
    fn broadcast<T>(
        &self,
        command: impl FnMut(Sender<T>) -> ShardCommand,
    ) -> Result<Vec<T>, DataPlaneError> {
        self.broadcast_slow(Duration::ZERO, command)
    }

    /// As [`Self::broadcast`], for a command whose work may take `duration`.
    fn broadcast_slow<T>(
        &self,
        duration: Duration,
        mut command: impl FnMut(Sender<T>) -> ShardCommand,
    ) -> Result<Vec<T>, DataPlaneError> {
        if self.has_lost_shard.get() {
            return Err(DataPlaneError::ShardLost);
        }
        let (reply, replies) = crossbeam_channel::bounded(self.shards.len());
        for shard in &self.shards {
            shard.send(command(reply.clone()));
        }
        drop(reply);
        // The wait is in two halves, in case the whole process was suspended during the first.
        let half = duration + CONFIRM_TIMEOUT / 2;
        let receive = || replies.recv_timeout(half).or_else(|_| replies.recv_timeout(half));
        let received: Result<Vec<T>, _> = self.shards.iter().map(|_| receive()).collect();
        self.has_lost_shard.set(received.is_err());
        received.map_err(|_| DataPlaneError::ShardLost)
    }
}

impl Drop for DataPlane {
    fn drop(&mut self) {
        self.shards.clear();
        if self.has_lost_shard.get() {
            return;
        }
        for thread in self.threads.drain(..) {
            // A shard that panicked has already printed why.
            let _ = thread.join();
        }
    }
}

fn tls_acceptor(
    policy: &ProxyPolicy,
) -> Result<Option<(TlsAcceptor, BadCertificates)>, DataPlaneError> {
    let Some(tls) = &policy.tls else { return Ok(None) };
    let loaded = TlsAcceptor::new(tls, policy.protocol)
        .and_then(|acceptor| Ok((acceptor, BadCertificates::new(tls)?)));
    loaded.map(Some).map_err(|error| setup_error(policy, error))
}

fn setup_error(policy: &ProxyPolicy, why: impl ToString) -> DataPlaneError {
    DataPlaneError::Setup { name: policy.name.clone(), why: why.to_string() }
}

/// Shards are pinned only where they cover every allowed core evenly. Otherwise each agent on a
/// machine would choose the same first cores, so the kernel is left to spread them.
fn core_for<Core: Copy>(shard: usize, shards: usize, cores: &[Core]) -> Option<Core> {
    let covers_evenly = !cores.is_empty() && shards.is_multiple_of(cores.len());
    covers_evenly.then(|| cores[shard % cores.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_pinned_only_if_no_core_gets_more_than_another() {
        let placed = |shards, cores: &[u8]| {
            Vec::from_iter((0..shards).map(|shard| core_for(shard, shards, cores)))
        };
        assert_eq!(placed(1, &[0, 1, 2, 3]), [None]);
        assert_eq!(placed(2, &[0, 1, 2, 3]), [None; 2]);
        assert_eq!(placed(3, &[0, 1]), [None; 3]);
        assert_eq!(placed(1, &[]), [None]);
        assert_eq!(placed(2, &[4, 6]), [Some(4), Some(6)]);
        assert_eq!(placed(2, &[5]), [Some(5); 2]);
    }
}
