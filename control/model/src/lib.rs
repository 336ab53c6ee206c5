//! Runs as data, and the messages that carry them. Nothing here has a clock or a socket.

mod announcement;
mod detect;
mod finding;
mod frame;
mod link;
mod result;
mod run;
mod salvage;
mod score;
mod source_tally;
mod timestamp;

pub use announcement::{Announcement, ProxyBounds};
pub use detect::{Detector, Heard, Untold};
pub use finding::{Finding, Storm, Sureness};
pub use frame::{Frame, Phase, Second};
pub use link::{
    Addition, CommandExit, Confirmed, FromAgent, HEARTBEAT_EVERY, Job, MAX_MESSAGE_BYTES,
    MAX_SILENCE, ToAgent,
};
pub use result::{
    Breach, EndedBy, FaultResult, Figures, LoadResult, Measured, ObjectiveSummary, Point,
    ProxyResult, RunResult, Timeline,
};
pub use run::{Confirmation, Kind, Run, ScenarioRef, StartedBy, Starter, Status, Units};
pub use score::{ConditionResult, Mark, Scorecard, State};
pub use source_tally::SourceTally;
pub use timestamp::Timestamp;
