//! Differences in figures. One counts only where the intervals are apart and the ratio is beyond 1.10.

use brownout_policy::measure::Measure;

use super::{Change, Line, Sides, Subject, statuses};
use crate::latency::BATCHES;
use crate::{Figures, Interval, Knee, Latency, RunResult};

const LEAST_RATIO: f64 = 1.10;
pub(super) const NO_DIFFERENCE: &str = "no measurable difference";
/// Failures come in bursts, so their interval is one of 99 %.
const FAILURE_SIGMAS: f64 = 2.576;
/// Below this, neighbouring batches resemble each other, and the intervals are too narrow.
const TRUSTED_SECONDS: u64 = 25;
/// Where chance is hard to bound, a latency counts only if it changes by this factor and this much.
const GROSS_RATIO: f64 = 2.0;
const GROSS_MILLIS: f64 = 20.0;
/// Fewer requests than this do not show even a gross change.
const LEAST_REQUESTS: u64 = 10;

pub(super) fn lines(sides: &Sides<'_>, warnings: &mut Vec<String>) -> Vec<Line> {
    // A search overloads the service on purpose, so its other figures say nothing.
    if sides[0][0].knee.is_some() {
        return Vec::from_iter(both(sides, knee).map(knee_line));
    }
    let mut lines =
        Vec::from_iter(both(sides, failure_share).map(|pair| success_line(pair, sides, warnings)));
    if sides
        .iter()
        .flatten()
        .all(|result| main_figures(result).is_none_or(|figures| figures.p50_ms.is_none()))
    {
        return lines;
    }
    let p50 =
        both(sides, |results| quantile(results, |latency| latency.p50, |figures| figures.p50_ms));
    let p99 =
        both(sides, |results| quantile(results, |latency| latency.p99, |figures| figures.p99_ms));
    lines.extend(
        [(Subject::P50, p50), (Subject::P99, p99)]
            .into_iter()
            .filter_map(|(subject, pair)| Some(latency_line(subject, pair?))),
    );
    let is_short = |results: &Vec<&RunResult>| matches!(&results[..], [only] if only.latency.as_ref().is_some_and(|latency| latency.seconds < TRUSTED_SECONDS));
    if p50.is_none() {
        let side = if quantile(&sides[0], |latency| latency.p50, |figures| figures.p50_ms).is_none()
        {
            "before"
        } else {
            "after"
        };
        lines.extend(gross_change(sides));
        warnings.push(format!("latency is not compared closely: the run {side} needs {BATCHES} seconds of answers after warm-up, or repeats"));
    } else if sides.iter().any(is_short) {
        warnings.push(
            "runs this short can show a difference in latency by chance; use 60 s, or repeats"
                .into(),
        );
    }
    let whole = both(sides, |results| {
        quantile(results, |latency| latency.whole_p99, |figures| figures.p99_ms)
    });
    let is_unexplained = p99.is_some_and(|pair| judge(pair) != Change::Regressed);
    if let Some([before, after]) = whole.filter(|[before, after]| {
        is_unexplained && after.value > before.high.max(before.value * LEAST_RATIO)
    }) {
        // One pause leaves the interval reaching down to the usual level. Pauses that recur do not.
        if is_grossly_above(after.low, before.high) {
            let name = Some("of the whole run".into());
            lines.push(Line { name, ..latency_line(Subject::P99, [before, after]) });
        } else {
            warnings.push(format!(
                "the whole run's p99 rose from {} to {}, which may be rare pauses",
                millis(before),
                millis(after)
            ));
        }
    }
    lines
}

/// For runs too short to have intervals: most requests on one side took far longer than nearly
/// all on the other.
fn gross_change(sides: &Sides<'_>) -> Option<Line> {
    let [before, after] = both(sides, |results| {
        let mut span = Interval { value: 0.0, low: f64::INFINITY, high: 0.0 };
        for result in results {
            let figures =
                main_figures(result).filter(|figures| figures.requests >= LEAST_REQUESTS)?;
            span.value += figures.p50_ms? / results.len() as f64;
            span.low = span.low.min(figures.p50_ms?);
            span.high = span.high.max(figures.p99_ms?);
        }
        Some(span)
    })?;
    let change = if is_grossly_above(after.low, before.high) {
        Change::Regressed
    } else if is_grossly_above(before.low, after.high) {
        Change::Improved
    } else {
        return None;
    };
    let words = [before, after].map(|span| format!("{:.1} ms", span.value));
    let note = format!("{:+.0}%", (after.value / before.value.max(0.001) - 1.0) * 100.0);
    Some(Line::new(Subject::P50, change, words, note))
}

fn is_grossly_above(one_ms: f64, other_ms: f64) -> bool {
    one_ms > other_ms * GROSS_RATIO && one_ms > other_ms + GROSS_MILLIS
}

/// Refusals and failures are often quick, so a service that does less work looks faster.
pub(super) fn discount_speed(lines: &mut [Line], sides: &Sides<'_>) {
    let serves_less = lines.iter().any(|line| {
        line.change == Change::Regressed
            && matches!(line.subject, Subject::Statuses | Subject::SuccessRate)
    });
    let mostly_unserved = |results: &[&RunResult]| {
        results.iter().all(|result| main_figures(result).is_some_and(statuses::is_mostly_unserved))
    };
    let was_down = mostly_unserved(&sides[0]) && !mostly_unserved(&sides[1]);
    for line in lines {
        let is_latency = matches!(line.subject, Subject::P50 | Subject::P99);
        let why = match line.change {
            Change::Improved if serves_less && (is_latency || line.subject == Subject::Knee) => {
                "fewer requests were served"
            }
            Change::Regressed if was_down && is_latency => "most requests before were not served",
            _ => continue,
        };
        line.change = Change::Unchanged;
        line.note = format!("{}, which does not count, since {why}", line.note);
    }
}

/// For a figure that is better when lower.
pub(super) fn judge([before, after]: [Interval; 2]) -> Change {
    let is_above = |one: Interval, other: Interval| {
        one.low > other.high && one.value > other.value * LEAST_RATIO
    };
    if is_above(after, before) {
        Change::Regressed
    } else if is_above(before, after) {
        Change::Improved
    } else {
        Change::Unchanged
    }
}

fn both(
    sides: &Sides<'_>,
    interval: impl Fn(&[&RunResult]) -> Option<Interval>,
) -> Option<[Interval; 2]> {
    Some([interval(&sides[0])?, interval(&sides[1])?])
}

fn main_figures(result: &RunResult) -> Option<&Figures> {
    figures_at(result, result.timeline.measure)
}

pub(super) fn figures_at(result: &RunResult, measure: Measure) -> Option<&Figures> {
    match measure {
        Measure::Load => result.measured.load.as_ref(),
        Measure::Proxy => result.measured.proxy.as_ref(),
        Measure::Upstream => result.measured.upstream.as_ref(),
    }
}

/// Repeats are the batches. If any is too short to have its own figure, all give their plain quantile.
fn quantile(
    results: &[&RunResult],
    own: impl Fn(&Latency) -> Interval,
    plain: impl Fn(&Figures) -> Option<f64>,
) -> Option<Interval> {
    let intervals: Option<Vec<_>> =
        results.iter().map(|result| result.latency.as_ref().map(&own)).collect();
    let values: Vec<f64> = match intervals {
        intervals if results.len() == 1 => return intervals?.pop(),
        Some(intervals) => intervals.iter().map(|interval| interval.value).collect(),
        None => results.iter().map(|result| plain(main_figures(result)?)).collect::<Option<_>>()?,
    };
    Some(Interval::of_geometric_mean(values.into_iter()))
}

fn failure_share(results: &[&RunResult]) -> Option<Interval> {
    let mut counts = Vec::new();
    for result in results {
        let figures = main_figures(result).filter(|figures| figures.requests > 0)?;
        counts.push((figures.failures.min(figures.requests) as f64, figures.requests as f64));
    }
    Some(share(&counts))
}

/// From each repeat's part and whole: Wilson's interval, widened to the spread between the repeats,
/// as far as any of them reaches.
pub(super) fn share(counts: &[(f64, f64)]) -> Interval {
    let (failures, requests) =
        counts.iter().fold((0.0, 0.0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
    let Interval { value, mut low, mut high } = wilson(failures, requests);
    if counts.len() > 1 {
        let spread = Interval::of_mean(&Vec::from_iter(
            counts.iter().map(|(failures, requests)| failures / requests),
        ));
        // Runs that are all bad must not read as fine because they differ in how bad.
        let each = || counts.iter().map(|(failures, requests)| wilson(*failures, *requests));
        low = low.min(spread.low.max(each().map(|run| run.low).fold(1.0, f64::min)));
        high = high.max(spread.high.min(each().map(|run| run.high).fold(0.0, f64::max)));
    }
    Interval { value, low, high }
}

fn wilson(failures: f64, requests: f64) -> Interval {
    let (value, squared) = (failures / requests, FAILURE_SIGMAS.powi(2));
    let reach = FAILURE_SIGMAS * (failures * (1.0 - value) + squared / 4.0).sqrt();
    let [low, high] =
        [-reach, reach].map(|reach| (failures + squared / 2.0 + reach) / (requests + squared));
    Interval { value, low: low.clamp(0.0, value), high: high.clamp(value, 1.0) }
}

/// The span of every repeat's bracket.
fn knee(results: &[&RunResult]) -> Option<Interval> {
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

fn latency_line(subject: Subject, pair: [Interval; 2]) -> Line {
    ratio_line(subject, judge(pair), pair, pair.map(millis))
}

fn knee_line(pair @ [before, after]: [Interval; 2]) -> Line {
    let words = |Interval { low, high, .. }| match (low > 0.0, high.is_finite()) {
        (_, false) => format!("at least {low}/s"),
        (false, true) => format!("below {high}/s"),
        (true, true) => format!("{low} to {high}/s"),
    };
    ratio_line(Subject::Knee, judge([after, before]), pair, pair.map(words))
}

fn ratio_line(
    subject: Subject,
    change: Change,
    [before, after]: [Interval; 2],
    words: [String; 2],
) -> Line {
    let closed = |interval: Interval| {
        Some(interval).filter(|interval| interval.low > 0.0 && interval.high.is_finite())
    };
    let (before_interval, after_interval) = (closed(before), closed(after));
    let apart = (before.high / before.value * after.value / after.low).max(LEAST_RATIO);
    let smallest_change = before_interval
        .and(after_interval)
        .map(|_| (apart * 1e3).round() / 1e3 - 1.0)
        .map(|change| (change * 1e3).round() / 1e3);
    let note = match (change, smallest_change) {
        (Change::Unchanged, Some(smallest)) => {
            format!("{NO_DIFFERENCE}; these runs could have shown {:.0}%", smallest * 100.0)
        }
        (Change::Unchanged, None) => NO_DIFFERENCE.into(),
        _ => format!("{:+.0}%", (after.value / before.value - 1.0) * 100.0),
    };
    Line {
        before_interval,
        after_interval,
        smallest_change,
        ..Line::new(subject, change, words, note)
    }
}

fn success_line(
    failing @ [before, after]: [Interval; 2],
    sides: &Sides<'_>,
    warnings: &mut Vec<String>,
) -> Line {
    // Failures that come in some repeats only widen the interval until it hides them.
    let [earlier, later] = sides.each_ref().map(|results| {
        Vec::from_iter(results.iter().filter_map(|result| failure_share(&[result])))
    });
    let worse = later
        .iter()
        .filter(|run| earlier.iter().all(|old| judge([*old, **run]) == Change::Regressed))
        .count();
    let change = if worse >= 2 { Change::Regressed } else { judge(failing) };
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
    // Rounded down, so that a run with a failure never reads as 100%.
    let words =
        [before, after].map(|share| format!("{}%", (share.value * 1e4 + 1e-6).floor() / 100.0));
    Line {
        before_interval: Some(before),
        after_interval: Some(after),
        ..Line::new(Subject::SuccessRate, change, words, note)
    }
}

fn millis(Interval { value, low, high }: Interval) -> String {
    let digits = [100.0, 10.0, 1.0].iter().filter(|bound| value < **bound).count();
    format!("{value:.digits$} ms ({low:.digits$} to {high:.digits$})")
}
