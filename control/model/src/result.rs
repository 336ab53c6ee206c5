//! A run's result. Fields named `at_ms`, `started_ms` and `ended_ms` count from the run's start.

use std::collections::BTreeMap;

use brownout_policy::measure::{Counts, Measure, Objective, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    CheckResult, ConditionResult, Exploration, Figures, Finding, Knee, Latency, Measured,
    ProxyResult, Scorecard,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunResult {
    pub verdict: Verdict,
    /// The time from the first fault's start to the first breach.
    pub time_to_breach_ms: Option<u64>,
    /// The time from the last fault's actual end to the start of the first span in which the
    /// objective held.
    pub time_to_recover_ms: Option<u64>,
    pub faults: Vec<FaultResult>,
    pub measured: Measured,
    /// The load's figures for each step of a journey, or each request of a mix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepResult>,
    /// The figures of each measured proxy, by its name.
    pub proxies: BTreeMap<String, ProxyResult>,
    /// The findings that fail the run come first.
    pub findings: Vec<Finding>,
    pub hypothesis: Option<String>,
    pub checks: Vec<CheckResult>,
    pub invariants: Vec<ConditionResult>,
    pub abort_if: Vec<ConditionResult>,
    pub recovery_target_ms: Option<u64>,
    /// This is `None` unless some fault hit something.
    pub scorecard: Option<Scorecard>,
    pub objective: Option<ObjectiveSummary>,
    /// Why the objective does not count as tested although it was not breached: the faults hit too
    /// few requests.
    #[serde(default)]
    pub objective_untested: Option<String>,
    pub breach: Option<Breach>,
    pub load: Option<LoadResult>,
    /// This is `None` if the run was too short for an estimate.
    pub latency: Option<Latency>,
    pub knee: Option<Knee>,
    /// The URLs that the run called, and the proxies that it used with their upstreams.
    pub targets: Vec<String>,
    /// The scenario's version without its hosts and ports. Two builds of a service are compared by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version_without_addresses: Option<String>,
    pub command: Option<CommandExit>,
    pub seed: u64,
    pub driver: String,
    pub baseline_ms: u64,
    pub duration_ms: u64,
    /// Tokens paid for the faults, after refunds.
    pub tokens: u64,
    pub warnings: Vec<String>,
    pub timeline: Timeline,
    /// Only the last run of `brownout explore` has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exploration: Option<Box<Exploration>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StepResult {
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
    /// This is `None` if the run was too short for an estimate.
    pub latency: Option<Latency>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FaultResult {
    pub proxy: String,
    pub kind: String,
    pub description: String,
    pub ttl_ms: u64,
    pub hits: u64,
    /// Requests that were selected for the fault, but to which it could not be applied.
    pub skipped: u64,
    /// The cost of the whole `ttl` while the fault is live, and of its started minutes once it has
    /// ended.
    pub tokens: u64,
    /// This is `None` if the run ended before the fault was due.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ObjectiveSummary {
    pub success_rate: Option<f64>,
    pub p99_ms: Option<f64>,
    pub window_ms: u64,
    pub measure: Measure,
    /// The steps of the load that it names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
}

/// The first window that breached the objective.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Breach {
    pub at_ms: u64,
    /// This is `None` if the objective is measured at the load.
    pub proxy: Option<String>,
    /// The step of the load, if steps are judged one by one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    #[serde(flatten)]
    pub window: Counts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LoadResult {
    /// The URL, without its query.
    pub url: String,
    /// The highest rate that was offered, or in a closed loop the mean rate that was reached. With steps,
    /// this and the counts below are of journeys.
    pub rate: f64,
    /// It is set for a closed loop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub users: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_journey: bool,
    pub due: u64,
    pub late: u64,
    pub unsent: u64,
    /// Its figures before any fault, in a run on one agent that has a baseline and a fault that hit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Figures>,
    /// Its figures from then on, which include any recovery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_baseline: Option<Figures>,
    /// The first reason why a request got no response or an error status, or was not sent.
    pub trouble: Option<String>,
}

/// The run in at most 60 equal steps, where the objective is measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    pub measure: Measure,
    pub step_ms: u64,
    pub points: Vec<TimelinePoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Point)]
pub struct TimelinePoint {
    #[serde(flatten)]
    pub counts: Counts,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CommandExit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
}

impl From<&Objective> for ObjectiveSummary {
    fn from(objective: &Objective) -> Self {
        Self {
            success_rate: objective.success_rate.map(|rate| rate.fraction()),
            p99_ms: objective.p99_ms(),
            window_ms: objective.window.as_millis() as u64,
            measure: objective.measure,
            steps: objective.steps.clone(),
        }
    }
}
