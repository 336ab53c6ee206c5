//! Compares one case's run with the fault-free runs, and names what went wrong.
//!
//! A service that answers a fault with a clean error has no bug, so no rule rests on a failure alone.

mod availability;
mod comparison;
mod redelivery;
mod repeats;
mod verdict;
mod writes;

use brownout_policy::findings::FindingKind;
use brownout_policy::scenario::Scenario;
use comparison::Comparison;
pub(crate) use verdict::{CaseVerdict, Observation, Recovery};

use crate::baseline::Baseline;
use crate::trace::Trace;

pub(crate) fn judge(
    scenario: &Scenario,
    baseline: &Baseline,
    trace: &Trace,
    recovery: Recovery,
) -> CaseVerdict {
    judge_comparison(Comparison::new(scenario, baseline, trace), recovery)
}

/// Judges one fault of a run that had several. `scenario` has only that fault, which hit the call at `hit`.
pub(crate) fn judge_hit(
    scenario: &Scenario,
    baseline: &Baseline,
    trace: &Trace,
    hit: usize,
) -> CaseVerdict {
    judge_comparison(
        Comparison { scenario, baseline, trace, hits: vec![hit] },
        Recovery::NotChecked,
    )
}

fn judge_comparison(comparison: Comparison<'_>, recovery: Recovery) -> CaseVerdict {
    let Comparison { scenario, trace, .. } = comparison;
    let mut verdict = CaseVerdict {
        first_hit: comparison.hits.last().copied(),
        was_retried: comparison
            .hits
            .last()
            .is_some_and(|hit| repeats::attempts(&comparison, *hit) > 1),
        has_stopped_waiting: comparison.has_stopped_waiting(),
        has_aborted_cleanly: comparison.has_aborted_cleanly(),
        was_unwell_before: comparison.was_unwell_before(),
        seems_unwell: availability::seems_unwell(&comparison),
        has_shown_recovery: recovery == Recovery::Recovered
            || availability::has_shown_recovery(&comparison),
        ..CaseVerdict::default()
    };
    verdict.observations.extend(availability::crash(&comparison));
    let has_crashed = verdict.has(FindingKind::Crash);
    if !has_crashed {
        verdict.observations.extend(availability::no_recovery(&comparison, recovery));
        verdict.observations.extend(availability::long_wait(&comparison));
    }
    if trace.missed > 0 {
        verdict.undetermined = Some(
            "some calls came too fast, or were too many, to be compared. Use fewer tests".into(),
        );
        return verdict;
    }
    for &hit in &comparison.hits {
        let is_acknowledgement = comparison.call(hit).operation().is_acknowledgement();
        let double_write =
            if is_acknowledgement { redelivery::double_write } else { repeats::double_write };
        match double_write(&comparison, hit) {
            Ok(observation) => verdict.add(observation),
            Err(why) => verdict.undetermined = Some(why),
        }
        verdict.add(repeats::retry_storm(&comparison, hit).filter(|_| !is_acknowledgement));
    }
    // These compare what one failure left undone. A crash, or a second fault, explains that by itself.
    if let ([hit], [_], false) = (&comparison.hits[..], &scenario.faults[..], has_crashed) {
        verdict.add(writes::lost_write(&comparison, *hit));
        verdict.add(writes::partial_write(&comparison, *hit));
        verdict.add(writes::hard_dependency(&comparison, *hit));
    }
    verdict
}

#[cfg(test)]
mod tests;
