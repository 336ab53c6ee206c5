//! Compares a retry's response with the first response, which Brownout saw before it dropped it.

use nohash_hasher::{IntMap, IntSet};

use crate::call::Call;
use crate::fingerprint::{FieldMeaning, FieldRole, FieldValue, HashKey, HashedField};
use crate::profile::FieldProfile;

/// These numbers are usually a flag or a status, and not an id.
const STATUS_NUMBERS: [i64; 6] = [0, 1, 200, 201, 202, 204];

/// Knows what one endpoint's responses usually look like.
pub(crate) struct ResponseComparer {
    /// The profiles cover only first attempts, because a retry that is recognised repeats a
    /// response.
    response_profile: FieldProfile,
    request_profile: FieldProfile,
    /// How many responses had each number in each field.
    number_counts: IntMap<u64, usize>,
    numbers_of_first_attempts: IntSet<u64>,
    key: HashKey,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ResponseComparison {
    /// The responses name different results. This holds the meaning of the field that differs.
    Differ(FieldMeaning),
    /// A list grew, or a number changed by an amount that is in the request.
    AppliedTwice,
    /// The responses name the same result.
    Agree,
    /// The responses have the same id but other values changed, so the id may be that of a
    /// container which was added to twice.
    Conflict,
    Unclear,
    Uninformative,
}

/// One field of the two responses, and what that field alone suggests.
struct FieldComparison<'a> {
    first_field: &'a HashedField,
    retry_field: &'a HashedField,
    comparison: ResponseComparison,
}

impl ResponseComparer {
    pub fn learn(calls: &[Call], is_retry: &[bool], key: HashKey) -> Self {
        let mut firsts: Vec<&Call> = Vec::new();
        for (call, is_retry) in calls.iter().zip(is_retry) {
            if !is_retry && call.history.upstream_progress.is_done() {
                firsts.push(call);
            }
        }
        let mut number_counts = IntMap::default();
        for digest in calls.iter().flat_map(numbers_of) {
            *number_counts.entry(digest).or_default() += 1;
        }
        Self {
            response_profile: FieldProfile::learn(firsts.iter().map(|call| &call.response)),
            request_profile: FieldProfile::learn(firsts.iter().map(|call| &call.request)),
            number_counts,
            numbers_of_first_attempts: firsts.iter().copied().flat_map(numbers_of).collect(),
            key,
        }
    }

    /// Whether the retry repeats a value that the upstream may use as an idempotency key, under a
    /// name that we do not know.
    pub fn may_share_key(&self, first: &Call, retry: &Call) -> bool {
        let may_be_key = |field: &HashedField| {
            let stats = self.request_profile.of(field.path_hash);
            let is_key_by_name = (!field.is_optional || field.meaning.is_id()) && stats.samples < 2;
            field.role == FieldRole::PossibleIdempotencyKey && (stats.is_unique() || is_key_by_name)
        };
        first.is_http && first.request.shared(&retry.request).any(may_be_key)
    }

    pub fn compare(&self, first: &Call, retry: &Call, has_same_key: bool) -> ResponseComparison {
        let mut fields = Vec::new();
        for first_field in first.response.fields() {
            let Some(retry_field) = retry.response.get(first_field.path_hash) else { continue };
            if first.request.is_echoed_by(first_field) && retry.request.is_echoed_by(retry_field) {
                continue;
            }
            let comparison = self.compare_field(first, first_field, retry_field, has_same_key);
            fields.push(FieldComparison { first_field, retry_field, comparison });
        }
        let lacks_id = |first_field: &HashedField| {
            first_field.meaning.is_id() && retry.response.get(first_field.path_hash).is_none()
        };
        let is_of_another_kind = first.outcome_hash != retry.outcome_hash
            || first.response.fields().iter().any(lacks_id);
        match combine_field_comparisons(&fields) {
            differ @ ResponseComparison::Differ(meaning) if meaning.is_id() => differ,
            _ if fields.iter().any(|field| self.was_applied_twice(field, retry, has_same_key)) => {
                ResponseComparison::AppliedTwice
            }
            ResponseComparison::Agree
                if fields.iter().any(|field| field.contradicts_replay(has_same_key)) =>
            {
                ResponseComparison::Conflict
            }
            ResponseComparison::Uninformative if is_of_another_kind => ResponseComparison::Unclear,
            decision => decision,
        }
    }

    fn was_applied_twice(
        &self,
        field: &FieldComparison<'_>,
        retry: &Call,
        has_same_key: bool,
    ) -> bool {
        let FieldComparison { first_field, retry_field, comparison } = field;
        // A replay may return the current state, which another operation has changed.
        let belongs_to_other_operation =
            self.numbers_of_first_attempts.contains(&retry_field.digest());
        if !first_field.is_non_id_number()
            || belongs_to_other_operation
            || *comparison == ResponseComparison::Agree
        {
            return false;
        }
        let step = retry_field.value.wrapping_sub(first_field.value).cast_signed();
        let is_sent = self.request_has_number(retry, step.saturating_abs());
        match (first_field.meaning, step) {
            (FieldMeaning::Length, _) => step > 0 && !has_same_key,
            (_, 0) => false,
            // Many unrelated numbers go up by one with each request, so a step of one needs more
            // support.
            (meaning, -1 | 1) => is_sent && meaning == FieldMeaning::Amount && !has_same_key,
            _ => is_sent,
        }
    }

    fn request_has_number(&self, call: &Call, number: i64) -> bool {
        let hashes =
            [number, -number].map(|number| self.key.hash_value(FieldValue::Integer(number)));
        let matches = |sent: &HashedField| sent.is_non_id_number() && hashes.contains(&sent.value);
        call.request.fields().iter().any(matches)
    }

    fn compare_field(
        &self,
        first: &Call,
        first_field: &HashedField,
        retry_field: &HashedField,
        has_same_key: bool,
    ) -> ResponseComparison {
        if first_field.is_non_id_number() {
            return self.compare_number(first, first_field, retry_field, has_same_key);
        }
        let stats = self.response_profile.of(first_field.path_hash);
        let (is_same, is_learned) = (first_field.value == retry_field.value, stats.samples >= 2);
        let may_be_id = first_field.meaning.is_id()
            || matches!(first_field.role, FieldRole::RandomId | FieldRole::Opaque);
        match (is_learned, is_same) {
            (_, false) if first_field.meaning == FieldMeaning::PreciseTime => {
                ResponseComparison::Uninformative
            }
            (true, _) if !stats.varies() => ResponseComparison::Uninformative,
            // The time may be when the work was done, or when its container was created.
            _ if first_field.meaning == FieldMeaning::PreciseTime => ResponseComparison::Unclear,
            (_, true) if may_be_renamed_echo(first, first_field) => ResponseComparison::Unclear,
            (_, true) if first_field.meaning == FieldMeaning::ParentId => {
                ResponseComparison::Uninformative
            }
            (true, true) => ResponseComparison::Agree,
            (false, true) if first_field.meaning.names_result() => ResponseComparison::Agree,
            (false, true) if has_same_key && may_be_id => ResponseComparison::Agree,
            // With no other responses to learn from, the field may be the same in all of them.
            (false, true) if may_be_id => ResponseComparison::Unclear,
            (false, true) => ResponseComparison::Uninformative,
            (_, false) => ResponseComparison::Differ(first_field.meaning),
        }
    }

    fn compare_number(
        &self,
        first: &Call,
        first_field: &HashedField,
        retry_field: &HashedField,
        has_same_key: bool,
    ) -> ResponseComparison {
        let stats = self.response_profile.of(first_field.path_hash);
        let is_next = stats.samples < 3 && retry_field.value == first_field.value.wrapping_add(1);
        // A replay that returns the current total repeats a number from some other response.
        let is_given_twice =
            self.number_counts.get(&retry_field.digest()).is_some_and(|count| *count > 1);
        let is_source = |sent: &HashedField| {
            sent.value == first_field.value && self.request_profile.of(sent.path_hash).varies()
        };
        match (stats.is_counter() || is_next, first_field.value == retry_field.value) {
            // The response may only echo the request's number under another name.
            (true, true) if !has_same_key && first.request.fields().iter().any(is_source) => {
                ResponseComparison::Unclear
            }
            (true, true) => ResponseComparison::Agree,
            (true, false) if is_given_twice && (has_same_key || stats.is_unique()) => {
                ResponseComparison::Agree
            }
            (true, false) if is_given_twice => ResponseComparison::Unclear,
            (true, false) => ResponseComparison::Differ(FieldMeaning::Unknown),
            (false, false) if has_same_key => ResponseComparison::Unclear,
            (false, true) if stats.samples < 2 && self.may_show_state(first, first_field) => {
                ResponseComparison::Unclear
            }
            (false, _) => ResponseComparison::Uninformative,
        }
    }

    /// Whether the number may be an id or a balance, which a second write would have changed.
    fn may_show_state(&self, call: &Call, number: &HashedField) -> bool {
        let matches = |status| self.key.hash_value(FieldValue::Integer(status)) == number.value;
        call.is_http
            && number.meaning != FieldMeaning::Length
            && !STATUS_NUMBERS.into_iter().any(matches)
            && !call.request.contains_value(number.value)
    }
}

impl FieldComparison<'_> {
    /// How much this field counts. Clear comparisons beat unclear ones, and ids beat other fields.
    fn weight(&self) -> (bool, FieldMeaning, bool) {
        let meaning = if self.first_field.meaning.is_id() {
            self.first_field.meaning
        } else {
            FieldMeaning::Unknown
        };
        (
            self.comparison != ResponseComparison::Unclear,
            meaning,
            !self.first_field.is_non_id_number(),
        )
    }

    /// With an idempotency key the upstream is expected to replay, so only a changed amount or id
    /// contradicts that.
    fn contradicts_replay(&self, has_same_key: bool) -> bool {
        match self.comparison {
            _ if self.first_field.value == self.retry_field.value => false,
            ResponseComparison::Agree => false,
            _ if self.first_field.is_non_id_number() => {
                !has_same_key || self.first_field.meaning != FieldMeaning::Unknown
            }
            comparison => {
                self.first_field.meaning.is_id() && comparison != ResponseComparison::Uninformative
            }
        }
    }
}

/// Whether an id may only echo the request, as `{"id": 7}` may echo `{"order_id": 7}`. It does not
/// if the response also has that `order_id`.
fn may_be_renamed_echo(call: &Call, id: &HashedField) -> bool {
    let is_echoed_elsewhere = |sent: &HashedField| {
        let is_echo =
            |field: &HashedField| field.noun() == sent.noun() && field.value == sent.value;
        call.response.fields().iter().any(is_echo)
    };
    let is_source = |sent: &HashedField| sent.value == id.value && sent.meaning.is_id();
    call.request.fields().iter().any(|sent| is_source(sent) && !is_echoed_elsewhere(sent))
}

/// The fields that most certainly name the result decide, if they agree with each other.
fn combine_field_comparisons(fields: &[FieldComparison<'_>]) -> ResponseComparison {
    let informative =
        || fields.iter().filter(|field| field.comparison != ResponseComparison::Uninformative);
    let Some(top) = informative().max_by_key(|field| field.weight()) else {
        return ResponseComparison::Uninformative;
    };
    let is_unanimous = informative()
        .all(|field| field.weight() != top.weight() || field.comparison == top.comparison);
    if is_unanimous { top.comparison } else { ResponseComparison::Unclear }
}

fn numbers_of(call: &Call) -> impl Iterator<Item = u64> {
    call.response
        .fields()
        .iter()
        .filter(|field| field.role == FieldRole::Number)
        .map(HashedField::digest)
}
