//! How fast calls came to one endpoint, before the faults and under them.

use std::collections::VecDeque;
use std::time::Duration;

use brownout_policy::Moment;

/// The baseline's rate is that of its busiest stretch of this length.
const PEAK_OVER: Duration = Duration::from_secs(1);
/// A rate is not compared with a baseline of fewer attempts.
const LEAST_BASELINE: u64 = 10;

#[derive(Default)]
pub(crate) struct Rate {
    this_tick: u64,
    /// The baseline's ticks within `PEAK_OVER`.
    recent: VecDeque<(Moment, u64)>,
    baseline_peak: u64,
    /// How long the baseline lasted, up to `PEAK_OVER`.
    peak_over: Duration,
    pub in_baseline: u64,
    pub under_fault: u64,
}

impl Rate {
    pub fn count(&mut self) {
        self.this_tick += 1;
    }

    /// `baseline` is how long that has lasted, while it still does. If only a sample of the tick's
    /// calls was counted, each stands for `weight` of them.
    pub fn end_tick(
        &mut self,
        baseline: Option<Duration>,
        was_faulted: bool,
        weight: f64,
        now: Moment,
    ) {
        let count = (std::mem::take(&mut self.this_tick) as f64 * weight).round() as u64;
        self.under_fault += if was_faulted { count } else { 0 };
        let Some(baseline) = baseline else { return };
        self.in_baseline += count;
        self.peak_over = baseline.min(PEAK_OVER);
        self.recent.push_back((now, count));
        while self.recent.pop_front_if(|(ended, _)| now.since(*ended) >= PEAK_OVER).is_some() {}
        self.baseline_peak =
            self.baseline_peak.max(self.recent.iter().map(|(_, count)| count).sum());
    }

    /// The most calls that the baseline's pace would bring in this time.
    pub fn expected_in(&self, span: Duration) -> Option<f64> {
        let is_known = self.baseline_peak >= LEAST_BASELINE && !self.peak_over.is_zero();
        // One more for the request that straddles the baseline's edge.
        is_known.then(|| (self.baseline_peak + 1) as f64 * span.div_duration_f64(self.peak_over))
    }
}
