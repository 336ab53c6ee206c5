//! The frame relay, which serves an HTTP/2 client whose upstream also speaks HTTP/2.
//!
//! Each client has upstream connections of its own, usually one for each replica. Every connection has a task that
//! reads its frames, and writes them straight into the output of the connection on the other side.
//! A stream for which a fault is drawn gets a task too, and goes through the usual
//! [steps](super::steps) on the same two connections.
//!
//! ```text
//! client ─▶ draw ─┬─ no fault: frames pass as they come ─┬─▶ upstream
//!                 └─ a fault: a task runs the steps ─────┘
//! ```

mod client;
mod ending;
mod relay;
mod requests;
mod responses;
mod stream;
mod upstream;
mod waiting;

pub(super) use client::relay_frames;
