//! Finds writes that a fault rejected, which the service neither retried nor reported as failed.

use brownout_model::{Finding, Sureness};
use brownout_policy::counted;
use brownout_policy::findings::FindingKind;

use super::input::{RuleInput, ServiceLoad};
use crate::occurrences::Occurrences;

const EVERY_OTHER_WROTE: &str = "every other request of the load made its write";

pub(super) fn find(input: &RuleInput<'_>) -> Option<Finding> {
    let load = input.load?;
    let evidence = input.evidence;
    // If no write is missing, there were retries that differed from the first attempts.
    if matches_load(evidence.completed, load)
        || evidence.repeated_successes > 0
        || evidence.succeeded == 0
    {
        return None;
    }
    from_missing_writes(input, load).or_else(|| from_missing_retries(input, load))
}

/// No later call resembles the rejected writes.
fn from_missing_retries(input: &RuleInput<'_>, load: ServiceLoad) -> Option<Finding> {
    let never_completed = input.evidence.never_completed;
    let count = never_completed.count.checked_sub(load.failures).filter(|count| *count > 0)?;
    let due = input.evidence.completed + input.evidence.awaiting_retry + never_completed.count;
    let (sureness, basis) = if matches_load(due, load) {
        (Sureness::Sure, EVERY_OTHER_WROTE)
    } else {
        (Sureness::Likely, "the writes do not match the load's requests one for one")
    };
    Some(finding(input, sureness, basis, Occurrences { count, ..never_completed }))
}

/// Where writes differ only in an id, the next operation looks like a retry. It was none if the
/// upstream lacks exactly as many writes as were rejected.
fn from_missing_writes(input: &RuleInput<'_>, load: ServiceLoad) -> Option<Finding> {
    let evidence = input.evidence;
    let rejected = evidence.never_completed.joined(evidence.perhaps_never_completed);
    let due = evidence.completed + evidence.awaiting_retry + rejected.count;
    if evidence.perhaps_never_completed.count == 0 || !matches_load(due, load) {
        return None;
    }
    let per_request = due / load.requests;
    // A request that reported its failure may have left out all of its writes.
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
