//! The messages that a shard gets from the control thread and from other shards, and its replies.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use brownout_policy::Moment;

use crossbeam_channel::Sender;

use super::balancer::ConnectionBalancer;
use super::nodes::{Node, NodeRegistry};
use crate::engine::access_log::AccessLogBatch;
use crate::engine::fault::{FaultCounts, LiveFault, ProxyId};
use crate::engine::meters::ProxyTally;
use crate::engine::runs::{RunId, RunSettings};
use crate::io::{AcceptedSocket, BoundListener, Mailbox};
use crate::relay::captured::CapturedConnection;
use crate::relay::proxy::ProxyConfig;

/// A shard ends when its mailbox is dropped, which the other shards must not prevent.
pub(crate) type ShardMailboxes = Arc<[Weak<Mailbox<ShardCommand>>]>;

pub(crate) enum ShardCommand {
    AddProxy {
        config: Arc<ProxyConfig>,
        balancer: Arc<ConnectionBalancer>,
        shards: ShardMailboxes,
        nodes: Arc<NodeRegistry>,
        /// `None` takes over the listener of the proxy with the same id, if there is one.
        listener: Option<BoundListener>,
        done: Sender<()>,
    },
    /// Another shard has accepted this client, and has more connections than this one.
    Adopt {
        balancer: Arc<ConnectionBalancer>,
        client: AcceptedSocket,
        /// The node that it has asked for, unless that is the upstream itself.
        node: Option<Arc<Node>>,
    },
    ServeCaptured {
        id: ProxyId,
        connection: CapturedConnection,
    },
    StopListening {
        id: ProxyId,
        done: Sender<()>,
    },
    SetAccessLog {
        writer: Option<Sender<AccessLogBatch>>,
        done: Sender<()>,
    },
    RemoveProxies {
        ids: Vec<ProxyId>,
        deadline: Moment,
        done: Sender<()>,
    },
    SetRuns {
        runs: Arc<[RunSettings]>,
        seed: Option<u64>,
        done: Sender<()>,
    },
    SetFaults {
        faults: Arc<[Arc<LiveFault>]>,
        lease: Moment,
        done: Sender<()>,
    },
    Collect {
        ending: Option<RunId>,
        lease: Moment,
        reply: Sender<CollectedTallies>,
    },
}

/// What the shards measured since the last collection.
#[derive(Debug, Default)]
pub struct CollectedTallies {
    /// The traffic of a run's own callers stands under that run, and all other traffic under `None`.
    pub proxies: BTreeMap<(ProxyId, Option<RunId>), ProxyTally>,
    /// By [`LiveFault::id`].
    pub faults: BTreeMap<u64, FaultCounts>,
    /// Some shard ended faults because its lease ran out.
    pub lease_lapsed: bool,
}

impl CollectedTallies {
    pub(crate) fn add_tally(&mut self, id: (ProxyId, Option<RunId>), tally: ProxyTally) {
        match self.proxies.get_mut(&id) {
            Some(merged) => merged.merge(tally),
            None => _ = self.proxies.insert(id, tally),
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (id, tally) in other.proxies {
            self.add_tally(id, tally);
        }
        for (id, counts) in other.faults {
            *self.faults.entry(id).or_default() += counts;
        }
        self.lease_lapsed |= other.lease_lapsed;
    }
}
