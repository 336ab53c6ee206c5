//! Scores how the service handled the failure: detection, containment, duplicate work and recovery.

use brownout_findings::RetrySummary;
use brownout_model::{FaultResult, Finding, Scorecard, ScorecardItem, Sureness};
use brownout_policy::fault::Kind;
use brownout_policy::findings::FindingKind;
use brownout_policy::measure::Measure;
use brownout_policy::{counted, show_duration};

use super::finished_run::FinishedRun;
use crate::run::conditions::AbortReason;
use crate::run::time::millis;

/// Returns `None` if no fault hit anything, and for a differential run or a search, whose own results say it all.
pub(super) fn build_scorecard(
    run: &FinishedRun,
    faults: &[FaultResult],
    findings: &[Finding],
    retries: Option<&RetrySummary>,
) -> Option<Scorecard> {
    run.timeline.recovery_start().filter(|_| {
        !run.scenario.findings_settings.is_differential && run.capacity_search.is_none()
    })?;
    let has_load_breached = run
        .objective
        .as_ref()
        .is_some_and(|objective| objective.measure == Measure::Load && objective.breach.is_some());
    let duplicate_work = match retries {
        Some(retries) => no_duplicate_work(findings, retries),
        None => ScorecardItem::new(None, "findings are not enabled"),
    };
    Some(Scorecard {
        detected: score_detection(run, findings, retries),
        contained: run.containment.scorecard_item(has_load_breached),
        no_duplicate_work: allow_for_injected_duplicates(duplicate_work, faults, retries),
        recovered_in_time: recovered_in_time(run),
    })
}

/// A failure counts as detected if a client reacted to it, or if one of the scenario's alarms fired.
fn score_detection(
    run: &FinishedRun,
    findings: &[Finding],
    retries: Option<&RetrySummary>,
) -> ScorecardItem {
    let RetrySummary { retried, extra_attempts, timed_out, .. } =
        retries.cloned().unwrap_or_default();
    // A double write that was told by counting has no linked retry.
    let retried = if retried > 0 { retried } else { doubled_writes(findings) };
    let sign = if retried > 0 {
        format!("callers retried {}", counted(retried, "operation"))
    } else if timed_out > 0 {
        format!("callers timed out on {}", counted(timed_out, "slowed request"))
    } else if extra_attempts > 0 {
        format!("callers retried, making about {extra_attempts} more calls than usual")
    } else if run.objective.as_ref().is_some_and(|objective| objective.breach.is_some()) {
        "the objective caught it".into()
    } else if matches!(run.conditions.abort_reason(), Some(AbortReason::CameTrue(_))) {
        "an abort condition caught it".into()
    } else if run.containment.has_spread() {
        "it showed beyond the faulted proxies".into()
    } else {
        return ScorecardItem::new(None, "no retry, timeout or breach could be made out");
    };
    ScorecardItem::new(true, sign)
}

pub(super) fn recovered_in_time(run: &FinishedRun) -> ScorecardItem {
    let Some(objective) = &run.objective else {
        return ScorecardItem::new(None, "there is no objective to recover to");
    };
    let target = run.scenario.recovery_target;
    let against = match target {
        Some(target) => format!(", and the target is {}", show_duration(target)),
        None => String::new(),
    };
    let is_too_late = objective.unrecovered_breach.is_some()
        || target.is_some_and(|target| objective.min_recovery_time > target);
    match objective.recovered_after {
        Some(took) => ScorecardItem::new(
            target.is_none_or(|target| took <= target),
            format!("recovery took {} ms{against}", millis(took)),
        ),
        None if is_too_late => ScorecardItem::new(false, format!("there was no recovery{against}")),
        None if run.with_command => {
            ScorecardItem::new(None, "a run with a command does not wait for recovery")
        }
        None => ScorecardItem::new(
            None,
            format!("too little was measured after the last fault to see a recovery{against}"),
        ),
    }
}

pub(super) fn no_duplicate_work(findings: &[Finding], retries: &RetrySummary) -> ScorecardItem {
    let doubled = doubled_writes(findings);
    if doubled > 0 {
        return ScorecardItem::new(
            false,
            format!("{} reached the upstream twice", counted(doubled, "write")),
        );
    }
    if let Some(reason) = retries.undetermined(FindingKind::DoubleWrite) {
        return ScorecardItem::new(None, reason);
    }
    let lost = counted(retries.lost_writes, "lost answer");
    let why = match (retries.lost_writes, retries.same_key_writes) {
        (0, _) if retries.lost_acks > 0 => {
            format!(
                "no work was repeated after {}",
                counted(retries.lost_acks, "lost acknowledgement")
            )
        }
        (0, _) => "no write lost its answer".into(),
        (_, 0) => format!("no work was repeated after {lost}"),
        (_, keyed) => format!(
            "after {lost}, {} came again with the same idempotency key, which the scenario trusts",
            counted(keyed, "write")
        ),
    };
    ScorecardItem::new(true, why)
}

/// Only the upstream knows what it did with a request that Brownout sent twice, so the traffic
/// alone cannot show that no work was duplicated. What a consumer did with a message is seen.
fn allow_for_injected_duplicates(
    item: ScorecardItem,
    faults: &[FaultResult],
    retries: Option<&RetrySummary>,
) -> ScorecardItem {
    let duplicates = faults.iter().filter(|fault| fault.kind == Kind::Duplicate.name());
    let copies = count_unseen_copies(duplicates.map(|fault| (&fault.proxy, fault.hits)), retries);
    if copies == 0 || item.met != Some(true) {
        return item;
    }
    let why = format!(
        "{} reached the upstream twice, and only an invariant on its data shows the effect",
        counted(copies, "request")
    );
    ScorecardItem::new(None, why)
}

/// `hits` are each `duplicate` fault's, with its proxy. Lost acknowledgements account only for those at a broker.
fn count_unseen_copies<'a>(
    hits: impl Iterator<Item = (&'a String, u64)>,
    retries: Option<&RetrySummary>,
) -> u64 {
    let (mut at_brokers, mut elsewhere) = (0_u64, 0);
    for (proxy, count) in hits {
        if retries.is_some_and(|retries| retries.brokers.contains(proxy)) {
            at_brokers += count;
        } else {
            elsewhere += count;
        }
    }
    elsewhere + at_brokers.saturating_sub(retries.map_or(0, |retries| retries.lost_acks))
}

fn doubled_writes(findings: &[Finding]) -> u64 {
    let is_double = |finding: &&Finding| {
        finding.kind == FindingKind::DoubleWrite && finding.sureness == Sureness::Sure
    };
    findings.iter().filter(is_double).map(|finding| finding.count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redelivered_batch_does_not_account_for_a_request_that_was_sent_twice() {
        let (queue, payments) = ("queue".to_owned(), "payments".to_owned());
        let mut retries = RetrySummary::default();
        (retries.lost_acks, retries.brokers) = (20, vec![queue.clone()]);
        let copies =
            |hits: &[(&String, u64)]| count_unseen_copies(hits.iter().copied(), Some(&retries));
        assert_eq!(copies(&[(&queue, 1)]), 0);
        assert_eq!(copies(&[(&queue, 1), (&payments, 1)]), 1);
    }
}
