//! The stored record of an attempt. It has names, times and counts, and nothing from the traffic.

use std::collections::BTreeMap;
use std::time::SystemTime;

use brownout_model::{ConditionState, EndedBy, Run, Status, Timestamp};
use brownout_policy::counted;
use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    Inconclusive,
    Interrupted,
}

/// One attempt at a case or at the soak, with the health checks before and after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub began: Timestamp,
    pub ended: Timestamp,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// The time from the end of the fault or the restore command until the service was healthy.
    pub recovery_ms: Option<u64>,
    /// Whether the restore command succeeded, if the case has one.
    pub restored: Option<bool>,
    pub baseline: Option<RunRecord>,
    /// The case's own run. For a soak, it is the canary run that failed, if any did.
    pub run: Option<RunRecord>,
    pub smoke: Option<RunRecord>,
    pub soak: Option<SoakRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub id: String,
    pub scenario: String,
    pub version: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub seed: Option<u64>,
    pub requests: u64,
    pub failures: u64,
    pub p99_ms: Option<f64>,
    pub time_to_breach_ms: Option<u64>,
    pub faults: Vec<FaultRecord>,
    pub findings: Vec<FindingRecord>,
    pub invariants: Vec<(String, ConditionState)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FaultRecord {
    pub proxy: String,
    pub kind: String,
    pub hits: u64,
    /// The stop condition that it met.
    pub ended_by: Option<EndedBy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FindingRecord {
    pub kind: String,
    pub place: String,
    pub sureness: String,
    pub summary: String,
    pub fix: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SoakRecord {
    pub measured_ms: u64,
    /// A count for each canary, in the plan's order.
    pub canary_passes: Vec<u64>,
    pub samples: Vec<SoakSample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SoakSample {
    pub at: Timestamp,
    pub metrics: BTreeMap<String, f64>,
}

pub(crate) fn now() -> Timestamp {
    SystemTime::now().into()
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Inconclusive => "inconclusive",
            Self::Interrupted => "interrupted",
        }
    }
}

impl Attempt {
    /// An attempt counts as passed until a problem is recorded.
    pub fn begin(began: Timestamp) -> Self {
        Self {
            began,
            ended: began,
            outcome: Outcome::Passed,
            reason: None,
            recovery_ms: None,
            restored: None,
            baseline: None,
            run: None,
            smoke: None,
            soak: None,
        }
    }

    /// Keeps the first problem, except that a failure replaces any lesser one.
    pub fn record_problem(&mut self, outcome: Outcome, reason: impl Into<String>) {
        let is_first_problem = self.has_passed() && outcome != Outcome::Passed;
        let is_first_failure = outcome == Outcome::Failed && self.outcome != Outcome::Failed;
        if is_first_problem || is_first_failure {
            self.outcome = outcome;
            self.reason = Some(reason.into());
        }
    }

    pub fn has_passed(&self) -> bool {
        self.outcome == Outcome::Passed
    }

    /// The outcome with its reason, such as "failed: the invariant is broken".
    pub fn verdict(&self) -> String {
        match &self.reason {
            Some(reason) => format!("{}: {reason}", self.outcome.name()),
            None => self.outcome.name().into(),
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = &FindingRecord> {
        self.run.iter().flat_map(|run| &run.findings)
    }
}

impl RunRecord {
    pub fn never_started(scenario: &Scenario, reason: String) -> Self {
        Self {
            id: String::new(),
            scenario: scenario.name.clone(),
            version: scenario.version(),
            outcome: Outcome::Inconclusive,
            reason: Some(reason),
            seed: None,
            requests: 0,
            failures: 0,
            p99_ms: None,
            time_to_breach_ms: None,
            faults: Vec::new(),
            findings: Vec::new(),
            invariants: Vec::new(),
        }
    }

    pub fn explanation(&self) -> &str {
        self.reason.as_deref().unwrap_or(self.outcome.name())
    }

    pub fn describe_counts(&self) -> String {
        let hits = self.faults.iter().map(|fault| fault.hits).sum::<u64>();
        match self.requests {
            0 => "no traffic was measured".into(),
            requests => format!(
                "{}, {} failed, {hits} hit by a fault",
                counted(requests, "request"),
                self.failures
            ),
        }
    }
}

impl FindingRecord {
    pub fn describe(&self) -> String {
        let Self { kind, place, sureness, summary, fix } = self;
        format!("{kind}, {place} ({sureness}): {summary}. {fix}")
    }
}

impl From<&Run> for RunRecord {
    fn from(run: &Run) -> Self {
        let result = run.result.as_ref();
        let figures = result
            .and_then(|result| result.measured.load.as_ref().or(result.measured.proxy.as_ref()));
        let faults = result.iter().flat_map(|result| &result.faults).map(|fault| FaultRecord {
            proxy: fault.proxy.clone(),
            kind: fault.kind.clone(),
            hits: fault.hits,
            ended_by: fault.ended_by,
        });
        let findings =
            result.iter().flat_map(|result| &result.findings).map(|finding| FindingRecord {
                kind: finding.kind.name().into(),
                place: finding.place(),
                sureness: finding.sureness.name().into(),
                summary: finding.summary.clone(),
                fix: finding.fix.clone(),
            });
        let invariants = result.iter().flat_map(|result| &result.invariants);
        Self {
            id: run.id.clone(),
            scenario: run.scenario.id.clone(),
            version: run.scenario.version.clone(),
            outcome: match run.status {
                Status::Passed => Outcome::Passed,
                Status::Failed => Outcome::Failed,
                Status::Cancelled => Outcome::Interrupted,
                _ => Outcome::Inconclusive,
            },
            reason: run.reason.clone(),
            seed: result.map(|result| result.seed),
            requests: figures.map_or(0, |figures| figures.requests),
            failures: figures.map_or(0, |figures| figures.failures),
            p99_ms: figures.and_then(|figures| figures.p99_ms),
            time_to_breach_ms: result.and_then(|result| result.time_to_breach_ms),
            faults: faults.collect(),
            findings: findings.collect(),
            invariants: invariants
                .map(|invariant| (invariant.name.clone(), invariant.state))
                .collect(),
        }
    }
}
