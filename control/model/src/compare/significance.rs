//! Decides whether a difference between two figures is more than chance.

use super::line::Change;
use crate::Interval;

/// A difference counts only if the intervals do not overlap, and the ratio is beyond this.
pub(super) const MIN_RATIO: f64 = 1.10;
pub(super) const NO_DIFFERENCE: &str = "no measurable difference";
/// Failures come in bursts, so their interval has a confidence of 99 % instead of 95 %.
const FAILURE_SIGMAS: f64 = 2.576;

/// Compares a figure that is better when it is lower.
pub(super) fn change_between([before, after]: [Interval; 2]) -> Change {
    let is_above = |one: Interval, other: Interval| {
        one.low > other.high && one.value > other.value * MIN_RATIO
    };
    if is_above(after, before) {
        Change::Regressed
    } else if is_above(before, after) {
        Change::Improved
    } else {
        Change::Unchanged
    }
}

/// The interval of a share, from each repeat's count and total. This is Wilson's interval, widened
/// to the spread between the repeats, but no further than any one repeat's own interval reaches.
pub(super) fn share_interval(counts: &[(f64, f64)]) -> Interval {
    let count = counts.iter().fold(0.0, |sum, (count, _)| sum + count);
    let total = counts.iter().fold(0.0, |sum, (_, total)| sum + total);
    let Interval { value, mut low, mut high } = wilson_interval(count, total);
    if counts.len() > 1 {
        let shares: Vec<_> = counts.iter().map(|(count, total)| count / total).collect();
        let spread = Interval::of_mean(&shares);
        // Runs that are all bad must not look fine only because they differ in how bad they are.
        let repeats = || counts.iter().map(|(count, total)| wilson_interval(*count, *total));
        let lowest = repeats().map(|repeat| repeat.low).fold(1.0, f64::min);
        let highest = repeats().map(|repeat| repeat.high).fold(0.0, f64::max);
        low = low.min(spread.low.max(lowest));
        high = high.max(spread.high.min(highest));
    }
    Interval { value, low, high }
}

fn wilson_interval(failures: f64, requests: f64) -> Interval {
    let (value, squared) = (failures / requests, FAILURE_SIGMAS.powi(2));
    let margin = FAILURE_SIGMAS * (failures * (1.0 - value) + squared / 4.0).sqrt();
    let [low, high] =
        [-margin, margin].map(|margin| (failures + squared / 2.0 + margin) / (requests + squared));
    Interval { value, low: low.clamp(0.0, value), high: high.clamp(value, 1.0) }
}
