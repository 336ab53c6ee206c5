//! Brownout's data plane: pinned shards that carry traffic, apply faults and measure.
//!
//! [`Plane`] is the control thread's handle. Everything behind it belongs to one shard.

pub mod h1;
mod http_proxy;
pub mod io;
mod live;
mod plane;
mod shard;
mod tcp;
pub mod upstream;

pub use live::LiveFault;
pub use plane::{Collection, LEASE, Plane, PlaneError, ProxyId, ProxyTally};
