//! Keeps every call of a run as an operation's name and hashed fields, so that two runs can be
//! compared call by call.

mod call;
mod operation;
mod redelivery;
mod tracer;

pub use call::{Likeness, RepeatVerdict, TracedCall};
pub use operation::{Operation, OperationKind};
pub use redelivery::{RedeliveredWrite, Redeliveries, judge_redeliveries};
pub use tracer::{TakenCalls, Tracer};
