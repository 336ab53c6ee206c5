//! One shard with one proxy, driven through its commands as the control thread would drive it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::Tally;
use brownout_policy::policy_file::Policy;
use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::engine::access_log::{AccessLogBatch, AccessLogEntry};
use crate::engine::fault::{FaultCounts, LiveFault, ProxyId};
use crate::engine::runs::RunSettings;
use crate::io::simulated::executor::{self, Disorder};
use crate::io::{bind, now, sleep_until, spawn, yield_now};
use crate::memory::budget;
use crate::relay::proxy::ProxyConfig;
use crate::shard::balancer::ConnectionBalancer;
use crate::shard::command::ShardCommand;
use crate::shard::nodes::NodeRegistry;
use crate::shard::worker::run_shard;
use crate::upstream::router::RoutingTable;
use crate::upstream::system_resolver;

pub const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7000);
pub const UPSTREAM: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9000);
const PROXY_ID: ProxyId = ProxyId(0);

pub struct World {
    inbox: Rc<RefCell<(VecDeque<ShardCommand>, Option<Waker>)>>,
    access_log: Receiver<AccessLogBatch>,
    /// When every fault ends, as if the control thread had then been silent for too long.
    pub lease: Cell<Moment>,
}

/// What the shard measured.
pub struct Report {
    pub client: Tally,
    pub upstream: Tally,
    pub unfollowed: u64,
    /// By fault id.
    pub faults: BTreeMap<u64, FaultCounts>,
    pub records: Vec<AccessLogEntry>,
}

impl World {
    /// `policy_keys` are added to the `[[proxy]]` table.
    pub fn start(protocol: &str, policy_keys: &str, seed: u64, disorder: Disorder) -> Rc<Self> {
        executor::reset(seed, disorder);
        let (log_writer, access_log) = unbounded();
        let world =
            Rc::new(Self { inbox: Rc::default(), access_log, lease: Cell::new(Moment::NEVER) });
        let inbox = world.inbox.clone();
        spawn(run_shard(0, move |cx| {
            let (commands, waker) = &mut *inbox.borrow_mut();
            *waker = Some(cx.waker().clone());
            commands.pop_front().map_or(Poll::Pending, |command| Poll::Ready(Some(command)))
        }));

        let config = proxy_config(protocol, policy_keys);
        let balancer = Arc::new(ConnectionBalancer::new(PROXY, 1));
        let (shards, listener) = (Arc::from([]), bind(PROXY, 1).unwrap().pop());
        let nodes = Arc::new(NodeRegistry::new(system_resolver()));
        let runs = Arc::from([RunSettings::default()]);
        executor::run(async {
            world.ask(|done| ShardCommand::SetAccessLog { writer: Some(log_writer), done }).await;
            world.ask(|done| ShardCommand::SetRuns { runs, seed: Some(seed), done }).await;
            world
                .ask(|done| ShardCommand::AddProxy {
                    config,
                    balancer,
                    shards,
                    nodes,
                    listener,
                    done,
                })
                .await;
        });
        world
    }

    pub async fn set_faults(&self, faults: &[Arc<LiveFault>]) {
        let (faults, lease) = (faults.into(), self.lease.get());
        self.ask(|done| ShardCommand::SetFaults { faults, lease, done }).await;
    }

    /// Takes what has been measured, once every task has done what it can without time passing.
    pub async fn report(&self) -> Report {
        sleep_until(now() + Duration::from_nanos(1)).await;
        let lease = self.lease.get();
        let mut collection =
            self.ask(|reply| ShardCommand::Collect { ending: None, lease, reply }).await;
        let tally = collection.proxies.remove(&(PROXY_ID, None)).unwrap();
        Report {
            client: tally.proxy,
            upstream: tally.upstream,
            unfollowed: tally.unfollowed,
            faults: collection.faults,
            records: self.access_log.try_iter().flat_map(|batch| batch.entries).collect(),
        }
    }

    async fn ask<T>(&self, command: impl FnOnce(Sender<T>) -> ShardCommand) -> T {
        let (reply, replies) = unbounded();
        self.inbox.borrow_mut().0.push_back(command(reply));
        self.inbox.borrow().1.iter().for_each(Waker::wake_by_ref);
        loop {
            if let Ok(reply) = replies.try_recv() {
                return reply;
            }
            yield_now().await;
        }
    }
}

/// Drops every task and every pooled buffer. Returns what is then still charged to the memory budget.
pub fn tear_down() -> usize {
    executor::reset(0, Disorder::default());
    // A pool holds at most 1,024 blocks.
    (0..11).for_each(|_| crate::memory::buffer::halve_pool());
    budget::used_bytes()
}

fn proxy_config(protocol: &str, policy_keys: &str) -> Arc<ProxyConfig> {
    let scheme = if matches!(protocol, "http" | "http2") { "http" } else { "tcp" };
    let text = format!(
        "[[proxy]]\nname = 'p'\nupstream = '{scheme}://{UPSTREAM}'\nprotocol = '{protocol}'\n{policy_keys}"
    );
    let policy = Policy::from_toml(text.as_bytes()).unwrap().proxies.remove(0);
    let routing = RoutingTable::new(&policy, &system_resolver(), Arc::default()).unwrap();
    Arc::new(ProxyConfig::new(PROXY_ID, policy, routing, None))
}
