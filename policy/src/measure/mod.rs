//! Measures requests, and judges them against the objective.
//!
//! A [`Meter`] on each shard turns requests into a [`Tally`] every tick. Merged tallies feed a
//! [`Window`], which finds a breach, and a [`Recovery`], which finds the first good span.
//! [`ObjectiveCoverage`] tells whether a breach was possible at all, and [`Evidence`] gives the verdict.

mod coverage;
mod latencies;
mod meter;
mod objective;
mod recovery;
mod statuses;
mod successes;
mod tally;
mod thresholds;
mod trend;
mod unserved;
mod verdict;
mod window;

pub use coverage::{ObjectiveCoverage, TickMeasurement, TooFewHits};
pub use latencies::Latencies;
pub use meter::{Meter, MeterTicket};
pub use objective::{Measure, Objective};
pub(crate) use objective::{RawObjective, check_window};
pub use recovery::Recovery;
pub use statuses::Statuses;
pub use successes::{SuccessCriteria, SuccessRules};
pub use tally::{Counts, Failure, TICK, Tally};
pub use thresholds::Thresholds;
pub use trend::FailureTrend;
pub use unserved::{LoadOutcome, explain_only_refusals};
pub use verdict::{Evidence, Verdict};
pub use window::Window;
