//! The data plane's threads, and the control thread's handle on them.
//!
//! A shard is one thread with its own listeners, upstream pools, buffers, timers and meters. A
//! connection stays on one shard, so the request path takes no lock.

mod accept;
pub(crate) mod balancer;
pub(crate) mod command;
mod connection;
mod gate;
mod hosted;
pub(crate) mod nodes;
pub(crate) mod plane;
pub(crate) mod worker;
