//! How a retry's answer compares with the first, which Brownout saw before it dropped it.

use nohash_hasher::{IntMap, IntSet};

use crate::call::Call;
use crate::profile::Profile;
use crate::sketch::{Field, Key, Meaning, Role, Value};

/// A number among these is a flag or a status, and no id.
const STATUS_NUMBERS: [i64; 6] = [0, 1, 200, 201, 202, 204];

/// What the answers of one endpoint are like.
pub(crate) struct Answers {
    /// Of first attempts only, since a recognised retry repeats an answer.
    usual: Profile,
    usual_requests: Profile,
    /// How many answers had each number.
    numbers: IntMap<u64, usize>,
    numbers_of_first_attempts: IntSet<u64>,
    key: Key,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comparison {
    /// With the meaning of the field that differs.
    Differ(Meaning),
    /// A list grew, or a number moved by an amount that the request holds.
    AddsAgain,
    Agree,
    /// They name the same thing, but it may be what the work was added to, since more has changed.
    Conflict,
    Unclear,
    Uninformative,
}

/// One field as it is in the two answers, and what that says by itself.
struct Vote<'a> {
    ours: &'a Field,
    theirs: &'a Field,
    comparison: Comparison,
}

impl Answers {
    pub fn learn(calls: &[Call], is_retry: &[bool], key: Key) -> Self {
        let mut firsts: Vec<&Call> = calls
            .iter()
            .zip(is_retry)
            .filter(|(_, is_retry)| !**is_retry)
            .map(|(call, _)| call)
            .collect();
        firsts.retain(|call| call.course.reach.is_done());
        let mut numbers = IntMap::default();
        for digest in calls.iter().flat_map(numbers_of) {
            *numbers.entry(digest).or_default() += 1;
        }
        Self {
            usual: Profile::learn(firsts.iter().map(|call| &call.answer)),
            usual_requests: Profile::learn(firsts.iter().map(|call| &call.request)),
            numbers,
            numbers_of_first_attempts: firsts.iter().copied().flat_map(numbers_of).collect(),
            key,
        }
    }

    /// Whether the retry repeats a value that the upstream may use as a key, under a name of its own.
    pub fn may_share_key(&self, first: &Call, retry: &Call) -> bool {
        let may_be_key = |field: &Field| {
            let usage = self.usual_requests.of(field.name);
            let is_named_so = (!field.is_optional || field.meaning.is_id()) && usage.samples < 2;
            field.role == Role::PossibleKey && (usage.is_unique() || is_named_so)
        };
        first.is_to_service && first.request.shared(&retry.request).any(may_be_key)
    }

    pub fn compare(&self, first: &Call, retry: &Call, has_same_key: bool) -> Comparison {
        let votes = Vec::from_iter(first.answer.fields().iter().filter_map(|ours| {
            let theirs = retry.answer.get(ours.name)?;
            let are_echoes = first.request.is_echoed_by(ours) && retry.request.is_echoed_by(theirs);
            let comparison = self.vote(first, ours, theirs, has_same_key);
            (!are_echoes).then_some(Vote { ours, theirs, comparison })
        }));
        let lacks_id = |ours: &Field| ours.meaning.is_id() && retry.answer.get(ours.name).is_none();
        let is_of_another_kind =
            first.remark != retry.remark || first.answer.fields().iter().any(lacks_id);
        match decide(&votes) {
            differ @ Comparison::Differ(meaning) if meaning.is_id() => differ,
            _ if votes.iter().any(|vote| self.adds_again(vote, retry, has_same_key)) => {
                Comparison::AddsAgain
            }
            Comparison::Agree if votes.iter().any(|vote| vote.contradicts_replay(has_same_key)) => {
                Comparison::Conflict
            }
            Comparison::Uninformative if is_of_another_kind => Comparison::Unclear,
            decision => decision,
        }
    }

    fn adds_again(&self, vote: &Vote<'_>, retry: &Call, has_same_key: bool) -> bool {
        let Vote { ours, theirs, comparison } = vote;
        // A replay may give the current state, which another operation has changed.
        let is_anothers = self.numbers_of_first_attempts.contains(&theirs.digest());
        if !ours.is_bare_number() || is_anothers || *comparison == Comparison::Agree {
            return false;
        }
        let step = theirs.value.wrapping_sub(ours.value).cast_signed();
        let is_sent = self.holds_number(retry, step.saturating_abs());
        match (ours.meaning, step) {
            (Meaning::Length, _) => step > 0 && !has_same_key,
            (_, 0) => false,
            // Much else goes up by one with each request.
            (meaning, -1 | 1) => is_sent && meaning == Meaning::Amount && !has_same_key,
            _ => is_sent,
        }
    }

    fn holds_number(&self, call: &Call, number: i64) -> bool {
        let hashes = [number, -number].map(|number| self.key.hash_value(Value::Integer(number)));
        let is_it = |sent: &Field| sent.is_bare_number() && hashes.contains(&sent.value);
        call.request.fields().iter().any(is_it)
    }

    fn vote(&self, first: &Call, ours: &Field, theirs: &Field, has_same_key: bool) -> Comparison {
        if ours.is_bare_number() {
            return self.vote_on_number(first, ours, theirs, has_same_key);
        }
        let usage = self.usual.of(ours.name);
        let (is_same, is_learned) = (ours.value == theirs.value, usage.samples >= 2);
        let may_be_id = ours.meaning.is_id() || matches!(ours.role, Role::RandomId | Role::Opaque);
        match (is_learned, is_same) {
            (_, false) if ours.meaning == Meaning::Instant => Comparison::Uninformative,
            (true, _) if !usage.varies() => Comparison::Uninformative,
            // It may be when the work was done, or when what it was added to was made.
            _ if ours.meaning == Meaning::Instant => Comparison::Unclear,
            (_, true) if may_be_renamed_echo(first, ours) => Comparison::Unclear,
            (_, true) if ours.meaning == Meaning::ParentId => Comparison::Uninformative,
            (true, true) => Comparison::Agree,
            (false, true) if ours.meaning.names_result() => Comparison::Agree,
            (false, true) if has_same_key && may_be_id => Comparison::Agree,
            // It may be the same in every answer.
            (false, true) if may_be_id => Comparison::Unclear,
            (false, true) => Comparison::Uninformative,
            (_, false) => Comparison::Differ(ours.meaning),
        }
    }

    fn vote_on_number(
        &self,
        first: &Call,
        ours: &Field,
        theirs: &Field,
        has_same_key: bool,
    ) -> Comparison {
        let usage = self.usual.of(ours.name);
        let is_next = usage.samples < 3 && theirs.value == ours.value.wrapping_add(1);
        // A replay that gives the current total repeats the number of some other answer.
        let is_given_twice = self.numbers.get(&theirs.digest()).is_some_and(|count| *count > 1);
        let is_source =
            |sent: &Field| sent.value == ours.value && self.usual_requests.of(sent.name).varies();
        match (usage.is_counter() || is_next, ours.value == theirs.value) {
            // It may repeat the request's number under another name.
            (true, true) if !has_same_key && first.request.fields().iter().any(is_source) => {
                Comparison::Unclear
            }
            (true, true) => Comparison::Agree,
            (true, false) if is_given_twice && (has_same_key || usage.is_unique()) => {
                Comparison::Agree
            }
            (true, false) if is_given_twice => Comparison::Unclear,
            (true, false) => Comparison::Differ(Meaning::Unknown),
            (false, false) if has_same_key => Comparison::Unclear,
            (false, true) if usage.samples < 2 && self.may_show_state(first, ours) => {
                Comparison::Unclear
            }
            (false, _) => Comparison::Uninformative,
        }
    }

    /// Whether it may be an id or a balance, which a second write would have changed.
    fn may_show_state(&self, call: &Call, number: &Field) -> bool {
        let is_it = |status| self.key.hash_value(Value::Integer(status)) == number.value;
        call.is_to_service
            && number.meaning != Meaning::Length
            && !STATUS_NUMBERS.into_iter().any(is_it)
            && !call.request.holds(number.value)
    }
}

impl Vote<'_> {
    fn weight(&self) -> (bool, Meaning, bool) {
        let meaning = if self.ours.meaning.is_id() { self.ours.meaning } else { Meaning::Unknown };
        (self.comparison != Comparison::Unclear, meaning, !self.ours.is_bare_number())
    }

    /// With a key, an upstream is expected to replay, and only an amount or an id speaks against it.
    fn contradicts_replay(&self, has_same_key: bool) -> bool {
        match self.comparison {
            _ if self.ours.value == self.theirs.value => false,
            Comparison::Agree => false,
            _ if self.ours.is_bare_number() => {
                !has_same_key || self.ours.meaning != Meaning::Unknown
            }
            comparison => self.ours.meaning.is_id() && comparison != Comparison::Uninformative,
        }
    }
}

/// As `{"id": 7}` may repeat `{"order_id": 7}`, unless the answer also has that `order_id`.
fn may_be_renamed_echo(call: &Call, id: &Field) -> bool {
    let is_echoed_elsewhere = |sent: &Field| {
        call.answer
            .fields()
            .iter()
            .any(|echo| (echo.noun(), echo.value) == (sent.noun(), sent.value))
    };
    let is_source = |sent: &Field| sent.value == id.value && sent.meaning.is_id();
    call.request.fields().iter().any(|sent| is_source(sent) && !is_echoed_elsewhere(sent))
}

/// The fields that most surely name the thing that was made decide.
fn decide(votes: &[Vote<'_>]) -> Comparison {
    let cast = || votes.iter().filter(|vote| vote.comparison != Comparison::Uninformative);
    let Some(top) = cast().max_by_key(|vote| vote.weight()) else {
        return Comparison::Uninformative;
    };
    let is_unanimous =
        cast().all(|vote| vote.weight() != top.weight() || vote.comparison == top.comparison);
    if is_unanimous { top.comparison } else { Comparison::Unclear }
}

fn numbers_of(call: &Call) -> impl Iterator<Item = u64> {
    call.answer.fields().iter().filter(|field| field.role == Role::Number).map(Field::digest)
}
