//! Decides whether a retry did the work again, from what the call does and what its responses say.

use crate::call::{Call, RepeatEffect};
use crate::fingerprint::{FieldMeaning, FieldRole, HashedField};
use crate::responses::{ResponseComparer, ResponseComparison};

/// The outcomes are ordered from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RetryOutcome {
    /// The retry changed nothing, or the upstream showed that it recognised the operation.
    Harmless,
    Undetermined(UndeterminedReason),
    DoubleWrite(IdempotencyKeyUse),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
/// Why the traffic does not show whether a write was done twice.
pub(crate) enum UndeterminedReason {
    /// A later request may be the retry, or another operation.
    AmbiguousRetry,
    /// A request was too large to copy.
    PartialCopy,
    /// Traffic came faster than it could be read.
    TrafficMissed,
    /// The upstream was not seen to finish both attempts.
    NoResponse,
    /// The two responses neither agree nor name different results.
    UnclearResponses,
    /// The call is a script, a function or a procedure whose effect the traffic does not show.
    UnknownEffect,
    /// The same idempotency key was sent again, and the responses name no result.
    UntestedKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IdempotencyKeyUse {
    /// The write had no idempotency key.
    Absent,
    /// The retry had a different key.
    Changed,
    /// The key was the same, but the responses name different results.
    Ignored,
}

impl RetryOutcome {
    /// Assumes that both calls reached the upstream, and that `retry` repeats `first`.
    pub fn of(first: &Call, retry: &Call, responses: &ResponseComparer) -> Self {
        use RepeatEffect::{Additive, Idempotent, Read, Uncommitted, Unknown, Update, Upsert};
        use ResponseComparison::{Agree, AppliedTwice, Conflict, Differ, Uninformative};

        let key_use = IdempotencyKeyUse::of(first, retry);
        let has_same_key = key_use == IdempotencyKeyUse::Ignored;
        let double_write = Self::DoubleWrite(key_use);
        let changes = |role| has_changed_field(first, retry, role);
        let is_created_once = (first.has_created, retry.has_created) == (Some(true), Some(false));
        // The arms are ordered from the strongest evidence to the weakest.
        match (observed_effect(first, retry), responses.compare(first, retry, has_same_key)) {
            (Read | Uncommitted, _) => Self::Harmless,
            (_, Differ(meaning)) if meaning.names_result() => double_write,
            // Two shards can report in either order, so either call may have been taken for the replay.
            _ if retry.is_replay || (first.is_replay && shares_key(first, retry)) => Self::Harmless,
            (Unknown | Update | Additive, AppliedTwice) => double_write,
            // An upstream may also respond with 201 and then 200 when it adds to what it created.
            (Update | Additive, Conflict) => {
                Self::Undetermined(UndeterminedReason::UnclearResponses)
            }
            _ if is_created_once => Self::Harmless,
            (Idempotent | Upsert, _) if changes(FieldRole::Computed) => double_write,
            (Upsert, _) if changes(FieldRole::RandomId) => match retry.status {
                201 => double_write,
                0 => Self::Undetermined(UndeterminedReason::UnknownEffect),
                _ => Self::Harmless,
            },
            (Idempotent | Upsert, _) | (_, Agree) => Self::Harmless,
            (Update | Additive, Differ(_)) | (_, Differ(FieldMeaning::Id)) => double_write,
            (_, Uninformative) if has_same_key => {
                Self::Undetermined(UndeterminedReason::UntestedKey)
            }
            (Unknown | Update, _) => Self::Undetermined(UndeterminedReason::UnknownEffect),
            (_, Uninformative) if !responses.may_share_key(first, retry) => double_write,
            _ => Self::Undetermined(UndeterminedReason::UnclearResponses),
        }
    }
}

impl IdempotencyKeyUse {
    /// What went wrong with the key, supposing that the work was done twice.
    fn of(first: &Call, retry: &Call) -> Self {
        if first.is_http && shares_key(first, retry) {
            Self::Ignored
        } else if retry.request.fields().iter().any(is_key) {
            Self::Changed
        } else {
            Self::Absent
        }
    }
}

fn is_key(field: &HashedField) -> bool {
    field.role == FieldRole::IdempotencyKey
}

fn shares_key(first: &Call, retry: &Call) -> bool {
    first.request.shared(&retry.request).any(is_key)
}

/// The effect of both calls, lowered where the traffic shows that the repeat added nothing.
fn observed_effect(first: &Call, retry: &Call) -> RepeatEffect {
    let only_sets_values = first.response_mirrors_request && retry.response_mirrors_request;
    let was_reset_between = retry.key_reset_at > first.history.began;
    match first.effect_with(retry) {
        RepeatEffect::Update if only_sets_values => RepeatEffect::Idempotent,
        RepeatEffect::Additive if was_reset_between => RepeatEffect::Idempotent,
        effect => effect,
    }
}

fn has_changed_field(first: &Call, retry: &Call, role: FieldRole) -> bool {
    first.request.fields().iter().any(|old| {
        let Some(new) = retry.request.get(old.path_hash) else { return false };
        new.value != old.value && (old.role == role || new.role == role)
    })
}
