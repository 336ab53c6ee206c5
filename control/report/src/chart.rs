//! Draws a run's timeline in a few lines of text.

use brownout_model::{RunResult, TimelinePoint};

use crate::words::{format_duration, format_latency};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Each row has a label, one character for each step of the timeline, and a note.
pub(crate) fn sparkline_rows(result: &RunResult) -> Vec<[String; 3]> {
    let points = &result.timeline.points;
    if points.iter().all(|point| point.counts.requests == 0) {
        return Vec::new();
    }
    let mut rows = Vec::from_iter(p99_row(result));
    rows.push(["failures".into(), points.iter().map(failure_bar).collect(), String::new()]);
    rows.extend(faults_row(result));
    rows.push(time_axis(result));
    rows
}

fn p99_row(result: &RunResult) -> Option<[String; 3]> {
    let points = &result.timeline.points;
    let peak = points.iter().filter_map(|point| point.p99_ms).reduce(f64::max)?;
    // The scale reaches the objective's limit, so that noise far below it does not look alarming.
    let limit = result.objective.as_ref().and_then(|objective| objective.p99_ms);
    let scale = peak.max(limit.unwrap_or(0.001));
    let bars =
        points.iter().map(|point| point.p99_ms.map_or(' ', |p99| bar_character(p99 / scale)));
    Some(["p99".into(), bars.collect(), format!("peak {}", format_latency(Some(peak)))])
}

/// Marks when faults were live, when the objective was breached, and when the service recovered.
fn faults_row(result: &RunResult) -> Option<[String; 3]> {
    let live_spans: Vec<_> =
        result.faults.iter().filter_map(|fault| fault.started_ms.zip(fault.ended_ms)).collect();
    let breach_ms = result.breach.as_ref().map(|breach| breach.at_ms.saturating_sub(1));
    if live_spans.is_empty() && breach_ms.is_none() {
        return None;
    }
    let last_end = live_spans.iter().map(|(_, ended)| *ended).max();
    let recovered_ms = last_end.zip(result.time_to_recover_ms).map(|(ended, after)| ended + after);
    let step_ms = result.timeline.step_ms.max(1);
    let mut marks = String::new();
    for index in 0..result.timeline.points.len() as u64 {
        let step = index * step_ms..(index + 1) * step_ms;
        let is_in_step = |moment: Option<u64>| moment.is_some_and(|moment| step.contains(&moment));
        let overlaps_step = |&(started, ended): &(u64, u64)| {
            started < step.end && step.start < ended.max(started + 1)
        };
        marks.push(if is_in_step(breach_ms) {
            'B'
        } else if is_in_step(recovered_ms) {
            'R'
        } else if live_spans.iter().any(overlaps_step) {
            '━'
        } else {
            ' '
        });
    }
    let mut legend = Vec::new();
    for (mark, meaning) in [('B', "B breach"), ('R', "R recovered")] {
        if marks.contains(mark) {
            legend.push(meaning);
        }
    }
    Some(["faults".into(), marks, legend.join(", ")])
}

fn time_axis(result: &RunResult) -> [String; 3] {
    let end = format!(" {}", format_duration(result.duration_ms));
    let width = result.timeline.points.len().saturating_sub(1);
    [format!("at {}", result.timeline.measure.name()), format!("0{end:>width$}"), String::new()]
}

fn failure_bar(point: &TimelinePoint) -> char {
    match (point.counts.failures, point.counts.requests) {
        (0, 0) => ' ',
        (0, _) => '·',
        (failures, requests) => bar_character(failures as f64 / requests.max(failures) as f64),
    }
}

fn bar_character(share: f64) -> char {
    BARS[((share * 7.0).round() as usize).min(7)]
}
