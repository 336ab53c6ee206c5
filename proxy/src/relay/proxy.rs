//! One proxy on one shard, as the parts that its connections need.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use brownout_policy::measure::Failure;
use brownout_policy::policy_file::ProxyPolicy;

use super::capture_hooks::{CaptureEvent, CaptureHooks};
use super::lifecycle::Lifecycle;
use crate::engine::fault::ProxyId;
use crate::engine::meters::Meters;
use crate::engine::proxy_faults::ProxyFaults;
use crate::engine::runs::RunMeters;
use crate::engine::shard_faults::ShardFaults;
use crate::io::now;
use crate::transport::connection::Transport;
use crate::transport::tls::TlsAcceptor;
use crate::transport::tls::bad_certificate::BadCertificates;
use crate::upstream::caller::Caller;
use crate::upstream::lease::{Failover, ReplicaLease};
use crate::upstream::route::Route;
use crate::upstream::router::{Router, RoutingTable};

/// What all shards share of a proxy. A reload makes a new one.
pub(crate) struct ProxyConfig {
    pub id: ProxyId,
    pub policy: ProxyPolicy,
    pub routing: RoutingTable,
    /// `None` unless clients connect with TLS.
    pub acceptor: Option<TlsAcceptor>,
    pub bad_certificates: BadCertificates,
    /// Whether what goes upstream says who the client is.
    names_clients: bool,
}

impl ProxyConfig {
    pub fn new(
        id: ProxyId,
        policy: ProxyPolicy,
        routing: RoutingTable,
        tls: Option<(TlsAcceptor, BadCertificates)>,
    ) -> Self {
        let names_clients = policy.forwarded
            || policy.upstreams().any(|(_, upstream)| upstream.send_proxy_protocol.is_some());
        let (acceptor, bad_certificates) = tls.unzip();
        Self {
            id,
            policy,
            routing,
            acceptor,
            bad_certificates: bad_certificates.unwrap_or_default(),
            names_clients,
        }
    }
}

pub(crate) struct Proxy {
    pub config: Arc<ProxyConfig>,
    pub router: Router,
    pub faults: Rc<ProxyFaults>,
    pub meters: Meters,
    pub run_meters: RunMeters,
    pub lifecycle: Rc<Lifecycle>,
    /// It is set if this serves one captured connection.
    pub capture_hooks: Option<Box<dyn CaptureHooks>>,
    /// Each duplicate request under way holds a reference, so the count bounds them.
    pub open_duplicates: Rc<()>,
    /// After a reload, the newest version of this proxy that still speaks HTTP.
    http_successor: RefCell<Option<Rc<Proxy>>>,
}

impl Proxy {
    pub fn new(config: Arc<ProxyConfig>, shard_faults: Rc<ShardFaults>) -> Self {
        Self {
            router: Router::new(&config.policy, &config.routing),
            run_meters: RunMeters::default(),
            faults: Rc::new(ProxyFaults::new(shard_faults, config.policy.bounds.max_latency)),
            meters: Meters::default(),
            lifecycle: Rc::default(),
            capture_hooks: None,
            open_duplicates: Rc::default(),
            http_successor: RefCell::default(),
            config,
        }
    }

    /// A proxy for one captured connection. It shares this one's faults and meters, and has an
    /// upstream of its own.
    pub fn for_connection(
        &self,
        config: ProxyConfig,
        connection_id: u64,
        hooks: Box<dyn CaptureHooks>,
    ) -> Self {
        Self {
            router: Router::new(&config.policy, &config.routing),
            run_meters: RunMeters::default(),
            faults: self.faults.clone(),
            meters: self.meters.for_connection(connection_id),
            lifecycle: self.lifecycle.clone(),
            capture_hooks: Some(hooks),
            open_duplicates: self.open_duplicates.clone(),
            http_successor: RefCell::default(),
            config: Arc::new(config),
        }
    }

    /// A proxy for one connection to another node of the cluster. It shares this one's faults and meters.
    pub fn for_node(&self, route: Route) -> Self {
        Self {
            config: self.config.clone(),
            router: Router::new(self.policy(), &RoutingTable::single(route)),
            run_meters: RunMeters::default(),
            faults: self.faults.clone(),
            meters: self.meters.for_connection(0),
            lifecycle: self.lifecycle.clone(),
            capture_hooks: None,
            open_duplicates: self.open_duplicates.clone(),
            http_successor: RefCell::default(),
        }
    }

    pub fn note_capture_event(&self, event: CaptureEvent) {
        if let Some(hooks) = &self.capture_hooks {
            hooks.note(event);
        }
    }

    #[inline]
    pub fn policy(&self) -> &ProxyPolicy {
        &self.config.policy
    }

    /// A reload has replaced this proxy, which stays only for its open connections. They follow the
    /// new `max_latency` at once.
    pub fn set_successor(&self, successor: &Rc<Self>) {
        self.faults.set_max_latency(successor.faults.max_latency());
        if successor.policy().protocol.is_http() {
            self.http_successor.replace(Some(successor.clone()));
        }
    }

    /// An HTTP connection outlasts a reload, and its next request follows the new policy.
    #[inline]
    pub fn for_next_request(self: &Rc<Self>) -> Rc<Self> {
        self.http_successor.borrow().as_ref().unwrap_or(self).clone()
    }

    /// Whether a registered task has to let the shard run first. After a pause of the machine, a
    /// task can run before the timer that ends a fault. Ending the fault then wakes it again.
    #[inline]
    pub fn must_await_expiry(&self) -> bool {
        !self.faults.is_empty() && self.faults.has_overdue_fault(now())
    }

    /// Whether anything depends on who the client is. Finding out takes system calls and memory.
    #[inline]
    pub fn needs_caller(&self) -> bool {
        self.config.names_clients || !self.faults.is_empty() || self.run_meters.has_callers()
    }

    /// The replica for a connection that is not HTTP.
    pub fn replica_for(&self, client: &Transport) -> ReplicaLease {
        self.router.for_connection(self.named_caller(client).as_ref())
    }

    /// The meters that count for the proxy and for this replica.
    pub fn meters_for(&self, replica: &ReplicaLease) -> Meters {
        self.meters.for_replica(self.router.name_of(replica))
    }

    /// Opens a connection that belongs to one client alone, to this replica or else to another.
    pub async fn dial_upstream(
        &self,
        replica: &mut ReplicaLease,
        client: &Transport,
    ) -> Result<Transport, Failure> {
        let mut failover = Failover::begin();
        loop {
            let dialed = self.dial_replica(replica).await;
            if !matches!(dialed, Err(Failure::Unreachable))
                || !replica.fail_over(&mut failover, self.named_caller(client).as_ref())
            {
                return dialed;
            }
        }
    }

    /// As [`Self::dial_upstream`], for a connection that must not go to another replica.
    pub async fn dial_replica(&self, replica: &ReplicaLease) -> Result<Transport, Failure> {
        let dialed = self.lifecycle.unless_interrupted(replica.upstream().dialer.dial()).await?;
        dialed.map_err(|error| {
            replica.note_dial_error(&error, &self.meters);
            self.meters.report_problem(&format_args!("the upstream {error}"));
            error.kind()
        })
    }

    fn named_caller(&self, client: &Transport) -> Option<Caller> {
        self.config.names_clients.then(|| Caller::of(client))
    }
}
