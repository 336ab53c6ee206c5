//! Joins a broker's deliveries with the writes that follow them, at any dependency, to find a consumer
//! that does its work again when a message comes again.
//!
//! `messages` works out what became of each message. `ties` finds the messages whose values a write
//! carries. `endpoint` groups the writes that are alike, and `counts` says whether a group has more writes
//! than its messages account for. `judge` joins those, and `log` keeps what a run needs for all that.

mod counts;
mod endpoint;
mod judge;
mod log;
mod messages;
mod ties;

pub(crate) use judge::{ConsumerWrite, RedeliveryDoubt, judge};
pub(crate) use log::{RedeliveryEvidence, RedeliveryLog};
