//! The search for the first good span after the last fault.

use std::collections::BTreeMap;
use std::time::Duration;

use super::tally::{COHORT, cohort_of};
use super::{Counts, Tally, Thresholds};
use crate::Moment;

/// Finds the first span of time after the faults in which the objective holds for every source of
/// tallies. A request belongs to the span in which it began.
#[derive(Debug)]
pub struct Recovery {
    sources: Vec<TallySource>,
    /// How many cohorts after the first are known not to start a good span.
    ruled_out: u64,
}

#[derive(Debug)]
struct TallySource {
    thresholds: Thresholds,
    known: BTreeMap<u64, Counts>,
    worst_case_of_open: Vec<(u64, Counts)>,
    open_connections: u64,
}

/// The order matters: the greatest of the sources' verdicts is the verdict of all of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SpanVerdict {
    Good,
    /// The verdict depends on requests that are still open.
    Undecided,
    /// The span is not over yet, and so neither is any later one.
    Unfinished,
    Bad,
}

impl Recovery {
    pub fn new(standards: impl IntoIterator<Item = Thresholds>) -> Self {
        let source = |thresholds| TallySource {
            thresholds,
            known: BTreeMap::new(),
            worst_case_of_open: Vec::new(),
            open_connections: 0,
        };
        Self { sources: standards.into_iter().map(source).collect(), ruled_out: 0 }
    }

    pub fn push(&mut self, source: usize, tally: &Tally) {
        let source = &mut self.sources[source];
        for (cohort, counts) in &tally.cohorts {
            *source.known.entry(*cohort).or_default() += *counts;
        }
        source.worst_case_of_open.clone_from(&tally.worst_case_of_open);
        source.open_connections = tally.open_connections;
    }

    /// Drops requests begun before `moment`, when the search is sure to start later than that.
    pub fn forget_before(&mut self, moment: Moment) {
        for source in &mut self.sources {
            source.known = source.known.split_off(&cohort_of(moment));
        }
    }

    /// A lower bound on the time to recover.
    pub fn at_least(&self) -> Duration {
        COHORT * u32::try_from(self.ruled_out).unwrap_or(u32::MAX)
    }

    /// The time from `faults_ended` to the start of the first good span, once that is certain
    /// from the tallies pushed up to `now`. With `is_final`, spans still undecided are passed over.
    pub fn find(&mut self, faults_ended: Moment, now: Moment, is_final: bool) -> Option<Duration> {
        // The cohort in which the fault ended also holds requests that it touched.
        let first = cohort_of(faults_ended) + 1;
        let from = first + self.ruled_out;
        let sums: Vec<PrefixSums> = self
            .sources
            .iter()
            .map(|source| PrefixSums::new(source, from, cohort_of(now)))
            .collect();
        for offset in 0.. {
            match sums.iter().map(|sums| sums.judge(offset)).max()? {
                SpanVerdict::Good => {
                    return Some(COHORT * u32::try_from(from - first + offset as u64).ok()?);
                }
                SpanVerdict::Bad if from + offset as u64 == first + self.ruled_out => {
                    self.ruled_out += 1
                }
                SpanVerdict::Bad => {}
                SpanVerdict::Undecided if is_final => {}
                SpanVerdict::Undecided | SpanVerdict::Unfinished => break,
            }
        }
        self.forget_before(
            Moment::ZERO
                + Duration::from_nanos((first + self.ruled_out) * COHORT.as_nanos() as u64),
        );
        None
    }
}

/// Running totals over whole cohorts, so that any span is one subtraction.
struct PrefixSums<'a> {
    source: &'a TallySource,
    known: Vec<Counts>,
    /// The same totals as `known`, if every open request turned out to fail and to be slow.
    worst: Vec<Counts>,
}

impl<'a> PrefixSums<'a> {
    fn new(source: &'a TallySource, from: u64, until: u64) -> Self {
        let mut known = vec![Counts::default(); until.saturating_sub(from) as usize + 1];
        let add = |totals: &mut [Counts], cohort: u64, counts: Counts| {
            if (from..until).contains(&cohort) {
                totals[(cohort - from) as usize + 1] += counts;
            }
        };
        source.known.iter().for_each(|(cohort, counts)| add(&mut known, *cohort, *counts));
        let mut worst = known.clone();
        source
            .worst_case_of_open
            .iter()
            .for_each(|(cohort, counts)| add(&mut worst, *cohort, *counts));
        for totals in [&mut known, &mut worst] {
            for index in 1..totals.len() {
                let before = totals[index - 1];
                totals[index] += before;
            }
        }
        Self { source, known, worst }
    }

    fn judge(&self, start: usize) -> SpanVerdict {
        let TallySource { thresholds, open_connections, .. } = self.source;
        let Some(before) = self.worst.get(start) else { return SpanVerdict::Unfinished };
        let shortest = thresholds.recovery_span().div_duration_f64(COHORT).round() as usize;
        let wanted = before.requests + thresholds.min_requests.saturating_sub(*open_connections);
        let end = self.worst.partition_point(|total| total.requests < wanted).max(start + shortest);
        if end >= self.worst.len() {
            return SpanVerdict::Unfinished;
        }
        let between = |totals: &[Counts]| {
            let mut counts = totals[end];
            counts -= totals[start];
            counts
        };
        let requests = between(&self.worst).requests + open_connections;
        let is_good = |counts| thresholds.holds(counts) && !thresholds.misses_outage(counts);
        if is_good(Counts { requests, ..between(&self.worst) }) {
            SpanVerdict::Good
        } else if is_good(Counts { requests, ..between(&self.known) }) {
            SpanVerdict::Undecided
        } else {
            SpanVerdict::Bad
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::meter::tests::ms;
    use crate::measure::objective::tests::objective;
    use crate::measure::{Failure, Meter};

    const FAULTS_ENDED: u64 = 4_999;

    /// Begins a request every `gap` ms; `result` gives its latency and whether it fails.
    /// Returns the recovery time and when it became known, both in ms after the faults ended.
    fn recover(text: &str, gap: u64, result: impl Fn(u64) -> (u64, bool)) -> Option<(u64, u64)> {
        let objective = objective(text);
        let mut recovery = Recovery::new([objective.thresholds(true)]);
        let mut meter = Meter::default();
        meter.restart(objective.p99);
        let mut open = Vec::new();
        for now in 4_000..=40_000 {
            if now % gap == 0 {
                let (latency, fails) = result(now);
                open.push((now + latency, fails, meter.begin(ms(now))));
            }
            for (_, fails, ticket) in open.extract_if(.., |(due, ..)| *due == now) {
                meter.finish(ticket, ms(now), fails.then_some(Failure::Status));
            }
            if now % 100 == 0 {
                recovery.push(0, &meter.collect(ms(now)));
                if let Some(took) = recovery.find(ms(FAULTS_ENDED), ms(now), now == 40_000) {
                    return Some((took.as_millis() as u64, now - 5_000));
                }
            }
        }
        None
    }

    #[test]
    fn requests_begun_under_the_fault_do_not_delay_recovery() {
        let result = |began| if began <= FAULTS_ENDED { (900, true) } else { (1, false) };
        assert_eq!(recover("success_rate=1\np99_ms=50\nwindow='1s'", 5, result), Some((0, 1_000)));
    }

    #[test]
    fn a_second_of_failures_is_a_second_to_recover() {
        let result = |began| (1, began < 6_000);
        assert_eq!(recover("success_rate=1\nwindow='1s'", 5, result), Some((1_000, 2_000)));
        assert_eq!(recover("success_rate=0.99\nwindow='1s'", 5, result), Some((990, 2_000)));
    }

    #[test]
    fn a_span_is_at_most_ten_seconds_unless_it_lacks_requests() {
        assert_eq!(recover("success_rate=0.99\nwindow='1m'", 5, |_| (1, false)), Some((0, 10_000)));
        assert_eq!(
            recover("success_rate=0.99\nwindow='1s'", 200, |_| (1, false)),
            Some((0, 19_900))
        );
    }

    #[test]
    fn open_requests_are_waited_for() {
        let late_failures = |began| if began < 5_500 { (3_000, true) } else { (1, false) };
        assert_eq!(recover("success_rate=1\nwindow='1s'", 5, late_failures), Some((500, 3_500)));
        let one_hangs = |began| (if began == 5_000 { 1_000_000 } else { 1 }, false);
        assert_eq!(recover("success_rate=1\nwindow='1s'", 5, one_hangs), Some((10, 35_000)));
    }

    #[test]
    fn a_service_that_stays_slow_never_recovers() {
        assert_eq!(recover("p99_ms=50\nwindow='1s'", 5, |_| (80, false)), None);
    }

    #[test]
    fn connections_that_are_still_dialling_are_not_yet_a_recovery() {
        let mut recovery =
            Recovery::new([objective("success_rate=0.99\nwindow='1s'").thresholds(false)]);
        let mut meter = Meter::default();
        let dialling = meter.begin_untimed(ms(5_100));
        recovery.push(0, &meter.collect(ms(7_000)));
        assert_eq!(recovery.find(ms(FAULTS_ENDED), ms(7_000), false), None);
        meter.end_connecting(dialling, Some(Failure::Unreachable));
        recovery.push(0, &meter.collect(ms(10_100)));
        assert_eq!(recovery.find(ms(FAULTS_ENDED), ms(10_100), true), None);
    }

    #[test]
    fn a_connection_that_stays_open_is_a_recovered_tcp_proxy() {
        let mut recovery =
            Recovery::new([objective("success_rate=0.99\nwindow='1s'").thresholds(false)]);
        recovery.push(0, &Tally::default());
        assert_eq!(recovery.find(ms(FAULTS_ENDED), ms(6_000), false), None);
        recovery.push(0, &Tally { open_connections: 1, ..Tally::default() });
        assert_eq!(recovery.find(ms(FAULTS_ENDED), ms(6_100), false), Some(Duration::ZERO));
    }
}
