//! Open-loop load: requests follow a timetable whatever the responses do, and each is timed from
//! when it was due. Checks and probes use the same client.

mod checks;
mod generator;
mod on_demand;
mod plan;
mod probes;
mod replay;
mod requests;
mod tally;
mod timetable;
mod worker;

pub use checks::{CheckOutcome, CheckPlan};
pub use generator::Generator;
pub use on_demand::{OnDemandRequest, OnDemandRequests};
pub use plan::LoadPlan;
pub use probes::{ProbeOutcome, ProbePlan};
pub use replay::parse_recording;
pub use requests::Requests;
pub use tally::LoadTally;
pub use timetable::Arrivals;
