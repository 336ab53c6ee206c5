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
        let changes = |role| has_changed_field(first, retry, role);
        let has_same_key = first.is_http
            && first
                .request
                .shared(&retry.request)
                .any(|field| field.role == FieldRole::IdempotencyKey);
        let has_key =
            retry.request.fields().iter().any(|field| field.role == FieldRole::IdempotencyKey);
        let double_write = Self::DoubleWrite(match (has_same_key, has_key) {
            (true, _) => IdempotencyKeyUse::Ignored,
            (false, true) => IdempotencyKeyUse::Changed,
            (false, false) => IdempotencyKeyUse::Absent,
        });
        let effect = match first.effect_with(retry) {
            RepeatEffect::Update
                if first.response_mirrors_request && retry.response_mirrors_request =>
            {
                RepeatEffect::Idempotent
            }
            RepeatEffect::Additive if retry.key_reset_at > first.course.began => {
                RepeatEffect::Idempotent
            }
            effect => effect,
        };
        let is_created_once = (first.has_created, retry.has_created) == (Some(true), Some(false));
        match (effect, responses.compare(first, retry, has_same_key)) {
            (RepeatEffect::Read | RepeatEffect::Uncommitted, _) => Self::Harmless,
            (_, ResponseComparison::Differ(meaning)) if meaning.names_result() => double_write,
            _ if retry.is_replay => Self::Harmless,
            (
                RepeatEffect::Unknown | RepeatEffect::Update | RepeatEffect::Additive,
                ResponseComparison::AppliedTwice,
            ) => double_write,
            // An upstream may also respond with 201 and then 200 when it adds to what it created.
            (RepeatEffect::Update | RepeatEffect::Additive, ResponseComparison::Conflict) => {
                Self::Undetermined(UndeterminedReason::UnclearResponses)
            }
            _ if is_created_once => Self::Harmless,
            (RepeatEffect::Idempotent | RepeatEffect::Upsert, _)
                if changes(FieldRole::Computed) =>
            {
                double_write
            }
            (RepeatEffect::Upsert, _) if changes(FieldRole::RandomId) => match retry.status {
                201 => double_write,
                0 => Self::Undetermined(UndeterminedReason::UnknownEffect),
                _ => Self::Harmless,
            },
            (RepeatEffect::Idempotent | RepeatEffect::Upsert, _)
            | (_, ResponseComparison::Agree) => Self::Harmless,
            (RepeatEffect::Update | RepeatEffect::Additive, ResponseComparison::Differ(_))
            | (_, ResponseComparison::Differ(FieldMeaning::Id)) => double_write,
            (_, ResponseComparison::Uninformative) if has_same_key => {
                Self::Undetermined(UndeterminedReason::UntestedKey)
            }
            (RepeatEffect::Unknown | RepeatEffect::Update, _) => {
                Self::Undetermined(UndeterminedReason::UnknownEffect)
            }
            (_, ResponseComparison::Uninformative) if !responses.may_share_key(first, retry) => {
                double_write
            }
            _ => Self::Undetermined(UndeterminedReason::UnclearResponses),
        }
    }
}

fn has_changed_field(first: &Call, retry: &Call, role: FieldRole) -> bool {
    first.request.fields().iter().any(|old: &HashedField| {
        let Some(new) = retry.request.get(old.path_hash) else { return false };
        new.value != old.value && (old.role == role || new.role == role)
    })
}
