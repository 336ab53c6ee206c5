//! A run's timeline in a few lines of text.

use brownout_model::{Point, RunResult};

use crate::words::{latency, span};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Rows of a label, one character for each step, and a note.
pub(crate) fn rows(result: &RunResult) -> Vec<[String; 3]> {
    let (points, step_ms) = (&result.timeline.points, result.timeline.step_ms.max(1));
    if points.iter().all(|point| point.counts.requests == 0) {
        return Vec::new();
    }
    let mut rows = Vec::new();
    if let Some(highest) = points.iter().filter_map(|point| point.p99_ms).reduce(f64::max) {
        // Against the objective's limit, so that noise far below it does not look like trouble.
        let full = highest
            .max(result.objective.as_ref().and_then(|objective| objective.p99_ms).unwrap_or(0.001));
        let bars =
            points.iter().map(|point| point.p99_ms.map_or(' ', |p99| bar(p99 / full))).collect();
        rows.push(["p99".into(), bars, format!("peak {}", latency(Some(highest)))]);
    }
    rows.push(["failures".into(), points.iter().map(failure_bar).collect(), String::new()]);

    let steps = || (0..points.len() as u64).map(|index| index * step_ms..(index + 1) * step_ms);
    let lives: Vec<_> =
        result.faults.iter().filter_map(|fault| fault.started_ms.zip(fault.ended_ms)).collect();
    let breach_ms = result.breach.as_ref().map(|breach| breach.at_ms.saturating_sub(1));
    if !lives.is_empty() || breach_ms.is_some() {
        let last_end = lives.iter().map(|(_, ended)| *ended).max();
        let recovered_ms =
            last_end.zip(result.time_to_recover_ms).map(|(ended, after)| ended + after);
        let mark = |step: std::ops::Range<u64>| {
            let is_at = |moment: Option<u64>| moment.is_some_and(|moment| step.contains(&moment));
            match lives.iter().any(|(started, ended)| {
                *started < step.end && step.start < (*ended).max(started + 1)
            }) {
                _ if is_at(breach_ms) => 'B',
                _ if is_at(recovered_ms) => 'R',
                true => '━',
                false => ' ',
            }
        };
        let marks: String = steps().map(mark).collect();
        let legend = [('B', "B breach"), ('R', "R recovered")]
            .into_iter()
            .filter(|(mark, _)| marks.contains(*mark));
        let legend = legend.map(|(_, words)| words).collect::<Vec<_>>().join(", ");
        rows.push(["faults".into(), marks, legend]);
    }
    let (end, width) = (span(result.duration_ms), points.len().saturating_sub(1));
    rows.push([
        format!("at {}", result.timeline.measure.name()),
        format!("0{:>width$}", format!(" {end}")),
        String::new(),
    ]);
    rows
}

fn failure_bar(point: &Point) -> char {
    match (point.counts.failures, point.counts.requests) {
        (0, 0) => ' ',
        (0, _) => '·',
        (failures, requests) => bar(failures as f64 / requests.max(failures) as f64),
    }
}

fn bar(share: f64) -> char {
    BARS[((share * 7.0).round() as usize).min(7)]
}
