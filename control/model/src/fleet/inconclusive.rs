//! The reasons for which a run on several agents cannot pass although every part did. One agent
//! may see little traffic, so these are checked only for all agents together.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{
    Measure, ObjectiveCoverage, TickMeasurement, TooFewHits, explain_only_refusals,
};
use brownout_policy::scenario::{Scenario, Subject};

use super::totals::FleetTotals;
use crate::{ConditionResult, ConditionState, RunResult, SecondFigures};

const ON_ALL_AGENTS: &str = "on all agents";

/// Says why the traffic did not test the faults or the objective.
pub(super) fn untested_reason(
    totals: &FleetTotals<'_>,
    result: &RunResult,
    scenario: &Scenario,
) -> Option<String> {
    if let Some(idle) =
        result.faults.iter().find(|fault| fault.started_ms.is_some() && fault.hits == 0)
    {
        return Some(format!("{} on `{}` hit nothing on any agent", idle.kind, idle.proxy));
    }
    let objective = scenario.objective.as_ref()?;
    if let Some(reason) = too_few_requests(totals, scenario) {
        return Some(reason);
    }
    if let Some(coverage) = fault_coverage(totals, result, scenario)
        && let Some(reason) = coverage.doubt(ON_ALL_AGENTS)
    {
        return Some(reason);
    }
    let total = totals.total(totals.measure, None);
    if let Some(reason) = explain_only_refusals(&total, objective, total_hits(result)) {
        return Some(reason);
    }
    too_few_hits(totals, result, scenario)?.doubt(scenario.judges_harm_otherwise(false))
}

/// An invariant on a figure that held on every agent becomes unknown if no request supports it.
/// Returns a description of the first such invariant.
pub(super) fn mark_unproven_invariants(
    totals: &FleetTotals<'_>,
    results: &mut [ConditionResult],
    scenario: &Scenario,
) -> Option<String> {
    let mut first = None;
    for (condition, judged) in scenario.invariants.iter().zip(results) {
        let Subject::Figure(test) = &condition.subject else { continue };
        let total = totals.total(test.measure.unwrap_or(totals.measure), test.proxy.as_deref());
        let has_served = total.has_served(&scenario.successes());
        if judged.state == ConditionState::Held
            && let Some(why) = test.lacks_evidence(&total, has_served)
        {
            judged.state = ConditionState::Unknown;
            judged.value = None;
            judged.note = Some(why.into());
            first.get_or_insert(format!("invariant `{condition}` could not be judged: {why}"));
        }
    }
    first
}

pub(super) fn too_few_hits(
    totals: &FleetTotals<'_>,
    result: &RunResult,
    scenario: &Scenario,
) -> Option<TooFewHits> {
    // Each second adds up all proxies, whereas the objective is judged for each proxy by itself.
    let has_one_source = totals.after_baseline.len() == 1;
    if !has_one_source || totals.measure == Measure::Upstream || totals.breach.is_some() {
        return None;
    }
    fault_coverage(totals, result, scenario)?.too_few_hits(ON_ALL_AGENTS)
}

fn fault_coverage(
    totals: &FleetTotals<'_>,
    result: &RunResult,
    scenario: &Scenario,
) -> Option<ObjectiveCoverage> {
    // Each second counts every open TCP connection again, so those seconds cannot be added up.
    if totals.after_baseline.keys().any(|source| totals.tcp_proxies.contains(source)) {
        return None;
    }
    let baseline_end = Moment::ZERO + scenario.baseline(false);
    let mut coverage =
        ObjectiveCoverage::new(scenario.objective.as_ref()?.thresholds(true), baseline_end);
    // The parts report their hits only when they end, so all hits are put into the first faulted second.
    let mut hits = total_hits(result);
    for SecondFigures { at_ms, figures, .. } in totals.seconds {
        let window_end = Moment::ZERO + Duration::from_millis(*at_ms);
        let have_faults_begun = totals.had_faults_begun(*at_ms);
        coverage.push(&TickMeasurement {
            window_end,
            counts: figures.counts(),
            open_connections: 0,
            hits: if have_faults_begun { std::mem::take(&mut hits) } else { 0 },
            is_after_baseline: window_end > baseline_end,
            have_faults_begun,
        });
    }
    Some(coverage)
}

/// Each faulted source needs enough traffic. In a run without faults, one busy source is enough.
fn too_few_requests(totals: &FleetTotals<'_>, scenario: &Scenario) -> Option<String> {
    let objective = scenario.objective.as_ref()?;
    let mut shortfalls = Vec::new();
    for (source, counts) in totals.after_baseline {
        let requests = counts.requests + totals.open_connections(source);
        let needed = objective.thresholds(!totals.tcp_proxies.contains(source)).min_requests;
        if requests < needed {
            shortfalls.push((requests, needed));
        }
    }
    if scenario.faults.is_empty() && shortfalls.len() < totals.after_baseline.len() {
        return None;
    }
    let (requests, needed) = shortfalls.first()?;
    Some(format!(
        "only {requests} requests were measured on all agents after the baseline, and min_requests is {needed}"
    ))
}

fn total_hits(result: &RunResult) -> u64 {
    result.faults.iter().fold(0, |sum, fault| fault.hits.saturating_add(sum))
}
