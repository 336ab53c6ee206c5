//! What the receipts must show before a report is final. An outcome alone is never taken on trust.

use std::time::Duration;

use crate::plan::Severity;
use brownout_policy::show_duration;

use super::Contents;
use super::format::{Manifest, PlanRecord, Receipt, State};
use crate::record::{Outcome, RunRecord};

pub(super) fn blockers(manifest: &Manifest, contents: &Contents) -> Vec<String> {
    let (plan, mut blockers) = (&contents.plan, Vec::new());
    if manifest.candidate.is_dirty() {
        blockers.push("the candidate has changes that are not committed".into());
    }
    let of_others =
        contents.receipts.iter().filter(|receipt| receipt.candidate != manifest.candidate);
    blockers.extend(
        of_others.map(|receipt| format!("receipt {} is about another candidate", receipt.number)),
    );
    for case in &plan.cases {
        let why = match contents.attempts(Some(&case.name)).last() {
            None => Some("it has not been attempted".into()),
            Some(last) => doubt(last, plan).or_else(|| {
                (!has_passed(&last.attempt.run, &case.version))
                    .then(|| "no run of its scenario has passed".into())
            }),
        };
        blockers.extend(why.map(|why| format!("case `{}`: {why}", case.name)));
    }
    let soak = match contents.standing_soak() {
        None => vec!["there has been none since the last case".into()],
        Some(soak) => doubt(soak, plan).into_iter().chain(shortfalls(soak, plan)).collect(),
    };
    blockers.extend(soak.into_iter().map(|why: String| format!("soak: {why}")));
    for issue in contents.known_issues.iter().filter(|issue| issue.severity >= Severity::High) {
        blockers.push(format!(
            "known issue `{}` is {}",
            crate::scan::redact(&issue.title),
            issue.severity.name()
        ));
    }
    if blockers.is_empty()
        && (manifest.state == State::Draft || manifest.under_way.is_some() || plan.cases.is_empty())
    {
        blockers.push("an attempt was begun and has no receipt; run the campaign again".into());
    }
    blockers
}

fn has_passed(run: &Option<RunRecord>, version: &str) -> bool {
    run.as_ref().is_some_and(|run| run.outcome == Outcome::Passed && run.version == version)
}

fn doubt(Receipt { attempt, .. }: &Receipt, plan: &PlanRecord) -> Option<String> {
    if !attempt.has_passed() {
        let verb = if attempt.outcome == Outcome::Failed { "" } else { "was " };
        Some(format!("its last attempt {verb}{}", attempt.verdict()))
    } else if !has_passed(&attempt.baseline, &plan.baseline)
        || !has_passed(&attempt.smoke, &plan.smoke)
    {
        Some("it lacks a healthy baseline before it, or a smoke check after it".into())
    } else {
        (attempt.restored == Some(false)).then(|| "its restore command failed".into())
    }
}

fn shortfalls(Receipt { attempt, .. }: &Receipt, plan: &PlanRecord) -> Vec<String> {
    let (soak, mut shortfalls) = (attempt.soak.clone().unwrap_or_default(), Vec::new());
    let measured = Duration::from_millis(soak.measured_ms).min(attempt.ended.since(attempt.began));
    let whole = Duration::from_millis(plan.soak_ms);
    if measured < whole {
        shortfalls.push(format!(
            "it measured {} of {}",
            show_duration(measured),
            show_duration(whole)
        ));
    }
    let complete = soak
        .samples
        .iter()
        .filter(|sample| plan.metrics.iter().all(|name| sample.metrics.contains_key(name)))
        .count();
    if (complete as u64) < plan.samples {
        shortfalls.push(format!("it has {complete} of {} samples", plan.samples));
    }
    for (index, canary) in plan.canaries.iter().enumerate() {
        let passes = soak.canary_passes.get(index).copied().unwrap_or(0);
        if passes < canary.min_count {
            shortfalls.push(format!(
                "the canary `{}` has {passes} of {} passes",
                canary.name, canary.min_count
            ));
        }
    }
    shortfalls.extend(
        attempt
            .run
            .iter()
            .filter(|_| attempt.has_passed())
            .map(|run| format!("the canary `{}` failed", run.scenario)),
    );
    shortfalls
}
