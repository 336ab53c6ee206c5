//! Measures the rate of calls to one endpoint, before the faults and under them.

use std::collections::VecDeque;
use std::time::Duration;

use brownout_policy::Moment;

/// The baseline's rate is that of its busiest stretch of this length.
const PEAK_WINDOW: Duration = Duration::from_secs(1);
/// A baseline with fewer calls is too small to compare a rate with.
const MIN_BASELINE_CALLS: u64 = 10;

#[derive(Default)]
pub(crate) struct CallRate {
    this_tick: u64,
    /// The baseline's ticks within the last `PEAK_WINDOW`, each with its number of calls.
    recent: VecDeque<(Moment, u64)>,
    baseline_peak: u64,
    /// How long the baseline lasted, up to `PEAK_WINDOW`.
    peak_window: Duration,
    pub in_baseline: u64,
    pub under_fault: u64,
}

impl CallRate {
    pub fn count(&mut self) {
        self.this_tick += 1;
    }

    /// During the baseline, `baseline` is its length so far. If only a sample of the tick's calls
    /// was counted, each stands for `weight` calls.
    pub fn end_tick(
        &mut self,
        baseline: Option<Duration>,
        was_faulted: bool,
        weight: f64,
        now: Moment,
    ) {
        let count = (std::mem::take(&mut self.this_tick) as f64 * weight).round() as u64;
        if was_faulted {
            self.under_fault += count;
        }
        let Some(baseline) = baseline else { return };
        self.in_baseline += count;
        self.peak_window = baseline.min(PEAK_WINDOW);
        self.recent.push_back((now, count));
        while self.recent.pop_front_if(|(ended, _)| now.since(*ended) >= PEAK_WINDOW).is_some() {}
        self.baseline_peak =
            self.baseline_peak.max(self.recent.iter().map(|(_, count)| count).sum());
    }

    /// The most calls that the baseline's rate would bring in this span.
    pub fn expected_in(&self, span: Duration) -> Option<f64> {
        let is_known = self.in_baseline >= MIN_BASELINE_CALLS && !self.peak_window.is_zero();
        // One call is added for the request that straddles the edge of the window.
        is_known.then(|| (self.baseline_peak + 1) as f64 * span.div_duration_f64(self.peak_window))
    }
}
