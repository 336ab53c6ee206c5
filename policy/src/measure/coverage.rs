//! Whether an objective that was never breached was put to the test at all.

use std::time::Duration;

use super::{Counts, FailureTrend, Thresholds, Window};
use crate::{Moment, counted};

/// Tracks whether the traffic and the faults at one place were enough to test the objective.
#[derive(Debug)]
pub struct ObjectiveCoverage {
    thresholds: Thresholds,
    window: Window,
    /// The worst that the faults could have done: each hit counts as a failed and slow request.
    hits: Window,
    total_hits: u64,
    trend: FailureTrend,
    after_baseline: Counts,
    baseline_end: Moment,
    /// The most requests that a window held after the baseline.
    peak_window_requests: u64,
    /// The first full window that would have breached but for `min_requests`.
    excused_window: Option<Counts>,
    /// Whether some window would have breached, had each hit failed a request, or slowed one.
    hits_could_breach_success_rate: bool,
    hits_could_breach_p99: bool,
}

/// What was measured during one tick.
pub struct TickMeasurement {
    /// When the window ends. It stands still while the run finishes.
    pub window_end: Moment,
    pub counts: Counts,
    pub open_connections: u64,
    pub hits: u64,
    pub is_after_baseline: bool,
    pub have_faults_begun: bool,
}

/// The faults could not have breached the objective, whatever the service made of them.
#[derive(Debug, PartialEq, Eq)]
pub struct TooFewHits {
    pub why: String,
    /// Whether more requests failed or were slow than before the faults.
    pub did_harm: bool,
}

impl TooFewHits {
    /// Returns a reason why the run cannot pass. There is none if no harm was done, or if something
    /// else judges the harm.
    pub fn doubt(self, is_judged_otherwise: bool) -> Option<String> {
        let advice = "raise the faults' `count` or `share`, or tighten the objective";
        (self.did_harm && !is_judged_otherwise).then(|| format!("{}; {advice}", self.why))
    }
}

impl ObjectiveCoverage {
    pub fn new(thresholds: Thresholds, baseline_end: Moment) -> Self {
        Self {
            thresholds,
            window: Window::new(thresholds),
            hits: Window::new(thresholds),
            total_hits: 0,
            trend: FailureTrend::default(),
            after_baseline: Counts::default(),
            baseline_end,
            peak_window_requests: 0,
            excused_window: None,
            hits_could_breach_success_rate: false,
            hits_could_breach_p99: false,
        }
    }

    pub fn push(&mut self, step: &TickMeasurement) {
        let hits = Counts { requests: 0, failures: step.hits, slow: step.hits };
        self.window.push_counts(step.window_end, step.counts);
        self.hits.push_counts(step.window_end, hits);
        self.total_hits = self.total_hits.saturating_add(step.hits);
        self.trend.add(step.counts, step.have_faults_begun);
        if !step.is_after_baseline {
            return;
        }
        self.after_baseline += step.counts;
        let mut window = self.window.counts();
        window.requests += step.open_connections;
        self.peak_window_requests = self.peak_window_requests.max(window.requests);
        let is_whole = self.elapsed(step) >= self.thresholds.window;
        if is_whole && !self.thresholds.without_minimum().holds(window) {
            self.excused_window.get_or_insert(window);
        }
        let worst = Counts { requests: window.requests, ..self.hits.counts() };
        self.hits_could_breach_success_rate |= self.thresholds.too_many_failures(worst);
        self.hits_could_breach_p99 |= self.thresholds.too_many_slow(worst);
    }

    /// Returns a reason why the traffic at `place` does not show that the objective holds, if there is one.
    pub fn doubt(&self, place: &str) -> Option<String> {
        self.held_only_by_min_requests(place).or_else(|| self.held_only_by_fast_failures(place))
    }

    pub fn too_few_hits(&self, place: &str) -> Option<TooFewHits> {
        if self.total_hits == 0 {
            return None;
        }
        let harm = self.trend.excess();
        let has_failures = harm.failures > 0 && self.thresholds.bounds_failures();
        let has_slow = harm.slow > 0;
        let hits = counted(self.total_hits, "hit");
        let Counts { failures, slow, .. } = self.trend.after;
        let (outcome, did_harm) = if has_failures && !self.hits_could_breach_success_rate {
            (format!("although {} failed", counted(failures, "request")), true)
        } else if has_slow && !self.hits_could_breach_p99 {
            (format!("although {} took too long", counted(slow, "request")), true)
        } else if !self.hits_could_breach_success_rate && !self.hits_could_breach_p99 {
            ("and no harm to the objective was seen".into(), false)
        } else {
            return None;
        };
        let why = format!(
            "the faults were too few to breach the objective: {hits} could not, {outcome} {place}"
        );
        Some(TooFewHits { why, did_harm })
    }

    /// `min_requests` keeps one failure among few requests from breaching, but that does not prove
    /// that the objective holds.
    fn held_only_by_min_requests(&self, place: &str) -> Option<String> {
        let (thresholds, strict) = (self.thresholds, self.thresholds.without_minimum());
        if self.peak_window_requests >= thresholds.min_requests {
            return None;
        }
        let all_bad = Counts {
            requests: self.peak_window_requests,
            failures: self.peak_window_requests,
            slow: self.peak_window_requests,
        };
        let could_never_breach = |seen: &Counts| {
            (strict.too_many_failures(*seen) && !thresholds.too_many_failures(all_bad))
                || (strict.too_many_slow(*seen) && !thresholds.too_many_slow(all_bad))
        };
        let seen = if strict.holds(self.after_baseline) {
            self.excused_window.filter(could_never_breach)?
        } else {
            self.after_baseline
        };
        let (bad, what) = if strict.too_many_failures(seen) {
            (seen.failures, "failed")
        } else {
            (seen.slow, "took too long")
        };
        Some(format!(
            "{bad} of {} {what} {place}, which is beyond the objective, but no window held the {} \
             that min_requests asks for; send more, or lower min_requests",
            counted(seen.requests.max(bad), "request"),
            thresholds.min_requests
        ))
    }

    fn held_only_by_fast_failures(&self, place: &str) -> Option<String> {
        if !self.thresholds.misses_outage(self.after_baseline) {
            return None;
        }
        // Failing fast under a fault is correct, provided that the service was seen to work.
        let FailureTrend { before, after } = self.trend;
        let worked_before_faults = before.requests > 0 && !self.thresholds.misses_outage(before);
        let faults_explain_failures =
            after.successes() > 0 && after.failures / 2 <= self.total_hits;
        if self.total_hits > 0 && (worked_before_faults || faults_explain_failures) {
            return None;
        }
        let Counts { requests, failures, .. } = self.after_baseline;
        Some(format!(
            "{failures} of {} failed {place}, so their latency does not show that the objective holds",
            counted(requests.max(failures), "request")
        ))
    }

    fn elapsed(&self, step: &TickMeasurement) -> Duration {
        step.window_end.since(self.baseline_end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::meter::tests::ms;
    use crate::measure::objective::tests::objective;

    /// Each second is its requests, its failures and its hits. The first is the baseline.
    fn coverage(keys: &str, seconds: &[[u64; 3]]) -> ObjectiveCoverage {
        let thresholds = objective(&format!("window = '1s'\n{keys}")).thresholds(true);
        let mut coverage = ObjectiveCoverage::new(thresholds, ms(1_000));
        for (second, [requests, failures, hits]) in (1..).zip(seconds.iter().copied()) {
            coverage.push(&TickMeasurement {
                window_end: ms(second * 1_000),
                counts: Counts { requests, failures, slow: 0 },
                open_connections: 0,
                hits,
                is_after_baseline: second > 1,
                have_faults_begun: second > 1,
            });
        }
        coverage
    }

    #[test]
    fn failures_that_only_min_requests_excuses_are_in_doubt() {
        let doubt = |seconds: &[[u64; 3]]| coverage("success_rate = 0.9", seconds).doubt("here");
        assert!(doubt(&[[0; 3], [5, 5, 5]]).unwrap().starts_with("5 of 5 requests failed here"));
        assert_eq!(doubt(&[[0; 3], [5, 0, 5]]), None);
        assert_eq!(doubt(&[[0; 3], [20, 2, 2]]), None, "exactly on the bound");

        let mut brief_outage = vec![[5, 0, 0]; 60];
        brief_outage[9] = [5, 5, 5];
        assert!(doubt(&brief_outage).is_some(), "five a window can never breach");
        let mut blip = vec![[50, 0, 0]; 60];
        blip[9] = [50, 6, 50];
        assert_eq!(doubt(&blip), None, "fifty could have");
    }

    #[test]
    fn a_bound_on_latency_does_not_hold_on_failures_alone() {
        let doubt = |seconds: &[[u64; 3]]| coverage("p99_ms = 50", seconds).doubt("here");
        assert!(doubt(&[[0; 3], [200, 200, 0]]).is_some());
        assert!(doubt(&[[0; 3], [200, 150, 0]]).is_some());
        assert!(doubt(&[[0; 3], [200, 200, 200]]).is_some());
        assert!(doubt(&[[200, 190, 0], [200, 190, 3]]).is_some());
        assert_eq!(doubt(&[[0; 3], [200, 20, 0]]), None);
        assert_eq!(doubt(&[[200, 0, 0], [200, 200, 5]]), None, "it failed fast under a fault");
    }

    #[test]
    fn hits_that_could_not_breach_are_told_with_the_harm_that_they_did() {
        let harm = |keys: &str, second| {
            let keys = format!("success_rate = 0.8\nmin_requests = 15\n{keys}");
            let few = coverage(&keys, &[[20, 0, 0], second]).too_few_hits("here");
            few.map(|few| few.did_harm)
        };
        assert_eq!(harm("", [20, 2, 2]), Some(true));
        assert_eq!(harm("", [20, 0, 2]), Some(false));
        assert_eq!(harm("", [20, 2, 5]), None);
        assert_eq!(harm("p99_ms = 50", [20, 2, 2]), Some(true), "each bound is asked on its own");
        assert_eq!(harm("p99_ms = 50", [20, 0, 2]), None);
    }
}
