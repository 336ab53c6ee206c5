//! Gathers every reason for which a run may fail or be inconclusive. `Evidence` then ranks them.

use brownout_findings::RetrySummary;
use brownout_model::{CommandExit, FaultResult, Finding, ScorecardItem};
use brownout_policy::measure::{Evidence, Measure, Verdict};

use super::finished_run::FinishedRun;
use super::{findings, inconclusive, scorecard};
use crate::run::conditions::AbortReason;
use crate::run::sample::OtherRuns;

pub(super) fn gather_evidence(
    run: &FinishedRun,
    faults: &[FaultResult],
    findings: &[Finding],
    retries: Option<&RetrySummary>,
) -> Evidence {
    let mut evidence = Evidence {
        finding: findings.iter().find(|finding| finding.fails_run).map(findings::describe),
        broken_invariant: run.conditions.broken_invariant(),
        failed_command: run.command_exit.as_ref().and_then(failed_command),
        failed_check: run.checks.describe_first(Verdict::Fail),
        load_not_served: inconclusive::load_not_served(run),
        unproven_objective: inconclusive::unproven_objective(run),
        undetermined_finding: retries
            .and_then(|retries| findings::undetermined(run, findings, retries)),
        unjudged: run
            .conditions
            .unknown_invariant()
            .or(run.checks.describe_first(Verdict::Inconclusive)),
        ..Evidence::default()
    };
    // One of several agents may see no traffic, so the platform checks the hits of all together.
    if !run.is_fleet_part {
        evidence.idle_fault = inconclusive::unstarted_fault(faults)
            .or_else(|| inconclusive::fault_without_hits(faults, &run.totals.proxies()));
    }
    match &run.capacity_search {
        Some(search) => search.add_to_evidence(&mut evidence),
        None => evidence.load_behind = run.totals.load.as_ref().and_then(inconclusive::load_behind),
    }
    let stopped_before_faults = !faults.is_empty() && run.timeline.first_start().is_none();
    if stopped_before_faults {
        evidence.stopped_before_faults =
            reason_for_no_faults(run).map(|why| format!("nothing was injected, because {why}"));
    } else {
        add_abort(run, &mut evidence);
    }
    if run.scenario.findings_settings.is_differential {
        add_judgement(run, &mut evidence);
    }
    add_recovery_target(run, &mut evidence);
    add_objective(run, stopped_before_faults, &mut evidence);
    allow_for_other_runs(run, &mut evidence);
    evidence
}

/// Under a fault, a command that fails is no finding, because a clean error is often right.
fn add_judgement(run: &FinishedRun, evidence: &mut Evidence) {
    let has_started = !matches!(run.command_exit, Some(CommandExit::NotStarted(_)));
    if has_started && !run.scenario.faults.is_empty() {
        evidence.failed_command = None;
    }
    evidence.undetermined_finding = match &run.judgement {
        Some(judgement) => judgement.undetermined.clone(),
        None => Some("the run was not compared with a fault-free run".into()),
    };
}

fn reason_for_no_faults(run: &FinishedRun) -> Option<String> {
    match run.conditions.abort_reason() {
        Some(AbortReason::CameTrue(why) | AbortReason::Unreadable(why)) => Some(why),
        None => run.checks.blocking_failure.clone().or_else(|| run.fleet_breach.clone()),
    }
}

fn add_abort(run: &FinishedRun, evidence: &mut Evidence) {
    evidence.abort = run.fleet_breach.clone();
    match run.conditions.abort_reason() {
        Some(AbortReason::CameTrue(why)) => evidence.abort = Some(why),
        Some(AbortReason::Unreadable(why)) => {
            evidence.unjudged = Some(format!("the faults were ended, because {why}"));
        }
        None => {}
    }
}

fn add_recovery_target(run: &FinishedRun, evidence: &mut Evidence) {
    if run.scenario.recovery_target.is_none() || run.timeline.recovery_start().is_none() {
        return;
    }
    let ScorecardItem { met, why } = scorecard::recovered_in_time(run);
    match met {
        Some(true) => {}
        Some(false) => evidence.missed_recovery_target = Some(why),
        None => _ = evidence.unjudged.get_or_insert(why),
    }
}

fn add_objective(run: &FinishedRun, stopped_before_faults: bool, evidence: &mut Evidence) {
    let (Some(monitor), Some(objective)) = (&run.objective, &run.scenario.objective) else {
        return;
    };
    if let Some(breach) = &monitor.breach {
        let source = &monitor.sources[breach.source_index];
        let what = source.describe_breach(breach.counts, objective.window, objective);
        if stopped_before_faults {
            evidence.stopped_before_faults = Some(format!(
                "the objective was breached before any fault, so nothing was injected: {what}"
            ));
        } else {
            evidence.breach = Some(what);
        }
    }
    if evidence.unproven_objective.is_none() {
        evidence.unproven_objective = monitor.unrecovered_outage.clone();
    }
    if let Some(why) = &monitor.thin_traffic_abort {
        evidence.unproven_objective = Some(why.clone());
        // The abort may have left a fault without hits, but the abort is the reason to report.
        evidence.idle_fault = None;
    }
}

/// A service or a command may call any proxy, so its failure may be the doing of another run.
fn allow_for_other_runs(run: &FinishedRun, evidence: &mut Evidence) {
    if run.containment.other_runs != OtherRuns::OnAnyone {
        return;
    }
    let is_judged_at_service =
        run.containment.has_load_at_service && run.scenario.main_measure() == Measure::Load;
    let at_service = [&mut evidence.breach, &mut evidence.missed_recovery_target]
        .into_iter()
        .filter(|_| is_judged_at_service);
    let anywhere = [&mut evidence.failed_check, &mut evidence.failed_command];
    let failures = Vec::from_iter(at_service.chain(anywhere).filter_map(Option::take));
    if let Some(failure) = failures.first() {
        evidence.unproven_objective = Some(format!(
            "{failure}, but another run's faults hit meanwhile and may be why; run it again alone"
        ));
    }
}

fn failed_command(exit: &CommandExit) -> Option<String> {
    match exit {
        CommandExit::Code(0) => None,
        CommandExit::Code(code) => Some(format!("the command exited with code {code}")),
        CommandExit::Signal(signal) => Some(format!("the command was killed by signal {signal}")),
        CommandExit::NotStarted(why) => Some(format!("the command could not be started: {why}")),
    }
}
