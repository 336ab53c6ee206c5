//! What passes between an agent and whoever gives it work.

use brownout_policy::measure::{Measure, Tally};
use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};

use crate::{Frame, StartedBy};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToAgent {
    Start(Box<Job>),
    Cancel {
        run: String,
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
    /// Sent every second. After three seconds of silence the agent ends every fault.
    Heartbeat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromAgent {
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
    Refund {
        run: String,
        tokens: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub run: String,
    pub scenario: Scenario,
    pub started_by: StartedBy,
    /// The run lasts until `CommandExited`. The command itself never reaches the agent.
    pub with_command: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandExit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceTally {
    pub measure: Measure,
    /// `None` for load.
    pub proxy: Option<String>,
    pub tally: Tally,
}
