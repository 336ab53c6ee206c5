//! What the load reports at each collection.

use brownout_policy::Moment;
use brownout_policy::measure::Tally;

/// What the load did since the last collection.
#[derive(Debug, Default)]
pub struct LoadTally {
    pub tally: Tally,
    /// The same requests, by the step of a journey or the entry of a mix.
    pub steps: Vec<StepTally>,
    /// The requests or journeys that fell due, whether or not they were sent.
    pub due: u64,
    /// The requests that were sent more than 100 ms after they were due.
    pub late: u64,
    /// The requests that were late, or were sent with half of the objective's p99 already used up.
    pub lagged: u64,
    /// The requests that were not sent, because too many were in flight or this machine fell behind.
    pub unsent: u64,
    /// It is above 0 while any request or journey has no result yet.
    pub in_flight: usize,
    /// The first reason why a request was not sent, got no response or got an error status.
    pub trouble: Option<String>,
}

#[derive(Debug, Default)]
pub struct StepTally {
    pub tally: Tally,
    /// When each request began and ended, if the plan asks for that.
    pub spans: Vec<(Moment, Moment)>,
}

impl LoadTally {
    /// Adds another thread's part of the same collection.
    pub(crate) fn merge(&mut self, other: Self) {
        self.tally.merge(&other.tally);
        self.steps.resize_with(other.steps.len(), StepTally::default);
        for (own, other) in self.steps.iter_mut().zip(other.steps) {
            own.tally.merge(&other.tally);
            own.spans.extend(other.spans);
        }
        self.due += other.due;
        self.late += other.late;
        self.lagged += other.lagged;
        self.unsent += other.unsent;
        self.in_flight += other.in_flight;
        self.trouble = self.trouble.take().or(other.trouble);
    }
}
