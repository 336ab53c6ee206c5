//! A shard's main task. It handles commands, and ends faults on time even if the control thread is stuck.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use crossbeam_channel::Sender;

use super::accept::{accept_clients, serve_client};
use super::balancer::ConnectionBalancer;
use super::command::{CollectedTallies, ShardCommand};
use super::connection::serve_captured;
use super::hosted::HostedProxy;
use super::nodes::Node;
use crate::engine::access_log::AccessLogBatch;
use crate::engine::fault::ProxyId;
use crate::engine::meters::Meters;
use crate::engine::runs::{RunId, RunSettings};
use crate::engine::shard_faults::ShardFaults;
use crate::io::{AcceptedSocket, BoundListener, Socket, Timer, now, spawn, until, yield_now};
use crate::relay::lifecycle::Phase;
use crate::relay::proxy::Proxy;
use crate::upstream::health::check_replicas;

/// How often idle connections, pipes and memory are given back.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

struct Shard {
    index: usize,
    proxies: Vec<Rc<HostedProxy>>,
    faults: Rc<ShardFaults>,
    // These two are kept for proxies that are added later.
    runs: Arc<[RunSettings]>,
    access_log_writer: Option<Sender<AccessLogBatch>>,
}

/// Runs until `next_command` yields `None`.
pub(crate) async fn run_shard(
    index: usize,
    mut next_command: impl FnMut(&mut Context<'_>) -> Poll<Option<ShardCommand>>,
) {
    let faults = Rc::new(ShardFaults::new(now));
    let mut shard =
        Shard { index, proxies: Vec::new(), faults, runs: Arc::default(), access_log_writer: None };
    let (mut timer, mut next_maintenance) = (Timer::default(), now() + MAINTENANCE_INTERVAL);
    poll_fn(|cx| {
        loop {
            let now = now();
            if shard.faults.expire(now) {
                shard.publish_faults();
            }
            if now >= next_maintenance {
                next_maintenance = now + MAINTENANCE_INTERVAL;
                shard.release_idle_resources(now);
            }
            match next_command(cx) {
                Poll::Ready(Some(command)) => shard.handle(command, now),
                Poll::Ready(None) => return Poll::Ready(()),
                Poll::Pending => {
                    ready!(timer.poll_until(cx, next_maintenance.min(shard.faults.next_expiry())))
                }
            }
        }
    })
    .await;
    shard.faults.replace(&[], Moment::ZERO);
    shard.publish_faults();
    close_proxies(shard.proxies, Moment::ZERO).await;
}

impl Shard {
    /// A reply that cannot be sent means that the control thread gave up waiting, and has reported that.
    fn handle(&mut self, command: ShardCommand, now: Moment) {
        match command {
            ShardCommand::AddProxy { config, balancer, shards, nodes, listener, done } => {
                let proxy = Proxy::new(config, self.faults.clone());
                self.add_proxy(
                    HostedProxy::new(proxy, balancer, self.index, shards, nodes),
                    listener,
                );
                let _ = done.send(());
            }
            ShardCommand::Adopt { balancer, client, node } => self.adopt(&balancer, client, node),
            ShardCommand::ServeCaptured { id, connection } => {
                if let Some(hosted) = self.versions_of(id).last() {
                    serve_captured(hosted, connection);
                }
            }
            ShardCommand::StopListening { id, done } => {
                self.versions_of(id).for_each(|hosted| hosted.stop_listening());
                let _ = done.send(());
            }
            ShardCommand::SetAccessLog { writer, done } => {
                self.access_log_writer = writer;
                self.proxies().for_each(|proxy| self.set_access_log(proxy));
                let _ = done.send(());
            }
            ShardCommand::RemoveProxies { ids, deadline, done } => {
                let removed = self.remove_proxies(&ids);
                spawn(async move {
                    close_proxies(removed, deadline).await;
                    let _ = done.send(());
                });
            }
            ShardCommand::SetRuns { runs, seed, done } => {
                if let Some(seed) = seed {
                    self.faults.seed(seed);
                }
                self.runs = runs;
                self.proxies().for_each(|proxy| self.set_runs(proxy));
                let _ = done.send(());
            }
            ShardCommand::SetFaults { faults, lease, done } => {
                self.faults.replace(&faults, lease);
                self.publish_faults();
                // The tasks that were just woken run first, so the port has opened or closed by then.
                spawn(async move {
                    let _ = done.send(());
                });
            }
            ShardCommand::Collect { ending, lease, reply } => {
                self.faults.renew_lease(lease);
                let _ = reply.send(self.collect(ending, now));
            }
        }
    }

    fn add_proxy(&mut self, hosted: Rc<HostedProxy>, listener: Option<BoundListener>) {
        self.set_runs(&hosted.proxy);
        if self.index == 0 {
            start_health_checks(&hosted);
        }
        match listener {
            Some(listener) => spawn(accept_clients(hosted.clone(), listener, None)),
            None => {
                self.versions_of(hosted.id()).for_each(|earlier| earlier.set_successor(&hosted))
            }
        }
        self.proxies.push(hosted);
        self.publish_faults();
    }

    fn set_runs(&self, proxy: &Proxy) {
        proxy.run_meters.set_runs(proxy.config.id, &proxy.meters, &self.runs);
        self.set_access_log(proxy);
    }

    fn set_access_log(&self, proxy: &Proxy) {
        let set = |meters: &Meters| {
            meters.set_access_log(self.access_log_writer.as_ref(), &proxy.policy().name)
        };
        set(&proxy.meters);
        proxy.run_meters.for_each(set);
    }

    fn adopt(
        &self,
        balancer: &Arc<ConnectionBalancer>,
        client: AcceptedSocket,
        node: Option<Arc<Node>>,
    ) {
        match self.proxies.iter().rfind(|hosted| Arc::ptr_eq(&hosted.balancer, balancer)) {
            Some(newest) => serve_client(newest, client, node),
            // The proxy has been removed, so the client is reset as if it were in a closed port's backlog.
            None => {
                balancer.unassign(self.index);
                Socket::from(client).reset();
            }
        }
    }

    fn remove_proxies(&mut self, ids: &[ProxyId]) -> Vec<Rc<HostedProxy>> {
        let removed: Vec<_> =
            self.proxies.extract_if(.., |hosted| ids.contains(&hosted.id())).collect();
        for hosted in &removed {
            hosted.proxy.faults.end_all();
            hosted.proxy.lifecycle.faults_changed(false);
        }
        removed
    }

    fn collect(&mut self, ending: Option<RunId>, now: Moment) -> CollectedTallies {
        let mut collection = CollectedTallies {
            proxies: BTreeMap::new(),
            faults: self.faults.take_counts(),
            lease_lapsed: self.faults.take_lease_lapsed(),
        };
        for hosted in &self.proxies {
            let proxy = &hosted.proxy;
            for (run, mut tally) in proxy.run_meters.collect(&proxy.meters, ending, now) {
                if self.index == 0 && !hosted.is_replaced() {
                    tally.replicas_up = proxy.router.replicas_up().collect();
                }
                collection.add_tally((hosted.id(), run), tally);
            }
        }
        self.proxies.retain(|hosted| !hosted.is_finished());
        collection
    }

    /// Gives each proxy its live faults, and wakes its connections if those have changed.
    fn publish_faults(&self) {
        for proxy in self.proxies() {
            if proxy.faults.set_live(self.faults.live_on(proxy.config.id)) {
                proxy.lifecycle.faults_changed(proxy.faults.cuts_all_connections());
            }
        }
    }

    fn release_idle_resources(&self, now: Moment) {
        self.proxies().for_each(|proxy| proxy.router.maintain(now));
        crate::io::close_idle_pipes();
        crate::io::return_memory();
    }

    fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.proxies.iter().map(|hosted| &*hosted.proxy)
    }

    fn versions_of(&self, id: ProxyId) -> impl Iterator<Item = &Rc<HostedProxy>> {
        self.proxies.iter().filter(move |hosted| hosted.id() == id)
    }
}

/// One shard checks for all, until a reload replaces this version of the proxy.
fn start_health_checks(hosted: &Rc<HostedProxy>) {
    for set in hosted.proxy.router.sets().filter(|set| set.needs_checks()) {
        let weak = Rc::downgrade(hosted);
        let is_current = move || {
            weak.upgrade().is_some_and(|hosted| hosted.is_listening() && !hosted.is_replaced())
        };
        spawn(check_replicas(Rc::downgrade(set), hosted.proxy.meters.clone(), is_current));
    }
}

/// Drains the proxies until `deadline`, and then resets the connections that are left.
async fn close_proxies(proxies: Vec<Rc<HostedProxy>>, deadline: Moment) {
    for (phase, deadline) in [(Phase::Draining, deadline), (Phase::Closed, Moment::NEVER)] {
        // Tasks that were spawned a moment ago have not registered yet.
        yield_now().await;
        proxies.iter().for_each(|hosted| hosted.proxy.lifecycle.enter(phase));
        for hosted in &proxies {
            until(deadline, poll_fn(|cx| hosted.proxy.lifecycle.poll_no_tasks(cx))).await;
        }
    }
    drop(proxies);
    yield_now().await;
}
