//! The messages that pass between an agent and the platform.

use std::time::Duration;

use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};

use crate::{Announcement, CommandExit, Frame, SourceTally, StartedBy};

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// After this much silence, either end treats the link as lost. That leaves time to end every fault
/// within three seconds.
pub const MAX_SILENCE: Duration = Duration::from_millis(2_500);
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToAgent {
    /// Accepts a `Hello`, and gives the name by which the platform knows the agent.
    Welcome {
        name: String,
    },
    /// Refuses a `Hello`.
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
    /// The platform has stored the run's last frame, so the agent need not send it again.
    Stored {
        run: String,
    },
    /// The agent's own end of the link sends this when the connection is lost.
    LinkLost,
    Cancel {
        run: String,
    },
    /// Ends the faults of one part of a run, because of what was seen on another agent or on all
    /// together.
    Breach {
        run: String,
        why: String,
    },
    CommandExited {
        run: String,
        exit: CommandExit,
    },
    /// The reply to `BudgetWanted`. If it has a `refusal`, nothing was granted.
    BudgetGranted {
        run: String,
        refusal: Option<String>,
    },
    Heartbeat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromAgent {
    /// The first message on a link. It is sent again after each reload of the policy.
    Hello(Box<Announcement>),
    Heartbeat,
    /// The tokens in the agent's own budget. This is sent whenever they change.
    Bucket {
        tokens: u64,
    },
    FaultAdded {
        run: String,
        order: i64,
        addition: AddFaultOutcome,
    },
    Frame {
        run: String,
        frame: Frame,
    },
    /// One second of a run, in a form that can be merged with those of other agents.
    Tallies {
        run: String,
        at_ms: u64,
        tallies: Vec<SourceTally>,
    },
    /// Something went wrong with a proxy's client or upstream, whether or not a run was active.
    Trouble {
        proxy: String,
        what: String,
    },
    /// The agent's own budget covers the run, which starts once the account's budget does too.
    BudgetWanted {
        run: String,
        tokens: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddFaultOutcome {
    /// The fault is live. This holds the run's scenario with the fault added.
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
    /// Whether this is an open run, which is one to which faults may be added while it lasts.
    pub is_open: bool,
    /// If this is set, the job is a part of a run on that many agents, and the platform judges the
    /// objective.
    #[serde(default)]
    pub one_of: Option<u64>,
    pub confirmed: Option<JobConfirmation>,
    /// The seed of the run that this job replays.
    pub seed: Option<u64>,
}

/// A person's approval of one run, on one agent, of one version of a scenario.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobConfirmation {
    pub run: String,
    pub agent: String,
    pub version: String,
    pub by: String,
}

impl FromAgent {
    /// The id of the run that the message is about.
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
