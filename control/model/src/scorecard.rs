//! The results of a run's checks and conditions, and its scorecard.

use brownout_policy::measure::Verdict;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckResult {
    pub name: String,
    /// This is inconclusive if the run ended before the check was due.
    pub verdict: Verdict,
    /// Why it did not pass.
    pub reason: Option<String>,
    /// The HTTP status.
    pub status: Option<u16>,
    pub took_ms: Option<f64>,
}

/// The result of an invariant or an abort condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConditionResult {
    pub name: String,
    pub state: ConditionState,
    /// When it was first seen to be broken.
    pub at_ms: Option<u64>,
    /// A figure's value, or the number that a broken probe read.
    pub value: Option<f64>,
    /// Describes the values that a broken condition compared. Text from a response is never kept.
    #[serde(default)]
    pub compared: Option<String>,
    /// Why the state is unknown, or anything else worth knowing.
    pub note: Option<String>,
}

/// An abort condition counts as broken when it came true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = State)]
pub enum ConditionState {
    Held,
    Broken,
    Unknown,
}

/// How well the service handled the failure, in four respects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Scorecard {
    pub detected: ScorecardItem,
    pub contained: ScorecardItem,
    pub no_duplicate_work: ScorecardItem,
    pub recovered_in_time: ScorecardItem,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Mark)]
pub struct ScorecardItem {
    /// This is `None` if the run does not show whether the criterion was met.
    pub met: Option<bool>,
    pub why: String,
}

/// Frames carry a check as a condition, whose value is the time that the check took.
impl From<&CheckResult> for ConditionResult {
    fn from(check: &CheckResult) -> Self {
        let state = match check.verdict {
            Verdict::Pass => ConditionState::Held,
            Verdict::Fail => ConditionState::Broken,
            Verdict::Inconclusive => ConditionState::Unknown,
        };
        Self {
            name: check.name.clone(),
            state,
            at_ms: None,
            value: check.took_ms,
            compared: None,
            note: check.reason.clone(),
        }
    }
}

impl ConditionResult {
    /// Describes the values that the condition was judged on, as in "measured 0.97".
    pub fn values(&self) -> Option<String> {
        let measured = self.value.map(|value| format!("measured {}", (value * 1e4).round() / 1e4));
        self.compared.clone().or(measured)
    }
}

impl ScorecardItem {
    pub fn new(met: impl Into<Option<bool>>, why: impl Into<String>) -> Self {
        Self { met: met.into(), why: why.into() }
    }
}
