//! Compares each step of a journey, or request of a mix, so that a regression names its endpoint.

use brownout_policy::measure::Measure;

use super::figures;
use super::line::{Change, ComparisonLine, ComparisonSubject};
use super::results::ResultsBySide;
use crate::{Measured, RunResult};

/// Many steps are many chances of a false alarm, so a step's latency has to change by more than the whole's.
const MIN_LATENCY_RATIO: f64 = 1.2;

/// Only the figures that changed get a line.
pub(super) fn lines(sides: &ResultsBySide<'_>) -> Vec<ComparisonLine> {
    let first = sides[0][0];
    let mut lines = Vec::new();
    for step in first.steps.iter().filter(|_| first.knee.is_none() && first.steps.len() > 1) {
        let of_side = |results: &Vec<&RunResult>| {
            results
                .iter()
                .map(|result| as_whole_run(result, &step.name))
                .collect::<Option<Vec<_>>>()
        };
        let [Some(before), Some(after)] = sides.each_ref().map(of_side) else { continue };
        let step_sides = [before.iter().collect(), after.iter().collect()];
        let mut own = figures::lines(&step_sides, &mut Vec::new());
        figures::discount_misleading_latency(&mut own, &step_sides);
        lines.extend(
            own.into_iter()
                .filter(is_clear_change)
                .map(|line| ComparisonLine { step: Some(step.name.clone()), ..line }),
        );
    }
    lines
}

/// The result that the run would have had with only this step.
fn as_whole_run(result: &RunResult, name: &str) -> Option<RunResult> {
    let step = result.steps.iter().find(|step| step.name == name)?;
    let measured = Measured { load: Some(step.figures.clone()), ..Measured::default() };
    let mut whole = RunResult { measured, latency: step.latency.clone(), ..result.clone() };
    whole.timeline.measure = Measure::Load;
    Some(whole)
}

fn is_clear_change(line: &ComparisonLine) -> bool {
    let ratio = line
        .before_interval
        .zip(line.after_interval)
        .map(|(before, after)| after.value / before.value);
    let is_large = ratio.is_none_or(|ratio| ratio.max(1.0 / ratio) >= MIN_LATENCY_RATIO);
    line.change != Change::Unchanged && (is_large || line.subject == ComparisonSubject::SuccessRate)
}
