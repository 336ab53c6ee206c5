//! The agent's health, and its running totals since it started.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{Failure, Tally};
use brownout_proxy::io::now;
use brownout_proxy::{ByteCounts, ProxyTally, ReplicaName};

use crate::prometheus::{PrometheusText, labels};
use crate::sync::lock;

/// The upper bounds of the latency histogram's buckets.
const BUCKET_BOUNDS_MICROS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];
/// This is longer than the control thread ever waits for the checks and probes that start a run.
const MAX_HEARTBEAT_AGE: Duration = Duration::from_secs(60);

/// A proxy's name and a fault's kind.
pub(crate) type FaultLabels = (String, &'static str);

/// A shared handle to the agent's metrics. The control thread updates them, and no shard does.
#[derive(Clone, Default)]
pub struct AgentMonitor(Arc<Mutex<Metrics>>);

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    /// The keys are the proxies' names.
    pub proxies: BTreeMap<String, ProxyMetrics>,
    pub live_faults: BTreeMap<FaultLabels, u64>,
    pub fault_hits: BTreeMap<FaultLabels, u64>,
    /// The keys are the runs' statuses.
    pub finished_runs: BTreeMap<&'static str, u64>,
    pub shard_connections: Vec<usize>,
    pub running: usize,
    pub budget_tokens: u64,
    pub budget_capacity: u64,
    pub dropped_log_entries: u64,
    pub is_linked: bool,
    /// When the control loop last went round.
    pub last_heartbeat: Moment,
    is_stopping: bool,
    has_reload_failed: bool,
}

#[derive(Clone, Default)]
pub(crate) struct ProxyMetrics {
    pub connections: usize,
    resends: u64,
    tcp_bytes: ByteCounts,
    at_proxy: RequestMetrics,
    at_upstream: RequestMetrics,
    /// Each comes with whether it gets traffic.
    replicas: BTreeMap<ReplicaName, (bool, RequestMetrics)>,
}

#[derive(Clone, Default)]
struct RequestMetrics {
    requests: u64,
    failures: BTreeMap<Failure, u64>,
    /// These counts are not cumulative. The last bucket is for latencies above every bound.
    buckets: [u64; BUCKET_BOUNDS_MICROS.len() + 1],
    total_micros: u128,
}

impl AgentMonitor {
    pub fn is_healthy(&self) -> bool {
        now().since(lock(&self.0).last_heartbeat) < MAX_HEARTBEAT_AGE
    }

    /// An agent that has lost its link to the platform is still ready, because traffic still flows.
    pub fn is_ready(&self) -> bool {
        self.is_healthy() && !lock(&self.0).is_stopping
    }

    /// The tokens that are available in the policy's fault budget.
    pub fn tokens(&self) -> u64 {
        lock(&self.0).budget_tokens
    }

    /// The bytes that clients and the upstream sent on the proxy's closed TCP connections.
    pub fn tcp_bytes(&self, proxy: &str) -> ByteCounts {
        lock(&self.0).proxies.get(proxy).map(|proxy| proxy.tcp_bytes).unwrap_or_default()
    }

    pub fn note_stopping(&self) {
        lock(&self.0).is_stopping = true;
    }

    pub fn note_reload(&self, has_succeeded: bool) {
        lock(&self.0).has_reload_failed = !has_succeeded;
    }

    pub fn prometheus(&self) -> String {
        // Formatting a copy keeps the control thread from waiting for the lock.
        let metrics = lock(&self.0).clone();
        let mut text = PrometheusText::default();
        metrics.write_connections(&mut text);
        metrics.write_requests(&mut text);
        metrics.write_replicas(&mut text);
        metrics.write_faults_and_runs(&mut text);
        metrics.write_agent_state(&mut text);
        text.0
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Metrics)) {
        change(&mut lock(&self.0));
    }
}

impl Metrics {
    pub fn add_tally(&mut self, proxy_name: &str, tally: &ProxyTally, is_common: bool) {
        let proxy = self.proxies.entry(proxy_name.into()).or_default();
        proxy.at_proxy.add(&tally.proxy);
        proxy.at_upstream.add(&tally.upstream);
        // Only the proxy's common tally lists its replicas, and it lists those that there are now.
        if is_common {
            proxy.replicas.retain(|name, _| tally.replicas_up.contains_key(name));
            for (name, is_up) in &tally.replicas_up {
                proxy.replicas.entry(name.clone()).or_default().0 = *is_up;
            }
        }
        for (name, tally) in &tally.replicas {
            if let Some((_, requests)) = proxy.replicas.get_mut(name) {
                requests.add(tally);
            }
        }
        proxy.resends += tally.resends;
        proxy.tcp_bytes += tally.bytes;
        self.dropped_log_entries += tally.unlogged;
    }

    pub fn forget_proxy(&mut self, name: &str) {
        self.proxies.remove(name);
        self.fault_hits.retain(|(proxy, _), _| proxy != name);
        self.live_faults.retain(|(proxy, _), _| proxy != name);
    }

    fn labelled_proxies(&self) -> impl Iterator<Item = (String, &ProxyMetrics)> {
        self.proxies.iter().map(|(name, proxy)| (labels([("proxy", name)]), proxy))
    }

    fn write_connections(&self, text: &mut PrometheusText) {
        let by_proxy = self.labelled_proxies().map(|(labels, proxy)| (labels, proxy.connections));
        text.family("connections", "gauge", "Callers that are connected.", by_proxy);

        text.header("shard_connections", "gauge", "Callers that each shard serves.");
        for (shard, connections) in self.shard_connections.iter().enumerate() {
            text.sample("shard_connections", &labels([("shard", &shard.to_string())]), connections);
        }

        let resends = self.labelled_proxies().map(|(labels, proxy)| (labels, proxy.resends));
        text.family("resends_total", "counter", "Requests that Brownout sent again.", resends);
    }

    fn write_requests(&self, text: &mut PrometheusText) {
        let mut series = Vec::new();
        for (labels, proxy) in self.labelled_proxies() {
            for (measure, metrics) in [("proxy", &proxy.at_proxy), ("upstream", &proxy.at_upstream)]
            {
                series.push((format!("{labels},measure=\"{measure}\""), metrics));
            }
        }

        RequestMetrics::write_all("", &series, text);
    }

    fn write_replicas(&self, text: &mut PrometheusText) {
        let (mut up, mut series) = (Vec::new(), Vec::new());
        for (proxy, metrics) in &self.proxies {
            for (name, (is_up, requests)) in &metrics.replicas {
                let labels =
                    labels([("proxy", proxy), ("route", &name.route), ("replica", &name.replica)]);
                up.push((labels.clone(), u8::from(*is_up)));
                series.push((labels, requests));
            }
        }
        text.family("replica_up", "gauge", "Whether a replica gets traffic.", up);
        RequestMetrics::write_all("replica_", &series, text);
    }

    fn write_faults_and_runs(&self, text: &mut PrometheusText) {
        let labelled = |((proxy, kind), count): (&FaultLabels, &u64)| {
            (labels([("proxy", proxy), ("kind", kind)]), *count)
        };
        text.family(
            "faults_live",
            "gauge",
            "Faults that are live.",
            self.live_faults.iter().map(labelled),
        );
        text.family(
            "fault_hits_total",
            "counter",
            "Requests or connections that faults have hit.",
            self.fault_hits.iter().map(labelled),
        );
        text.header("runs_finished_total", "counter", "Runs that this agent has ended.");
        for (status, count) in &self.finished_runs {
            text.sample("runs_finished_total", &labels([("status", status)]), count);
        }
        text.unlabelled("runs_running", "gauge", "Runs under way.", self.running as u64);
    }

    fn write_agent_state(&self, text: &mut PrometheusText) {
        text.unlabelled(
            "budget_tokens",
            "gauge",
            "Tokens that the policy's budget has available.",
            self.budget_tokens,
        );
        text.unlabelled(
            "budget_capacity_tokens",
            "gauge",
            "The most that the policy's budget holds.",
            self.budget_capacity,
        );
        text.unlabelled(
            "platform_linked",
            "gauge",
            "Whether the link to the platform is up.",
            self.is_linked.into(),
        );
        text.unlabelled(
            "policy_reload_failed",
            "gauge",
            "Whether the last reload was refused.",
            self.has_reload_failed.into(),
        );
        text.unlabelled(
            "access_log_dropped_total",
            "counter",
            "Entries that the access log could not take.",
            self.dropped_log_entries,
        );
    }
}

impl RequestMetrics {
    fn add(&mut self, tally: &Tally) {
        self.requests += tally.counts.requests;
        for (cause, count) in &tally.failures {
            *self.failures.entry(*cause).or_default() += count;
        }
        for (micros, count) in tally.latencies.steps() {
            self.buckets[BUCKET_BOUNDS_MICROS.partition_point(|bound| *bound < micros)] += count;
            self.total_micros += u128::from(micros) * u128::from(count);
        }
    }

    /// Each series has its labels. `prefix` starts the names of the metrics.
    fn write_all(prefix: &str, series: &[(String, &Self)], text: &mut PrometheusText) {
        let requests = series.iter().map(|(labels, metrics)| (labels.clone(), metrics.requests));
        text.family(
            &format!("{prefix}requests_total"),
            "counter",
            "Requests, commands or TCP connections.",
            requests,
        );
        let name = format!("{prefix}failures_total");
        text.header(&name, "counter", "Those that failed, by who ended them.");
        for (labels, metrics) in series {
            // Every cause is listed from the start, or Prometheus's `rate` would miss its first failures.
            for cause in Failure::ALL {
                let labels = format!("{labels},cause={}", serde_json::json!(cause));
                text.sample(&name, &labels, metrics.failures.get(&cause).unwrap_or(&0));
            }
        }
        let name = format!("{prefix}request_duration_seconds");
        text.header(&name, "histogram", "How long requests and commands took.");
        for (labels, metrics) in series {
            metrics.write_histogram(&name, labels, text);
        }
    }

    fn write_histogram(&self, name: &str, labels: &str, text: &mut PrometheusText) {
        let mut cumulative = 0;
        for (index, count) in self.buckets.iter().enumerate() {
            cumulative += count;
            let bound = match BUCKET_BOUNDS_MICROS.get(index) {
                Some(micros) => (*micros as f64 / 1e6).to_string(),
                None => "+Inf".into(),
            };
            text.sample(&format!("{name}_bucket"), &format!("{labels},le=\"{bound}\""), cumulative);
        }
        text.sample(&format!("{name}_sum"), labels, self.total_micros as f64 / 1e6);
        text.sample(&format!("{name}_count"), labels, cumulative);
    }
}
