//! A run as a state machine: a time and a sample go in, and actions come out. It has no clock.
//!
//! `state` holds the phases, and passes each sample to the modules that track one subject each.
//! When the run is over, `verdict` turns what they saw into its result.

mod action;
mod capacity_search;
mod checks;
mod conditions;
mod containment;
mod environment;
mod fault_timeline;
mod interruption;
mod objective;
mod sample;
mod source;
mod state;
#[cfg(test)]
mod tests;
mod thin_traffic;
mod time;
mod time_series;
mod totals;
mod verdict;

pub(crate) use action::RunAction;
pub(crate) use environment::RunEnvironment;
pub(crate) use interruption::Interruption;
pub(crate) use sample::{OtherRuns, TickSample};
pub(crate) use state::RunState;
pub(crate) use verdict::RunConclusion;
