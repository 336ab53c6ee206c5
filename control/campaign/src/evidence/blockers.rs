//! Finds what keeps the evidence from becoming final. A receipt's outcome is not taken on trust: the
//! runs and samples in the receipt must support it.

use std::time::Duration;

use brownout_policy::show_duration;

use super::contents::EvidenceContents;
use super::format::{EvidenceState, Manifest, PlanRecord, PlannedCase};
use crate::plan::Severity;
use crate::record::{Attempt, Outcome, RunRecord};
use crate::secrets::redact;

pub(super) fn find_blockers(manifest: &Manifest, contents: &EvidenceContents) -> Vec<String> {
    let plan = &contents.plan;
    let mut blockers = Vec::new();
    if manifest.candidate.is_dirty() {
        blockers.push("the candidate has changes that are not committed".into());
    }
    for receipt in &contents.receipts {
        if receipt.candidate != manifest.candidate {
            blockers.push(format!("receipt {} is about another candidate", receipt.number));
        }
    }
    for case in &plan.cases {
        if let Err(reason) = check_case(case, contents) {
            blockers.push(format!("case `{}`: {reason}", case.name));
        }
    }
    let soak_problems = match contents.current_soak() {
        Some(receipt) => soak_problems(&receipt.attempt, plan),
        None => vec!["there has been none since the last case".into()],
    };
    blockers.extend(soak_problems.iter().map(|reason| format!("soak: {reason}")));
    for issue in &contents.known_issues {
        if issue.severity >= Severity::High {
            let severity = issue.severity.name();
            blockers.push(format!("known issue `{}` is {severity}", redact(&issue.title)));
        }
    }
    let is_unfinished = manifest.state == EvidenceState::Draft
        || manifest.in_progress.is_some()
        || plan.cases.is_empty();
    if blockers.is_empty() && is_unfinished {
        blockers.push("an attempt was begun and has no receipt; run the campaign again".into());
    }
    blockers
}

fn check_case(case: &PlannedCase, contents: &EvidenceContents) -> Result<(), String> {
    let last = contents.attempts(Some(&case.name)).last().ok_or("it has not been attempted")?;
    check_attempt(&last.attempt, &contents.plan)?;
    if !has_passed(&last.attempt.run, &case.version) {
        return Err("no run of its scenario has passed".into());
    }
    Ok(())
}

/// The checks that a case and the soak have in common.
fn check_attempt(attempt: &Attempt, plan: &PlanRecord) -> Result<(), String> {
    if !attempt.has_passed() {
        let verb = if attempt.outcome == Outcome::Failed { "" } else { "was " };
        return Err(format!("its last attempt {verb}{}", attempt.verdict()));
    }
    if !has_passed(&attempt.baseline, &plan.baseline) || !has_passed(&attempt.smoke, &plan.smoke) {
        return Err("it lacks a healthy baseline before it, or a smoke check after it".into());
    }
    if attempt.restored == Some(false) {
        return Err("its restore command failed".into());
    }
    Ok(())
}

fn has_passed(run: &Option<RunRecord>, scenario_version: &str) -> bool {
    run.as_ref()
        .is_some_and(|run| run.outcome == Outcome::Passed && run.version == scenario_version)
}

fn soak_problems(attempt: &Attempt, plan: &PlanRecord) -> Vec<String> {
    let mut problems = Vec::from_iter(check_attempt(attempt, plan).err());
    let soak = attempt.soak.clone().unwrap_or_default();
    let measured = Duration::from_millis(soak.measured_ms).min(attempt.ended.since(attempt.began));
    let required = Duration::from_millis(plan.soak_ms);
    if measured < required {
        problems.push(format!(
            "it measured {} of {}",
            show_duration(measured),
            show_duration(required)
        ));
    }
    let mut complete_samples = 0;
    for sample in &soak.samples {
        if plan.metrics.iter().all(|name| sample.metrics.contains_key(name)) {
            complete_samples += 1;
        }
    }
    if complete_samples < plan.samples {
        problems.push(format!("it has {complete_samples} of {} samples", plan.samples));
    }
    for (index, canary) in plan.canaries.iter().enumerate() {
        let passes = soak.canary_passes.get(index).copied().unwrap_or(0);
        if passes < canary.min_count {
            problems.push(format!(
                "the canary `{}` has {passes} of {} passes",
                canary.name, canary.min_count
            ));
        }
    }
    // A soak keeps a run only when a canary has failed, which contradicts a pass.
    if let Some(run) = &attempt.run
        && attempt.has_passed()
    {
        problems.push(format!("the canary `{}` failed", run.scenario));
    }
    problems
}
