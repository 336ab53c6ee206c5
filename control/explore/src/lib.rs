//! Finds bugs in an unchanged service, by faulting each of its calls in turn.
//!
//! ```text
//! session ─▶ trace ─▶ baseline ─▶ plan ─▶ session ─▶ trace ─▶ judge ─▶ confirm ─▶ summary, found
//! ```
//!
//! `session`, `test_bed` and `explorer` start processes and runs. `trace`, `baseline`, `plan` and
//! `judge` have no clock and do no I/O. Each case is an ordinary run of an ordinary scenario.

mod baseline;
mod campaign;
mod case;
mod child;
mod explorer;
mod found;
mod judge;
mod options;
mod plan;
mod retarget;
#[cfg(test)]
mod scripted;
mod service;
mod session;
mod summary;
mod test_bed;
mod timeline;
mod trace;

pub use campaign::CapturingRunner;
pub use explorer::explore;
pub use options::{CaptureOptions, ExploreOptions, Workload};
pub use session::Session;
pub use test_bed::TestBed;
