//! What a run measured. Times named `at_ms` or `*ed_ms` count from the run's start.

use std::collections::BTreeMap;

use brownout_policy::measure::{Counts, Failure, Measure, Objective, Tally, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CheckResult, CommandExit, ConditionResult, Finding, Knee, Latency, Scorecard};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunResult {
    pub verdict: Verdict,
    /// From the first fault's start.
    pub time_to_breach_ms: Option<u64>,
    /// From the last fault's real end to the start of the first good span.
    pub time_to_recover_ms: Option<u64>,
    pub faults: Vec<FaultResult>,
    pub measured: Measured,
    /// Each measured proxy on its own.
    pub proxies: BTreeMap<String, ProxyResult>,
    /// Those that fail the run come first.
    pub findings: Vec<Finding>,
    pub hypothesis: Option<String>,
    pub checks: Vec<CheckResult>,
    pub invariants: Vec<ConditionResult>,
    pub abort_if: Vec<ConditionResult>,
    pub recovery_target_ms: Option<u64>,
    /// `None` unless some fault hit something.
    pub scorecard: Option<Scorecard>,
    pub objective: Option<ObjectiveSummary>,
    /// Why it does not count as holding although it was not breached: the faults were too few.
    #[serde(default)]
    pub objective_untested: Option<String>,
    pub breach: Option<Breach>,
    pub load: Option<LoadResult>,
    /// `None` if the run was too short for it.
    pub latency: Option<Latency>,
    pub knee: Option<Knee>,
    /// The URLs that it called, and the proxies that it used with their upstreams.
    pub targets: Vec<String>,
    pub command: Option<CommandExit>,
    pub seed: u64,
    pub driver: String,
    pub baseline_ms: u64,
    pub duration_ms: u64,
    /// Tokens paid for the faults, after refunds.
    pub tokens: u64,
    pub warnings: Vec<String>,
    pub timeline: Timeline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FaultResult {
    pub proxy: String,
    pub kind: String,
    pub description: String,
    pub ttl_ms: u64,
    pub hits: u64,
    /// Requests that drew the fault, and that it could not be applied to.
    pub skipped: u64,
    /// What it costs: its whole `ttl` while it is live, and its started minutes once it has ended.
    pub tokens: u64,
    /// `None` if the run ended before the fault's turn.
    pub started_ms: Option<u64>,
    pub ended_ms: Option<u64>,
    pub ended_by: Option<EndedBy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EndedBy {
    Ttl,
    Count,
    Breach,
    Abort,
    Cancel,
    LinkLost,
    RunEnd,
}

/// The whole run, baseline included, at each place where it was measured.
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
    /// How many answers had each HTTP status, or each gRPC code by its name.
    #[serde(default)]
    pub statuses: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ProxyResult {
    pub proxy: Figures,
    pub upstream: Figures,
    /// Requests that we sent again: a GET or HEAD on a stale connection, or one never started.
    pub resends: u64,
    /// Connections that a database proxy passed on without following, measuring or faulting them.
    pub unfollowed: u64,
    /// The first thing that went wrong with a peer.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ObjectiveSummary {
    pub success_rate: Option<f64>,
    pub p99_ms: Option<f64>,
    pub window_ms: u64,
    pub measure: Measure,
}

/// The first window that broke the objective.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Breach {
    pub at_ms: u64,
    /// `None` at `load`.
    pub proxy: Option<String>,
    #[serde(flatten)]
    pub window: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LoadResult {
    /// Without its query.
    pub url: String,
    /// The highest that was offered.
    pub rate: f64,
    pub due: u64,
    pub late: u64,
    pub unsent: u64,
    /// The first reason why a request got no answer or an error status, or was not sent.
    pub trouble: Option<String>,
}

/// The run in at most 60 equal steps, where the objective is measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    pub measure: Measure,
    pub step_ms: u64,
    pub points: Vec<Point>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Point {
    #[serde(flatten)]
    pub counts: Counts,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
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

impl From<&Objective> for ObjectiveSummary {
    fn from(objective: &Objective) -> Self {
        Self {
            success_rate: objective.success_rate.map(|rate| rate.fraction()),
            p99_ms: objective.p99_ms(),
            window_ms: objective.window.as_millis() as u64,
            measure: objective.measure,
        }
    }
}
