//! A run as it happens. No frame holds a body, a header's value or a query.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ConditionResult, FaultResult, Figures, Finding, ObjectiveSummary, Run, Trial};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Frame {
    Started {
        seed: u64,
        warnings: Vec<String>,
        objective: Option<ObjectiveSummary>,
    },
    Phase {
        at_ms: u64,
        phase: Phase,
    },
    Load(Second),
    /// One try at one rate, in a search for the knee.
    Trial(Trial),
    /// A fault is live on every shard, or has ended.
    Timeline {
        at_ms: u64,
        index: usize,
        fault: FaultResult,
    },
    /// The objective has broken, for the first time in this run.
    Breach {
        at_ms: u64,
    },
    /// A check's result, or an invariant's.
    Check {
        check: ConditionResult,
    },
    Finding {
        finding: Box<Finding>,
    },
    /// Always the last frame, and the only one of a refused run.
    Finished {
        run: Box<Run>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Baseline,
    /// The baseline is over, and the timeline has faults that are live or still to come.
    Faults,
    Recovery,
    /// Nothing is left but load, or a command, that has yet to end.
    Steady,
    /// Everything has been told to stop, and the last answers are awaited.
    Finishing,
}

/// The last second, where the objective is measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Second {
    pub at_ms: u64,
    #[serde(flatten)]
    pub figures: Figures,
}

impl Frame {
    /// Its `event`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Started { .. } => "started",
            Self::Phase { .. } => "phase",
            Self::Load(_) => "load",
            Self::Trial(_) => "trial",
            Self::Timeline { .. } => "timeline",
            Self::Breach { .. } => "breach",
            Self::Check { .. } => "check",
            Self::Finding { .. } => "finding",
            Self::Finished { .. } => "finished",
        }
    }

    pub fn at_ms(&self) -> Option<u64> {
        match self {
            Self::Phase { at_ms, .. }
            | Self::Load(Second { at_ms, .. })
            | Self::Breach { at_ms }
            | Self::Timeline { at_ms, .. } => Some(*at_ms),
            _ => None,
        }
    }
}
