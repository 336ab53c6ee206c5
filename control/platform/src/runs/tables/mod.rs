//! Every statement on the tables that hold runs, with one file for each table.

pub(crate) mod fleets;
pub(crate) mod frames;
pub(crate) mod histograms;
pub(crate) mod idempotency_keys;
pub(crate) mod open_runs;
pub(crate) mod orders;
pub(crate) mod runs;
