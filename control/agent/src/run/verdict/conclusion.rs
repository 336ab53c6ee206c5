//! Decides a finished run's status, and assembles its result.

use brownout_findings::RetrySummary;
use brownout_model::{Breach, FaultResult, Finding, RunResult, Scorecard, Status, Units};
use brownout_policy::budget::started_minutes;
use brownout_policy::measure::{Evidence, Verdict};
use brownout_policy::scenario::warnings;

use super::finished_run::FinishedRun;
use super::{evidence, findings, inconclusive, scorecard};
use crate::run::interruption::Interruption;
use crate::run::time::millis;

pub(crate) struct RunConclusion {
    pub status: Status,
    /// Why the run did not pass.
    pub reason: Option<String>,
    pub result: RunResult,
    pub units: Units,
}

/// `analysis` is what the findings detector returned, if the run used it.
pub(in crate::run) fn conclude(
    mut run: FinishedRun,
    analysis: Option<(Vec<Finding>, RetrySummary)>,
) -> RunConclusion {
    let faults = run.timeline.results();
    let (findings, retries) = match (analysis, &run.judgement) {
        (Some((detected, retries)), _) => {
            (findings::complete_findings(&run, detected), Some(retries))
        }
        (None, Some(judgement)) => {
            (findings::complete_findings(&run, judgement.findings.clone()), None)
        }
        (None, None) => (Vec::new(), None),
    };
    // A service that served nothing was not seen to recover, however well it met the bounds.
    let served_nothing = inconclusive::load_not_served(&run).is_some()
        || inconclusive::all_requests_refused(&run).is_some();
    if served_nothing && let Some(objective) = &mut run.objective {
        objective.recovered_after = None;
    }
    let evidence = evidence::gather_evidence(&run, &faults, &findings, retries.as_ref());
    let (verdict, status, reason) = decide_status(evidence, run.interruption.as_ref());
    let scorecard = scorecard::build_scorecard(&run, &faults, &findings, retries.as_ref());
    let spent = started_minutes(run.duration);
    let reserved = run.scenario.longest_minutes(run.with_command).max(spent);
    let result = build_result(run, verdict, faults, findings, scorecard);
    RunConclusion { status, reason, result, units: Units { reserved, spent } }
}

fn decide_status(
    evidence: Evidence,
    interruption: Option<&Interruption>,
) -> (Verdict, Status, Option<String>) {
    let had_failed = evidence.breach.is_some()
        || evidence.abort.is_some()
        || evidence.finding.is_some()
        || evidence.failed_check.is_some();
    let (verdict, reason) = evidence.verdict();
    let Some(interruption) = interruption else { return (verdict, verdict.into(), reason) };
    // A failure that was seen before the interruption still counts. Half a run shows nothing else.
    let verdict = if had_failed { verdict } else { Verdict::Inconclusive };
    (verdict, interruption.status(), Some(interruption.to_string()))
}

fn build_result(
    run: FinishedRun,
    verdict: Verdict,
    faults: Vec<FaultResult>,
    findings: Vec<Finding>,
    scorecard: Option<Scorecard>,
) -> RunResult {
    let knee = run.capacity_search.as_ref().map(|search| search.knee().clone());
    let mut load = run.totals.load_result();
    if let (Some(load), Some(knee)) = (&mut load, &knee) {
        load.rate = knee.points.iter().map(|trial| trial.rate).fold(load.rate, f64::max);
    }
    // A capacity search overloads the service on purpose, so its overall latency means nothing.
    let baseline_seconds = knee.is_none().then(|| run.baseline.as_secs_f64().ceil() as usize);
    let latency = baseline_seconds.and_then(|seconds| run.totals.latency.estimate(seconds));
    let objective = run.objective.as_ref();
    let time_to_breach =
        objective.and_then(|objective| objective.breach.as_ref()?.after_first_fault);
    RunResult {
        verdict,
        faults,
        findings,
        scorecard,
        latency,
        knee,
        time_to_breach_ms: time_to_breach.map(millis),
        time_to_recover_ms: objective.and_then(|objective| objective.recovered_after).map(millis),
        breach: first_breach(&run),
        objective: run.scenario.objective.as_ref().map(Into::into),
        objective_untested: inconclusive::too_few_hits(&run).map(|too_few| too_few.why),
        recovery_target_ms: run.scenario.recovery_target.map(millis),
        checks: run.checks.results(),
        invariants: run.conditions.invariant_results(),
        abort_if: run.conditions.abort_results(),
        measured: run.totals.measured(),
        steps: run.totals.step_results(baseline_seconds),
        version_without_addresses: Some(run.scenario.version_without_addresses()),
        proxies: run.totals.proxies(),
        timeline: run.totals.series.timeline(),
        load,
        warnings: warnings(&run.scenario, run.with_command),
        hypothesis: run.scenario.hypothesis.clone(),
        targets: run.targets,
        command: run.command_exit,
        seed: run.seed,
        driver: run.driver.into(),
        baseline_ms: millis(run.baseline),
        duration_ms: millis(run.duration),
        tokens: run.tokens,
        exploration: run.judgement.and_then(|judgement| judgement.exploration),
    }
}

fn first_breach(run: &FinishedRun) -> Option<Breach> {
    let objective = run.objective.as_ref()?;
    let breach = objective.breach.as_ref()?;
    Some(Breach {
        at_ms: millis(breach.at.since(run.run_start)),
        proxy: objective.sources[breach.source_index].source.proxy_name(),
        step: objective.sources[breach.source_index].source.step_name(),
        window: breach.counts,
    })
}
