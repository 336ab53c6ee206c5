//! A run's checks and conditions, and how the failure was handled point by point.

use brownout_policy::measure::Verdict;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckResult {
    pub name: String,
    /// Inconclusive if the run ended before its turn.
    pub verdict: Verdict,
    /// Why it did not pass.
    pub reason: Option<String>,
    /// The HTTP status.
    pub status: Option<u16>,
    pub took_ms: Option<f64>,
}

/// An invariant, or an abort condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConditionResult {
    pub name: String,
    pub state: State,
    /// When it was first seen to be broken.
    pub at_ms: Option<u64>,
    /// A figure's value, or the number that a broken probe read.
    pub value: Option<f64>,
    /// The values that a broken condition compared, in words. Text from an answer is never kept.
    #[serde(default)]
    pub compared: Option<String>,
    /// Why the state is unknown, or anything else worth knowing.
    pub note: Option<String>,
}

/// An abort condition is broken when it came true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Held,
    Broken,
    Unknown,
}

/// How the failure was handled, point by point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Scorecard {
    pub detected: Mark,
    pub contained: Mark,
    pub no_duplicate_work: Mark,
    pub recovered_in_time: Mark,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Mark {
    /// `None` if it cannot be told.
    pub met: Option<bool>,
    pub why: String,
}

/// As a frame tells it, with its time for a value.
impl From<&CheckResult> for ConditionResult {
    fn from(check: &CheckResult) -> Self {
        let state = match check.verdict {
            Verdict::Pass => State::Held,
            Verdict::Fail => State::Broken,
            Verdict::Inconclusive => State::Unknown,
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
    /// The values that it was judged on, such as "measured 0.97".
    pub fn values(&self) -> Option<String> {
        let measured = self.value.map(|value| format!("measured {}", (value * 1e4).round() / 1e4));
        self.compared.clone().or(measured)
    }
}

impl Mark {
    pub fn new(met: impl Into<Option<bool>>, why: impl Into<String>) -> Self {
        Self { met: met.into(), why: why.into() }
    }
}
