//! Runs as data, and the messages that carry them. Nothing here has a clock or a socket.

mod detect;
mod finding;
mod frame;
mod link;
mod result;
mod run;
mod score;

pub use detect::{Detector, Heard, Untold};
pub use finding::{Finding, Storm, Sureness};
pub use frame::{Frame, Phase, Second};
pub use link::{CommandExit, FromAgent, Job, SourceTally, ToAgent};
pub use result::{
    Breach, EndedBy, FaultResult, Figures, LoadResult, Measured, ObjectiveSummary, Point,
    ProxyResult, RunResult, Timeline,
};
pub use run::{Kind, Run, ScenarioRef, StartedBy, Starter, Status, Units};
pub use score::{ConditionResult, Mark, Scorecard, State};
