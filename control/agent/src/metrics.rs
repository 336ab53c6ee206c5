//! Running totals since the agent started, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{Failure, Tally};
use brownout_proxy::io::now;

use crate::lock;

/// Upper bounds, in microseconds.
const BUCKETS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];
/// Longer than the control thread ever waits for the checks and probes that start a run.
const MAX_SILENCE: Duration = Duration::from_secs(60);

/// The control thread writes it, and no shard touches it.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Metrics>>);

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    /// By name.
    pub proxies: BTreeMap<String, Traffic>,
    /// These two are by proxy and kind.
    pub live_faults: BTreeMap<(String, &'static str), u64>,
    pub hits: BTreeMap<(String, &'static str), u64>,
    /// By status.
    pub finished_runs: BTreeMap<&'static str, u64>,
    pub shard_connections: Vec<usize>,
    pub running: usize,
    pub tokens: u64,
    pub capacity: u64,
    pub unlogged: u64,
    pub is_linked: bool,
    pub beat: Moment,
    is_stopping: bool,
    is_policy_stale: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Traffic {
    pub connections: usize,
    pub resends: u64,
    pub bytes: [u64; 2],
    pub proxy: Place,
    pub upstream: Place,
}

#[derive(Clone, Default)]
pub(crate) struct Place {
    requests: u64,
    failures: BTreeMap<Failure, u64>,
    /// Each on its own. The last is for what is over every bound.
    buckets: [u64; BUCKETS.len() + 1],
    total_micros: u128,
}

struct Page(String);

impl Place {
    pub fn add(&mut self, tally: &Tally) {
        self.requests += tally.counts.requests;
        tally
            .failures
            .iter()
            .for_each(|(cause, count)| *self.failures.entry(*cause).or_default() += count);
        for (micros, count) in tally.latencies.steps() {
            self.buckets[BUCKETS.partition_point(|bound| *bound < micros)] += count;
            self.total_micros += u128::from(micros) * u128::from(count);
        }
    }
}

impl Monitor {
    pub fn is_healthy(&self) -> bool {
        now().since(lock(&self.0).beat) < MAX_SILENCE
    }

    /// A lost link does not count, since traffic flows without it.
    pub fn is_ready(&self) -> bool {
        self.is_healthy() && !lock(&self.0).is_stopping
    }

    /// What the policy's bucket holds.
    pub fn tokens(&self) -> u64 {
        lock(&self.0).tokens
    }

    /// The callers' and the upstream's, on the proxy's TCP connections that have ended.
    pub fn tcp_bytes(&self, proxy: &str) -> [u64; 2] {
        lock(&self.0).proxies.get(proxy).map(|traffic| traffic.bytes).unwrap_or_default()
    }

    pub fn note_stopping(&self) {
        lock(&self.0).is_stopping = true;
    }

    pub fn note_reload(&self, has_worked: bool) {
        lock(&self.0).is_policy_stale = !has_worked;
    }

    pub fn prometheus(&self) -> String {
        // A copy, so that the control thread does not wait for the writing.
        let (metrics, mut page) = (lock(&self.0).clone(), Page(String::new()));
        metrics.write_traffic(&mut page);
        let by_fault =
            |counts: &BTreeMap<(String, &str), u64>| {
                Vec::from_iter(counts.iter().map(|((proxy, kind), count)| {
                    (labels([("proxy", proxy), ("kind", kind)]), *count)
                }))
            };
        page.family(
            "faults_live",
            "gauge",
            "Faults that are live.",
            by_fault(&metrics.live_faults),
        );
        page.family(
            "fault_hits_total",
            "counter",
            "Requests or connections that faults have hit.",
            by_fault(&metrics.hits),
        );
        let runs = metrics
            .finished_runs
            .iter()
            .map(|(status, count)| (labels([("status", status)]), count));
        page.family("runs_finished_total", "counter", "Runs that this agent has ended.", runs);
        for (name, kind, help, value) in [
            ("runs_running", "gauge", "Runs under way.", metrics.running as u64),
            (
                "budget_tokens",
                "gauge",
                "Tokens that the policy's budget has available.",
                metrics.tokens,
            ),
            (
                "budget_capacity_tokens",
                "gauge",
                "The most that the policy's budget holds.",
                metrics.capacity,
            ),
            (
                "platform_linked",
                "gauge",
                "Whether the link to the platform is up.",
                metrics.is_linked.into(),
            ),
            (
                "policy_reload_failed",
                "gauge",
                "Whether the last reload was refused.",
                metrics.is_policy_stale.into(),
            ),
            (
                "access_log_dropped_total",
                "counter",
                "Entries that the access log could not take.",
                metrics.unlogged,
            ),
        ] {
            page.family(name, kind, help, [(String::new(), value)]);
        }
        page.0
    }

    pub(crate) fn edit(&self, edit: impl FnOnce(&mut Metrics)) {
        edit(&mut lock(&self.0));
    }
}

impl Metrics {
    fn write_traffic(&self, page: &mut Page) {
        let proxies =
            || self.proxies.iter().map(|(name, traffic)| (labels([("proxy", name)]), traffic));
        page.family(
            "connections",
            "gauge",
            "Callers that are connected.",
            proxies().map(|(proxy, traffic)| (proxy, traffic.connections)),
        );
        page.family(
            "shard_connections",
            "gauge",
            "Callers that each shard serves.",
            (self.shard_connections.iter().enumerate())
                .map(|(shard, callers)| (labels([("shard", &shard.to_string())]), callers)),
        );
        page.family(
            "resends_total",
            "counter",
            "Requests that Brownout sent again.",
            proxies().map(|(proxy, traffic)| (proxy, traffic.resends)),
        );
        let places = || {
            proxies().flat_map(|(proxy, traffic)| {
                [("proxy", &traffic.proxy), ("upstream", &traffic.upstream)]
                    .map(|(measure, place)| (format!("{proxy},measure=\"{measure}\""), place))
            })
        };
        page.family(
            "requests_total",
            "counter",
            "Requests, commands or TCP connections.",
            places().map(|(at, place)| (at, place.requests)),
        );
        // Every cause is there from the start, or a rate would miss its first failures.
        let failures = places().flat_map(|(at, place)| {
            Failure::ALL.map(|cause| {
                (
                    format!("{at},cause={}", serde_json::json!(cause)),
                    place.failures.get(&cause).copied().unwrap_or(0),
                )
            })
        });
        page.family("failures_total", "counter", "Those that failed, by who ended them.", failures);
        page.family::<u64>(
            "request_duration_seconds",
            "histogram",
            "How long requests and commands took.",
            [],
        );
        for (at, place) in places() {
            let (bounds, mut count) = (
                BUCKETS
                    .iter()
                    .map(|micros| (*micros as f64 / 1e6).to_string())
                    .chain(["+Inf".into()]),
                0,
            );
            for (bound, within) in bounds.zip(place.buckets) {
                count += within;
                page.sample(
                    "request_duration_seconds_bucket",
                    &format!("{at},le=\"{bound}\""),
                    count,
                );
            }
            page.sample("request_duration_seconds_sum", &at, place.total_micros as f64 / 1e6);
            page.sample("request_duration_seconds_count", &at, count);
        }
    }
}

impl Page {
    fn family<T: Display>(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, T)>,
    ) {
        let _ = writeln!(self.0, "# HELP brownout_{name} {help}\n# TYPE brownout_{name} {kind}");
        samples.into_iter().for_each(|(labels, value)| self.sample(name, &labels, value));
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let _ = if labels.is_empty() {
            writeln!(self.0, "brownout_{name} {value}")
        } else {
            writeln!(self.0, "brownout_{name}{{{labels}}} {value}")
        };
    }
}

/// A name has no line break, so only these two need escaping.
/// Escaped for Prometheus.
pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> String {
    pairs
        .map(|(name, value)| {
            format!(
                "{name}=\"{}\"",
                value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
            )
        })
        .join(",")
}
