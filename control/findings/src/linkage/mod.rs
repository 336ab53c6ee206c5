//! Works out which calls are retries of which others, by record linkage.
//!
//! A retry and a similar request from another client can look the same. A control group tells them
//! apart: it shows whether successful calls are also followed by requests that differ in only the
//! same fields.

mod behaviour;
mod confidence;
mod control_group;
mod difference;
mod fisher;
mod linker;
mod pairing;

pub(crate) use confidence::{LinkConfidence, TYPICAL_RETRY_DELAY};
pub(crate) use control_group::RepeatCounts;
pub(crate) use difference::{DifferenceKind, RequestDifference};
pub(crate) use linker::{RetryLink, link_retries};
