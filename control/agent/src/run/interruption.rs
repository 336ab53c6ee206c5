//! The reasons for which a run can be stopped before it is judged in full.

use brownout_model::{EndedBy, Status};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Interruption {
    #[error("cancelled")]
    Cancelled,
    #[error("the agent lost contact with whoever started the run, and ended every fault")]
    LinkLost,
    #[error("the control thread stalled, so the shards ended every fault")]
    Stalled,
    #[error("{0}")]
    AgentError(String),
}

impl Interruption {
    pub fn status(&self) -> Status {
        if *self == Self::Cancelled { Status::Cancelled } else { Status::Error }
    }

    pub(super) fn ended_by(&self) -> EndedBy {
        match self {
            Self::Cancelled => EndedBy::Cancel,
            Self::LinkLost => EndedBy::LinkLost,
            Self::Stalled | Self::AgentError(_) => EndedBy::Abort,
        }
    }
}
