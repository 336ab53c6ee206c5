//! Finds clients that retry sooner than a response's `Retry-After` asked.

use brownout_model::Finding;
use brownout_policy::findings::FindingKind;

use super::input::RuleInput;
use super::wording::{DISTINGUISH_OPERATIONS, count_out_of};

pub(super) fn find(input: &RuleInput<'_>) -> Option<Finding> {
    let early_retries = &input.evidence.early_retries;
    let (asked, taken) = input.evidence.earliest_retry?;
    let summary = format!(
        "{} told to wait came again too soon: after as little as {} ms, where {} ms was asked",
        count_out_of(early_retries.seen.count, early_retries.opportunities, "operation"),
        taken.as_millis(),
        asked.as_millis()
    );
    Some(Finding {
        summary,
        ..input.new_finding(
            FindingKind::IgnoredRetryAfter,
            early_retries.sureness()?,
            early_retries.seen,
        )
    })
}

/// Says why it is unknown whether a retry came too soon, and what would settle the question.
pub(super) fn undetermined(input: &RuleInput<'_>) -> Option<String> {
    let early_retries = &input.evidence.early_retries;
    let is_possible = match input.unlinked_retries() {
        Some(0) => early_retries.seen.count > 0 && input.counted_retries() != Some(0),
        Some(_) => early_retries.opportunities > 0,
        None => input.evidence.possible_early_retries > 0,
    };
    is_possible.then(|| {
        format!(
            "{} was told to wait: a request that came sooner may be its retry or a new operation. {DISTINGUISH_OPERATIONS}",
            input.place()
        )
    })
}
