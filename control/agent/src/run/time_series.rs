//! Keeps a run of any length in a bounded number of steps, for the report's timeline.

use std::time::Duration;

use brownout_model::{Timeline, TimelinePoint};
use brownout_policy::measure::{Measure, TICK, Tally};

use super::time::millis;

const MAX_STEPS: usize = 60;

/// When the steps run out, each pair of neighbours is merged and the step's length doubles.
pub(super) struct TimeSeries {
    pub measure: Measure,
    step: Duration,
    steps: Vec<Tally>,
}

impl TimeSeries {
    pub fn new(measure: Measure) -> Self {
        Self { measure, step: TICK, steps: Vec::new() }
    }

    /// Adds the tick that ended `elapsed` into the run.
    pub fn add(&mut self, elapsed: Duration, tally: &Tally) {
        let index =
            |step: Duration| (elapsed.as_nanos().saturating_sub(1) / step.as_nanos()) as usize;
        while index(self.step) >= MAX_STEPS {
            self.step *= 2;
            let merge = |pair: &[Tally]| {
                let mut merged = Tally::default();
                for half in pair {
                    merged.accumulate(half);
                }
                merged
            };
            self.steps = self.steps.chunks(2).map(merge).collect();
        }
        let index = index(self.step);
        self.steps.resize_with(self.steps.len().max(index + 1), Tally::default);
        self.steps[index].accumulate(tally);
    }

    pub fn timeline(&self) -> Timeline {
        let point = |step: &Tally| TimelinePoint {
            counts: step.counts,
            p50_ms: step.latencies.quantile_ms(0.5),
            p99_ms: step.latencies.quantile_ms(0.99),
        };
        Timeline {
            measure: self.measure,
            step_ms: millis(self.step),
            points: self.steps.iter().map(point).collect(),
        }
    }
}
