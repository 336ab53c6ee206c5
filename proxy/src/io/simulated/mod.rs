//! Tasks, a clock and TCP connections in memory, with the interface of the real ones.
//!
//! Everything is decided by one seed, and the clock jumps to whatever is due next.

pub mod executor;
pub mod network;
pub mod socket;
