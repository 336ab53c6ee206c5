//! Load on HTTP services and databases. By default it is an open loop: requests follow a timetable
//! whatever the responses do, and each is timed from when it was due. Checks and probes use the same client.

mod checks;
mod cookies;
mod database;
mod draft;
mod generator;
mod journey;
mod on_demand;
mod plan;
mod probes;
mod recorder;
mod replay;
mod requests;
mod session;
mod tally;
mod timetable;
mod weights;
mod worker;

pub use checks::{CheckOutcome, CheckPlan};
pub use database::Statements;
pub use draft::draft_journey;
pub use generator::Generator;
pub use journey::Journey;
pub use on_demand::{OnDemandRequest, OnDemandRequests};
pub use plan::{LoadPlan, Workload};
pub use probes::{ProbeOutcome, ProbePlan};
pub use replay::parse_recording;
pub use requests::Requests;
pub use session::ClosedLoop;
pub use tally::{LoadTally, StepTally};
pub use timetable::Arrivals;
