//! Merges the results of a run's parts.

use brownout_policy::measure::Verdict;

use crate::{
    ConditionResult, ConditionState, EndedBy, FaultResult, Finding, LoadResult, RunResult,
};

/// Counts are added up. For anything else, the worse of the two values is kept.
pub(super) fn merge_results(mut all: RunResult, part: RunResult) -> RunResult {
    all.time_to_recover_ms = slower_recovery(&all, &part);
    merge_by_position(&mut all.faults, part.faults, merge_fault);
    merge_by_position(&mut all.checks, part.checks, |kept, other| {
        let severity = |verdict| (verdict == Verdict::Fail, verdict != Verdict::Pass);
        if severity(other.verdict) > severity(kept.verdict) {
            *kept = other;
        }
    });
    merge_by_position(&mut all.invariants, part.invariants, keep_worse_condition);
    merge_by_position(&mut all.abort_if, part.abort_if, keep_worse_condition);
    merge_findings(&mut all.findings, part.findings);
    if let (Some(total), Some(load)) = (&mut all.load, &part.load) {
        add_load(total, load);
    }
    add_missing(&mut all.warnings, part.warnings);
    add_missing(&mut all.targets, part.targets);
    RunResult {
        load: all.load.or(part.load),
        time_to_breach_ms: all.time_to_breach_ms.or(part.time_to_breach_ms),
        breach: all.breach.or(part.breach),
        duration_ms: all.duration_ms.max(part.duration_ms),
        tokens: all.tokens.saturating_add(part.tokens),
        ..all
    }
}

/// Only the parts in which a fault hit something have a recovery to measure.
fn slower_recovery(one: &RunResult, other: &RunResult) -> Option<u64> {
    let has_hit = |result: &RunResult| result.faults.iter().any(|fault| fault.hits > 0);
    match (has_hit(one), has_hit(other)) {
        (true, true) => Some(one.time_to_recover_ms?.max(other.time_to_recover_ms?)),
        (true, false) => one.time_to_recover_ms,
        (false, _) => other.time_to_recover_ms,
    }
}

fn merge_by_position<T>(all: &mut Vec<T>, more: Vec<T>, merge: impl Fn(&mut T, T)) {
    for (index, item) in more.into_iter().enumerate() {
        match all.get_mut(index) {
            Some(kept) => merge(kept, item),
            None => all.push(item),
        }
    }
}

fn merge_fault(total: &mut FaultResult, fault: FaultResult) {
    total.hits = total.hits.saturating_add(fault.hits);
    total.skipped = total.skipped.saturating_add(fault.skipped);
    total.tokens = total.tokens.saturating_add(fault.tokens);
    total.started_ms = total.started_ms.or(fault.started_ms);
    total.ended_ms = total.ended_ms.max(fault.ended_ms);
    if fault.ended_by == Some(EndedBy::LinkLost) {
        total.ended_by = fault.ended_by;
    }
}

fn keep_worse_condition(kept: &mut ConditionResult, other: ConditionResult) {
    let severity = |state| (state == ConditionState::Broken, state != ConditionState::Held);
    if severity(other.state) > severity(kept.state) {
        *kept = other;
    }
}

fn merge_findings(all: &mut Vec<Finding>, more: Vec<Finding>) {
    for finding in more {
        let Some(kept) = all.iter_mut().find(|kept| kept.id == finding.id) else {
            all.push(finding);
            continue;
        };
        let count = kept.count.saturating_add(finding.count);
        if finding.sureness > kept.sureness {
            *kept = finding;
        }
        kept.count = count;
    }
    all.sort_by_key(|finding| !finding.fails_run);
}

fn add_load(total: &mut LoadResult, load: &LoadResult) {
    total.rate += load.rate;
    // Percentiles cannot be added up.
    (total.baseline, total.after_baseline) = (None, None);
    total.due = total.due.saturating_add(load.due);
    total.late = total.late.saturating_add(load.late);
    total.unsent = total.unsent.saturating_add(load.unsent);
}

fn add_missing(all: &mut Vec<String>, mut more: Vec<String>) {
    more.retain(|line| !all.contains(line));
    all.append(&mut more);
}
