//! The record that the platform keeps of a run.

use brownout_policy::measure::Verdict;
use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Exploration, ObjectiveSummary, RunResult, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: String,
    pub kind: RunKind,
    pub status: Status,
    /// Why the run did not pass.
    pub reason: Option<String>,
    pub scenario: ScenarioRef,
    pub environment: String,
    pub executor: String,
    pub started_by: StartedBy,
    /// This is `None` if the run never started.
    pub result: Option<RunResult>,
    pub findings: Vec<String>,
    pub units: Units,
    /// The three times are by the platform's clock.
    pub created_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// This is `None` unless the run needs a person's confirmation.
    pub confirmation: Option<Confirmation>,
    pub replay_of: Option<ReplaySource>,
    /// For a run on several agents, each agent's own run. The units are charged to those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<RunPart>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<String>,
}

/// One agent's share of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Part)]
pub struct RunPart {
    pub agent: String,
    pub run: String,
    pub status: Status,
    pub reason: Option<String>,
}

/// The earlier run that a run repeats.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Replayed)]
pub struct ReplaySource {
    pub run: String,
    pub seed: u64,
}

/// What a person is asked to allow in production.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Confirmation {
    pub faults: Vec<String>,
    pub load: Option<String>,
    pub checks: Vec<String>,
    pub objective: Option<ObjectiveSummary>,
    pub tokens: u64,
    /// The run is cancelled if it has not started by then.
    pub lapses_at: Timestamp,
    pub confirmed_by: Option<String>,
    pub confirmed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Kind)]
pub enum RunKind {
    /// The run has only checks and probes.
    Checks,
    Faults,
    Load,
    Capacity,
    /// The run replays an earlier run or a recording.
    Replay,
    /// The run has checks or invariants beside its load or faults, or only judges passing traffic.
    Scenario,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Passed,
    Failed,
    Error,
    Cancelled,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ScenarioRef {
    pub id: String,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StartedBy {
    pub kind: StarterKind,
    /// The name of the person, token or schedule.
    pub name: Option<String>,
    /// The change under test, such as a pull request.
    pub change: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Starter)]
pub enum StarterKind {
    Person,
    Token,
    Schedule,
    Trigger,
}

/// A unit is one started minute of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Units {
    pub reserved: u64,
    pub spent: u64,
}

impl Run {
    /// The report of `brownout explore`, if this is the run that keeps it.
    pub fn exploration(&self) -> Option<&Exploration> {
        self.result.as_ref()?.exploration.as_deref()
    }

    pub fn queued(
        id: String,
        scenario: &Scenario,
        environment: String,
        executor: String,
        started_by: StartedBy,
    ) -> Self {
        Self {
            id,
            kind: RunKind::of(scenario),
            status: Status::Queued,
            reason: None,
            scenario: scenario.into(),
            environment,
            executor,
            started_by,
            result: None,
            findings: Vec::new(),
            units: Units::default(),
            created_at: None,
            started_at: None,
            finished_at: None,
            confirmation: None,
            replay_of: None,
            parts: Vec::new(),
            part_of: None,
        }
    }

    pub fn awaits_confirmation(&self) -> bool {
        self.status == Status::Queued
            && self.confirmation.as_ref().is_some_and(|asked| asked.confirmed_by.is_none())
    }
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
            Self::Refused => "refused",
        }
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl RunKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Checks => "checks",
            Self::Faults => "faults",
            Self::Load => "load",
            Self::Capacity => "capacity",
            Self::Replay => "replay",
            Self::Scenario => "scenario",
        }
    }

    pub fn of(scenario: &Scenario) -> Self {
        match (scenario.faults.is_empty(), &scenario.load) {
            _ if !scenario.is_exclusive() => Self::Checks,
            _ if !scenario.invariants.is_empty() || !scenario.checks.is_empty() => Self::Scenario,
            _ if scenario.capacity.is_some() => Self::Capacity,
            (false, _) => Self::Faults,
            (true, _) if scenario.replay().is_some() => Self::Replay,
            (true, Some(_)) => Self::Load,
            (true, None) => Self::Scenario,
        }
    }
}

impl From<Verdict> for Status {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Passed,
            Verdict::Fail => Self::Failed,
            Verdict::Inconclusive => Self::Error,
        }
    }
}

impl From<&Scenario> for ScenarioRef {
    fn from(scenario: &Scenario) -> Self {
        Self { id: scenario.name.clone(), version: scenario.version() }
    }
}
