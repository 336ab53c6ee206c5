//! A run on several agents. Each agent runs one part, and the parts are merged and judged as one.

mod aggregator;
mod conclusion;
mod inconclusive;
mod merge;
mod totals;

pub use aggregator::{FleetAggregator, FleetUpdate};
