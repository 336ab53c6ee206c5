//! Keeps every call of a run as an operation's name and hashed fields, so that two runs can be
//! compared call by call.

mod call;
mod operation;
mod tracer;

pub use call::{Likeness, RepeatVerdict, TracedCall};
pub use operation::{Operation, OperationKind};
pub use tracer::{TakenCalls, Tracer};
