//! Turns a finished run into its verdict, its scorecard and its result.

mod conclusion;
mod evidence;
mod findings;
mod finished_run;
pub(super) mod inconclusive;
mod scorecard;

pub(crate) use conclusion::RunConclusion;
pub(super) use conclusion::conclude;
pub(super) use finished_run::FinishedRun;
