//! HTTP/2 on the wire.
//!
//! The frame relay reads a peer with a [`reader`], and keeps its state in a [`connection`]. Where a
//! message is translated to or from HTTP/1, the `h2` crate does both, behind the [`validator`] and
//! the [`splitter`].

pub(crate) mod connection;
mod convert;
pub(crate) mod fields;
pub(crate) mod frame;
#[cfg(feature = "harness")]
pub mod harness;
pub(crate) mod head;
pub(crate) mod head_capture;
mod hpack;
pub(crate) mod limits;
pub(crate) mod reader;
pub(crate) mod splitter;
pub(crate) mod validator;
