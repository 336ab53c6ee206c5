//! The events that a run streams while it lasts. No frame holds a body, a header's value or a
//! query.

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
    Load(SecondFigures),
    /// One trial of one rate, in a search for the knee.
    Trial(Trial),
    /// A fault has become live on every shard, or has ended.
    Timeline {
        at_ms: u64,
        index: usize,
        fault: FaultResult,
    },
    /// The objective has been breached for the first time in this run.
    Breach {
        at_ms: u64,
    },
    /// The result of a check or an invariant.
    Check {
        check: ConditionResult,
    },
    Finding {
        finding: Box<Finding>,
    },
    /// This is always the last frame, and the only frame of a refused run.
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
    /// Only the load or the command is still running.
    Steady,
    /// Everything has been told to stop, and the last responses are awaited.
    Finishing,
}

/// The figures of the last second, where the objective is measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Second)]
pub struct SecondFigures {
    pub at_ms: u64,
    #[serde(flatten)]
    pub figures: Figures,
    /// The hits of each of the run's faults so far, by its position. Faults at the end without any may be left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hits: Vec<u64>,
}

impl Frame {
    /// The value of the frame's `event` field in JSON.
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
            | Self::Load(SecondFigures { at_ms, .. })
            | Self::Breach { at_ms }
            | Self::Timeline { at_ms, .. } => Some(*at_ms),
            _ => None,
        }
    }
}
