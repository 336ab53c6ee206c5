//! Whether a retry did the work again, by what the call does and what its answers say.

use crate::answers::{Answers, Comparison};
use crate::call::{Call, Effect};
use crate::sketch::{Field, Meaning, Role};

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    /// It changed nothing, or the upstream showed that it knew the operation.
    Harmless,
    Untold(Doubt),
    Doubled(KeyUse),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Doubt {
    /// A later request may be the retry, or another operation.
    LookAlike,
    /// A request was too large to copy.
    PartialCopy,
    /// Traffic came faster than it could be read.
    Missed,
    /// The upstream was not seen to finish both attempts.
    Unanswered,
    /// The two answers neither agree nor name different things.
    UnclearAnswers,
    /// It is a script, a function or a method whose effect the wire does not show.
    UnknownEffect,
    /// The same idempotency key came again, and the answers name nothing.
    UntestedKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KeyUse {
    /// A database ran it twice, or a service got it twice with nothing to tell it so.
    Absent,
    Changed,
    /// The answers name different new things, although the key was the same.
    Ignored,
}

impl Outcome {
    /// Both calls reached the upstream, and `retry` is taken to repeat `first`.
    pub fn of(first: &Call, retry: &Call, answers: &Answers) -> Self {
        let changes = |role| {
            let differs = |ours: &Field| {
                let theirs = retry.request.get(ours.name);
                theirs.is_some_and(|theirs| {
                    theirs.value != ours.value && (ours.role == role || theirs.role == role)
                })
            };
            first.request.fields().iter().any(differs)
        };
        let has_same_key = first.is_to_service
            && first.request.shared(&retry.request).any(|field| field.role == Role::Key);
        let has_key = retry.request.fields().iter().any(|field| field.role == Role::Key);
        let doubled = Self::Doubled(match (has_same_key, has_key) {
            (true, _) => KeyUse::Ignored,
            (false, true) => KeyUse::Changed,
            (false, false) => KeyUse::Absent,
        });
        let effect = match first.effect_with(retry) {
            Effect::Update if first.is_mirrored && retry.is_mirrored => Effect::Idempotent,
            Effect::Additive if retry.key_reset > first.course.began => Effect::Idempotent,
            effect => effect,
        };
        let is_created_once = (first.has_created, retry.has_created) == (Some(true), Some(false));
        match (effect, answers.compare(first, retry, has_same_key)) {
            (Effect::Read | Effect::Uncommitted, _) => Self::Harmless,
            (_, Comparison::Differ(meaning)) if meaning.names_result() => doubled,
            _ if retry.is_replay => Self::Harmless,
            (Effect::Unknown | Effect::Update | Effect::Additive, Comparison::AddsAgain) => doubled,
            // An upstream also answers 201 and then 200 when it adds to what it made.
            (Effect::Update | Effect::Additive, Comparison::Conflict) => {
                Self::Untold(Doubt::UnclearAnswers)
            }
            _ if is_created_once => Self::Harmless,
            (Effect::Idempotent | Effect::Upsert, _) if changes(Role::Computed) => doubled,
            (Effect::Upsert, _) if changes(Role::RandomId) => match retry.status {
                201 => doubled,
                0 => Self::Untold(Doubt::UnknownEffect),
                _ => Self::Harmless,
            },
            (Effect::Idempotent | Effect::Upsert, _) | (_, Comparison::Agree) => Self::Harmless,
            (Effect::Update | Effect::Additive, Comparison::Differ(_))
            | (_, Comparison::Differ(Meaning::Id)) => doubled,
            (_, Comparison::Uninformative) if has_same_key => Self::Untold(Doubt::UntestedKey),
            (Effect::Unknown | Effect::Update, _) => Self::Untold(Doubt::UnknownEffect),
            (_, Comparison::Uninformative) if !answers.may_share_key(first, retry) => doubled,
            _ => Self::Untold(Doubt::UnclearAnswers),
        }
    }
}
