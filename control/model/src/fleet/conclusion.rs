//! Decides the status of a run on several agents, and assembles its result.

use brownout_policy::measure::{Evidence, Verdict};
use brownout_policy::scenario::Scenario;

use super::inconclusive;
use super::merge::merge_results;
use super::totals::FleetTotals;
use crate::{Run, RunResult, SourceTally, Status, Timeline};

/// `stopping_part` is the part because of which the others were stopped.
pub(super) fn conclude(
    totals: &FleetTotals<'_>,
    parts: &[Run],
    stopping_part: Option<&Run>,
    scenario: &Scenario,
) -> (Status, Option<String>, Option<RunResult>) {
    let mut result = parts.iter().filter_map(|part| part.result.clone()).reduce(merge_results);
    let mut untested_reason = None;
    if let Some(result) = &mut result {
        let unproven_invariant =
            inconclusive::mark_unproven_invariants(totals, &mut result.invariants, scenario);
        untested_reason =
            inconclusive::untested_reason(totals, result, scenario).or(unproven_invariant);
    }
    let evidence = verdict_evidence(totals, parts, stopping_part, scenario);
    let (status, reason) = match (evidence.verdict(), stopping_part) {
        ((Verdict::Pass, _), Some(part)) if part.status != Status::Passed => {
            (part.status, Some(describe_part(part)))
        }
        ((Verdict::Pass, _), _) if untested_reason.is_some() => (Status::Error, untested_reason),
        ((verdict, reason), _) => (verdict.into(), reason),
    };
    if let Some(result) = &mut result {
        result.verdict = match status {
            Status::Passed => Verdict::Pass,
            Status::Failed => Verdict::Fail,
            _ => Verdict::Inconclusive,
        };
        fill_in_totals(result, totals, scenario);
    }
    (status, reason, result)
}

fn verdict_evidence(
    totals: &FleetTotals<'_>,
    parts: &[Run],
    stopping_part: Option<&Run>,
    scenario: &Scenario,
) -> Evidence {
    let failed_part =
        stopping_part.into_iter().chain(parts).find(|part| part.status == Status::Failed);
    let mut evidence = Evidence { abort: failed_part.map(describe_part), ..Evidence::default() };
    if let Some((breach, why)) = totals.breach {
        if scenario.faults.is_empty() || totals.had_faults_begun(breach.at_ms) {
            evidence.breach = Some(why.clone());
        } else {
            evidence.stopped_before_faults =
                Some(format!("the objective was breached before any fault: {why}"));
        }
    }
    evidence
}

fn describe_part(part: &Run) -> String {
    let reason = part.reason.as_deref().unwrap_or(part.status.name());
    format!("agent `{}`: {reason}", part.executor)
}

/// Replaces the fields that cannot be merged from the parts' results.
fn fill_in_totals(result: &mut RunResult, totals: &FleetTotals<'_>, scenario: &Scenario) {
    result.measured = SourceTally::measured(totals.tallies);
    result.proxies = SourceTally::by_proxy(totals.tallies);
    result.timeline = Timeline::from_seconds(totals.seconds, totals.measure);
    result.scorecard = None;
    result.latency = None;
    result.objective = scenario.objective.as_ref().map(Into::into);
    result.objective_untested = match result.breach {
        Some(_) => None,
        None => inconclusive::too_few_hits(totals, result, scenario).map(|too_few| too_few.why),
    };
    result.baseline_ms = scenario.baseline(false).as_millis() as u64;
    if let Some((breach, _)) = totals.breach {
        result.time_to_breach_ms =
            totals.first_fault_ms.and_then(|first| breach.at_ms.checked_sub(first));
        result.breach = Some(breach.clone());
    }
}
