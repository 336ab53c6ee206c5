//! Completes the detector's findings with what only the run knows, and applies `fail_on` to them.

use brownout_findings::RetrySummary;
use brownout_model::{Finding, Sureness};
use brownout_policy::findings::FindingKind;
use brownout_policy::show_duration;

use super::finished_run::FinishedRun;
use crate::run::time::millis;

/// Adds the finding for a service that did not recover. Marks the findings that fail the run, and
/// puts them first.
pub(super) fn complete_findings(run: &FinishedRun, mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.extend(no_recovery(run));
    let fail_on = &run.scenario.findings_settings.fail_on;
    for finding in &mut findings {
        finding.fails_run = finding.sureness == Sureness::Sure && fail_on.contains(&finding.kind);
    }
    findings.sort_by_key(|finding| !finding.fails_run);
    findings
}

/// A run cannot pass while it is unknown whether it has a bug of a kind that it is to fail on.
pub(super) fn undetermined(
    run: &FinishedRun,
    findings: &[Finding],
    retries: &RetrySummary,
) -> Option<String> {
    run.scenario.findings_settings.fail_on.iter().find_map(|kind| {
        if *kind == FindingKind::NoRecovery && run.scenario.objective.is_none() {
            return Some(
                "`no_recovery` cannot be told without an objective. Add `[objective]`".into(),
            );
        }
        let likely = || {
            let finding = findings.iter().find(|found| found.kind == *kind && !found.fails_run)?;
            Some(format!("a likely {}. Run it with more requests, to be sure", describe(finding)))
        };
        retries.undetermined(*kind).map(String::from).or_else(likely)
    })
}

pub(super) fn describe(finding: &Finding) -> String {
    format!("{} on {}: {}", finding.kind.name(), finding.place(), finding.summary)
}

fn no_recovery(run: &FinishedRun) -> Option<Finding> {
    let objective = run.scenario.objective.as_ref()?;
    let monitor = run.objective.as_ref()?;
    let breach = monitor.unrecovered_breach.as_ref()?;
    let faults_ended = run.timeline.recovery_start()?;
    let monitored = &monitor.sources[breach.source_index];
    let proxy = match monitored.source.proxy_name() {
        Some(name) => name,
        // The load has no proxy, so the finding goes to the first proxy on which a fault hit.
        None => run.timeline.results().into_iter().find(|fault| fault.hits > 0)?.proxy,
    };
    Some(Finding {
        first_ms: millis(faults_ended.since(run.run_start)),
        last_ms: millis(breach.at.since(run.run_start)),
        summary: format!(
            "the objective still failed {} after the last fault ended: {}",
            show_duration(run.scenario.recovery),
            monitored.describe_breach(breach.counts, monitor.final_window, objective)
        ),
        basis: "it held until the first fault".into(),
        ..Finding::new(FindingKind::NoRecovery, &proxy, None, Sureness::Sure)
    })
}
