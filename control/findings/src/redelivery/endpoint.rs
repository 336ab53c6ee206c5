//! Finds the writes to one endpoint that a redelivery repeated.
//!
//! Writes that are alike are compared in pairs. Where none are alike, because a consumer writes in
//! batches or computes its values, their total is held against the number of messages.

use std::collections::{BTreeMap, BTreeSet};

use brownout_policy::Moment;

use super::counts::{CountEvidence, weigh, weigh_total};
use super::messages::Message;
use super::ties::{MessageValues, Ties};
use crate::call::{Call, RepeatEffect, TransactionWrite};
use crate::fingerprint::{FieldRole, HashKey, mix_hashes};
use crate::linkage::{DifferenceKind, RequestDifference};
use crate::outcome::{IdempotencyKeyUse, RetryOutcome, UndeterminedReason};
use crate::profile::FieldProfile;
use crate::responses::ResponseComparer;

/// This many writes on each side of a redelivery are searched for the closest pair.
const MAX_COMPARED_WRITES: usize = 128;
/// A write of more rows is counted as this many, which keeps the count's memory bounded.
const MAX_COUNTED_ROWS: u32 = 1_000;
const AMBIGUOUS: RetryOutcome = RetryOutcome::Undetermined(UndeterminedReason::AmbiguousRetry);

pub(crate) struct RepeatedWrite {
    /// The position of the later write among those that were given.
    pub index: usize,
    pub outcome: RetryOutcome,
    /// How many writes were too many.
    pub count: usize,
    /// The writes carry a value of their message alone.
    pub is_tied: bool,
    /// One write may be for several messages, so the number of writes proves nothing.
    pub is_batched: bool,
}

/// One endpoint's writes since one source's first delivery.
pub(super) struct EndpointJudge<'a> {
    messages: &'a [&'a Message<'a>],
    /// Each write, with its position among all.
    writes: Vec<(usize, &'a Call)>,
    responses: ResponseComparer,
    ties: Ties<'a>,
    /// The places where some write stored a number after reading the old one. The first write had none to read.
    counters: BTreeSet<u64>,
    /// The positions in `writes` of each class's members.
    classes: BTreeMap<WriteClass, Vec<usize>>,
}

/// What makes writes alike.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct WriteClass {
    /// The messages whose values they carry. It is empty if they carry none.
    messages: BTreeSet<usize>,
    /// A hash of their fields' names, or of one statement of their transaction.
    shape: u64,
    /// A hash of their lasting values. It is 0 for the writes of one message, which are compared in pairs.
    values: u64,
}

impl<'a> EndpointJudge<'a> {
    pub fn new(
        messages: &'a [&'a Message<'a>],
        values: &'a MessageValues,
        writes: Vec<(usize, &'a Call)>,
        is_to_broker: bool,
        key: HashKey,
    ) -> Self {
        let calls: Vec<&Call> = writes.iter().map(|(_, call)| *call).collect();
        let samples: Vec<Call> =
            calls.iter().take(MAX_COMPARED_WRITES).map(|call| (*call).clone()).collect();
        let responses = ResponseComparer::learn(&samples, &vec![false; samples.len()], key);
        let ties = Ties::learn(values, &calls);
        let is_computed = |call: &&Call| {
            call.request.fields().iter().any(|field| field.role == FieldRole::Computed)
        };
        let counters = calls.into_iter().filter(is_computed).map(place_of).collect();
        let mut judge =
            Self { messages, writes, responses, ties, counters, classes: BTreeMap::new() };
        judge.classes = judge.classify(values);
        judge.classes.retain(|class, _| !is_to_broker || !class.messages.is_empty());
        judge
    }

    pub fn has_writes(&self) -> bool {
        !self.classes.is_empty()
    }

    pub fn find_repeats(&self) -> Vec<RepeatedWrite> {
        let (mut repeats, settled) = self.compare_alike_writes();
        // By kind, each write's position and its number of rows.
        let mut kinds: BTreeMap<u64, BTreeMap<usize, u32>> = BTreeMap::new();
        for position in BTreeSet::from_iter(self.classes.values().flatten().copied()) {
            for write in self.harmful_writes(self.writes[position].1) {
                let rows = kinds.entry(write.kind).or_default().entry(position).or_default();
                *rows = rows.saturating_add(write.rows).min(MAX_COUNTED_ROWS);
            }
        }
        kinds.retain(|_, rows| !rows.keys().any(|position| settled.contains(position)));
        repeats.extend(kinds.values().filter_map(|rows| self.judge_total(rows)));
        // A transaction is in one class for each of its statements.
        repeats.sort_by_key(|repeat| (repeat.index, std::cmp::Reverse(repeat.outcome)));
        repeats.dedup_by_key(|repeat| repeat.index);
        repeats
    }

    fn classify(&self, values: &MessageValues) -> BTreeMap<WriteClass, Vec<usize>> {
        let mut classes: BTreeMap<WriteClass, Vec<usize>> = BTreeMap::new();
        for (position, (_, call)) in self.writes.iter().enumerate() {
            let is_for_some = |messages: &BTreeSet<usize>| {
                messages.len() == 1 || messages.len() < self.messages.len()
            };
            let messages = self.ties.messages_of(call).filter(is_for_some).unwrap_or_default();
            // A producer's own write carries the same values, and comes before the delivery.
            if messages
                .first()
                .is_some_and(|first| call.history.began < self.messages[*first].first_delivered())
            {
                continue;
            }
            let lasting_values = match messages.len() {
                1 => 0,
                _ => call.request.digest(|field| {
                    !field.role.may_change_on_retry() || values.contains(field.value)
                }),
            };
            for TransactionWrite { shape, .. } in self.harmful_writes(call) {
                classes
                    .entry(WriteClass { messages: messages.clone(), shape, values: lasting_values })
                    .or_default()
                    .push(position);
            }
        }
        classes
    }

    /// Also returns the positions of the writes whose comparison left no doubt.
    fn compare_alike_writes(&self) -> (Vec<RepeatedWrite>, BTreeSet<usize>) {
        let (classes, mut settled) = (&self.classes, BTreeSet::new());
        let mut times_by_shape: BTreeMap<u64, Vec<Moment>> = BTreeMap::new();
        let mut shapes_written_once = BTreeSet::new();
        for (class, members) in classes {
            times_by_shape.entry(class.shape).or_default().extend(self.times_of(members));
            shapes_written_once.extend((members.len() == 1).then_some(class.shape));
        }
        times_by_shape.values_mut().for_each(|times| times.sort());
        let (mut repeats, mut counted_shapes) = (Vec::new(), BTreeSet::new());
        for (class, members) in classes.iter().filter(|(_, members)| members.len() >= 2) {
            let tied = Vec::from_iter(class.messages.iter().map(|index| self.messages[*index]));
            let suspects = if tied.is_empty() { self.messages } else { &tied };
            let Some(redelivered) =
                suspects.iter().filter_map(|message| message.redelivered()).min()
            else {
                continue;
            };
            let times = self.times_of(members);
            let mut evidence = match tied[..] {
                [] => CountEvidence::Unrelated,
                _ => weigh(&tied, &times, shapes_written_once.contains(&class.shape)),
            };
            let is_tied = tied.len() == 1 && evidence != CountEvidence::Unrelated;
            // With no value to go by, all writes of the shape are held against all the messages, once.
            let is_by_shape = evidence == CountEvidence::Unrelated;
            if is_by_shape {
                evidence = weigh(self.messages, &times_by_shape[&class.shape], false);
            }
            let is_in_handlings =
                is_tied || suspects.iter().any(|message| message.has_both_handlings_among(&times));
            let count = match (evidence, is_in_handlings) {
                _ if is_by_shape && counted_shapes.contains(&class.shape) => continue,
                (CountEvidence::Exact, _)
                | (CountEvidence::Ambiguous | CountEvidence::Unrelated, false) => continue,
                (CountEvidence::Excess(count), true) => Some(count),
                _ => None,
            };
            let Some((first, (index, later))) = self.closest_pair(members, redelivered) else {
                continue;
            };
            let outcome = match (self.outcome_of(first, later), count) {
                (RetryOutcome::DoubleWrite(_), _) if !is_same_request(first, later) => {
                    // A handling that was cut short has other work left to do.
                    let was_complete =
                        suspects.iter().all(|message| message.was_completed_before(redelivered));
                    if !was_complete {
                        continue;
                    }
                    AMBIGUOUS
                }
                (RetryOutcome::DoubleWrite(_), None) => AMBIGUOUS,
                (outcome, _) => outcome,
            };
            if outcome != AMBIGUOUS {
                settled.extend(members.iter().copied());
            }
            if outcome == RetryOutcome::Harmless {
                continue;
            }
            counted_shapes.extend((is_by_shape && count.is_some()).then_some(class.shape));
            repeats.push(RepeatedWrite {
                index,
                outcome,
                count: count.unwrap_or(1),
                is_tied,
                is_batched: false,
            });
        }
        (repeats, settled)
    }

    /// `rows` has each write of one kind, by its position.
    fn judge_total(&self, rows: &BTreeMap<usize, u32>) -> Option<RepeatedWrite> {
        let members = Vec::from_iter(rows.keys().copied());
        let times = self.times_of(&members);
        let suspects =
            self.messages.iter().filter(|message| message.has_both_handlings_among(&times));
        let redelivered = suspects.filter_map(|message| message.redelivered()).min()?;
        if self.are_messages_written_once(&members) {
            return None;
        }
        let row_times = times.iter().zip(rows.values());
        let row_times =
            row_times.flat_map(|(time, rows)| std::iter::repeat_n(*time, *rows as usize));
        let count = match weigh_total(self.messages, &Vec::from_iter(row_times)) {
            CountEvidence::Exact | CountEvidence::Unrelated => return None,
            CountEvidence::Excess(count) => Some(count),
            CountEvidence::Ambiguous => None,
        };
        let (first, (index, later)) = self.closest_pair(&members, redelivered)?;
        // Batches of different sizes have no statement in common, and only rows that were changed are counted.
        let are_other_batches =
            !first.writes.is_empty() && first.shared_writes(later).next().is_none();
        let outcome = match (self.outcome_of(first, later), count) {
            (RetryOutcome::Harmless, _) if !are_other_batches => return None,
            (_, None) => AMBIGUOUS,
            (RetryOutcome::Harmless, _) if later.effect == RepeatEffect::Additive => {
                RetryOutcome::DoubleWrite(IdempotencyKeyUse::Absent)
            }
            (RetryOutcome::Harmless, _) => AMBIGUOUS,
            (outcome, _) => outcome,
        };
        Some(RepeatedWrite {
            index,
            outcome,
            count: count.unwrap_or(1),
            is_tied: false,
            is_batched: true,
        })
    }

    /// Whether each write names its messages, and no message is in more writes than one that came only once.
    fn are_messages_written_once(&self, members: &[usize]) -> bool {
        let mut writes_by_message = vec![0_usize; self.messages.len()];
        let mut is_each_for_one = true;
        for (_, call) in members.iter().map(|member| self.writes[*member]) {
            let named = self.ties.named_by(call);
            if named.is_empty() || (named.len() > 1 && call.request.has_overflow()) {
                return false;
            }
            is_each_for_one &= named.len() == 1;
            named.into_iter().for_each(|message| writes_by_message[message] += 1);
        }
        let mut counts = self.messages.iter().zip(&writes_by_message);
        let usual = counts.clone().filter(|(message, _)| message.redelivered().is_none());
        let usual = usual.map(|(_, count)| *count).max().unwrap_or(1).max(1);
        // The writes for a single message have been compared already.
        is_each_for_one || counts.all(|(_, count)| *count <= usual)
    }

    /// The two writes with the most in common, of which the later follows the redelivery.
    fn closest_pair(
        &self,
        members: &[usize],
        redelivered: Moment,
    ) -> Option<(&'a Call, (usize, &'a Call))> {
        let split =
            members.partition_point(|member| self.writes[*member].1.history.began < redelivered);
        let nearby = &members[split.saturating_sub(MAX_COMPARED_WRITES)
            ..members.len().min(split + MAX_COMPARED_WRITES)];
        let nearby = Vec::from_iter(nearby.iter().map(|member| self.writes[*member]));
        let pairs = nearby
            .iter()
            .enumerate()
            .filter(|(_, (_, later))| later.history.began >= redelivered)
            .flat_map(|(position, later)| {
                nearby[..position].iter().map(move |(_, first)| (*first, *later))
            });
        pairs.max_by_key(|(first, (_, later))| first.request.shared(&later.request).count())
    }

    fn outcome_of(&self, first: &Call, later: &Call) -> RetryOutcome {
        let are_done = [first, later].iter().all(|call| call.history.upstream_progress.is_done());
        match RetryOutcome::of(first, later, &self.responses) {
            RetryOutcome::DoubleWrite(_) if !are_done => {
                RetryOutcome::Undetermined(UndeterminedReason::NoResponse)
            }
            outcome => outcome,
        }
    }

    /// Each part of the call that may do harm if it is repeated.
    fn harmful_writes(&self, call: &Call) -> Vec<TransactionWrite> {
        let builds_on_old_value = self.counters.contains(&place_of(call));
        let is_harmful =
            |effect: RepeatEffect| effect > RepeatEffect::Idempotent || builds_on_old_value;
        if call.writes.is_empty() {
            let names = call.request.fields().iter().filter(|field| !field.is_optional);
            let shape = names.fold(0, |shape, field| mix_hashes(shape, field.path_hash.into()));
            // All such calls to one endpoint are of one kind.
            let write = TransactionWrite { kind: 0, ..TransactionWrite::new(shape, call.effect) };
            return Vec::from_iter(is_harmful(call.effect).then_some(write));
        }
        call.writes.iter().filter(|write| is_harmful(write.effect)).copied().collect()
    }

    fn times_of(&self, members: &[usize]) -> Vec<Moment> {
        members.iter().map(|member| self.writes[*member].1.history.began).collect()
    }
}

/// A hash of where a call stores its numbers.
fn place_of(call: &Call) -> u64 {
    call.request.digest(|field| field.role > FieldRole::Computed && field.role != FieldRole::Number)
}

fn is_same_request(first: &Call, later: &Call) -> bool {
    let difference = RequestDifference::between(first, later, &FieldProfile::default());
    difference.is_some_and(|difference| difference.kind <= DifferenceKind::NewId)
}
