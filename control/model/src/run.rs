//! A run's record.

use brownout_policy::measure::Verdict;
use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};

use crate::RunResult;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub kind: Kind,
    pub status: Status,
    /// Why the run did not pass.
    pub reason: Option<String>,
    pub scenario: ScenarioRef,
    pub environment: String,
    pub executor: String,
    pub started_by: StartedBy,
    /// `None` if the run never started.
    pub result: Option<RunResult>,
    pub findings: Vec<String>,
    pub units: Units,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Faults,
    Load,
    /// Has invariants, or only judges what passes.
    Scenario,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScenarioRef {
    pub id: String,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartedBy {
    pub kind: Starter,
    /// The change under test, such as a pull request.
    pub change: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Starter {
    Person,
    Token,
    Schedule,
    Trigger,
}

/// A unit is one started minute of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Units {
    pub reserved: u64,
    pub spent: u64,
}

impl Kind {
    pub fn of(scenario: &Scenario) -> Self {
        match (scenario.faults.is_empty(), &scenario.load) {
            _ if !scenario.invariants.is_empty() => Self::Scenario,
            (false, _) => Self::Faults,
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
