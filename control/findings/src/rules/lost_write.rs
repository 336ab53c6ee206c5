//! Finds writes that a fault rejected, which the service neither retried nor reported as failed.

use brownout_model::{Finding, Sureness};
use brownout_policy::counted;
use brownout_policy::findings::FindingKind;

use super::input::{RuleInput, ServiceLoad};
use super::wording::DISTINGUISH_OPERATIONS;
use crate::occurrences::Occurrences;

const EVERY_OTHER_WROTE: &str = "every other request of the load made its write";

pub(super) fn find(input: &RuleInput<'_>) -> Option<Finding> {
    let load = input.load?;
    let evidence = input.evidence;
    if evidence.succeeded == 0 || has_all_writes(input, load) {
        return None;
    }
    from_missing_writes(input, load).or_else(|| from_missing_retries(input, load))
}

/// Says why it is unknown whether a rejected write was lost, and what would settle the question.
pub(super) fn undetermined(input: &RuleInput<'_>) -> Option<String> {
    let evidence = input.evidence;
    let rejected = evidence.never_completed.count
        + evidence.perhaps_never_completed.count
        + evidence.awaiting_retry
        + evidence.rejected_uncopied;
    let is_settled = |load| has_all_writes(input, load) || rejected <= reported_writes(input, load);
    if rejected == 0 || input.load.is_some_and(is_settled) {
        return None;
    }
    let reason = if input.load.is_none() {
        "no retry was recognised, and the service's own answer was not seen. Drive the service with `[load]`".into()
    } else if evidence.rejected_uncopied > 0 {
        "a request was not copied whole, so its retry cannot be recognised. Use requests of at most 1 MiB".into()
    } else if evidence.awaiting_retry > 0 {
        "the run ended before a retry was due. Let the load go on for two seconds after the fault and its `Retry-After`".into()
    } else if input.calls_per_request().is_none() {
        "there was no baseline to count the writes against. Let ten requests pass before the fault"
            .into()
    } else if evidence.never_completed.count == rejected {
        "no retry was recognised, and the writes do not match the load's requests one for one. Use a load whose requests all make this write, or list an optional write in `findings.safe_to_repeat`".into()
    } else {
        format!("a later request may be its retry or a new operation. {DISTINGUISH_OPERATIONS}")
    };
    let times = counted(rejected, "time");
    Some(format!("{} was turned away {times}, and may be a lost write: {reason}", input.place()))
}

/// Whether the upstream did a write for every request that needed one. Any rejected write was then
/// retried, perhaps in a form that differs from its first attempt, or reported as failed.
fn has_all_writes(input: &RuleInput<'_>, load: ServiceLoad) -> bool {
    let completed = input.evidence.completed;
    let Some(per_request) = input.fixed_calls_per_request() else {
        return matches_load(completed, load);
    };
    let due = per_request * load.requests;
    // Writes beyond those that are due have some other cause, and may hide missing ones.
    load.is_count_exact
        && (due.saturating_sub(reported_writes(input, load))..=due).contains(&completed)
}

/// A request that reported its failure may have left out all of its writes.
fn reported_writes(input: &RuleInput<'_>, load: ServiceLoad) -> u64 {
    input.fixed_calls_per_request().unwrap_or(1) * load.failures
}

/// No later call resembles the rejected writes.
fn from_missing_retries(input: &RuleInput<'_>, load: ServiceLoad) -> Option<Finding> {
    let never_completed = input.evidence.never_completed;
    let count = never_completed.count.saturating_sub(reported_writes(input, load));
    if count == 0 || input.evidence.repeated_successes > 0 {
        return None;
    }
    let due = input.evidence.completed + input.evidence.awaiting_retry + never_completed.count;
    let (sureness, basis) = if matches_load(due, load) {
        (Sureness::Sure, EVERY_OTHER_WROTE)
    } else {
        (Sureness::Likely, "the writes do not match the load's requests one for one")
    };
    Some(finding(input, sureness, basis, Occurrences { count, ..never_completed }))
}

/// Where writes are identical or differ only in an id, the next operation looks like a retry. It was
/// none if the upstream lacks exactly as many writes as were rejected.
fn from_missing_writes(input: &RuleInput<'_>, load: ServiceLoad) -> Option<Finding> {
    let evidence = input.evidence;
    let rejected = evidence.never_completed.joined(evidence.perhaps_never_completed);
    let due = evidence.completed + evidence.awaiting_retry + rejected.count;
    let are_alike = evidence.perhaps_never_completed.count > 0 || evidence.repeated_successes > 0;
    if !are_alike || !matches_load(due, load) {
        return None;
    }
    let per_request = due / load.requests;
    let count =
        rejected.count.checked_sub(per_request * load.failures).filter(|count| *count > 0)?;
    let (sureness, basis) = match input.calls_per_request() {
        Some(in_baseline) if in_baseline == (per_request, true) => {
            (Sureness::Sure, EVERY_OTHER_WROTE)
        }
        None if per_request == 1 => (
            Sureness::Likely,
            "so many writes are missing if each request makes one, which a baseline would show",
        ),
        _ => return None,
    };
    Some(finding(input, sureness, basis, Occurrences { count, ..rejected }))
}

fn matches_load(writes: u64, load: ServiceLoad) -> bool {
    load.is_count_exact && writes > 0 && writes.is_multiple_of(load.requests)
}

fn finding(input: &RuleInput<'_>, sureness: Sureness, basis: &str, lost: Occurrences) -> Finding {
    Finding {
        summary: format!(
            "{} that a fault turned away never reached the upstream, and the service answered with a success",
            counted(lost.count, "write")
        ),
        basis: basis.into(),
        ..input.new_finding(FindingKind::LostWrite, sureness, lost)
    }
}
