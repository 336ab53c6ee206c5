//! Turns the evidence about one endpoint into findings. Each kind of finding has its own file.

mod double_write;
mod input;
mod lost_write;
mod redelivery;
mod retry_after;
mod retry_storm;
mod timeout_inversion;
mod wording;

use brownout_model::Finding;
use brownout_policy::findings::FindingKind;
pub(crate) use input::{DownstreamTimeouts, RuleInput, ServiceLoad};
pub use redelivery::REDELIVERY_FIX;
pub(crate) use redelivery::{RedeliveryInput, describe_doubt};
pub(crate) use retry_storm::surplus_attempts;

/// The findings that depend on recognising a retry.
pub(crate) fn findings_from_retries(input: &RuleInput<'_>) -> impl Iterator<Item = Finding> {
    [double_write::find(input), retry_storm::find(input), retry_after::find(input)]
        .into_iter()
        .flatten()
}

pub(crate) fn findings_without_retries(input: &RuleInput<'_>) -> impl Iterator<Item = Finding> {
    [timeout_inversion::find(input), lost_write::find(input)].into_iter().flatten()
}

/// Each kind that the traffic may hold without showing it, with the reason and what would settle the question.
pub(crate) fn undetermined(input: &RuleInput<'_>) -> impl Iterator<Item = (FindingKind, String)> {
    [
        (FindingKind::DoubleWrite, double_write::undetermined(input)),
        (FindingKind::RetryStorm, retry_storm::undetermined(input)),
        (FindingKind::IgnoredRetryAfter, retry_after::undetermined(input)),
        (FindingKind::LostWrite, lost_write::undetermined(input)),
    ]
    .into_iter()
    .filter_map(|(kind, reason)| Some((kind, reason?)))
}
