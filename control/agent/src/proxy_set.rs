//! The proxies that the agent serves: changing them, and collecting what they measured.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use brownout_model::FromAgent;
use brownout_policy::Moment;
use brownout_policy::findings::Attempts;
use brownout_policy::policy_file::{Policy, ProxyPolicy};
use brownout_proxy::io::now;
use brownout_proxy::{
    CapturedConnection, CollectedTallies, DataPlane, DataPlaneError, ProxyId, RunId,
};
use crossbeam_channel::Sender;

use crate::access_log::{self, AccessLog};
use crate::differential::TappedTraffic;
use crate::error::StartError;
use crate::metrics::{AgentMonitor, Metrics};
use crate::outbox::Outbox;
use crate::served_policy::{ServedPolicy, StagedPolicy};
use crate::sync::lock;

/// How long requests in flight may take to finish when the agent stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// The shortest time between two reports of the same error on one proxy.
const SAME_ERROR_INTERVAL: Duration = Duration::from_secs(60);
/// The shortest time between two reports of different errors on one proxy.
const NEW_ERROR_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct ProxySet {
    pub served: Arc<ServedPolicy>,
    pub plane: DataPlane,
    pub traffic_tap: Option<Sender<TappedTraffic>>,
    /// A copy of `served` for other threads to read.
    published: Arc<Mutex<Arc<ServedPolicy>>>,
    monitor: AgentMonitor,
    access_log: Option<AccessLog>,
    /// This includes proxies that no longer listen, because their connections stay open.
    names: BTreeMap<ProxyId, String>,
    /// The proxies that were added through the API, and are not in the policy file.
    dynamic_proxies: Vec<ProxyPolicy>,
    /// The error that was last reported for each proxy, and when.
    reported_errors: BTreeMap<ProxyId, (String, Moment)>,
}

impl ProxySet {
    pub fn new(served: ServedPolicy, plane: DataPlane, monitor: AgentMonitor) -> Self {
        let served = Arc::new(served);
        Self {
            published: Arc::new(served.clone().into()),
            served,
            plane,
            monitor,
            traffic_tap: None,
            access_log: None,
            names: BTreeMap::new(),
            dynamic_proxies: Vec::new(),
            reported_errors: BTreeMap::new(),
        }
    }

    pub fn published(&self) -> Arc<Mutex<Arc<ServedPolicy>>> {
        self.published.clone()
    }

    /// Checks that `policy` can be loaded without a restart, and adds the dynamic proxies to it.
    pub fn policy_for_reload(&self, mut policy: Policy) -> Result<Policy, String> {
        // A copy of the policy that is being served has the dynamic proxies already.
        policy.proxies.retain(|proxy| !self.dynamic_proxies.contains(proxy));
        if let Some(key) = self.served.policy.needs_restart_for(&policy) {
            return Err(format!("a change to {key} takes a restart"));
        }
        if self.served.shards == 0 && !policy.proxies.is_empty() {
            return Err("the first [[proxy]] takes a restart".into());
        }
        for dynamic in &self.dynamic_proxies {
            if policy.proxies.iter().any(|proxy| have_same_name_or_port(proxy, dynamic)) {
                return Err(format!(
                    "a client has made the proxy `{}`, whose name or port this policy wants",
                    dynamic.name
                ));
            }
        }
        policy.proxies.extend_from_slice(&self.dynamic_proxies);
        Ok(policy)
    }

    /// Binds the policy's ports and opens its files, so that any mistake in it is found before the
    /// proxies change.
    pub fn stage(&mut self, policy: Policy) -> Result<StagedPolicy, StartError> {
        let log_file = policy.agent.access_log.as_deref().map(access_log::open).transpose()?;
        let staged = self.served.stage(policy, &mut self.plane)?;
        if let Some(file) = log_file {
            match &self.access_log {
                // Each reload opens the file again, which is how a rotated log gets its new file.
                Some(log) => log.switch_to(file),
                None => self.access_log = Some(AccessLog::start(file, self.monitor.clone())?),
            }
        }
        Ok(staged)
    }

    /// Starts to serve a staged policy, with its access log if it has one.
    pub fn commit(&mut self, staged: StagedPolicy) -> Result<(), StartError> {
        let log_pages = match &self.access_log {
            Some(log) if staged.has_access_log() => Some(log.pages.clone()),
            _ => None,
        };
        self.plane.set_access_log(log_pages)?;
        self.commit_proxies(staged)
    }

    pub fn add_dynamic(&mut self, proxy: ProxyPolicy) -> Result<(), StartError> {
        if proxy.is_captured && self.served.policy.proxy_index(&proxy.name).is_some() {
            return Ok(());
        }
        let mut policy = self.served.policy.clone();
        policy.proxies.push(proxy.clone());
        let staged = self.served.stage(policy, &mut self.plane)?;
        self.dynamic_proxies.push(proxy);
        self.commit_proxies(staged)
    }

    /// If the proxy cannot be made, the shard is lost, and dropping the connection closes it.
    pub fn serve_captured(&mut self, name: &str, connection: CapturedConnection) {
        if self.add_dynamic(ProxyPolicy::captured(name.into())).is_ok()
            && let Some(index) = self.served.policy.proxy_index(name)
        {
            self.plane.serve_captured(self.served.proxies[index].id, connection);
        }
    }

    pub fn remove_dynamic(&mut self, name: &str) -> Result<(), StartError> {
        let Some(index) = self.dynamic_proxies.iter().position(|proxy| proxy.name == name) else {
            return Ok(());
        };
        let removed = self.dynamic_proxies.remove(index);
        let mut served = ServedPolicy::clone(&self.served);
        served.policy.proxies.retain(|proxy| *proxy != removed);
        let listeners = served.proxies.extract_if(.., |proxy| proxy.policy == removed);
        let ids: Vec<_> = listeners.map(|proxy| proxy.id).collect();
        self.forget(&ids)?;
        self.publish(served);
        Ok(())
    }

    /// Takes the shards' tallies, adds them to the metrics, and reports errors with the proxies'
    /// peers.
    pub fn collect_tallies(
        &mut self,
        ending: Option<RunId>,
        outbox: &Outbox,
    ) -> Result<CollectedTallies, DataPlaneError> {
        let now = now();
        let collection = self.plane.collect(ending)?;
        if let Some(tap) = &self.traffic_tap {
            let mut attempts = Attempts::default();
            for tally in collection.proxies.values() {
                attempts.merge(tally.attempts.clone());
            }
            let _ = tap.send(TappedTraffic { complete_until: now, attempts });
        }
        for ((id, run), tally) in &collection.proxies {
            let Some(name) = self.names.get(id) else { continue };
            self.monitor.update(|metrics| metrics.add_tally(name, tally, run.is_none()));
            let Some(error) = &tally.trouble else { continue };
            if let Some((reported, reported_at)) = self.reported_errors.get(id) {
                let interval =
                    if reported == error { SAME_ERROR_INTERVAL } else { NEW_ERROR_INTERVAL };
                if now.since(*reported_at) < interval {
                    continue;
                }
            }
            self.reported_errors.insert(*id, (error.clone(), now));
            outbox.send(FromAgent::Trouble { proxy: name.clone(), what: error.clone() });
        }
        self.forget_removed_proxies()?;
        Ok(collection)
    }

    /// A proxy that a reload has removed is forgotten once its last connection has closed.
    fn forget_removed_proxies(&mut self) -> Result<(), DataPlaneError> {
        let is_gone = |id: &ProxyId| {
            self.served.proxies.iter().all(|proxy| proxy.id != *id)
                && self.plane.open_connections(*id).into_iter().all(|open| open == 0)
        };
        let gone = Vec::from_iter(self.names.keys().copied().filter(is_gone));
        if gone.is_empty() { Ok(()) } else { self.forget(&gone) }
    }

    fn forget(&mut self, ids: &[ProxyId]) -> Result<(), DataPlaneError> {
        self.plane.remove_proxies(ids, Duration::ZERO)?;
        for id in ids {
            self.reported_errors.remove(id);
            // A proxy that has moved to another port lives on under its name.
            if let Some(name) = self.names.remove(id)
                && self.names.values().all(|other| *other != name)
            {
                self.monitor.update(|metrics| metrics.forget_proxy(&name));
            }
        }
        Ok(())
    }

    pub fn update_connection_gauges(&self, metrics: &mut Metrics) {
        for proxy in metrics.proxies.values_mut() {
            proxy.connections = 0;
        }
        metrics.shard_connections = vec![0; self.plane.shards()];
        for (id, name) in &self.names {
            let proxy = metrics.proxies.entry(name.clone()).or_default();
            let by_shard = self.plane.open_connections(*id);
            for (shard_total, connections) in metrics.shard_connections.iter_mut().zip(by_shard) {
                *shard_total += connections;
                proxy.connections += connections;
            }
        }
    }

    /// Drains the proxies and flushes the access log.
    pub fn shut_down(mut self) {
        // These fail only if a shard has died, and then there is nothing to wait for.
        let _ = self.plane.remove_proxies(&self.plane.proxies(), DRAIN_TIMEOUT);
        let _ = self.plane.set_access_log(None);
        if let Some(log) = self.access_log {
            log.finish();
        }
    }

    fn commit_proxies(&mut self, staged: StagedPolicy) -> Result<(), StartError> {
        let served = staged.commit(&self.plane)?;
        for proxy in &served.proxies {
            self.names.insert(proxy.id, proxy.policy.name.clone());
        }
        self.publish(served);
        Ok(())
    }

    fn publish(&mut self, served: ServedPolicy) {
        self.served = served.into();
        *lock(&self.published) = self.served.clone();
    }
}

fn have_same_name_or_port(one: &ProxyPolicy, other: &ProxyPolicy) -> bool {
    one.variable() == other.variable() || (one.listen == other.listen && one.listen.port() != 0)
}
