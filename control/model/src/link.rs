//! What passes between an agent and whoever gives it work.

use std::time::Duration;

use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Announcement, Frame, SourceTally, StartedBy};

pub const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
/// Either end takes the link for lost after this. It leaves time to end every fault within three seconds.
pub const MAX_SILENCE: Duration = Duration::from_millis(2_500);
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToAgent {
    /// One of these two answers `Hello`. A platform knows the agent by this name.
    Welcome {
        name: String,
    },
    Rejected {
        why: String,
    },
    Start(Box<Job>),
    /// Adds the scenario's one fault to an open run.
    AddFault {
        run: String,
        order: i64,
        scenario: Box<Scenario>,
    },
    /// Ends one fault of an open run.
    EndFault {
        run: String,
        index: usize,
    },
    /// The run's last frame is kept, and need not be sent again.
    Stored {
        run: String,
    },
    /// From the agent's own end of the link.
    LinkLost,
    Cancel {
        run: String,
    },
    /// Ends the faults of one part of a run, for what was seen on all agents or on another.
    Breach {
        run: String,
        why: String,
    },
    CommandExited {
        run: String,
        exit: CommandExit,
    },
    /// Answers `BudgetWanted`. With a `refusal`, nothing was granted.
    BudgetGranted {
        run: String,
        refusal: Option<String>,
    },

    Heartbeat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromAgent {
    /// First on a link, and again after each reload of the policy.
    Hello(Box<Announcement>),
    Heartbeat,
    /// What its own budget holds, whenever that changes.
    Bucket {
        tokens: u64,
    },
    FaultAdded {
        run: String,
        order: i64,
        addition: Addition,
    },
    Frame {
        run: String,
        frame: Frame,
    },
    /// One second of a run, in a form that merges with other agents'.
    Tallies {
        run: String,
        at_ms: u64,
        tallies: Vec<SourceTally>,
    },
    /// Something went wrong with one of a proxy's peers, during a run or not.
    Trouble {
        proxy: String,
        what: String,
    },
    /// The agent's own bucket has room; the run starts once the account's has too.
    BudgetWanted {
        run: String,
        tokens: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Addition {
    /// With the run's scenario as it now stands.
    Live(Box<Scenario>),
    Refused(String),
    /// The run has yet to begin, or is ending.
    NotNow,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub run: String,
    pub scenario: Scenario,
    pub started_by: StartedBy,
    /// The run lasts until `CommandExited`. The command itself never reaches the agent.
    pub with_command: bool,
    /// Faults may be added while it runs.
    pub is_open: bool,
    /// It is a part of a run on this many agents, whose objective the platform judges.
    #[serde(default)]
    pub one_of: Option<u64>,
    pub confirmed: Option<Confirmed>,
    /// A replayed run's.
    pub seed: Option<u64>,
}

/// A person's word for one run, on one agent, of one version of a scenario.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirmed {
    pub run: String,
    pub agent: String,
    pub version: String,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CommandExit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
}

impl FromAgent {
    /// The run that it is about.
    pub fn run(&self) -> Option<&str> {
        match self {
            Self::Frame { run, .. }
            | Self::Tallies { run, .. }
            | Self::BudgetWanted { run, .. }
            | Self::FaultAdded { run, .. } => Some(run),
            Self::Hello(_) | Self::Heartbeat | Self::Bucket { .. } | Self::Trouble { .. } => None,
        }
    }
}
