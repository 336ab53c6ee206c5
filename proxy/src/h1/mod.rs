//! HTTP/1.1 on the wire. `httparse` checks the syntax of heads; the framing rules are ours.

mod body;
mod fields;
#[cfg(feature = "harness")]
pub mod harness;
mod head;
mod upgrade;
mod wire;

pub(crate) use body::{BodyError, Piece};
pub(crate) use fields::{list, write_field};
pub use head::{AnswerHead, Framing, HeadError, RequestHead};
pub(crate) use wire::Wire;
