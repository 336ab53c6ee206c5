//! Measures requests, and judges them against the objective.
//!
//! A [`Meter`] on each shard turns requests into a [`Tally`] every tick. Merged tallies feed a
//! [`Window`], which finds a breach, and a [`Recovery`], which finds the first good span.
//! [`Coverage`] tells whether a breach was possible at all, and [`Evidence`] gives the verdict.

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

pub use coverage::{Coverage, Step, TooFewHits};
pub use latencies::Latencies;
pub use meter::{Meter, Ticket};
pub use objective::{Measure, Objective};
pub(crate) use objective::{RawObjective, check_window};
pub use recovery::Recovery;
pub use statuses::Statuses;
pub use successes::{SuccessCriteria, Successes};
pub use tally::{Counts, Failure, TICK, Tally};
pub use thresholds::Standard;
pub use trend::Trend;
pub use unserved::{LoadOutcome, only_refusals};
pub use verdict::{Evidence, Verdict};
pub use window::Window;
