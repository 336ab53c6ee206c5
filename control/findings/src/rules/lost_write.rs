//! Finds writes that a fault rejected, which the service neither retried nor reported as failed.

use brownout_model::{Finding, Sureness};
use brownout_policy::counted;
use brownout_policy::findings::FindingKind;

use super::input::{RuleInput, ServiceLoad};
use crate::occurrences::Occurrences;

pub(super) fn find(input: &RuleInput<'_>) -> Option<Finding> {
    let ServiceLoad { requests, failures, is_count_exact, .. } = input.load?;
    let evidence = input.evidence;
    let never_completed = evidence.never_completed;
    let count = never_completed.count.checked_sub(failures).filter(|count| *count > 0)?;
    let matches_load =
        |writes: u64| is_count_exact && writes > 0 && writes.is_multiple_of(requests);
    // If no write is missing, there were retries that differed from the first attempts.
    if matches_load(evidence.completed)
        || evidence.repeated_successes > 0
        || evidence.succeeded == 0
    {
        return None;
    }
    let (sureness, basis) = if matches_load(evidence.completed + never_completed.count) {
        (Sureness::Sure, "every other request of the load made its write")
    } else {
        (Sureness::Likely, "the writes do not match the load's requests one for one")
    };
    Some(Finding {
        summary: format!(
            "{} that a fault turned away never reached the upstream, and the service answered with a success",
            counted(count, "write")
        ),
        basis: basis.into(),
        ..input.new_finding(
            FindingKind::LostWrite,
            sureness,
            Occurrences { count, ..never_completed },
        )
    })
}
