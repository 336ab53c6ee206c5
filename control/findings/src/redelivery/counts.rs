//! Holds the number of some writes against the number of the messages that may have caused them.

use std::collections::BTreeSet;

use brownout_policy::Moment;

use super::messages::Message;

/// No handler is taken to make more writes of one kind for one message.
const MAX_WRITES_PER_MESSAGE: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CountEvidence {
    /// Each message has the same number of writes, however often it came.
    Exact,
    /// There are this many more, and the redeliveries account for them.
    Excess(usize),
    /// Either could be so.
    Ambiguous,
    /// The writes do not follow from these messages.
    Unrelated,
}

/// `writes` are when each began. `is_once_usual` says that other messages make such a write only once.
pub(super) fn weigh(
    messages: &[&Message<'_>],
    writes: &[Moment],
    is_once_usual: bool,
) -> CountEvidence {
    let Some(first_redelivery) = messages.iter().filter_map(|message| message.redelivered()).min()
    else {
        return CountEvidence::Exact;
    };
    let count = |fits: &dyn Fn(&Message<'_>) -> bool| {
        messages.iter().filter(|message| fits(message)).count()
    };
    let (total, all) = (writes.len(), messages.len());
    let deliveries: usize = messages.iter().map(|message| message.handlings.len()).sum();
    let completed = count(&|message| message.was_completed_before(Moment::NEVER));

    // Until the first redelivery, each write was for a message that had been delivered, and each
    // message that had been acknowledged had made all of its writes.
    let early_writes = writes.iter().filter(|began| **began < first_redelivery).count();
    let early_delivered = count(&|message| message.first_delivered() <= first_redelivery);
    let fewest = early_writes.div_ceil(early_delivered.max(1)).max(1);
    let most = match count(&|message| message.was_completed_before(first_redelivery)) {
        _ if early_writes == 0 && is_once_usual => 1,
        _ if early_writes == 0 => total,
        0 if all > 1 => total,
        early_completed => early_writes / early_completed.max(1),
    };
    let mut writes_per_message = fewest..=most.clamp(fewest, fewest.max(MAX_WRITES_PER_MESSAGE));

    let is_exact =
        writes_per_message.clone().any(|each| total == each * all || total == each * completed);
    let excess = writes_per_message.find(|each| each * all < total && total <= each * deliveries);
    match (is_exact, excess) {
        // A consumer whose number of writes varies can reach an even total by chance.
        (true, None) if has_write_before_each_answer(messages, writes) => CountEvidence::Ambiguous,
        (true, None) => CountEvidence::Exact,
        (false, Some(each)) => CountEvidence::Excess(total - each * all),
        (true, Some(_)) => CountEvidence::Ambiguous,
        (false, None) => CountEvidence::Unrelated,
    }
}

/// Whether the consumer handled one delivery after another, and wrote for each, redeliveries included.
fn has_write_before_each_answer(messages: &[&Message<'_>], writes: &[Moment]) -> bool {
    let handlings = messages.iter().flat_map(|message| &message.handlings);
    let answers = BTreeSet::from_iter(handlings.filter_map(|handling| handling.answered));
    let writes_so_far =
        answers.iter().map(|answer| writes.partition_point(|began| began <= answer));
    answers.len() > messages.len()
        && [0].into_iter().chain(writes_so_far).is_sorted_by(|one, next| one < next)
}

/// Like [`weigh`], for writes that have nothing in common but their kind. They may be some other
/// program's, so they are an excess only if each delivery has the same number.
pub(super) fn weigh_total(messages: &[&Message<'_>], writes: &[Moment]) -> CountEvidence {
    if !are_within_handlings(messages, writes) {
        return CountEvidence::Unrelated;
    }
    let handlings = || messages.iter().flat_map(|message| &message.handlings);
    let deliveries = [handlings().count(), handlings().filter(|it| it.answered.is_some()).count()];
    let is_even = deliveries
        .iter()
        .any(|count| *count > messages.len() && writes.len().is_multiple_of(*count));
    match weigh(messages, writes, false) {
        CountEvidence::Exact => CountEvidence::Exact,
        excess @ CountEvidence::Excess(_) if is_even => excess,
        _ => CountEvidence::Ambiguous,
    }
}

/// Whether most of the writes were made while the consumer had a message to handle.
fn are_within_handlings(messages: &[&Message<'_>], writes: &[Moment]) -> bool {
    let mut spans = Vec::from_iter(messages.iter().flat_map(|message| message.spans()));
    spans.sort_by_key(|span| *span.start());
    let (mut spans, mut busy_until) = (spans.into_iter().peekable(), None);
    let is_within = |time: &&Moment| {
        while let Some(span) = spans.next_if(|span| span.start() <= time) {
            busy_until = busy_until.max(Some(*span.end()));
        }
        busy_until >= Some(**time)
    };
    writes.iter().filter(is_within).count() * 4 >= writes.len() * 3
}
