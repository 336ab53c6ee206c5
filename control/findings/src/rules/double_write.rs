//! Finds writes that were done again after their response was lost.

use brownout_model::{Finding, Sureness};
use brownout_policy::counted;
use brownout_policy::findings::FindingKind;

use super::input::{MIN_LOAD_REQUESTS, RuleInput, ServiceLoad};
use super::wording::{DISTINGUISH_OPERATIONS, count_out_of, describe_control};
use crate::occurrences::Occurrences;
use crate::outcome::{IdempotencyKeyUse, UndeterminedReason};

pub(super) fn find(input: &RuleInput<'_>) -> Option<Finding> {
    let writes = &input.evidence.writes;
    if writes.doubled.count > 0 {
        return Some(from_linked_retries(input));
    }
    let lacks_response = writes.undetermined.contains_key(&UndeterminedReason::NoResponse);
    let suspected = suspected_writes(input);
    match excess_writes(input).filter(|_| suspected.count > 0) {
        Some(count @ 1..) => {
            let excess = counted(count, "write");
            let basis = format!("the upstream did {excess} more than the load's requests call for");
            Some(Finding {
                basis,
                ..finding(input, Sureness::Sure, Occurrences { count, ..suspected }, "")
            })
        }
        Some(0) if !lacks_response => None,
        _ if writes.likely_doubled.count == 0 => None,
        _ => {
            let basis = if lacks_response {
                "the upstream was not seen to answer both"
            } else {
                "there was too little other traffic to rule out a second caller"
            };
            Some(Finding {
                basis: basis.into(),
                ..finding(input, Sureness::Likely, writes.likely_doubled, "")
            })
        }
    }
}

/// Says why it is unknown whether a lost write was done again, and what would settle the question.
pub(super) fn undetermined(input: &RuleInput<'_>) -> Option<String> {
    let is_settled = |reason: UndeterminedReason| match reason {
        UndeterminedReason::AmbiguousRetry => excess_writes(input).is_some(),
        UndeterminedReason::UntestedKey => input.trusts_keys,
        _ => false,
    };
    let (reason, count) =
        input.evidence.writes.undetermined.iter().find(|(reason, _)| !is_settled(**reason))?;
    let name = input.endpoint.path.as_ref().unwrap_or(&input.endpoint.method);
    let reason = match reason {
            UndeterminedReason::AmbiguousRetry => format!("a later request may be its retry or a new operation. {DISTINGUISH_OPERATIONS}"),
            UndeterminedReason::PartialCopy => "a request was not copied whole. Use requests of at most 1 MiB, in transactions that begin within the run".into(),
            UndeterminedReason::TrafficMissed => "calls came faster than they could be compared. Run it at a lower rate".into(),
            UndeterminedReason::NoResponse => "it came again, and the upstream was not seen to finish both. Use a `drop_answer` fault, which waits for the answer".into(),
            UndeterminedReason::UnclearResponses => "it came again, and the answers do not show whether the upstream knew that. Have the answer name what was made, as `id`, and give that same answer to a repeat".into(),
            UndeterminedReason::UntestedKey => "it came again with the same idempotency key, and the answers do not show whether the upstream honoured it. Have the answer name what was made, or set `findings.trust_idempotency_keys = true` if it is known to".into(),
            UndeterminedReason::UnknownEffect if input.evidence.has_procedures => format!("it came again, and what it does is not visible on the wire. If repeating it is harmless, add \"{name}#NAME\" to `findings.safe_to_repeat`, with the procedure's name"),
            UndeterminedReason::UnknownEffect => format!("it came again, and what it does is not visible on the wire. If repeating it is harmless, add \"{name}\" to `findings.safe_to_repeat`"),
        };
    Some(format!("{} lost its answer {}: {reason}", input.place(), counted(*count, "time")))
}

fn from_linked_retries(input: &RuleInput<'_>) -> Finding {
    let writes = &input.evidence.writes;
    let key_uses: Vec<IdempotencyKeyUse> = writes.key_uses.keys().copied().collect();
    let ending = match key_uses[..] {
        _ if input.endpoint.path.is_none() => "",
        [IdempotencyKeyUse::Absent] => ", with no idempotency key",
        [IdempotencyKeyUse::Changed] => ", with a different idempotency key",
        [IdempotencyKeyUse::Absent, IdempotencyKeyUse::Changed] => {
            ", with no idempotency key or a different one"
        }
        _ => ", and its answer named a new thing although the idempotency key was the same",
    };
    let mut finding = finding(input, Sureness::Sure, writes.doubled, ending);
    finding.basis = describe_control(writes.control.calls, writes.control.repeated);
    if writes.hedged == writes.doubled.count {
        let delayed = counted(writes.hedged, "delayed write");
        finding.summary = format!("{delayed} reached the upstream again while the first was held");
    }
    if key_uses == [IdempotencyKeyUse::Ignored] {
        finding.fix = "Make the upstream store each idempotency key with its result, and give that result again when the key comes again.".into();
    }
    finding
}

fn finding(input: &RuleInput<'_>, sureness: Sureness, seen: Occurrences, ending: &str) -> Finding {
    let writes = count_out_of(seen.count, input.evidence.writes.lost.max(seen.count), "write");
    Finding {
        summary: format!("{writes} whose answer was lost reached the upstream again{ending}"),
        ..input.new_finding(FindingKind::DoubleWrite, sureness, seen)
    }
}

/// The lost writes that may explain writes beyond those that the load calls for. If the service
/// never reported a failure, it may have retried with a request that looks nothing like the first.
fn suspected_writes(input: &RuleInput<'_>) -> Occurrences {
    let writes = &input.evidence.writes;
    match input.load {
        Some(ServiceLoad { failures: 0, .. }) => {
            writes.suspected_repeats.joined(writes.never_repeated)
        }
        _ => writes.suspected_repeats,
    }
}

/// How many more writes the upstream did than the load's requests call for, assuming that each
/// request makes a fixed number. This settles whether ambiguous requests were retries.
fn excess_writes(input: &RuleInput<'_>) -> Option<u64> {
    let load =
        input.load.filter(|load| load.is_count_exact && load.requests >= MIN_LOAD_REQUESTS)?;
    let writes = input.evidence.writes.distinct();
    let (writes_per_request, is_from_baseline) =
        input.calls_per_request().unwrap_or((writes / load.requests, false));
    if writes_per_request == 0 {
        return None;
    }
    let excess = writes.checked_sub(writes_per_request * load.requests)?;
    let suspected = suspected_writes(input).count;
    let suspected_repeats = input.evidence.writes.suspected_repeats.count;
    let is_explained = if is_from_baseline {
        excess <= suspected && excess * 2 >= suspected_repeats
    } else {
        excess == suspected || excess == suspected_repeats
    };
    let is_unambiguous = is_from_baseline || suspected < load.requests;
    (is_unambiguous && (excess == 0 || is_explained)).then_some(excess)
}
