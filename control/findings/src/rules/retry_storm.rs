//! Finds clients that retry more often than the scenario allows.

use brownout_model::{Finding, StormDetails, Sureness};
use brownout_policy::counted;
use brownout_policy::findings::FindingKind;

use super::input::RuleInput;
use super::wording::{DISTINGUISH_OPERATIONS, count_out_of};
use crate::evidence::EndpointEvidence;

/// The attempts under the fault, compared with what the load would bring without retries.
pub(crate) struct SurplusAttempts {
    pub extra: f64,
    expected: f64,
}

pub(super) fn find(input: &RuleInput<'_>) -> Option<Finding> {
    from_linked_retries(input).or_else(|| from_rate(input))
}

/// Says why it is unknown whether any operation took too many attempts, and what would settle the question.
pub(super) fn undetermined(input: &RuleInput<'_>) -> Option<String> {
    let (max_attempts, failed) = (input.max_attempts as u64, input.evidence.harmed.count);
    let is_possible = input.evidence.storms.seen.count > 0
        || input.evidence.ambiguous_failures >= max_attempts
        || input.unlinked_retries() >= Some(max_attempts);
    // A failure with no retry ends an operation that used all of its attempts, and those all failed.
    let gives_up_in_time =
        |retries: u64| failed < (max_attempts + 1) * failed.saturating_sub(retries);
    let is_ruled_out = input
        .counted_retries()
        .is_some_and(|retries| retries < max_attempts || gives_up_in_time(retries));
    (is_possible && !is_ruled_out).then(|| {
        format!(
            "{} failed {}: the requests that followed may be a retry storm or new operations. {DISTINGUISH_OPERATIONS}",
            input.place(),
            counted(failed, "time")
        )
    })
}

/// Returns `None` unless there are too many extra attempts for chance.
pub(crate) fn surplus_attempts(input: &RuleInput<'_>) -> Option<SurplusAttempts> {
    let expected = expected_attempts(input)?;
    let extra = input.evidence.rate.under_fault as f64 - expected;
    // The extra attempts count only if the fault caused enough failures to explain them.
    let is_explained = input.evidence.harmed.count as f64 >= extra / 2.0;
    (extra > 3.0 * expected.sqrt() && is_explained).then_some(SurplusAttempts { extra, expected })
}

/// The load under the fault may be heavier than in the baseline, because it ramps up, because a
/// closed loop speeds up on quick errors, or because a stall has put its requests off until then.
fn expected_attempts(input: &RuleInput<'_>) -> Option<f64> {
    let (load, rate) = (input.load?, &input.evidence.rate);
    let calls_per_request = rate.in_baseline as f64 / load.requests_in_baseline.max(1) as f64;
    let by_requests = calls_per_request * load.requests_under_fault as f64;
    Some(rate.expected_in(load.time_under_fault)?.max(by_requests))
}

fn from_linked_retries(input: &RuleInput<'_>) -> Option<Finding> {
    let EndpointEvidence { storms, most_attempts, attempts_when_harmed, storms_backed_off, .. } =
        input.evidence;
    let sureness = storms.sureness()?;
    let factor = round_to_tenth(*attempts_when_harmed as f64 / storms.opportunities as f64);
    let backed_off = storms_backed_off * 2 > storms.seen.count;
    Some(Finding {
        summary: format!(
            "{} that a fault hit took over {} attempts, and up to {most_attempts}: {factor} times the baseline, {}",
            count_out_of(storms.seen.count, storms.opportunities, "operation"),
            input.max_attempts,
            if backed_off { "with backoff" } else { "with no backoff" }
        ),
        storm: Some(StormDetails {
            factor,
            most_attempts: Some(*most_attempts),
            backed_off: Some(backed_off),
        }),
        ..input.new_finding(FindingKind::RetryStorm, sureness, storms.seen)
    })
}

/// If all requests are identical, retries cannot be linked, but they still raise the rate.
fn from_rate(input: &RuleInput<'_>) -> Option<Finding> {
    let SurplusAttempts { extra, expected } = surplus_attempts(input)?;
    let (bound, attempts) = (expected * input.max_attempts as f64, expected + extra);
    if attempts <= bound + 3.0 * bound.sqrt() {
        return None;
    }
    let factor = round_to_tenth(attempts / expected);
    Some(Finding {
        summary: format!(
            "under the fault, attempts came at {factor} times the baseline's rate, and the bound is {}",
            input.max_attempts
        ),
        basis: format!(
            "the load on the service accounts for about {expected:.0} of {attempts:.0} attempts"
        ),
        storm: Some(StormDetails { factor, most_attempts: None, backed_off: None }),
        ..input.new_finding(FindingKind::RetryStorm, Sureness::Sure, input.evidence.harmed)
    })
}

fn round_to_tenth(factor: f64) -> f64 {
    (factor * 10.0).round() / 10.0
}
