//! Estimates a run's latency, with intervals that allow for each second resembling the next.
//!
//! Requests are not independent, and intervals that assume so are far too narrow. These intervals
//! come from five batches of seconds instead. Each batch contributes its median, so that one stall
//! does not move the estimate.

use brownout_policy::measure::Latencies;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) const BATCHES: usize = 5;
/// Without a baseline, the first twelfth of a run is its warm-up.
const WARM_UP_DIVISOR: usize = 12;
const MAX_BLOCKS: usize = 24;
const RESAMPLES: usize = 400;
/// Turns a median absolute deviation into a standard deviation, and allows for a median being less
/// precise than a mean.
const MAD_TO_MEDIAN_ERROR: f64 = 1.4826 * 1.2533;
/// Student's t for 95 % confidence, starting at one degree of freedom.
const STUDENT_T_95: [f64; 19] = [
    12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160,
    2.145, 2.131, 2.120, 2.110, 2.101, 2.093,
];

/// The latency in milliseconds, measured at the same place as the run's timeline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Latency {
    /// How many seconds after the warm-up `p50` and `p99` are based on.
    pub seconds: u64,
    /// `p50` and `p99` are those of a typical second.
    pub p50: Interval,
    pub p99: Interval,
    /// The p99 of all requests together, in which rare pauses show.
    pub whole_p99: Interval,
}

/// An estimate with its 95 % interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Interval {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// Collects a run's latencies second by second, in bounded blocks.
#[derive(Default)]
pub struct LatencyRecorder {
    /// The p50 and p99 of each second, or `None` for a second without a response.
    quantiles: Vec<Option<[f64; 2]>>,
    /// Each block covers `1 << doublings` seconds.
    blocks: Vec<Latencies>,
    doublings: u32,
}

impl Interval {
    /// The interval for the mean of at least two independent values.
    pub(crate) fn of_mean(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let value = values.iter().sum::<f64>() / count;
        let variance =
            values.iter().map(|each| (each - value).powi(2)).sum::<f64>() / (count - 1.0);
        let margin = STUDENT_T_95[values.len().saturating_sub(2).min(STUDENT_T_95.len() - 1)]
            * (variance / count).sqrt();
        Self { value, low: value - margin, high: value + margin }
    }

    /// Like `of_mean`, but on a logarithmic scale.
    pub(crate) fn of_geometric_mean(values: impl Iterator<Item = f64>) -> Self {
        Self::of_mean(&Vec::from_iter(values.map(log_millis))).exp()
    }

    fn exp(self) -> Self {
        let [value, low, high] = [self.value, self.low, self.high]
            .map(|log| (log.min(50.0).exp() * 1e4).round().max(1.0) / 1e4);
        Self { value, low, high }
    }
}

impl LatencyRecorder {
    /// A second that is not whole, as when a run finishes, counts only towards `whole_p99`.
    pub fn push(&mut self, second: &Latencies, is_whole: bool) {
        if self.quantiles.len() >> self.doublings >= MAX_BLOCKS {
            self.doublings += 1;
            let merged = |pair: &[Latencies]| {
                let mut merged = Latencies::default();
                for half in pair {
                    merged.merge(half);
                }
                merged
            };
            self.blocks = self.blocks.chunks(2).map(merged).collect();
        }
        // A partial second joins the block of the second before it.
        let position = self.quantiles.len().saturating_sub(usize::from(!is_whole));
        let blocks = self.blocks.len().max((position >> self.doublings) + 1);
        self.blocks.resize_with(blocks, Latencies::default);
        self.blocks[blocks - 1].merge(second);
        if is_whole {
            let p50_and_p99 = second.quantile_ms(0.5).zip(second.quantile_ms(0.99));
            self.quantiles.push(p50_and_p99.map(Into::into));
        }
    }

    /// Returns `None` if fewer than five seconds after the warm-up had a response.
    pub fn estimate(&self, baseline_seconds: usize) -> Option<Latency> {
        let (seconds, [p50, p99]) = typical_second(&self.quantiles, baseline_seconds)?;
        Some(Latency { seconds, p50, p99, whole_p99: self.whole_p99()? })
    }

    /// A bootstrap interval. It resamples whole blocks, which keeps each pause in one piece.
    fn whole_p99(&self) -> Option<Interval> {
        let mut sizes = vec![0; self.blocks.len()];
        let mut slowest_first = Vec::new();
        for (block, latencies) in self.blocks.iter().enumerate() {
            for (micros, count) in latencies.steps() {
                sizes[block] += count;
                slowest_first.push((micros, count, block));
            }
        }
        slowest_first.sort_unstable_by(|one, other| other.cmp(one));
        // `copies` says how many times each block is in the sample.
        let p99 = |copies: &[u64]| {
            let total: u64 = sizes.iter().zip(copies).map(|(size, copies)| size * copies).sum();
            let mut slower = 0;
            for (micros, count, block) in &slowest_first {
                slower += count * copies[*block];
                if slower * 100 > total {
                    return Some(*micros as f64 / 1e3);
                }
            }
            None
        };
        let mut rng = fastrand::Rng::with_seed(0);
        let resample = |_| {
            let mut copies = vec![0; sizes.len()];
            for _ in 0..sizes.len() {
                copies[rng.usize(..sizes.len())] += 1;
            }
            p99(&copies)
        };
        let mut resampled: Vec<f64> = (0..RESAMPLES).filter_map(resample).collect();
        resampled.sort_by(f64::total_cmp);
        let tail = resampled.len() / 40;
        Some(Interval {
            value: p99(&vec![1; sizes.len()])?,
            low: *resampled.get(tail)?,
            high: *resampled.iter().nth_back(tail)?,
        })
    }
}

/// Five batches can agree by luck, which would nearly double the false verdicts. So the margin is at
/// least what the scatter of the seconds calls for, with two seconds counting as one sample.
fn min_margin(logs: &[f64]) -> f64 {
    let middle = median(logs);
    let scatter = median(&Vec::from_iter(logs.iter().map(|log| (log - middle).abs())));
    STUDENT_T_95[BATCHES - 2] * MAD_TO_MEDIAN_ERROR * scatter / (logs.len() as f64 / 2.0).sqrt()
}

fn log_millis(millis: f64) -> f64 {
    millis.max(0.001).ln()
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// Returns how many seconds were used, and the p50 and p99 of a typical one.
pub(crate) fn typical_second(
    quantiles: &[Option<[f64; 2]>],
    baseline_seconds: usize,
) -> Option<(u64, [Interval; 2])> {
    let warm_up = baseline_seconds.max(quantiles.len() / WARM_UP_DIVISOR);
    let warm: Vec<_> = quantiles.iter().skip(warm_up).flatten().collect();
    let batch = warm.len() / BATCHES;
    if batch == 0 {
        return None;
    }
    let interval = |which: usize| {
        let logs: Vec<f64> = warm[warm.len() - batch * BATCHES..]
            .iter()
            .map(|second| log_millis(second[which]))
            .collect();
        let Interval { value, high, .. } =
            Interval::of_mean(&Vec::from_iter(logs.chunks(batch).map(median)));
        let margin = (high - value).max(min_margin(&logs));
        Interval { value, low: value - margin, high: value + margin }.exp()
    };
    Some(((batch * BATCHES) as u64, [0, 1].map(interval)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn latency(micros: impl Fn(u64) -> u64) -> Latency {
        let mut seconds = LatencyRecorder::default();
        for second in 0..60 {
            seconds.push(&vec![(micros(second), 100)].into(), true);
        }
        seconds.estimate(0).unwrap()
    }

    #[test]
    fn the_interval_is_students_over_five_batch_medians_after_warm_up() {
        let found = latency(|second| {
            if second < 5 {
                900_000
            } else {
                [1_000, 1_100, 1_200, 1_300, 1_400][(second as usize - 5) / 11]
            }
        });
        // The five logs have a mean of 0.17529 and a deviation of 0.13298.
        assert_eq!(
            (found.seconds, found.p50),
            (55, Interval { value: 1.1916, low: 1.0103, high: 1.4055 })
        );
    }

    #[test]
    fn a_rare_pause_shows_only_in_the_whole_runs_p99() {
        let found = latency(|second| if second == 30 { 500_000 } else { 1_000 });
        assert_eq!(found.p99, Interval { value: 1.0, low: 1.0, high: 1.0 });
        assert_eq!(
            [found.whole_p99.low, found.whole_p99.value.round(), found.whole_p99.high.round()],
            [1.0, 500.0, 500.0]
        );
    }
}
