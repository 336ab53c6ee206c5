//! Brownout's data plane: threads, called shards, that carry traffic, apply faults and measure.
//!
//! Each module imports only those before it in this list.
//!
//! | Module | Job |
//! | --- | --- |
//! | `memory` | Buffers, and the budget that bounds them |
//! | [`io`] | Sockets, timers and tasks |
//! | `codec` | Each protocol's wire format. It has no socket, clock or fault kind |
//! | `engine` | What faults do, and the record of each exchange. It has no socket, and is told the time |
//! | `transport` | TLS, HTTP/1 and HTTP/2 connections on top of sockets |
//! | [`upstream`] | Routing, balancing, health checks, resolving, dialling and pooling |
//! | `relay` | The loops that move bytes between two connections as the engine says |
//! | `shard` | The threads, accepting clients, and [`DataPlane`], the control thread's handle |

mod codec;
mod engine;
pub mod io;
mod memory;
mod relay;
mod shard;
#[cfg(test)]
mod simulation;
mod transport;
pub mod upstream;

pub use codec::http::head::{RequestHead, ResponseHead};
#[cfg(feature = "harness")]
pub use codec::{
    harness as framed_harness, http::harness as http1_harness, http2::harness as http2_harness,
};
pub use engine::access_log::{AccessLogBatch, AccessLogEntry};
pub use engine::attempt_log::CaptureSettings;
pub use engine::fault::{FaultCounts, LiveFault, ProxyId};
pub use engine::meters::{ByteCounts, ProxyTally, ReplicaName};
pub use engine::runs::{RunId, RunSettings};
pub use relay::capture_hooks::{CaptureEvent, CaptureHooks};
pub use relay::captured::CapturedConnection;
pub use shard::command::CollectedTallies;
pub use shard::plane::{DataPlane, DataPlaneError, LEASE, StagedProxy, check_tls};
pub use transport::tls::certificate::{authority_parameters, mirror_parameters};
pub use transport::tls::client_config;
