//! What was measured during one tick, in a form that adds up across shards and ticks.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Latencies, Statuses, SuccessRules};
use crate::Moment;

/// How often tallies are merged and the objective is judged.
pub const TICK: Duration = Duration::from_millis(100);

/// A cohort is the requests that began within one interval of this length. That is therefore the
/// resolution of a recovery time.
pub(super) const COHORT: Duration = Duration::from_millis(10);

#[inline]
pub(super) fn cohort_of(moment: Moment) -> u64 {
    moment.as_nanos() / COHORT.as_nanos() as u64
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub requests: u64,
    pub failures: u64,
    pub slow: u64,
}

/// Why a request failed, which also says who ended it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// The upstream answered with a failing status.
    Status,
    /// The upstream could not be connected to.
    Unreachable,
    /// The upstream closed, reset or broke the protocol before its answer was whole.
    Cut,
    /// Our load waited its `timeout`.
    Timeout,
    /// The caller left before the answer was whole.
    Abandoned,
    /// An injected fault.
    Fault,
    /// Brownout itself, at one of its limits or while stopping.
    Brownout,
}

/// The measurements of one tick, or the sum of several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The requests whose result became known during the tick.
    pub counts: Counts,
    pub failures: BTreeMap<Failure, u64>,
    pub latencies: Latencies,
    pub statuses: Statuses,
    /// TCP connections open as the tick ended. They are in `counts` only once they end.
    pub open_connections: u64,
    /// The same requests as in `counts`, grouped by when they began.
    pub(super) cohorts: Vec<(u64, Counts)>,
    /// The worst that requests still open as the tick ended could add to each cohort.
    #[serde(rename = "at_stake")]
    pub(super) worst_case_of_open: Vec<(u64, Counts)>,
}

impl Counts {
    pub fn successes(&self) -> u64 {
        self.requests.saturating_sub(self.failures)
    }
}

impl Failure {
    pub const ALL: [Self; 7] = [
        Self::Status,
        Self::Unreachable,
        Self::Cut,
        Self::Timeout,
        Self::Abandoned,
        Self::Fault,
        Self::Brownout,
    ];
}

impl Tally {
    /// Adds another shard's tally of the same tick.
    pub fn merge(&mut self, other: &Self) {
        self.add_results(other);
        self.open_connections += other.open_connections;
        self.cohorts.extend(&other.cohorts);
        self.worst_case_of_open.extend(&other.worst_case_of_open);
    }

    /// Adds what the same meters measured next, before this tally has been judged.
    pub fn append(&mut self, next: &Self) {
        self.accumulate(next);
        self.cohorts.extend(&next.cohorts);
        self.worst_case_of_open.clone_from(&next.worst_case_of_open);
    }

    /// Counts a request whose start does not matter. A connection has no `latency`.
    #[inline]
    pub fn record(&mut self, latency: Option<Duration>, failure: Option<Failure>) {
        self.counts.requests += 1;
        if let Some(latency) = latency {
            self.latencies.record(latency);
        }
        if let Some(failure) = failure {
            self.counts.failures += 1;
            *self.failures.entry(failure).or_default() += 1;
        }
    }

    /// Adds the next tick to a running total, which stays the same size however long it runs.
    pub fn accumulate(&mut self, next: &Self) {
        self.add_results(next);
        self.open_connections = next.open_connections;
    }

    /// Returns `counts`, with each open connection as a request that has not failed.
    pub fn counts_with_open(&self) -> Counts {
        Counts { requests: self.counts.requests + self.open_connections, ..self.counts }
    }

    /// How many requests got a whole answer that is a success and no refusal.
    pub fn served(&self, successes: &SuccessRules) -> u64 {
        self.statuses.served(successes).min(self.counts.successes())
    }

    /// How many answers were a 4xx that counts as a success without being listed as one.
    pub fn refusals(&self, successes: &SuccessRules) -> u64 {
        self.statuses.refusals(successes)
    }

    /// Whether any request or connection was neither a failure nor a refusal.
    pub fn has_served(&self, successes: &SuccessRules) -> bool {
        self.counts_with_open().successes() > self.refusals(successes)
    }

    fn add_results(&mut self, other: &Self) {
        self.counts += other.counts;
        self.latencies.merge(&other.latencies);
        self.statuses.merge(&other.statuses);
        for (failure, count) in &other.failures {
            *self.failures.entry(*failure).or_default() += count;
        }
    }
}

impl AddAssign for Counts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.failures += other.failures;
        self.slow += other.slow;
    }
}

impl SubAssign for Counts {
    fn sub_assign(&mut self, other: Self) {
        self.requests -= other.requests;
        self.failures -= other.failures;
        self.slow -= other.slow;
    }
}
