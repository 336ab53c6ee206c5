//! Turns one shard's requests into tallies.

use std::collections::BTreeMap;
use std::time::Duration;

use slab::Slab;

use super::tally::cohort_of;
use super::{Counts, Failure, Statuses, Tally};
use crate::{GrpcCode, Moment};

/// If nobody collects, cohorts stop being kept after this many, so that memory stays bounded.
const MAX_COHORTS: usize = 16_384;

/// Times and counts the requests of one thread.
#[derive(Debug, Default)]
pub struct Meter {
    slow_after: Option<Duration>,
    open: Slab<OpenRequest>,
    open_connections: u64,
    tally: Tally,
    /// These are kept outside `tally`, so that their allocation is reused after a collection.
    statuses: Statuses,
}

/// Identifies a request that has begun. It must be returned to the meter exactly once.
#[derive(Debug)]
#[must_use = "an open request counts as slow until its ticket is handed back"]
pub struct MeterTicket(usize);

#[derive(Debug)]
struct OpenRequest {
    /// Each pause moves this forward by its length.
    began: Moment,
    paused_at: Option<Moment>,
    /// Whether it has already been counted as slow while it was still unanswered.
    overdue: bool,
    is_timed: bool,
}

impl Meter {
    /// Forgets what was measured, and judges by a new limit from here on.
    pub fn restart(&mut self, slow_after: Option<Duration>) {
        self.slow_after = slow_after;
        self.tally = Tally::default();
        self.statuses = Statuses::default();
        self.open.iter_mut().for_each(|(_, open)| open.overdue = false);
    }

    /// Judges by a new limit from here on, and keeps what was measured.
    pub fn set_slow_after(&mut self, slow_after: Option<Duration>) {
        self.slow_after = slow_after;
    }

    #[inline]
    pub fn begin(&mut self, began: Moment) -> MeterTicket {
        MeterTicket(self.open.insert(OpenRequest {
            began,
            paused_at: None,
            overdue: false,
            is_timed: true,
        }))
    }

    /// Stops the request's clock, for a wait that must not count as its latency.
    pub fn pause(&mut self, ticket: &MeterTicket, now: Moment) {
        self.open[ticket.0].paused_at.get_or_insert(now);
    }

    pub fn resume(&mut self, ticket: &MeterTicket, now: Moment) {
        let open = &mut self.open[ticket.0];
        if open.is_timed {
            open.began = now - open.age(now);
            open.paused_at = None;
        }
    }

    #[inline]
    pub fn finish(&mut self, ticket: MeterTicket, now: Moment, failure: Option<Failure>) {
        let open = self.open.remove(ticket.0);
        let latency = open.age(now);
        if open.is_timed {
            self.tally.latencies.record(latency);
        }
        let is_uncounted = !open.overdue;
        let is_slow = is_uncounted && self.slow_after.is_some_and(|limit| latency > limit);
        let counts = Counts { requests: is_uncounted.into(), failures: 0, slow: is_slow.into() };
        self.count(open.began, counts, failure);
    }

    /// Counts a response's HTTP status. This can allocate only the first time that a status is seen.
    #[inline]
    pub fn count_status(&mut self, status: u16) {
        self.statuses.count_http(status);
    }

    /// A gRPC call's code is counted in place of its HTTP status.
    #[inline]
    pub fn count_response(&mut self, status: u16, grpc_code: Option<GrpcCode>) {
        match grpc_code {
            Some(code) => self.statuses.count_grpc(code),
            None => self.count_status(status),
        }
    }

    #[inline]
    pub fn count_database_reply(&mut self, is_success: bool) {
        self.statuses.count_database_reply(is_success);
    }

    /// Forgets a request that has no result to record.
    pub fn discard(&mut self, ticket: MeterTicket) {
        self.open.remove(ticket.0);
    }

    /// Records the failure of a stream that was counted as a success at its first byte.
    pub fn fail_late(&mut self, began: Moment, failure: Failure) {
        self.count(began, Counts::default(), Some(failure));
    }

    /// Begins something that never counts as slow: a connection that the upstream has yet to
    /// accept, or a blocking command.
    pub fn begin_untimed(&mut self, began: Moment) -> MeterTicket {
        MeterTicket(self.open.insert(OpenRequest {
            began,
            paused_at: Some(began),
            overdue: false,
            is_timed: false,
        }))
    }

    /// Records that a connection is now open, or has failed to open.
    pub fn end_connecting(&mut self, ticket: MeterTicket, failure: Option<Failure>) {
        let began = self.open.remove(ticket.0).began;
        match failure {
            None => self.open_connections += 1,
            Some(cause) => self.count_refusal(began, cause),
        }
    }

    /// Records that a connection was refused.
    pub fn count_refusal(&mut self, now: Moment, cause: Failure) {
        self.count(now, Counts { requests: 1, ..Counts::default() }, Some(cause));
    }

    pub fn close_connection(&mut self, now: Moment, failure: Option<Failure>) {
        self.open_connections -= 1;
        self.count(now, Counts { requests: 1, ..Counts::default() }, failure);
    }

    /// Takes everything since the last collection. A request that is overdue counts as slow now, once.
    pub fn collect(&mut self, now: Moment) -> Tally {
        let mut newly_overdue = Vec::new();
        let mut worst_case_of_open: BTreeMap<u64, Counts> = BTreeMap::new();
        for (_, open) in &mut self.open {
            if !open.overdue && self.slow_after.is_some_and(|limit| open.age(now) > limit) {
                open.overdue = true;
                newly_overdue.push(open.began);
            }
            let uncounted = u64::from(!open.overdue);
            *worst_case_of_open.entry(cohort_of(open.began)).or_default() +=
                Counts { requests: uncounted, failures: 1, slow: uncounted };
        }
        newly_overdue.sort_unstable();
        for began in newly_overdue {
            self.count(began, Counts { requests: 1, failures: 0, slow: 1 }, None);
        }
        self.tally.worst_case_of_open = worst_case_of_open.into_iter().collect();
        self.tally.open_connections = self.open_connections;
        self.tally.statuses = self.statuses.drain();
        std::mem::take(&mut self.tally)
    }

    /// Makes a run's last collection. Requests counted as overdue are given the latency they have
    /// reached, so that a hung upstream shows in the percentiles.
    pub fn collect_last(&mut self, now: Moment) -> Tally {
        let mut tally = self.collect(now);
        for (_, open) in &self.open {
            if open.overdue {
                tally.latencies.record(open.age(now));
            }
        }
        tally
    }

    #[inline]
    fn count(&mut self, began: Moment, mut counts: Counts, failure: Option<Failure>) {
        if let Some(failure) = failure {
            counts.failures = 1;
            *self.tally.failures.entry(failure).or_default() += 1;
        }
        self.tally.counts += counts;
        let (cohort, cohorts) = (cohort_of(began), &mut self.tally.cohorts);
        if let Some((_, total)) = cohorts.last_mut().filter(|(last, _)| *last == cohort) {
            *total += counts;
            return;
        }
        match cohorts.binary_search_by_key(&cohort, |(cohort, _)| *cohort) {
            Ok(index) => cohorts[index].1 += counts,
            Err(index) if cohorts.len() < MAX_COHORTS => cohorts.insert(index, (cohort, counts)),
            Err(_) => {}
        }
    }
}

impl OpenRequest {
    #[inline]
    fn age(&self, now: Moment) -> Duration {
        self.paused_at.unwrap_or(now).since(self.began)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn ms(millis: u64) -> Moment {
        Moment::ZERO + Duration::from_millis(millis)
    }

    fn meter() -> Meter {
        let mut meter = Meter::default();
        meter.restart(Some(Duration::from_millis(300)));
        meter
    }

    #[test]
    fn an_unanswered_request_counts_as_slow_on_time_and_once() {
        let mut meter = meter();
        let ticket = meter.begin(ms(0));
        assert_eq!(meter.collect(ms(300)).counts, Counts::default());
        assert_eq!(meter.collect(ms(400)).counts, Counts { requests: 1, failures: 0, slow: 1 });
        assert_eq!(meter.collect(ms(500)).counts, Counts::default());
        meter.finish(ticket, ms(1000), Some(Failure::Cut));
        let last = meter.collect(ms(1000));
        assert_eq!(last.counts, Counts { requests: 0, failures: 1, slow: 0 });
        assert_eq!(last.latencies.quantile_ms(0.5).map(f64::round), Some(1000.0));
    }

    #[test]
    fn paused_time_is_not_latency() {
        let mut meter = meter();
        let ticket = meter.begin(ms(0));
        meter.pause(&ticket, ms(1));
        assert_eq!(meter.collect(ms(900)).counts.slow, 0);
        meter.resume(&ticket, ms(1000));
        meter.finish(ticket, ms(1001), None);
        assert_eq!(meter.collect(ms(1100)).latencies.quantile_ms(1.0), Some(2.0));
    }

    #[test]
    fn each_status_is_handed_over_once() {
        let (mut meter, mut total) = (meter(), Tally::default());
        for tick in [100, 200] {
            [404, 200, 404, 7].into_iter().for_each(|status| meter.count_status(status));
            meter.count_response(200, Some(GrpcCode::UNAVAILABLE));
            total.accumulate(&meter.collect(ms(tick)));
        }
        let expected = [("200", 2), ("404", 4), ("unavailable", 2)];
        assert_eq!(total.statuses.by_name(), expected.map(|(name, n)| (name.into(), n)).into());
    }

    #[test]
    fn tallies_merge_and_survive_json() {
        let mut total = Tally::default();
        for latency in [1, 400] {
            let mut meter = meter();
            let ticket = meter.begin(ms(0));
            meter.finish(ticket, ms(latency), Some(Failure::Status));
            total.merge(&meter.collect(ms(500)));
        }
        assert_eq!(total.counts, Counts { requests: 2, failures: 2, slow: 1 });
        let copy: Tally = serde_json::from_str(&serde_json::to_string(&total).unwrap()).unwrap();
        assert_eq!(copy, total);
    }
}
