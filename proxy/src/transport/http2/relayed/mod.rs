//! The connections of the frame relay, and the streams on them that a task serves.

pub(crate) mod connection;
pub(crate) mod driver;
mod inbox;
pub(crate) mod stream;
