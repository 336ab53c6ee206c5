//! Decides, for each kind of write, whether a redelivery made a consumer do it again.

use std::collections::{BTreeMap, BTreeSet};

use brownout_policy::Moment;

use super::counts::{CountEvidence, weigh};
use super::messages::{Message, track};
use super::ties::{MessageValues, Ties};
use crate::call::{Call, RepeatEffect};
use crate::fingerprint::{FieldRole, HashKey, mix_hashes};
use crate::linkage::{DifferenceKind, RequestDifference};
use crate::outcome::{RetryOutcome, UndeterminedReason};
use crate::profile::FieldProfile;
use crate::responses::ResponseComparer;

/// This many writes on each side of a redelivery are searched for the closest pair.
const MAX_COMPARED_WRITES: usize = 128;

/// A write that the upstream may have done.
#[derive(Clone, Copy)]
pub(crate) struct ConsumerWrite<'a> {
    /// Writes with the same number go to the same endpoint of the same dependency.
    pub endpoint: u64,
    /// It publishes a message. A producer does that too, so it counts only if it carries a delivered message's id.
    pub is_to_broker: bool,
    pub call: &'a Call,
}

#[derive(Default)]
pub(crate) struct RedeliveryVerdict {
    pub repeats: Vec<RepeatedWrite>,
    /// How many messages lost an acknowledgement to a fault.
    pub lost_acks: u64,
    pub redelivered: u64,
    pub doubt: Option<RedeliveryDoubt>,
}

pub(crate) struct RepeatedWrite {
    /// The position of the later write among those that were given.
    pub index: usize,
    pub outcome: RetryOutcome,
    /// How many writes were too many.
    pub count: usize,
    /// The writes carry a value of their message alone.
    pub is_tied: bool,
}

/// Why it is unknown what a lost acknowledgement did, although no write was seen twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RedeliveryDoubt {
    NotRedelivered,
    /// The message came again, and the consumer was not seen to finish with it.
    NotHandledAgain,
    NoWriteSeen,
}

/// One endpoint's writes since one source's first delivery.
struct EndpointJudge<'a> {
    messages: &'a [&'a Message<'a>],
    /// Each write, with its position among all.
    writes: Vec<(usize, &'a Call)>,
    responses: ResponseComparer,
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

/// `events` and `writes` must each be in the order in which they began. `harms` are when a fault broke a call.
pub(crate) fn judge(
    events: &[&Call],
    writes: &[ConsumerWrite<'_>],
    harms: &[Moment],
    key: HashKey,
) -> RedeliveryVerdict {
    let messages = track(events, harms);
    let mut verdict = RedeliveryVerdict {
        lost_acks: messages.iter().filter(|message| message.has_lost_ack).count() as u64,
        redelivered: messages.iter().filter(|message| message.redelivered().is_some()).count()
            as u64,
        ..RedeliveryVerdict::default()
    };
    let is_open = |message: &&Message<'_>| message.has_lost_ack && !message.is_settled;
    for message in messages.iter().filter(is_open) {
        match &message.handlings[1..] {
            [] => verdict.doubt = Some(RedeliveryDoubt::NotRedelivered),
            later if later.iter().all(|handling| handling.answered.is_none()) => {
                verdict.doubt = Some(RedeliveryDoubt::NotHandledAgain)
            }
            _ => {}
        }
    }
    let sources: BTreeSet<u64> = messages
        .iter()
        .filter(|message| message.redelivered().is_some())
        .map(|message| message.source)
        .collect();
    for source in sources {
        let messages = Vec::from_iter(messages.iter().filter(|message| message.source == source));
        judge_source(&messages, writes, key, &mut verdict);
    }
    verdict
}

fn judge_source(
    messages: &[&Message<'_>],
    writes: &[ConsumerWrite<'_>],
    key: HashKey,
    verdict: &mut RedeliveryVerdict,
) {
    let values = MessageValues::new(messages);
    let start = messages.first().map_or(Moment::NEVER, |message| message.first_delivered());
    let mut by_endpoint: BTreeMap<(u64, bool), Vec<(usize, &Call)>> = BTreeMap::new();
    for (index, write) in
        writes.iter().enumerate().filter(|(_, write)| write.call.history.began >= start)
    {
        by_endpoint
            .entry((write.endpoint, write.is_to_broker))
            .or_default()
            .push((index, write.call));
    }
    let mut has_seen_write = false;
    for ((_, is_to_broker), writes) in by_endpoint {
        let calls: Vec<&Call> = writes.iter().map(|(_, call)| *call).collect();
        let samples: Vec<Call> =
            calls.iter().take(MAX_COMPARED_WRITES).map(|call| (*call).clone()).collect();
        let responses = ResponseComparer::learn(&samples, &vec![false; samples.len()], key);
        let judge = EndpointJudge { messages, writes, responses };
        let mut classes = judge.classify(&Ties::learn(&values, &calls), &values);
        classes.retain(|class, _| !is_to_broker || !class.messages.is_empty());
        has_seen_write |= !is_to_broker || !classes.is_empty();
        verdict.repeats.extend(judge.find_repeats(&classes));
    }
    if !has_seen_write
        && messages.iter().any(|message| message.has_lost_ack && message.redelivered().is_some())
    {
        verdict.doubt = Some(RedeliveryDoubt::NoWriteSeen);
    }
}

impl EndpointJudge<'_> {
    /// Returns the positions in `writes` of each class's members.
    fn classify(
        &self,
        ties: &Ties<'_>,
        values: &MessageValues,
    ) -> BTreeMap<WriteClass, Vec<usize>> {
        let mut classes: BTreeMap<WriteClass, Vec<usize>> = BTreeMap::new();
        for (position, (_, call)) in self.writes.iter().enumerate() {
            let is_for_some = |messages: &BTreeSet<usize>| {
                messages.len() == 1 || messages.len() < self.messages.len()
            };
            let messages = ties.messages_of(call).filter(is_for_some).unwrap_or_default();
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
            for shape in harmful_shapes(call) {
                classes
                    .entry(WriteClass { messages: messages.clone(), shape, values: lasting_values })
                    .or_default()
                    .push(position);
            }
        }
        classes
    }

    fn find_repeats(&self, classes: &BTreeMap<WriteClass, Vec<usize>>) -> Vec<RepeatedWrite> {
        let mut times_by_shape: BTreeMap<u64, Vec<Moment>> = BTreeMap::new();
        let mut shapes_written_once = BTreeSet::new();
        for (class, members) in classes {
            times_by_shape.entry(class.shape).or_default().extend(self.times_of(members));
            shapes_written_once.extend((members.len() == 1).then_some(class.shape));
        }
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
            let Some((index, outcome)) = self.judge_closest_pair(members, redelivered, suspects)
            else {
                continue;
            };
            let outcome = match (outcome, count) {
                (RetryOutcome::Harmless, _) => continue,
                (RetryOutcome::DoubleWrite(_), None) => {
                    RetryOutcome::Undetermined(UndeterminedReason::AmbiguousRetry)
                }
                (outcome, _) => outcome,
            };
            counted_shapes.extend((is_by_shape && count.is_some()).then_some(class.shape));
            repeats.push(RepeatedWrite { index, outcome, count: count.unwrap_or(1), is_tied });
        }
        // A transaction is in one class for each of its statements.
        repeats.sort_by_key(|repeat| (repeat.index, std::cmp::Reverse(repeat.outcome)));
        repeats.dedup_by_key(|repeat| repeat.index);
        repeats
    }

    /// Takes the two writes with the most in common for one message's two handlings. Returns the later's position.
    fn judge_closest_pair(
        &self,
        members: &[usize],
        redelivered: Moment,
        suspects: &[&Message<'_>],
    ) -> Option<(usize, RetryOutcome)> {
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
        let (first, (index, later)) =
            pairs.max_by_key(|(first, (_, later))| first.request.shared(&later.request).count())?;
        let outcome = match RetryOutcome::of(first, later, &self.responses) {
            RetryOutcome::DoubleWrite(_) if !is_same_request(first, later) => {
                // A handling that was cut short has other work left to do.
                let was_complete =
                    suspects.iter().all(|message| message.was_completed_before(redelivered));
                if was_complete {
                    RetryOutcome::Undetermined(UndeterminedReason::AmbiguousRetry)
                } else {
                    RetryOutcome::Harmless
                }
            }
            RetryOutcome::DoubleWrite(_)
                if [first, later].iter().any(|call| !call.history.upstream_progress.is_done()) =>
            {
                RetryOutcome::Undetermined(UndeterminedReason::NoResponse)
            }
            outcome => outcome,
        };
        Some((index, outcome))
    }

    fn times_of(&self, members: &[usize]) -> Vec<Moment> {
        members.iter().map(|member| self.writes[*member].1.history.began).collect()
    }
}

/// A hash for each part of the call that may do harm if it is repeated.
fn harmful_shapes(call: &Call) -> Vec<u64> {
    let builds_on_old_value =
        call.request.fields().iter().any(|field| field.role == FieldRole::Computed);
    let is_harmful =
        |effect: RepeatEffect| effect > RepeatEffect::Idempotent || builds_on_old_value;
    if call.writes.is_empty() {
        let names = call.request.fields().iter().filter(|field| !field.is_optional);
        let shape = names.fold(0, |shape, field| mix_hashes(shape, field.path_hash.into()));
        return Vec::from_iter(is_harmful(call.effect).then_some(shape));
    }
    call.writes.iter().filter(|write| is_harmful(write.effect)).map(|write| write.shape).collect()
}

fn is_same_request(first: &Call, later: &Call) -> bool {
    let difference = RequestDifference::between(first, later, &FieldProfile::default());
    difference.is_some_and(|difference| difference.kind <= DifferenceKind::NewId)
}
