//! Decides whether a redelivery made a consumer write again, or why that cannot be told.

use std::collections::{BTreeMap, BTreeSet};

use brownout_policy::Moment;

use super::endpoint::{EndpointJudge, RepeatedWrite};
use super::messages::{Message, track};
use super::ties::MessageValues;
use crate::call::Call;
use crate::fingerprint::HashKey;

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

/// Why it is unknown what a lost acknowledgement did, although no write was seen twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RedeliveryDoubt {
    NotRedelivered,
    /// The message came again, and the consumer was not seen to finish with it.
    NotHandledAgain,
    NoWriteSeen,
    /// The consumer was told that its commit had failed, and went on without reading anything again.
    NotReadAgain,
    SharedClientId,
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
    if verdict.redelivered == 0 && messages.iter().any(|message| message.was_to_be_redelivered) {
        verdict.doubt.get_or_insert(RedeliveryDoubt::NotReadAgain);
    }
    if messages.iter().any(|message| message.is_shared && message.has_lost_ack) {
        verdict.doubt = Some(RedeliveryDoubt::SharedClientId);
    }
    let sources: BTreeSet<u64> = messages
        .iter()
        .filter(|message| message.redelivered().is_some() && !message.is_shared)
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
        let judge = EndpointJudge::new(messages, &values, writes, is_to_broker, key);
        has_seen_write |= !is_to_broker || judge.has_writes();
        verdict.repeats.extend(judge.find_repeats());
    }
    if !has_seen_write
        && messages.iter().any(|message| message.has_lost_ack && message.redelivered().is_some())
    {
        verdict.doubt = Some(RedeliveryDoubt::NoWriteSeen);
    }
}
