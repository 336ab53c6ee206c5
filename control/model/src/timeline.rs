//! Builds a result's timeline from the figures of each second.

use brownout_policy::measure::{Counts, Measure};

use crate::{SecondFigures, Timeline, TimelinePoint};

const MAX_TIMELINE_STEPS: usize = 60;

impl Timeline {
    pub(crate) fn from_seconds(seconds: &[SecondFigures], measure: Measure) -> Self {
        let seconds_per_step = seconds.len().div_ceil(MAX_TIMELINE_STEPS).max(1);
        let points = seconds.chunks(seconds_per_step).map(timeline_point).collect();
        Self { measure, step_ms: seconds_per_step as u64 * 1_000, points }
    }
}

/// Percentiles cannot be added up, so a step has those of its slowest second.
fn timeline_point(seconds: &[SecondFigures]) -> TimelinePoint {
    let mut counts = Counts::default();
    for second in seconds {
        counts += second.figures.counts();
    }
    let highest =
        |pick: fn(&SecondFigures) -> Option<f64>| seconds.iter().filter_map(pick).reduce(f64::max);
    TimelinePoint {
        counts,
        p50_ms: highest(|second| second.figures.p50_ms),
        p99_ms: highest(|second| second.figures.p99_ms),
    }
}
