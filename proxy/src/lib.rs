//! Brownout's data plane: pinned shards that carry traffic, apply faults and measure.
//!
//! [`Plane`] is the control thread's handle. Everything behind it belongs to one shard.

pub mod access_log;
mod capture;
mod database;
pub mod h1;
mod h2;
mod http_proxy;
pub mod io;
mod live;
mod message;
mod notebook;
mod plane;
mod record;
mod shape;
mod shard;
mod tcp;
mod tls;
mod transport;
pub mod upstream;

#[cfg(feature = "harness")]
pub use database::harness as database_harness;
pub use live::{FaultCounts, LiveFault};
pub use notebook::CaptureSettings;
pub use plane::{Collection, LEASE, Plane, PlaneError, ProxyId, ProxyTally, Staged, check_tls};
pub use tls::client_config;
