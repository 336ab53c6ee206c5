//! What is kept of an attempt: names, times and counts, and nothing of the traffic.

use std::collections::BTreeMap;
use std::time::SystemTime;

use brownout_model::{EndedBy, Run, State, Status, Timestamp};
use brownout_policy::counted;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    Inconclusive,
    Interrupted,
}

/// One go at a case, or at the soak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub began: Timestamp,
    pub ended: Timestamp,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// From the fault's end, or the restore's, until the service was well again.
    pub recovery_ms: Option<u64>,
    /// `None` without a restore command.
    pub restored: Option<bool>,
    pub baseline: Option<RunRecord>,
    /// For the soak, the canary that failed it.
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
    pub invariants: Vec<(String, State)>,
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
    /// In the order of the plan's.
    pub canary_passes: Vec<u64>,
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sample {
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
    /// It has passed until something says otherwise.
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

    /// The first trouble stands, except that a failure outranks a doubt.
    pub fn mark(&mut self, outcome: Outcome, reason: impl Into<String>) {
        if outcome != Outcome::Passed
            && (self.has_passed() || (outcome == Outcome::Failed && self.outcome != outcome))
        {
            (self.outcome, self.reason) = (outcome, Some(reason.into()));
        }
    }

    pub fn has_passed(&self) -> bool {
        self.outcome == Outcome::Passed
    }

    /// Such as "failed: the invariant is broken".
    pub fn verdict(&self) -> String {
        self.reason
            .iter()
            .fold(self.outcome.name().into(), |outcome, why| format!("{outcome}: {why}"))
    }

    pub fn findings(&self) -> impl Iterator<Item = &FindingRecord> {
        self.run.iter().flat_map(|run| &run.findings)
    }
}

impl RunRecord {
    pub fn why(&self) -> &str {
        self.reason.as_deref().unwrap_or(self.outcome.name())
    }

    pub fn counts(&self) -> String {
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
    pub fn line(&self) -> String {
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
