//! Finds clients that retry sooner than a response's `Retry-After` asked.

use brownout_model::Finding;
use brownout_policy::findings::FindingKind;

use super::input::RuleInput;
use super::wording::count_out_of;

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
