//! Whether a retry did the work again. Brownout saw the answer that it dropped, so it can compare.

use nohash_hasher::IntMap;

use crate::call::{Call, Effect};
use crate::profile::Profile;
use crate::sketch::{Field, Role};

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

/// What the answers of one endpoint are like.
pub(crate) struct Answers {
    /// Of first attempts only, since a recognised retry repeats an answer.
    usual: Profile,
    usual_requests: Profile,
    /// How many answers had each number.
    numbers: IntMap<u64, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Comparison {
    /// With the rank of the id that differs.
    Differ(u8),
    Agree,
    Unclear,
    Uninformative,
}

impl Answers {
    pub fn learn(calls: &[Call], is_retry: &[bool]) -> Self {
        let mut firsts: Vec<&Call> = calls
            .iter()
            .zip(is_retry)
            .filter(|(_, is_retry)| !**is_retry)
            .map(|(call, _)| call)
            .collect();
        firsts.retain(|call| call.course.reach.is_done());
        let mut numbers = IntMap::default();
        for field in calls.iter().flat_map(|call| call.answer.fields()) {
            if field.role == Role::Number {
                *numbers.entry(field.digest()).or_default() += 1;
            }
        }
        Self {
            usual: Profile::learn(firsts.iter().map(|call| &call.answer)),
            usual_requests: Profile::learn(firsts.iter().map(|call| &call.request)),
            numbers,
        }
    }

    /// Both calls reached the upstream, and `retry` is taken to repeat `first`.
    pub fn outcome(&self, first: &Call, retry: &Call) -> Outcome {
        let changes = |role| {
            let differs = |ours: &Field| {
                retry.request.get(ours.name).is_some_and(|theirs| theirs.value != ours.value)
            };
            first.request.fields().iter().any(|ours| ours.role == role && differs(ours))
        };
        let has_same_key = first.is_to_service
            && first.request.shared(&retry.request).any(|field| field.role == Role::Key);
        let has_key = retry.request.fields().iter().any(|field| field.role == Role::Key);
        let doubled = Outcome::Doubled(match (has_same_key, has_key) {
            (true, _) => KeyUse::Ignored,
            (false, true) => KeyUse::Changed,
            (false, false) => KeyUse::Absent,
        });
        let effect = first.effect_with(retry);
        let is_said_to_repeat = retry.is_replay || (first.status, retry.status) == (201, 200);
        match (effect, self.compare(first, retry, has_same_key)) {
            (Effect::Read | Effect::Uncommitted, _) => Outcome::Harmless,
            (_, Comparison::Differ(2..)) => doubled,
            _ if is_said_to_repeat => Outcome::Harmless,
            (Effect::Idempotent | Effect::Upsert, _) if changes(Role::Computed) => doubled,
            (Effect::Upsert, _) if changes(Role::RandomId) => match retry.status {
                201 => doubled,
                0 => Outcome::Untold(Doubt::UnknownEffect),
                _ => Outcome::Harmless,
            },
            (Effect::Idempotent | Effect::Upsert, _) | (_, Comparison::Agree) => Outcome::Harmless,
            (Effect::Additive, Comparison::Differ(_)) | (_, Comparison::Differ(1)) => doubled,
            (_, Comparison::Uninformative) if has_same_key => Outcome::Untold(Doubt::UntestedKey),
            (Effect::Unknown, _) => Outcome::Untold(Doubt::UnknownEffect),
            (_, Comparison::Uninformative) if !self.may_share_key(first, retry) => doubled,
            _ => Outcome::Untold(Doubt::UnclearAnswers),
        }
    }

    /// Whether the retry repeats a value that the upstream may use as a key, under a name of its own.
    fn may_share_key(&self, first: &Call, retry: &Call) -> bool {
        let may_be_key = |field: &Field| {
            let usage = self.usual_requests.of(field.name);
            let is_named_so = !field.is_optional && usage.samples < 2;
            field.role == Role::PossibleKey && (usage.is_unique() || is_named_so)
        };
        first.is_to_service && first.request.shared(&retry.request).any(may_be_key)
    }

    /// The fields that most surely name the thing that was made decide.
    fn compare(&self, first: &Call, retry: &Call, has_same_key: bool) -> Comparison {
        let mut votes = Vec::new();
        for ours in first.answer.fields() {
            let Some(theirs) = retry.answer.get(ours.name) else { continue };
            let vote = self.vote(ours, theirs, has_same_key);
            let is_bare_number = ours.role == Role::Number && ours.id_rank == 0;
            if vote != Comparison::Uninformative {
                votes.push(((vote != Comparison::Unclear, ours.id_rank, !is_bare_number), vote));
            }
        }
        let Some(&(top, decision)) = votes.iter().max_by_key(|(rank, _)| *rank) else {
            return Comparison::Uninformative;
        };
        let is_unanimous = votes.iter().all(|(rank, vote)| *rank != top || *vote == decision);
        if is_unanimous { decision } else { Comparison::Unclear }
    }

    fn vote(&self, ours: &Field, theirs: &Field, has_same_key: bool) -> Comparison {
        let usage = self.usual.of(ours.name);
        let (is_same, is_learned) = (ours.value == theirs.value, usage.samples >= 2);
        let is_random = matches!(ours.role, Role::RandomId | Role::Opaque);
        if ours.role == Role::Number && ours.id_rank == 0 {
            let is_next = usage.samples < 3 && theirs.value == ours.value.wrapping_add(1);
            // A replay that gives the current total repeats the number of some other answer.
            let is_given_twice = self.numbers.get(&theirs.digest()).is_some_and(|count| *count > 1);
            return match (usage.is_counter() || is_next, is_same) {
                (true, true) => Comparison::Agree,
                (true, false) if is_given_twice && (has_same_key || usage.is_unique()) => {
                    Comparison::Agree
                }
                (true, false) if is_given_twice => Comparison::Unclear,
                (true, false) => Comparison::Differ(0),
                (false, false) if has_same_key => Comparison::Unclear,
                (false, _) => Comparison::Uninformative,
            };
        }
        match (is_learned, is_same) {
            (true, _) if !usage.varies() => Comparison::Uninformative,
            (true, true) => Comparison::Agree,
            (false, true) if ours.id_rank >= 2 => Comparison::Agree,
            (false, true) if has_same_key && (is_random || ours.id_rank > 0) => Comparison::Agree,
            // It may be the same in every answer.
            (false, true) if is_random => Comparison::Unclear,
            (false, true) => Comparison::Uninformative,
            (_, false) => Comparison::Differ(ours.id_rank),
        }
    }
}
