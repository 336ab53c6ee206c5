//! The results that are compared, and the figures in them.

use brownout_policy::measure::Measure;

use crate::{Figures, RunResult};

/// The results before the change, and those after it. Neither list is empty.
pub(super) type ResultsBySide<'a> = [Vec<&'a RunResult>; 2];

/// The figures from the place where the run's objective is measured.
pub(super) fn main_figures(result: &RunResult) -> Option<&Figures> {
    figures_at(result, result.timeline.measure)
}

pub(super) fn figures_at(result: &RunResult, measure: Measure) -> Option<&Figures> {
    match measure {
        Measure::Load => result.measured.load.as_ref(),
        Measure::Proxy => result.measured.proxy.as_ref(),
        Measure::Upstream => result.measured.upstream.as_ref(),
    }
}
