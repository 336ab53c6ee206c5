//! Runs as data, and the messages that carry them. Nothing here has a clock or a socket.

mod announcement;
pub mod compare;
mod finding;
mod fleet;
mod frame;
pub mod hdr_log;
mod knee;
mod latency;
mod link;
mod result;
mod run;
mod salvage;
mod score;
mod source_tally;
pub mod text;
mod timestamp;

pub use announcement::{Announcement, ProxyBounds};
pub use finding::{Finding, Storm, Sureness};
pub use fleet::{Fleet, Part, Sequel};
pub use frame::{Frame, Phase, Second};
pub use knee::{Knee, Limit, Search, Trial, TrialOutcome};
pub use latency::{Interval, Latency, Seconds};
pub use link::{
    Addition, CommandExit, Confirmed, FromAgent, HEARTBEAT_EVERY, Job, MAX_MESSAGE_BYTES,
    MAX_SILENCE, ToAgent,
};
pub use result::{
    Breach, EndedBy, FaultResult, Figures, LoadResult, Measured, ObjectiveSummary, Point,
    ProxyResult, RunResult, Timeline,
};
pub use run::{Confirmation, Kind, Replayed, Run, ScenarioRef, StartedBy, Starter, Status, Units};
pub use score::{CheckResult, ConditionResult, Mark, Scorecard, State};
pub use source_tally::SourceTally;
pub use timestamp::Timestamp;
