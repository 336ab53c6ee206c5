//! One call of a trace, and the ways of comparing it with another.

use std::sync::Arc;

use brownout_policy::findings::{AttemptHistory, UpstreamProgress};

use super::operation::Operation;
use crate::call::{BrokerEvent, Call, RepeatEffect};
use crate::fingerprint::{FieldRole, HashKey, HashedField};
use crate::linkage::{DifferenceKind, RequestDifference};
use crate::outcome::{IdempotencyKeyUse, RetryOutcome, UndeterminedReason};
use crate::profile::FieldProfile;
use crate::responses::ResponseComparer;

#[derive(Clone)]
pub struct TracedCall {
    /// The id of the captured connection that carried it.
    pub connection: u64,
    pub operation: Arc<Operation>,
    /// The HTTP status that the upstream or a fault gave, or 0.
    pub status: u16,
    /// A transaction was open before it.
    pub is_in_transaction: bool,
    /// A hash of a Redis command's key.
    pub key: Option<u64>,
    /// It gives its key an expiry.
    pub sets_expiry: bool,
    /// It sets its key only if that is absent, as a lock does.
    pub is_conditional: bool,
    /// `safe_to_repeat` names it, so it counts as a read although it may write.
    pub is_declared_safe: bool,
    /// An earlier call came in the same request, as a record does in a batch. A fault counts them as one.
    pub shares_request: bool,
    pub(super) call: Call,
    pub(super) hash_key: HashKey,
}

/// How alike two calls of one operation are, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Different,
    /// They have the same fields and words, and other numbers or identifiers.
    SameShape,
    /// They differ at most in what a client makes anew for each attempt.
    SameRequest,
}

/// What a second attempt at a write did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RepeatVerdict {
    Harmless,
    /// The text completes "it was sent again".
    DoneTwice(&'static str),
    /// The text says why this cannot be told, and what would settle it.
    Undetermined(&'static str),
}

impl TracedCall {
    pub fn history(&self) -> &AttemptHistory {
        &self.call.history
    }

    /// Whether it changes something for good. A statement in a transaction does not, but its commit does.
    pub fn is_write(&self) -> bool {
        self.call.effect >= RepeatEffect::Idempotent
    }

    /// Whether a broker delivers a message in it, and will do so again unless it is acknowledged.
    pub fn is_delivery(&self) -> bool {
        matches!(self.call.broker_event.as_deref(), Some(BrokerEvent::Delivery(_)))
    }

    pub fn is_read(&self) -> bool {
        self.call.effect == RepeatEffect::Read
    }

    /// Whether it surely adds something each time, such as a row, a message or an amount.
    pub fn is_additive(&self) -> bool {
        self.call.effect == RepeatEffect::Additive
    }

    /// Whether the upstream was seen to do it.
    pub fn is_done(&self) -> bool {
        self.call.history.upstream_progress.is_done()
    }

    pub fn may_be_done(&self) -> bool {
        self.call.history.upstream_progress != UpstreamProgress::Nothing
    }

    /// Whether the client had no reason to send it again.
    pub fn succeeded(&self) -> bool {
        self.call.succeeded()
    }

    /// The hashes of all values in the request and the response.
    pub fn values(&self) -> impl Iterator<Item = u64> {
        self.fields().map(|field| field.value)
    }

    /// Whether both carry the same id, and so concern the same thing.
    pub fn shares_identifier(&self, other: &Self) -> bool {
        let is_identifier = |field: &&HashedField| {
            field.meaning.is_id()
                || matches!(
                    field.role,
                    FieldRole::Identifier | FieldRole::RandomId | FieldRole::Opaque
                )
        };
        self.fields()
            .filter(is_identifier)
            .any(|field| other.values().any(|value| value == field.value))
    }

    pub fn likeness(&self, later: &Self) -> Likeness {
        if self.operation != later.operation {
            return Likeness::Different;
        }
        let difference =
            RequestDifference::between(&self.call, &later.call, &FieldProfile::default());
        if difference.is_some_and(|difference| difference.kind <= DifferenceKind::NewId) {
            return Likeness::SameRequest;
        }
        let (ours, theirs) = (self.call.request.fields(), later.call.request.fields());
        let is_alike = |(ours, theirs): (&HashedField, &HashedField)| {
            ours.path_hash == theirs.path_hash
                && (ours.value == theirs.value || ours.role != FieldRole::Plain)
        };
        if ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_alike) {
            Likeness::SameShape
        } else {
            Likeness::Different
        }
    }

    /// How many of this call's numbers are different in `later`, which has the same shape.
    pub fn count_changed_numbers(&self, later: &Self) -> usize {
        let has_changed = |field: &&HashedField| {
            matches!(field.role, FieldRole::Number | FieldRole::Computed)
                && later
                    .call
                    .request
                    .get(field.path_hash)
                    .is_some_and(|new| new.value != field.value)
        };
        self.call.request.fields().iter().filter(has_changed).count()
    }

    /// Supposes that `retry` repeats this call. `others` are separate calls of the same operation,
    /// which show what its responses usually look like.
    pub fn judge_repeat(&self, retry: &Self, others: &[&Self], trusts_keys: bool) -> RepeatVerdict {
        let calls: Vec<Call> =
            others.iter().chain([&self, &retry]).map(|traced| traced.call.clone()).collect();
        let is_retry: Vec<bool> = (1..=calls.len()).map(|count| count == calls.len()).collect();
        let responses = ResponseComparer::learn(&calls, &is_retry, self.hash_key);
        match RetryOutcome::of(&self.call, &retry.call, &responses) {
            RetryOutcome::DoubleWrite(_) if !(self.is_done() && retry.is_done()) => {
                RepeatVerdict::of(
                    RetryOutcome::Undetermined(UndeterminedReason::NoResponse),
                    retry,
                    trusts_keys,
                )
            }
            outcome => RepeatVerdict::of(outcome, retry, trusts_keys),
        }
    }

    fn fields(&self) -> impl Iterator<Item = &HashedField> {
        self.call.request.fields().iter().chain(self.call.response.fields())
    }
}

impl RepeatVerdict {
    pub(super) fn of(outcome: RetryOutcome, retry: &TracedCall, trusts_keys: bool) -> Self {
        match outcome {
            RetryOutcome::Harmless => Self::Harmless,
            RetryOutcome::DoubleWrite(_) if !retry.call.is_http => Self::DoneTwice(""),
            RetryOutcome::DoubleWrite(key_use) => Self::DoneTwice(match key_use {
                IdempotencyKeyUse::Absent => " with no idempotency key",
                IdempotencyKeyUse::Changed => " with a different idempotency key",
                IdempotencyKeyUse::Ignored => " with an idempotency key that the upstream ignored",
            }),
            RetryOutcome::Undetermined(UndeterminedReason::UntestedKey) if trusts_keys => {
                Self::Harmless
            }
            RetryOutcome::Undetermined(reason) => Self::Undetermined(match reason {
                UndeterminedReason::NoResponse => {
                    "the upstream was not seen to finish both attempts"
                }
                UndeterminedReason::AmbiguousRetry => {
                    "it may have been for that message or for another. Give the write the message's id"
                }
                UndeterminedReason::UntestedKey => {
                    "the answers do not show whether the upstream honoured its idempotency key. \
                     If it is known to, pass --trust-idempotency-keys"
                }
                UndeterminedReason::UnknownEffect => {
                    "what it does is not visible on the wire. If repeating it is harmless, name it with --safe-to-repeat"
                }
                _ => {
                    "the answers do not show whether the upstream knew that. Have the answer name what was made, as `id`"
                }
            }),
        }
    }
}
