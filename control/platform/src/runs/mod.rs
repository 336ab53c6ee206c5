//! Runs, from the request that starts one to its result.
//!
//! `submit` and `start` queue a run, `confirm` approves one in production, `dispatch` sends it to its
//! agent, `progress` and `seconds` store what the agent reports, and `finish` ends it. All SQL is in
//! `tables`.
//!
//! A fleet run is a run on several agents. It is stored as one ordinary run for each agent, called a
//! part, and one parent run that has no agent and merges the results of its parts.

pub(crate) mod cancel;
pub(crate) mod command;
pub(crate) mod confirm;
pub(crate) mod dispatch;
pub(crate) mod expiry;
pub(crate) mod finish;
mod fleet_progress;
pub(crate) mod fleet_reconcile;
mod fleet_start;
pub(crate) mod live;
pub(crate) mod manual_faults;
pub(crate) mod progress;
pub(crate) mod review;
mod risk;
pub(crate) mod seconds;
mod side_by_side;
pub(crate) mod start;
pub(crate) mod submit;
pub(crate) mod tables;
