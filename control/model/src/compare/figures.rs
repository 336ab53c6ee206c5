//! Compares success rates, latencies and knees.

use super::line::{Change, ComparisonLine, ComparisonSubject};
use super::results::{ResultsBySide, main_figures};
use super::significance::{MIN_RATIO, NO_DIFFERENCE, change_between, share_interval};
use super::statuses;
use crate::latency::BATCHES;
use crate::{Figures, Interval, Knee, KneeUnit, Latency, RunResult};

/// In a shorter run, neighbouring batches resemble each other, and the intervals are too narrow.
const MIN_TRUSTED_SECONDS: u64 = 25;
/// Without a trustworthy interval, a latency counts as changed only by this factor and this amount.
const LARGE_CHANGE_RATIO: f64 = 2.0;
const LARGE_CHANGE_MS: f64 = 20.0;
/// Fewer requests than this do not show even a gross change.
const MIN_REQUESTS: u64 = 10;

pub(super) fn lines(sides: &ResultsBySide<'_>, warnings: &mut Vec<String>) -> Vec<ComparisonLine> {
    // A capacity search overloads the service on purpose, so its other figures mean nothing.
    if let Some(knee) = &sides[0][0].knee {
        return Vec::from_iter(
            interval_of_each_side(sides, knee_interval).map(|pair| knee_line(pair, knee.unit)),
        );
    }
    let mut lines = Vec::new();
    if let Some(failure_shares) = interval_of_each_side(sides, failure_share) {
        lines.push(success_line(failure_shares, sides, warnings));
    }
    let has_latency =
        |result: &&RunResult| main_figures(result).is_some_and(|figures| figures.p50_ms.is_some());
    if sides.iter().flatten().any(has_latency) {
        lines.extend(latency_lines(sides, warnings));
    }
    lines
}

fn latency_lines(sides: &ResultsBySide<'_>, warnings: &mut Vec<String>) -> Vec<ComparisonLine> {
    let p50 = interval_of_each_side(sides, typical_p50);
    let p99 = interval_of_each_side(sides, typical_p99);
    let mut lines = Vec::new();
    lines.extend(p50.map(|pair| latency_line(ComparisonSubject::P50, pair)));
    lines.extend(p99.map(|pair| latency_line(ComparisonSubject::P99, pair)));
    if p50.is_none() {
        let side = if typical_p50(&sides[0]).is_none() { "before" } else { "after" };
        lines.extend(large_latency_change(sides));
        warnings.push(format!("latency is not compared closely: the run {side} needs {BATCHES} seconds of answers after warm-up, or repeats"));
    } else if sides.iter().any(|results| is_one_short_run(results)) {
        warnings.push(
            "runs this short can show a difference in latency by chance; use 60 s, or repeats"
                .into(),
        );
    }
    if p99.is_some_and(|pair| change_between(pair) != Change::Regressed) {
        lines.extend(whole_run_p99_line(sides, warnings));
    }
    lines
}

fn is_one_short_run(results: &[&RunResult]) -> bool {
    let [only] = results else { return false };
    only.latency.as_ref().is_some_and(|latency| latency.seconds < MIN_TRUSTED_SECONDS)
}

/// Pauses that miss most seconds show only in the p99 of the whole run.
fn whole_run_p99_line(
    sides: &ResultsBySide<'_>,
    warnings: &mut Vec<String>,
) -> Option<ComparisonLine> {
    let [before, after] = interval_of_each_side(sides, whole_run_p99)?;
    if after.value <= before.high.max(before.value * MIN_RATIO) {
        return None;
    }
    // After a single pause, the interval still reaches down to the usual level. If pauses recur, it does not.
    if is_far_above(after.low, before.high) {
        let name = Some("of the whole run".into());
        return Some(ComparisonLine {
            name,
            ..latency_line(ComparisonSubject::P99, [before, after])
        });
    }
    warnings.push(format!(
        "the whole run's p99 rose from {} to {}, which may be rare pauses",
        format_millis(before),
        format_millis(after)
    ));
    None
}

/// Finds a change in runs that are too short to have intervals. It counts if most requests on one
/// side took far longer than nearly all on the other.
fn large_latency_change(sides: &ResultsBySide<'_>) -> Option<ComparisonLine> {
    let [before, after] = interval_of_each_side(sides, |results| {
        let mut span = Interval { value: 0.0, low: f64::INFINITY, high: 0.0 };
        for result in results {
            let figures =
                main_figures(result).filter(|figures| figures.requests >= MIN_REQUESTS)?;
            span.value += figures.p50_ms? / results.len() as f64;
            span.low = span.low.min(figures.p50_ms?);
            span.high = span.high.max(figures.p99_ms?);
        }
        Some(span)
    })?;
    let change = if is_far_above(after.low, before.high) {
        Change::Regressed
    } else if is_far_above(before.low, after.high) {
        Change::Improved
    } else {
        return None;
    };
    let words = [before, after].map(|span| format!("{:.1} ms", span.value));
    let note = format!("{:+.0}%", (after.value / before.value.max(0.001) - 1.0) * 100.0);
    Some(ComparisonLine::new(ComparisonSubject::P50, change, words, note))
}

fn is_far_above(one_ms: f64, other_ms: f64) -> bool {
    one_ms > other_ms * LARGE_CHANGE_RATIO && one_ms > other_ms + LARGE_CHANGE_MS
}

/// Failures and 4xx responses are often quick, so a service that does less work looks faster. Such
/// changes in latency are marked as unchanged.
pub(super) fn discount_misleading_latency(lines: &mut [ComparisonLine], sides: &ResultsBySide<'_>) {
    let serves_less = lines.iter().any(|line| {
        line.change == Change::Regressed
            && matches!(line.subject, ComparisonSubject::Statuses | ComparisonSubject::SuccessRate)
    });
    let mostly_unserved = |results: &[&RunResult]| {
        results.iter().all(|result| main_figures(result).is_some_and(statuses::is_mostly_unserved))
    };
    let was_down = mostly_unserved(&sides[0]) && !mostly_unserved(&sides[1]);
    for line in lines {
        let is_latency = matches!(line.subject, ComparisonSubject::P50 | ComparisonSubject::P99);
        let why = match line.change {
            Change::Improved
                if serves_less && (is_latency || line.subject == ComparisonSubject::Knee) =>
            {
                "fewer requests were served"
            }
            Change::Regressed if was_down && is_latency => "most requests before were not served",
            _ => continue,
        };
        line.change = Change::Unchanged;
        line.note = format!("{}, which does not count, since {why}", line.note);
    }
}

fn interval_of_each_side(
    sides: &ResultsBySide<'_>,
    interval: impl Fn(&[&RunResult]) -> Option<Interval>,
) -> Option<[Interval; 2]> {
    Some([interval(&sides[0])?, interval(&sides[1])?])
}

fn typical_p50(results: &[&RunResult]) -> Option<Interval> {
    quantile_interval(results, |latency| latency.p50, |figures| figures.p50_ms)
}

fn typical_p99(results: &[&RunResult]) -> Option<Interval> {
    quantile_interval(results, |latency| latency.p99, |figures| figures.p99_ms)
}

fn whole_run_p99(results: &[&RunResult]) -> Option<Interval> {
    quantile_interval(results, |latency| latency.whole_p99, |figures| figures.p99_ms)
}

/// A single run has an interval of its own. For repeats, the interval comes from the spread of their
/// estimates, or of their plain quantiles if any repeat is too short to have an estimate.
fn quantile_interval(
    results: &[&RunResult],
    estimate: impl Fn(&Latency) -> Interval,
    plain_quantile: impl Fn(&Figures) -> Option<f64>,
) -> Option<Interval> {
    if let [only] = results {
        return only.latency.as_ref().map(estimate);
    }
    let have_all_estimates = results.iter().all(|result| result.latency.is_some());
    let mut values = Vec::new();
    for result in results {
        values.push(match &result.latency {
            Some(latency) if have_all_estimates => estimate(latency).value,
            _ => plain_quantile(main_figures(result)?)?,
        });
    }
    Some(Interval::of_geometric_mean(values.into_iter()))
}

fn failure_share(results: &[&RunResult]) -> Option<Interval> {
    let mut counts = Vec::new();
    for result in results {
        let figures = main_figures(result).filter(|figures| figures.requests > 0)?;
        counts.push((figures.failures.min(figures.requests) as f64, figures.requests as f64));
    }
    Some(share_interval(&counts))
}

/// The smallest interval that holds the bracket of every repeat.
fn knee_interval(results: &[&RunResult]) -> Option<Interval> {
    let knees: Vec<&Knee> =
        results.iter().map(|result| result.knee.as_ref()).collect::<Option<_>>()?;
    let low = knees.iter().map(|knee| knee.low.unwrap_or(0.0)).fold(f64::INFINITY, f64::min);
    let high = knees.iter().map(|knee| knee.high.unwrap_or(f64::INFINITY)).fold(0.0, f64::max);
    let value = if high.is_infinite() {
        low
    } else if low == 0.0 {
        high
    } else {
        (low * high).sqrt()
    };
    Some(Interval { value, low, high })
}

fn latency_line(subject: ComparisonSubject, pair: [Interval; 2]) -> ComparisonLine {
    ratio_line(subject, change_between(pair), pair, pair.map(format_millis))
}

fn knee_line(pair @ [before, after]: [Interval; 2], unit: KneeUnit) -> ComparisonLine {
    let words = |Interval { low, high, .. }| match (low > 0.0, high.is_finite()) {
        (_, false) => format!("at least {}", unit.format(low)),
        (false, true) => format!("below {}", unit.format(high)),
        (true, true) => format!("{} to {}", unit.number(low), unit.format(high)),
    };
    ratio_line(ComparisonSubject::Knee, change_between([after, before]), pair, pair.map(words))
}

fn ratio_line(
    subject: ComparisonSubject,
    change: Change,
    [before, after]: [Interval; 2],
    words: [String; 2],
) -> ComparisonLine {
    let closed = |interval: Interval| {
        Some(interval).filter(|interval| interval.low > 0.0 && interval.high.is_finite())
    };
    let (before_interval, after_interval) = (closed(before), closed(after));
    let detectable_ratio = (before.high / before.value * after.value / after.low).max(MIN_RATIO);
    let smallest_change = (before_interval.is_some() && after_interval.is_some()).then(|| {
        let round = |value: f64| (value * 1e3).round() / 1e3;
        round(round(detectable_ratio) - 1.0)
    });
    let note = match (change, smallest_change) {
        (Change::Unchanged, Some(smallest)) => {
            format!("{NO_DIFFERENCE}; these runs could have shown {:.0}%", smallest * 100.0)
        }
        (Change::Unchanged, None) => NO_DIFFERENCE.into(),
        _ => format!("{:+.0}%", (after.value / before.value - 1.0) * 100.0),
    };
    ComparisonLine {
        before_interval,
        after_interval,
        smallest_change,
        ..ComparisonLine::new(subject, change, words, note)
    }
}

fn success_line(
    failing @ [before, after]: [Interval; 2],
    sides: &ResultsBySide<'_>,
    warnings: &mut Vec<String>,
) -> ComparisonLine {
    // Failures in only some repeats widen the joint interval until it hides them, so each repeat
    // is also compared by itself.
    let [earlier, later] = sides.each_ref().map(|results| {
        Vec::from_iter(results.iter().filter_map(|result| failure_share(&[result])))
    });
    let is_worse_than_all = |run: &&Interval| {
        earlier.iter().all(|old| change_between([*old, **run]) == Change::Regressed)
    };
    let worse = later.iter().filter(is_worse_than_all).count();
    let change = if worse >= 2 { Change::Regressed } else { change_between(failing) };
    if worse == 1 && change != Change::Regressed {
        warnings.push(format!(
            "1 of the {} runs after had more failures than any run before",
            later.len()
        ));
    }
    let note = if change == Change::Unchanged {
        NO_DIFFERENCE.into()
    } else {
        format!("{:+.2} points", (before.value - after.value) * 100.0)
    };
    let [before, after] = failing.map(|share| Interval {
        value: 1.0 - share.value,
        low: 1.0 - share.high,
        high: 1.0 - share.low,
    });
    // The rate is rounded down, so that a run with a failure never reads as 100%.
    let words =
        [before, after].map(|share| format!("{}%", (share.value * 1e4 + 1e-6).floor() / 100.0));
    ComparisonLine {
        before_interval: Some(before),
        after_interval: Some(after),
        ..ComparisonLine::new(ComparisonSubject::SuccessRate, change, words, note)
    }
}

fn format_millis(Interval { value, low, high }: Interval) -> String {
    let digits = [100.0, 10.0, 1.0].iter().filter(|bound| value < **bound).count();
    format!("{value:.digits$} ms ({low:.digits$} to {high:.digits$})")
}
