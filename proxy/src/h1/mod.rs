//! HTTP/1.1 on the wire. `httparse` checks the syntax of heads; the framing rules are ours.

mod body;
mod fields;
mod head;
mod own;
mod wire;

pub(crate) use body::{BodyError, Piece};
pub use head::{AnswerHead, Framing, HeadError, RequestHead};
pub(crate) use own::{OwnAnswer, write_field};
pub(crate) use wire::{PumpError, ReadError, Wire};
