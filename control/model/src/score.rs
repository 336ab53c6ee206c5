//! A run's conditions, and how the failure was handled point by point.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An invariant, or an abort condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConditionResult {
    pub name: String,
    pub state: State,
    /// When it was first seen to be broken.
    pub at_ms: Option<u64>,
    /// A figure's value. A probe's is never kept.
    pub value: Option<f64>,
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

/// It explains the verdict, and has no say in it.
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

impl Mark {
    pub fn new(met: impl Into<Option<bool>>, why: impl Into<String>) -> Self {
        Self { met: met.into(), why: why.into() }
    }
}
