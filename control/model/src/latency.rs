//! A run's latency, with intervals that allow for one second resembling the next.
//!
//! Requests are not independent, and intervals that treat them so are far too narrow. These rest on
//! five batches of seconds instead, and the median within each keeps a stall from moving them.

use brownout_policy::measure::Latencies;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) const BATCHES: usize = 5;
/// Without a baseline, the first twelfth of a run is its warm-up.
const WARM_UP_DIVISOR: usize = 12;
const MAX_BLOCKS: usize = 24;
const RESAMPLES: usize = 400;
/// From a median absolute deviation to a deviation, times what a median loses against a mean.
const SCATTER_OF_A_MEDIAN: f64 = 1.4826 * 1.2533;
/// Student's t for 95 %, by degrees of freedom from 1.
const STUDENT: [f64; 19] = [
    12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160,
    2.145, 2.131, 2.120, 2.110, 2.101, 2.093,
];

/// In milliseconds, where the run's timeline is measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Latency {
    /// How many seconds after warm-up the next two rest on.
    pub seconds: u64,
    /// Those of a typical second.
    pub p50: Interval,
    pub p99: Interval,
    /// Of every request together, so rare pauses show in it.
    pub whole_p99: Interval,
}

/// An estimate with its 95 % interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Interval {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// Takes in a run second by second.
#[derive(Default)]
pub struct Seconds {
    /// The p50 and p99 of each, if anything was answered in it.
    quantiles: Vec<Option<[f64; 2]>>,
    /// Spans of `1 << doublings` seconds.
    blocks: Vec<Latencies>,
    doublings: u32,
}

impl Interval {
    /// Of the mean of at least two independent values.
    pub(crate) fn of_mean(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let value = values.iter().sum::<f64>() / count;
        let variance =
            values.iter().map(|each| (each - value).powi(2)).sum::<f64>() / (count - 1.0);
        let reach = STUDENT[values.len().saturating_sub(2).min(STUDENT.len() - 1)]
            * (variance / count).sqrt();
        Self { value, low: value - reach, high: value + reach }
    }

    /// The same, on a scale of ratios.
    pub(crate) fn of_geometric_mean(values: impl Iterator<Item = f64>) -> Self {
        Self::of_mean(&Vec::from_iter(values.map(log))).exp()
    }

    fn exp(self) -> Self {
        let [value, low, high] = [self.value, self.low, self.high]
            .map(|log| (log.min(50.0).exp() * 1e4).round().max(1.0) / 1e4);
        Self { value, low, high }
    }
}

impl Seconds {
    /// One that is not `whole`, as while a run finishes, counts only towards `whole_p99`.
    pub fn push(&mut self, second: &Latencies, is_whole: bool) {
        if self.quantiles.len() >> self.doublings >= MAX_BLOCKS {
            self.doublings += 1;
            let merged = |pair: &[Latencies]| {
                let mut merged = Latencies::default();
                pair.iter().for_each(|half| merged.merge(half));
                merged
            };
            self.blocks = self.blocks.chunks(2).map(merged).collect();
        }
        let counted = self.quantiles.len().saturating_sub(usize::from(!is_whole));
        self.blocks.resize_with(
            self.blocks.len().max((counted >> self.doublings) + 1),
            Latencies::default,
        );
        self.blocks.last_mut().into_iter().for_each(|block| block.merge(second));
        if is_whole {
            self.quantiles
                .push(second.quantile_ms(0.5).zip(second.quantile_ms(0.99)).map(Into::into));
        }
    }

    /// `None` if fewer than five seconds after warm-up had an answer.
    pub fn latency(&self, baseline_seconds: usize) -> Option<Latency> {
        let (seconds, [p50, p99]) = typical(&self.quantiles, baseline_seconds)?;
        Some(Latency { seconds, p50, p99, whole_p99: self.whole_p99()? })
    }

    /// By resampling whole blocks, which keeps each pause in one piece.
    fn whole_p99(&self) -> Option<Interval> {
        let steps: Vec<Vec<(u64, u64)>> =
            self.blocks.iter().map(|block| block.steps().collect()).collect();
        let sizes: Vec<u64> =
            steps.iter().map(|steps| steps.iter().map(|(_, count)| count).sum()).collect();
        let mut slowest: Vec<_> = steps
            .iter()
            .enumerate()
            .flat_map(|(block, steps)| {
                steps.iter().map(move |(micros, count)| (*micros, *count, block))
            })
            .collect();
        slowest.sort_unstable_by(|one, other| other.cmp(one));
        let p99 = |copies: &[u64]| {
            let (total, mut above) =
                (sizes.iter().zip(copies).map(|(size, copies)| size * copies).sum::<u64>(), 0);
            let (micros, ..) = slowest.iter().find(|(_, count, block)| {
                above += count * copies[*block];
                above * 100 > total
            })?;
            Some(*micros as f64 / 1e3)
        };
        let mut draws = fastrand::Rng::with_seed(0);
        let resample = |_| {
            let mut copies = vec![0; sizes.len()];
            sizes.iter().for_each(|_| copies[draws.usize(..sizes.len())] += 1);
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

/// Five batches can agree by luck. This is the reach that the seconds' own scatter calls for, with
/// each two counting as one.
fn least_reach(logs: &[f64]) -> f64 {
    let middle = median(logs);
    let scatter = median(&Vec::from_iter(logs.iter().map(|log| (log - middle).abs())));
    STUDENT[BATCHES - 2] * SCATTER_OF_A_MEDIAN * scatter / (logs.len() as f64 / 2.0).sqrt()
}

fn log(millis: f64) -> f64 {
    millis.max(0.001).ln()
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// How many seconds were used, and their p50 and p99.
pub(crate) fn typical(
    quantiles: &[Option<[f64; 2]>],
    baseline_seconds: usize,
) -> Option<(u64, [Interval; 2])> {
    let warm: Vec<_> = quantiles
        .iter()
        .skip(baseline_seconds.max(quantiles.len() / WARM_UP_DIVISOR))
        .flatten()
        .collect();
    let batch = Some(warm.len() / BATCHES).filter(|seconds| *seconds > 0)?;
    let interval = |which: usize| {
        let logs: Vec<f64> =
            warm[warm.len() - batch * BATCHES..].iter().map(|second| log(second[which])).collect();
        let Interval { value, high, .. } =
            Interval::of_mean(&Vec::from_iter(logs.chunks(batch).map(median)));
        let reach = (high - value).max(least_reach(&logs));
        Interval { value, low: value - reach, high: value + reach }.exp()
    };
    Some(((batch * BATCHES) as u64, [0, 1].map(interval)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn latency(micros: impl Fn(u64) -> u64) -> Latency {
        let mut seconds = Seconds::default();
        (0..60).for_each(|second| seconds.push(&vec![(micros(second), 100)].into(), true));
        seconds.latency(0).unwrap()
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
