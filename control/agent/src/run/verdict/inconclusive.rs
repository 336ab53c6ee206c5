//! The reasons for which a run cannot pass although nothing was seen to go wrong.

use std::collections::BTreeMap;

use brownout_model::{EndedBy, FaultResult, LoadResult, ProxyResult};
use brownout_policy::fault::Fault;
use brownout_policy::measure::{LoadOutcome, Measure, TooFewHits, explain_only_refusals};

use super::finished_run::FinishedRun;
use crate::run::objective::{MonitoredSource, ObjectiveMonitor};
use crate::run::totals::RunTotals;

pub(super) fn load_not_served(run: &FinishedRun) -> Option<String> {
    let outcome = LoadOutcome {
        judged: &run.totals.load_after_baseline,
        whole: &run.totals.total(Measure::Load)?,
        upstream: run.totals.total(Measure::Upstream).unwrap_or_default().counts,
        objective: run.scenario.objective.as_ref(),
        fault_hits: run.timeline.hits(None),
    };
    let reason = outcome.unserved().or_else(|| step_not_served(run))?;
    match run.totals.load.as_ref().and_then(|load| load.trouble.as_ref()) {
        Some(trouble) => Some(format!("{reason}; the first trouble was that {trouble}")),
        None => Some(reason),
    }
}

/// The steps after it were never tried, whatever the cause.
fn step_not_served(run: &FinishedRun) -> Option<String> {
    run.totals.load.as_ref().filter(|load| load.is_journey && load.due > 0)?;
    Some(format!("no journey got through the step `{}`", run.totals.unserved_step()?))
}

/// Says why the traffic did not test the objective.
pub(super) fn unproven_objective(run: &FinishedRun) -> Option<String> {
    // One of several agents may see little traffic, so the platform checks all of them together.
    if run.is_fleet_part {
        return None;
    }
    let objective = run.objective.as_ref()?;
    if objective.measure != Measure::Load
        && !run.scenario.judges_harm_otherwise(run.with_command)
        && let Some(fault) = run.scenario.faults.iter().find(|fault| fault.is_hidden_from_proxy())
    {
        return Some(format!(
            "{} acts before the proxy sees a request, so an objective there cannot judge it; set measure = \"load\", or run a client with `-- CMD`",
            fault.effect.kind().name()
        ));
    }
    if let Some(reason) = too_few_requests(run, objective) {
        return Some(reason);
    }
    for monitored in &objective.sources {
        if let Some(reason) = monitored.coverage.doubt(&monitored.source.description()) {
            return Some(reason);
        }
    }
    if let Some(reason) = all_requests_refused(run) {
        return Some(reason);
    }
    too_few_hits(run)?.doubt(run.scenario.judges_harm_otherwise(run.with_command))
}

pub(super) fn all_requests_refused(run: &FinishedRun) -> Option<String> {
    let objective = run.scenario.objective.as_ref()?;
    explain_only_refusals(&run.totals.total(objective.measure)?, objective, run.timeline.hits(None))
}

/// Returns `None` if the faults hit often enough that they could have breached the objective at
/// some source.
pub(super) fn too_few_hits(run: &FinishedRun) -> Option<TooFewHits> {
    let objective = run.objective.as_ref()?;
    // The upstream never sees an injected failure, so the number of hits bounds nothing there.
    if objective.breach.is_some() || run.is_fleet_part || objective.measure == Measure::Upstream {
        return None;
    }
    for fault in &run.scenario.faults {
        if !harms_one_request_per_hit(fault, objective.measure, &run.totals) {
            return None;
        }
    }
    let mut shortfalls = Vec::new();
    for monitored in &objective.sources {
        shortfalls.push(monitored.coverage.too_few_hits(&monitored.source.description())?);
    }
    shortfalls.into_iter().max_by_key(|shortfall| shortfall.did_harm)
}

/// A fault that acts on whole connections may harm any number of the load's requests with one hit.
fn harms_one_request_per_hit(fault: &Fault, measure: Measure, totals: &RunTotals) -> bool {
    if fault.effect.kind().hits_whole_proxy() {
        return false;
    }
    let is_faulted = |name: String| name.eq_ignore_ascii_case(&fault.proxy);
    let proxy_counts_requests = totals
        .sources(Measure::Proxy)
        .any(|source| source.has_requests && source.proxy_name().is_some_and(is_faulted));
    proxy_counts_requests || fault.count.is_some() || measure == Measure::Proxy
}

/// Each faulted proxy needs enough traffic. In a run without faults, one busy proxy is enough.
fn too_few_requests(run: &FinishedRun, objective: &ObjectiveMonitor) -> Option<String> {
    let is_short = |monitored: &MonitoredSource| {
        // We do not control how much a command sends, so one request is enough.
        let needed = if run.with_command { 1 } else { monitored.thresholds.min_requests };
        monitored.measured_after_baseline() < needed
    };
    if run.scenario.faults.is_empty() && !objective.sources.iter().all(is_short) {
        return None;
    }
    let short = objective.sources.iter().find(|monitored| is_short(monitored))?;
    let place = short.source.description();
    if run.with_command {
        return Some(format!(
            "no request was measured {place} while the command ran, so the objective was not tested"
        ));
    }
    Some(format!(
        "only {} requests were measured {place} after the baseline, and min_requests is {}",
        short.measured_after_baseline(),
        short.thresholds.min_requests
    ))
}

/// Describes a fault that the run ended too early for. One that a breach or a person cancelled
/// does not count.
pub(in crate::run) fn unstarted_fault(faults: &[FaultResult]) -> Option<String> {
    let index = faults
        .iter()
        .position(|fault| fault.started_ms.is_none() && fault.ended_by == Some(EndedBy::RunEnd))?;
    let FaultResult { kind, proxy, .. } = &faults[index];
    Some(format!(
        "fault {} ({kind} on `{proxy}`) never started, since the run ended before its `at`",
        index + 1
    ))
}

pub(super) fn fault_without_hits(
    faults: &[FaultResult],
    proxies: &BTreeMap<String, ProxyResult>,
) -> Option<String> {
    let idle = faults.iter().find(|fault| fault.started_ms.is_some() && fault.hits == 0)?;
    let why = match proxies.iter().find(|(name, _)| name.eq_ignore_ascii_case(&idle.proxy)) {
        Some((_, ProxyResult { trouble: Some(trouble), .. })) => trouble,
        Some((_, result)) if result.proxy.requests > 0 => {
            "traffic passed, so check the fault's `match`, `share` and timing"
        }
        _ => "no traffic passed, so check that the caller goes through the proxy",
    };
    Some(format!("{} on `{}` hit nothing: {why}", idle.kind, idle.proxy))
}

/// The load is behind if more than 1 % of it was late or unsent.
pub(super) fn load_behind(load: &LoadResult) -> Option<String> {
    let LoadResult { due, late, unsent, trouble, .. } = load;
    if (late + unsent) * 100 <= *due {
        return None;
    }
    let why = match trouble {
        Some(trouble) => format!("; the first trouble was that {trouble}"),
        None => String::new(),
    };
    Some(format!(
        "the load fell behind its timetable: of {due} requests, {unsent} were not sent and {late} were late{why}"
    ))
}
