//! Runs as data, and the messages that carry them. Nothing here has a clock or a socket.

mod announcement;
pub mod compare;
pub mod exploration;
mod figures;
mod finding;
mod fleet;
mod frame;
pub mod hdr_log;
mod knee;
mod knee_search;
mod latency;
mod link;
mod partial_result;
mod result;
mod run;
mod scorecard;
mod source_tally;
pub mod text;
mod timeline;
mod timestamp;

pub use announcement::{Announcement, ProxyBounds};
pub use exploration::Exploration;
pub use figures::{Figures, Measured, ProxyResult, RouteResult};
pub use finding::{Finding, StormDetails, Sureness};
pub use fleet::{FleetAggregator, FleetUpdate};
pub use frame::{Frame, Phase, SecondFigures};
pub use knee::{Knee, KneeUnit, SearchLimit, Trial, TrialOutcome};
pub use knee_search::KneeSearch;
pub use latency::{Interval, Latency, LatencyRecorder};
pub use link::{
    AddFaultOutcome, FromAgent, HEARTBEAT_INTERVAL, Job, JobConfirmation, MAX_MESSAGE_BYTES,
    MAX_SILENCE, ToAgent,
};
pub use result::{
    Breach, CommandExit, EndedBy, FaultResult, LoadResult, ObjectiveSummary, RunResult, StepResult,
    Timeline, TimelinePoint,
};
pub use run::{
    Confirmation, ReplaySource, Run, RunKind, RunPart, ScenarioRef, StartedBy, StarterKind, Status,
    Units,
};
pub use scorecard::{CheckResult, ConditionResult, ConditionState, Scorecard, ScorecardItem};
pub use source_tally::SourceTally;
pub use timestamp::Timestamp;
