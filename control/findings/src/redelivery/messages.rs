//! Works out from deliveries and acknowledgements what became of each message.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use brownout_policy::Moment;
use brownout_policy::findings::UpstreamProgress;

use crate::call::{Acknowledgement, BrokerEvent, Call, Delivery};

/// A redelivery is looked for among this many of the latest messages with its content.
const MAX_EQUAL_MESSAGES: usize = 1_024;

pub(super) struct Message<'a> {
    pub source: u64,
    /// Its first delivery, whose request is the message.
    pub call: &'a Call,
    /// There is one for each delivery, in order.
    pub handlings: Vec<Handling>,
    /// The broker has had an acknowledgement, and will not deliver it again.
    pub is_settled: bool,
    /// A fault kept an acknowledgement from the broker.
    pub has_lost_ack: bool,
    /// That fault's whole purpose was to have the message delivered again.
    pub was_to_be_redelivered: bool,
    /// Several consumer groups read it under one client id, so each delivery may be another's.
    pub is_shared: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Handling {
    pub delivered: Moment,
    /// When the consumer acknowledged it or turned it down, whether or not the broker heard.
    pub answered: Option<Moment>,
    pub is_complete: bool,
}

#[derive(Default)]
struct MessageTracker<'a> {
    messages: Vec<Message<'a>>,
    /// The positions in `messages` of those with each hash.
    by_hash: HashMap<u64, Vec<usize>>,
    /// By stream and position, the messages that the broker has had no answer for.
    unanswered: BTreeMap<(u64, i64), usize>,
    last_harm: Option<Moment>,
    /// The streams on which more than one group has committed.
    shared_streams: HashSet<u64>,
}

/// `events` must be in the order in which they began. `harms` are when a fault broke any call, in order.
pub(super) fn track<'a>(events: &[&'a Call], harms: &[Moment]) -> Vec<Message<'a>> {
    let mut tracker =
        MessageTracker { shared_streams: shared_streams(events), ..MessageTracker::default() };
    for call in events {
        tracker.last_harm =
            harms[..harms.partition_point(|harm| *harm <= call.history.began)].last().copied();
        match call.broker_event.as_deref() {
            // A delivery that was cut off never reached a handler.
            Some(BrokerEvent::Delivery(delivery)) if call.succeeded() => {
                tracker.deliver(call, *delivery)
            }
            Some(BrokerEvent::Acknowledgement(acknowledgement)) => {
                tracker.acknowledge(call, acknowledgement)
            }
            _ => {}
        }
    }
    tracker.messages
}

fn shared_streams(events: &[&Call]) -> HashSet<u64> {
    let (mut first_groups, mut shared) = (HashMap::new(), HashSet::new());
    for event in events.iter().filter_map(|call| call.broker_event.as_deref()) {
        if let BrokerEvent::Acknowledgement(Acknowledgement { stream, group: Some(group), .. }) =
            event
            && *first_groups.entry(stream).or_insert(group) != group
        {
            shared.insert(*stream);
        }
    }
    shared
}

impl Message<'_> {
    pub fn first_delivered(&self) -> Moment {
        self.call.history.began
    }

    pub fn redelivered(&self) -> Option<Moment> {
        self.handlings.get(1).map(|handling| handling.delivered)
    }

    pub fn was_completed_before(&self, time: Moment) -> bool {
        self.handlings
            .iter()
            .any(|handling| handling.is_complete && handling.answered.is_some_and(|at| at <= time))
    }

    /// From each delivery until the consumer was done with it.
    pub fn spans(&self) -> impl Iterator<Item = RangeInclusive<Moment>> {
        self.handlings.iter().enumerate().map(|(index, handling)| {
            let next = self.handlings.get(index + 1).map(|next| next.delivered);
            handling.delivered..=handling.answered.or(next).unwrap_or(Moment::NEVER)
        })
    }

    /// Whether some of these times fall within its first handling, and some within a later one.
    pub fn has_both_handlings_among(&self, times: &[Moment]) -> bool {
        let has_time = |span: &RangeInclusive<Moment>| {
            let first_from_start = times.get(times.partition_point(|time| time < span.start()));
            first_from_start.is_some_and(|time| span.contains(time))
        };
        self.spans().filter(has_time).count() >= 2
    }
}

impl<'a> MessageTracker<'a> {
    fn deliver(&mut self, call: &'a Call, delivery: Delivery) {
        let (messages, alike) =
            (&mut self.messages, self.by_hash.entry(delivery.message).or_default());
        let earlier = match delivery.is_marked_redelivered {
            Some(false) => None,
            Some(true) => {
                // Of equal messages, this is one whose last handling is over and that is not settled.
                let rank = |index: &&usize| {
                    let message: &Message<'_> = &messages[**index];
                    (message.is_settled, message.handlings.len(), !message.has_lost_ack)
                };
                alike.iter().rev().take(MAX_EQUAL_MESSAGES).min_by_key(rank).copied()
            }
            // With no fault in between, this is another group that reads the same record.
            None => alike
                .last()
                .copied()
                .filter(|index| self.last_harm >= Some(messages[*index].first_delivered())),
        };
        let index = earlier.unwrap_or_else(|| {
            messages.push(Message {
                source: delivery.source,
                call,
                handlings: Vec::new(),
                is_settled: false,
                has_lost_ack: false,
                was_to_be_redelivered: false,
                is_shared: self.shared_streams.contains(&delivery.stream),
            });
            alike.push(messages.len() - 1);
            messages.len() - 1
        });
        messages[index].handlings.push(Handling {
            delivered: call.history.began,
            answered: None,
            is_complete: false,
        });
        self.unanswered.insert((delivery.stream, delivery.position), index);
    }

    fn acknowledge(
        &mut self,
        call: &Call,
        Acknowledgement { stream, positions, is_positive, .. }: &Acknowledgement,
    ) {
        if positions.is_empty() {
            return;
        }
        let has_arrived = call.history.upstream_progress != UpstreamProgress::Nothing;
        let is_lost = !has_arrived && *is_positive && call.history.was_harmed();
        let covered = (*stream, *positions.start())..=(*stream, *positions.end());
        for index in self.unanswered.range(covered.clone()).map(|(_, index)| *index) {
            let message = &mut self.messages[index];
            message.is_settled |= has_arrived && *is_positive;
            message.has_lost_ack |= is_lost;
            message.was_to_be_redelivered |= call.history.provokes_redelivery;
            if let Some(handling) = message.handlings.last_mut() {
                handling.answered.get_or_insert(call.history.began);
                handling.is_complete |= is_positive;
            }
        }
        if has_arrived {
            self.unanswered.extract_if(covered, |_, _| true).for_each(drop);
        }
    }
}
