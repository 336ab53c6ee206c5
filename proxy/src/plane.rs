//! The control thread's handle on the shards. Each call returns once every shard has confirmed.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::findings::Attempts;
use brownout_policy::measure::{SuccessCriteria, Tally};
use brownout_policy::policy_file::ProxyPolicy;
use crossbeam_channel::Sender;

use crate::access_log::Page;
use crate::io::{Driver, Mailbox, bind, now, start_thread};
use crate::shard::{self, Command, Door, SharedProxy};
use crate::tls::{Acceptor, Connector};
use crate::upstream::{Resolver, Route};
use crate::{CaptureSettings, FaultCounts, LiveFault};

/// Shards end every fault themselves if they hear nothing from the control thread for this long.
pub const LEASE: Duration = Duration::from_secs(3);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProxyId(pub(crate) usize);

/// Dropping it closes the listeners and resets every connection.
pub struct Plane {
    shards: Vec<Arc<Mailbox<Command>>>,
    threads: Vec<std::thread::JoinHandle<()>>,
    resolver: Resolver,
    /// By id.
    doors: Vec<Arc<Door>>,
    /// A shard has failed to answer. It may be stuck for good, so nothing waits for it again.
    has_lost_shard: Cell<bool>,
}

/// A proxy that is ready to be added. Dropping it frees its port.
pub struct Staged {
    shared: Arc<SharedProxy>,
    listeners: Vec<TcpListener>,
}

#[derive(Debug, thiserror::Error)]
pub enum PlaneError {
    #[error("cannot start a shard: {0}")]
    Start(#[from] io::Error),
    #[error("proxy `{name}` cannot listen on {address}: {source}")]
    Listen { name: String, address: SocketAddr, source: io::Error },
    #[error("proxy `{name}`: {why}")]
    Setup { name: String, why: String },
    #[error("a shard has stopped answering")]
    ShardLost,
}

/// What all shards measured since the last collection.
#[derive(Debug, Default)]
pub struct Collection {
    pub proxies: BTreeMap<ProxyId, ProxyTally>,
    /// By [`LiveFault::id`].
    pub faults: BTreeMap<u64, FaultCounts>,
    /// Some shard ended faults because its lease ran out.
    pub lease_lapsed: bool,
}

#[derive(Debug, Default)]
pub struct ProxyTally {
    /// What callers got.
    pub proxy: Tally,
    /// What the upstream gave.
    pub upstream: Tally,
    /// Requests sent again: a GET or HEAD on a stale connection, or one that was never started.
    pub resends: u64,
    /// The callers' and the upstream's, on connections that were carried as bytes and have ended.
    pub bytes: [u64; 2],
    /// Connections that a database proxy could not follow.
    pub unfollowed: u64,
    pub attempts: Attempts,
    /// Entries that the access log had no room for.
    pub unlogged: u64,
    /// Something that went wrong with a peer, in words.
    pub trouble: Option<String>,
}

impl Collection {
    pub(crate) fn add(&mut self, id: ProxyId, tally: ProxyTally) {
        let Some(merged) = self.proxies.get_mut(&id) else {
            self.proxies.insert(id, tally);
            return;
        };
        merged.proxy.merge(&tally.proxy);
        merged.upstream.merge(&tally.upstream);
        merged.resends += tally.resends;
        merged.bytes = [0, 1].map(|direction| merged.bytes[direction] + tally.bytes[direction]);
        merged.unfollowed += tally.unfollowed;
        merged.unlogged += tally.unlogged;
        merged.attempts.merge(tally.attempts);
        merged.trouble = merged.trouble.take().or(tally.trouble);
    }
}

/// Reads a proxy's certificates and keys as starting it would, and starts nothing.
pub fn check_tls(policy: &ProxyPolicy) -> Result<(), PlaneError> {
    let connector = policy
        .upstream_tls
        .as_ref()
        .map(|tls| Connector::new(tls, &policy.upstream, policy.protocol));
    connector.transpose().map_err(|error| bad_setup(policy, error))?;
    acceptor(policy).map(drop)
}

fn acceptor(policy: &ProxyPolicy) -> Result<Option<Acceptor>, PlaneError> {
    policy
        .tls
        .as_ref()
        .map(|tls| Acceptor::new(tls, policy.protocol))
        .transpose()
        .map_err(|error| bad_setup(policy, error))
}

fn bad_setup(policy: &ProxyPolicy, why: impl ToString) -> PlaneError {
    PlaneError::Setup { name: policy.name.clone(), why: why.to_string() }
}

/// Shards are pinned only where they cover every allowed core evenly. Otherwise each agent on a
/// machine would choose the same first cores, so the kernel is left to spread them.
fn core_for<Core: Copy>(shard: usize, shards: usize, cores: &[Core]) -> Option<Core> {
    let covers_evenly = !cores.is_empty() && shards.is_multiple_of(cores.len());
    covers_evenly.then(|| cores[shard % cores.len()])
}

impl Plane {
    /// Starts `workers` shards, or one for each core that the affinity mask and cgroup allow.
    pub fn start(
        driver: Driver,
        workers: Option<usize>,
        resolver: Resolver,
    ) -> Result<Self, PlaneError> {
        let workers =
            workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let cores = core_affinity::get_core_ids().unwrap_or_default();
        let mut plane = Self {
            shards: Vec::new(),
            threads: Vec::new(),
            resolver,
            doors: Vec::new(),
            has_lost_shard: Cell::new(false),
        };
        for index in 0..workers {
            let core = core_for(index, workers, &cores);
            let (mailbox, thread) =
                start_thread(format!("shard-{index}"), driver, core, move |inbox| {
                    shard::serve(index, inbox)
                })?;
            plane.shards.push(mailbox.into());
            plane.threads.push(thread);
        }
        Ok(plane)
    }

    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    /// Starts listening, and says where.
    pub fn add_proxy(&mut self, policy: &ProxyPolicy) -> Result<(ProxyId, SocketAddr), PlaneError> {
        let staged = self.stage(policy, None)?;
        self.commit(staged)
    }

    /// Does all of adding a proxy that can fail. One that `replaces` another keeps its id and its listener.
    pub fn stage(
        &mut self,
        policy: &ProxyPolicy,
        replaces: Option<ProxyId>,
    ) -> Result<Staged, PlaneError> {
        let (acceptor, limits) =
            (acceptor(policy)?, (policy.limits.connect_timeout, policy.limits.max_head_bytes));
        let route = Route::new(
            &policy.upstream,
            policy.protocol,
            policy.upstream_tls.as_ref(),
            &self.resolver,
            limits,
        )
        .map_err(|error| bad_setup(policy, error))?
        .refusing_link_local(policy.refuses_link_local);
        let (id, mut listeners) = (replaces.unwrap_or(ProxyId(self.doors.len())), Vec::new());
        if replaces.is_none() {
            let refused = |source| PlaneError::Listen {
                name: policy.name.clone(),
                address: policy.listen,
                source,
            };
            listeners = bind(policy.listen, self.shards.len()).map_err(refused)?;
            let address = listeners.first().ok_or(PlaneError::ShardLost)?.local_addr()?;
            self.doors.push(Door::new(address, &self.shards).into());
        }
        let door = self.doors[id.0].clone();
        Ok(Staged {
            shared: Arc::new(SharedProxy { id, policy: policy.clone(), route, acceptor, door }),
            listeners,
        })
    }

    pub fn commit(
        &self,
        Staged { shared, listeners }: Staged,
    ) -> Result<(ProxyId, SocketAddr), PlaneError> {
        let listeners = listeners.into_iter().map(Some).chain(std::iter::repeat_with(|| None));
        self.ask_each(Duration::ZERO, listeners, |listener, done| Command::AddProxy {
            shared: shared.clone(),
            listener,
            done,
        })?;
        shared.door.open_wide();
        Ok((shared.id, shared.door.address))
    }

    /// Its open connections go on until they close.
    pub fn stop_listening(&self, id: ProxyId) -> Result<(), PlaneError> {
        self.ask(|done| Command::StopListening { id, done }).map(drop)
    }

    /// Where the pages of the access log go from now on, if anywhere.
    pub fn keep_journal(&self, writer: Option<Sender<Page>>) -> Result<(), PlaneError> {
        self.ask(|done| Command::KeepJournal { writer: writer.clone(), done }).map(drop)
    }

    /// For each shard.
    pub fn open_connections(&self, id: ProxyId) -> impl Iterator<Item = usize> {
        self.doors[id.0].callers()
    }

    /// Those that no longer listen too.
    pub fn proxies(&self) -> Vec<ProxyId> {
        (0..self.doors.len()).map(ProxyId).collect()
    }

    /// Stops listening, lets what is under way finish for at most `grace`, then resets the rest.
    pub fn remove_proxies(&mut self, ids: &[ProxyId], grace: Duration) -> Result<(), PlaneError> {
        let deadline = now() + grace;
        self.ask_each(grace, 0.., |_, done| Command::RemoveProxies {
            ids: ids.to_vec(),
            deadline,
            done,
        })
        .map(drop)
    }

    /// Forgets what was measured, and judges and draws by these from here on.
    pub fn begin_run(
        &self,
        success_criteria: &SuccessCriteria,
        seed: u64,
        recognition: Option<CaptureSettings>,
    ) -> Result<(), PlaneError> {
        let recognition = recognition.map(Arc::new);
        let mut seeds = fastrand::Rng::with_seed(seed);
        self.ask(|done| Command::BeginRun {
            success_criteria: success_criteria.clone(),
            seed: seeds.u64(..),
            recognition: recognition.clone(),
            done,
        })
        .map(drop)
    }

    /// Makes exactly these faults live, and renews the lease.
    pub fn set_faults(&self, faults: &[Arc<LiveFault>]) -> Result<(), PlaneError> {
        let (faults, lease): (Arc<[_]>, _) = (faults.into(), now() + LEASE);
        self.ask(|done| Command::SetFaults { faults: faults.clone(), lease, done }).map(drop)
    }

    /// Takes and merges the shards' tallies, and renews the lease. `last` ends a run.
    pub fn collect(&self, last: bool) -> Result<Collection, PlaneError> {
        let (mut all, lease) = (Collection::default(), now() + LEASE);
        for part in self.ask(|reply| Command::Collect { last, lease, reply })? {
            part.proxies.into_iter().for_each(|(id, tally)| all.add(id, tally));
            part.faults
                .into_iter()
                .for_each(|(id, counts)| *all.faults.entry(id).or_default() += counts);
            all.lease_lapsed |= part.lease_lapsed;
        }
        Ok(all)
    }

    fn ask<T>(&self, mut command: impl FnMut(Sender<T>) -> Command) -> Result<Vec<T>, PlaneError> {
        self.ask_each(Duration::ZERO, 0.., |_, reply| command(reply))
    }

    /// Sends each shard a command made from its own item, and waits for all the replies.
    fn ask_each<I, T>(
        &self,
        takes: Duration,
        items: impl IntoIterator<Item = I>,
        mut command: impl FnMut(I, Sender<T>) -> Command,
    ) -> Result<Vec<T>, PlaneError> {
        if self.has_lost_shard.get() {
            return Err(PlaneError::ShardLost);
        }
        let (reply, replies) = crossbeam_channel::bounded(self.shards.len());
        self.shards
            .iter()
            .zip(items)
            .for_each(|(shard, item)| shard.send(command(item, reply.clone())));
        drop(reply);
        // A second wait covers a process that was suspended during the first.
        let patience = takes + CONFIRM_TIMEOUT / 2;
        let receive = || replies.recv_timeout(patience).or_else(|_| replies.recv_timeout(patience));
        let all: Result<Vec<T>, _> = self.shards.iter().map(|_| receive()).collect();
        self.has_lost_shard.set(all.is_err());
        all.map_err(|_| PlaneError::ShardLost)
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        self.shards.clear();
        for thread in self.threads.drain(..).filter(|_| !self.has_lost_shard.get()) {
            // A shard that panicked has already said so.
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::core_for;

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
