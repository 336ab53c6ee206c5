//! What a detector is told: its configuration at the start, and the traffic of each tick.

use std::time::SystemTime;

use brownout_policy::Moment;
use brownout_policy::findings::{Attempts, ClientWaits, FindingsSettings};

pub struct DetectorConfig {
    pub findings_settings: FindingsSettings,
    /// The proxies' names. Everything else refers to a proxy by its position in this list.
    pub proxies: Vec<String>,
    pub load: LoadTarget,
    pub run_start: Moment,
    /// The wall-clock time at `run_start`, which is needed to recognise timestamps.
    pub wall_clock: SystemTime,
    /// The key of every hash. It must be random, and is never shown.
    pub hash_key: [u8; 16],
}

/// Where the run's own load goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadTarget {
    None,
    /// The load calls a service, and that service's own calls meet the faults.
    Service,
    /// The load connects directly to the faulted proxy at this position.
    Proxy(usize),
}

pub struct TrafficTick {
    pub ended: Moment,
    pub proxies: Vec<ProxyTick>,
    /// The names of the last of those proxies, if capture has added them since the run began.
    pub added_proxies: Vec<String>,
    pub load: LoadTick,
    /// It is empty unless the load is a journey.
    pub steps: Vec<StepTick>,
}

/// What one step of a journey did in a tick.
pub struct StepTick {
    pub name: String,
    pub requests: u64,
    /// When each of its requests began and ended.
    pub spans: Vec<(Moment, Moment)>,
}

#[derive(Default)]
pub struct ProxyTick {
    pub attempts: Attempts,
    /// Whether any fault was live on the proxy during the tick.
    pub was_faulted: bool,
    /// Attempts that no fault touched, and that were dropped because the analysis lagged.
    pub skipped: u64,
}

#[derive(Clone, Copy, Default)]
pub struct LoadTick {
    pub requests: u64,
    pub failures: u64,
    /// The requests that had no result yet when the tick ended.
    pub in_flight: u64,
    pub client_waits: ClientWaits,
}
