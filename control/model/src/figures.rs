//! Counts and latencies of requests, as a run's result gives them.

use std::collections::BTreeMap;

use brownout_policy::measure::{Counts, Failure, Tally};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Counts from a peer are clamped to this. No real count comes near it, and sums of it cannot
/// overflow.
pub(crate) const MAX_COUNT: u64 = 1 << 38;

/// The figures of the whole run, including the baseline, at each place where it was measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Measured {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Figures>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Figures {
    pub requests: u64,
    pub failures: u64,
    pub slow: u64,
    pub success_rate: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
    pub failed_by: BTreeMap<Failure, u64>,
    /// How many responses had each HTTP status, or each gRPC code by its name.
    #[serde(default)]
    pub statuses: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ProxyResult {
    pub proxy: Figures,
    pub upstream: Figures,
    /// Requests that Brownout sent again: a GET or HEAD on a stale connection, or one that the
    /// upstream never started.
    pub resends: u64,
    /// Connections that a database proxy passed through without parsing, measuring or faulting
    /// them.
    pub unfollowed: u64,
    /// The first thing that went wrong with a client or the upstream.
    pub trouble: Option<String>,
    /// What callers got on each route, if the proxy has routes or replicas. Its own upstream is `default`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub routes: BTreeMap<String, RouteResult>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RouteResult {
    #[serde(flatten)]
    pub figures: Figures,
    /// The keys are `host:port`.
    pub replicas: BTreeMap<String, Figures>,
}

impl Figures {
    /// They may come from a peer, so they are clamped to keep sums from overflowing.
    pub(crate) fn counts(&self) -> Counts {
        let [requests, failures, slow] =
            [self.requests, self.failures, self.slow].map(|count| count.min(MAX_COUNT));
        Counts { requests, failures, slow }
    }
}

impl From<&Tally> for Figures {
    fn from(tally: &Tally) -> Self {
        let Counts { requests, failures, slow } = tally.counts_with_open();
        Self {
            requests,
            failures,
            slow,
            success_rate: (requests > 0)
                .then(|| requests.saturating_sub(failures) as f64 / requests as f64),
            p50_ms: tally.latencies.quantile_ms(0.5),
            p99_ms: tally.latencies.quantile_ms(0.99),
            max_ms: tally.latencies.quantile_ms(1.0),
            failed_by: tally.failures.clone(),
            statuses: tally.statuses.by_name(),
        }
    }
}
