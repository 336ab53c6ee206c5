//! One line of a comparison: a thing that was compared, and whether it changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Interval;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Regressed,
    Improved,
    Unchanged,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Line)]
pub struct ComparisonLine {
    pub subject: ComparisonSubject,
    /// The name of the check, invariant or finding, or which statuses or which p99 the line is
    /// about.
    pub name: Option<String>,
    /// The step or the request of the load that the line is about, if it is about only one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    pub change: Change,
    /// `before`, `after` and `note` are text for people to read.
    pub before: String,
    pub after: String,
    pub note: String,
    /// The figure's interval, unless it is open at one end.
    pub before_interval: Option<Interval>,
    pub after_interval: Option<Interval>,
    /// The smallest change in a latency or a knee that these runs could have shown. 0.1 means 10 %.
    pub smallest_change: Option<f64>,
    /// For a line about statuses, how many responses had each status in all repeats together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_statuses: Option<BTreeMap<String, u64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_statuses: Option<BTreeMap<String, u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Subject)]
pub enum ComparisonSubject {
    Verdict,
    Check,
    Invariant,
    Finding,
    Statuses,
    SuccessRate,
    P50,
    P99,
    Knee,
}

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Self::Regressed => "regressed",
            Self::Improved => "improved",
            Self::Unchanged => "unchanged",
        }
    }
}

impl ComparisonLine {
    pub(super) fn new(
        subject: ComparisonSubject,
        change: Change,
        [before, after]: [String; 2],
        note: String,
    ) -> Self {
        Self {
            subject,
            name: None,
            step: None,
            change,
            before,
            after,
            note,
            before_interval: None,
            after_interval: None,
            smallest_change: None,
            before_statuses: None,
            after_statuses: None,
        }
    }

    /// A title such as "p99" or "check health".
    pub fn title(&self) -> String {
        let subject = match self.subject {
            ComparisonSubject::Verdict => "verdict",
            ComparisonSubject::Check => "check",
            ComparisonSubject::Invariant => "invariant",
            ComparisonSubject::Finding => "finding",
            ComparisonSubject::Statuses => "statuses",
            ComparisonSubject::SuccessRate => "success rate",
            ComparisonSubject::P50 => "p50",
            ComparisonSubject::P99 => "p99",
            ComparisonSubject::Knee => "knee",
        };
        let title = self.name.as_ref().map_or(subject.into(), |name| format!("{subject} {name}"));
        self.step.as_ref().map_or(title.clone(), |step| format!("{title} at {step}"))
    }
}
