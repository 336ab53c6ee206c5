//! A run's verdict, which is decided by the first rule that applies.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    Inconclusive,
}

/// What a finished run showed. Each field that is set holds a sentence for the report.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// A breach, an abort condition or a check stopped the run before any fault began.
    pub stopped_before_faults: Option<String>,
    pub breach: Option<String>,
    pub abort: Option<String>,
    pub finding: Option<String>,
    pub broken_invariant: Option<String>,
    pub failed_check: Option<String>,
    pub low_capacity: Option<String>,
    pub missed_recovery_target: Option<String>,
    pub failed_command: Option<String>,
    /// There was no way to judge some condition or target.
    pub unjudged: Option<String>,
    /// It cannot be told whether the run has a finding of a kind that would fail it.
    pub undetermined_finding: Option<String>,
    /// Every request of the load was refused or failed.
    pub load_not_served: Option<String>,
    /// A fault never started, or hit nothing.
    pub idle_fault: Option<String>,
    pub load_behind: Option<String>,
    /// The objective was not breached, and what was measured does not show that it holds.
    pub unproven_objective: Option<String>,
}

impl Evidence {
    /// The verdict and, unless it is a pass, the reason.
    pub fn verdict(self) -> (Verdict, Option<String>) {
        [
            (Verdict::Inconclusive, self.stopped_before_faults),
            (Verdict::Fail, self.breach),
            (Verdict::Fail, self.abort),
            (Verdict::Fail, self.finding),
            (Verdict::Fail, self.broken_invariant),
            (Verdict::Fail, self.failed_check),
            (Verdict::Fail, self.low_capacity),
            (Verdict::Fail, self.missed_recovery_target),
            (Verdict::Fail, self.failed_command),
            (Verdict::Inconclusive, self.load_not_served),
            (Verdict::Inconclusive, self.idle_fault),
            (Verdict::Inconclusive, self.load_behind),
            (Verdict::Inconclusive, self.unproven_objective),
            (Verdict::Inconclusive, self.unjudged),
            (Verdict::Inconclusive, self.undetermined_finding),
        ]
        .into_iter()
        .find(|(_, reason)| reason.is_some())
        .unwrap_or((Verdict::Pass, None))
    }
}
