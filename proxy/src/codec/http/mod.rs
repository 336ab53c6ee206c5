//! HTTP messages, and their form in HTTP/1.1. `httparse` checks the syntax of heads, and the
//! framing rules are ours.

pub(crate) mod body;
pub(crate) mod error;
pub(crate) mod fields;
pub(crate) mod forwarded;
pub(crate) mod grpc;
#[cfg(feature = "harness")]
pub mod harness;
pub(crate) mod head;
pub(crate) mod head_capture;
pub(crate) mod local_response;
pub(crate) mod message;
pub(crate) mod translate;
mod upgrade;
