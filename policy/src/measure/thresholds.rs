//! The arithmetic of a breach.

use std::time::Duration;

use super::tally::Counts;
use crate::Share;

/// The thresholds of an objective, as they apply to one source of tallies.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    /// A window with fewer requests is judged as if it had this many.
    pub min_requests: u64,
    pub(super) window: Duration,
    pub(super) allowed_failures: Share,
    pub(super) bounds_latency: bool,
    pub(super) has_requests: bool,
}

impl Thresholds {
    /// The least time over which recovery is judged.
    pub fn recovery_span(&self) -> Duration {
        self.window.min(Duration::from_secs(10))
    }

    /// The same bounds for one of several agents, each of which sees only its share of the traffic.
    pub fn shared_among(self, agents: u64) -> Self {
        Self { min_requests: self.min_requests.div_ceil(agents.max(1)), ..self }
    }

    /// The same bounds, judged over another window.
    pub fn over(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// The same bounds, with no allowance for there being few requests.
    pub fn without_minimum(self) -> Self {
        Self { min_requests: 1, ..self }
    }

    pub(crate) fn bounds_failures(&self) -> bool {
        self.allowed_failures != Share::ALL
    }

    /// Whether most requests failed and only latency is bounded. Failures are often quick, so a
    /// service that is down can meet such a bound.
    pub fn misses_outage(&self, counts: Counts) -> bool {
        self.bounds_latency && !self.bounds_failures() && counts.failures > counts.successes()
    }

    /// The most bad requests among `requests` that one of the bounds lets pass.
    pub(crate) fn tolerated(&self, requests: u64) -> u64 {
        let requests = u128::from(requests.max(self.min_requests));
        let slow = if self.bounds_latency { requests / 100 } else { 0 };
        let allowed_ppm = if self.bounds_failures() { self.allowed_failures.ppm() } else { 0 };
        let failures = requests * u128::from(allowed_ppm) / u128::from(Share::MILLION);
        slow.max(failures) as u64
    }

    pub fn too_many_failures(&self, counts: Counts) -> bool {
        // A late failure can fall in a later window than its request, so failures are capped at 100%.
        let requests = counts.requests.max(self.min_requests);
        u128::from(counts.failures.min(requests)) * u128::from(Share::MILLION)
            > u128::from(self.allowed_failures.ppm()) * u128::from(requests)
    }

    pub fn too_many_slow(&self, counts: Counts) -> bool {
        self.bounds_latency
            && u128::from(counts.slow) * 100 > u128::from(counts.requests.max(self.min_requests))
    }

    /// Counts that are exactly on a bound still hold.
    pub fn holds(&self, counts: Counts) -> bool {
        !self.too_many_failures(counts) && !self.too_many_slow(counts)
    }
}
