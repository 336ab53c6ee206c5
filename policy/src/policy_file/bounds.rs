//! A proxy's bounds on faults, and its limits on peers.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Share;
use crate::file::{Integer, Millis, OptionalWrapper, PositiveSeconds};

/// The most that all live faults of a proxy may do together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    pub max_latency: Duration,
    pub max_error_share: Share,
    pub max_fault_ttl: Duration,
    pub allow_restart: bool,
}

/// The limits and timeouts that protect a proxy from its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    pub max_connections: usize,
    pub max_head_bytes: usize,
    pub connect_timeout: Duration,
    pub head_timeout: Duration,
    /// This applies only between HTTP requests. Open exchanges, tunnels and TCP connections may be
    /// quiet forever.
    pub idle_timeout: Duration,
}

impl Bounds {
    pub const CAPTURED: Self = Self {
        max_latency: Duration::from_secs(120),
        max_error_share: Share::ALL,
        max_fault_ttl: Duration::from_secs(3_600),
        allow_restart: true,
    };
}

impl Limits {
    pub(super) const CAPTURED: Self = Self {
        max_connections: 10_000,
        max_head_bytes: 1 << 20,
        connect_timeout: Duration::from_secs(30),
        head_timeout: Duration::from_secs(3_600),
        idle_timeout: Duration::from_secs(86_400),
    };
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RawBounds {
    /// The most that faults add to one exchange
    max_latency: Option<Millis>,
    /// The most that faults break at one time
    max_error_share: Option<Share>,
    /// The longest that a fault lasts
    max_fault_ttl: Option<PositiveSeconds>,
}

impl From<RawBounds> for Bounds {
    fn from(raw: RawBounds) -> Self {
        Self {
            max_latency: raw.max_latency.inner_or(Duration::from_secs(2)),
            max_error_share: raw.max_error_share.unwrap_or(Share::HALF),
            max_fault_ttl: raw.max_fault_ttl.inner_or(Duration::from_secs(600)),
            allow_restart: false,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct RawLimits {
    /// Callers at one time
    max_connections: Option<Integer<usize, 1, 1_000_000>>,
    /// The largest HTTP head
    max_head_bytes: Option<Integer<usize, 1024, { 1 << 20 }>>,
    /// For reaching the upstream
    connect_timeout: Option<PositiveSeconds>,
    /// For a caller's head or handshake
    head_timeout: Option<PositiveSeconds>,
    /// For an HTTP connection with no request open
    idle_timeout: Option<PositiveSeconds>,
}

impl From<RawLimits> for Limits {
    fn from(raw: RawLimits) -> Self {
        Self {
            max_connections: raw.max_connections.inner_or(10_000),
            max_head_bytes: raw.max_head_bytes.inner_or(64 << 10),
            connect_timeout: raw.connect_timeout.inner_or(Duration::from_secs(5)),
            head_timeout: raw.head_timeout.inner_or(Duration::from_secs(30)),
            idle_timeout: raw.idle_timeout.inner_or(Duration::from_secs(600)),
        }
    }
}
