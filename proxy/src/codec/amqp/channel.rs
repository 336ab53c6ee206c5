//! What we know of an AMQP connection's channels.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use brownout_policy::wire::amqp::MethodId;

use super::confirms::Confirms;

/// The deliveries of further consumers on a channel have no known queue.
const MAX_CONSUMERS: usize = 1_024;
/// The same holds for the acknowledgements of deliveries that are older than this many runs.
const MAX_DELIVERY_RUNS: usize = 256;

#[derive(Default)]
pub(super) struct Channels {
    by_number: BTreeMap<u16, Channel>,
    opened: u32,
}

#[derive(Default)]
pub(super) struct Channel {
    /// A channel's number is used again, and this is not.
    pub serial: u32,
    /// `None` until the client asks for confirms.
    pub confirms: Option<Confirms>,
    pub is_transacted: bool,
    /// It has declared or consumed a stream queue, which closes the connection if it is asked to requeue.
    pub uses_stream: bool,
    pub unanswered_methods: usize,
    /// The broker has closed it, and ignores all that the client sends until the client agrees.
    pub is_closing: bool,
    /// A fault has stopped a publish, of which more frames may come.
    pub discards_content: bool,
    /// The client has had our `channel.close`, which stands for the broker's.
    pub is_close_replaced: bool,
    /// By consumer tag.
    consumers: BTreeMap<Box<[u8]>, Subscription>,
    /// Each run is the first delivery tag of neighbouring deliveries that are alike.
    delivery_runs: VecDeque<(u64, DeliveryOrigin)>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Subscription {
    pub queue: Rc<[u8]>,
    pub needs_ack: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct DeliveryOrigin {
    pub subscription: Subscription,
    pub is_redelivered: bool,
}

/// What we keep about a method in order to read the broker's response.
pub(crate) struct ExpectedReply {
    pub(super) channel: u16,
    pub(super) method: MethodId,
    pub(super) kind: ReplyKind,
    pub(super) is_captured: bool,
}

pub(super) enum ReplyKind {
    None,
    /// The confirm of the publish with this number of the client's.
    Confirm(u64),
    Reply,
    /// The reply to a `basic.consume` or a `basic.get`.
    Subscribed(Subscription),
    /// The broker closes the channel because of our substitute, and the client gets our error.
    Substitute,
}

impl Channels {
    pub fn open(&mut self, number: u16) {
        self.opened = self.opened.wrapping_add(1);
        self.by_number.insert(number, Channel { serial: self.opened, ..Channel::default() });
    }

    pub fn close(&mut self, number: u16) {
        self.by_number.remove(&number);
    }

    #[inline]
    pub fn get(&self, number: u16) -> Option<&Channel> {
        self.by_number.get(&number)
    }

    #[inline]
    pub fn get_mut(&mut self, number: u16) -> Option<&mut Channel> {
        self.by_number.get_mut(&number)
    }

    pub fn is_any_renumbered(&self) -> bool {
        self.by_number.values().flat_map(|channel| &channel.confirms).any(Confirms::is_renumbered)
    }
}

impl Channel {
    pub fn add_consumer(&mut self, tag: &[u8], subscription: Subscription) {
        if self.consumers.len() < MAX_CONSUMERS {
            self.consumers.insert(tag.into(), subscription);
        }
    }

    pub fn remove_consumer(&mut self, tag: &[u8]) {
        self.consumers.remove(tag);
    }

    #[inline]
    pub fn subscription(&self, tag: &[u8]) -> Option<&Subscription> {
        self.consumers.get(tag)
    }

    #[inline]
    pub fn add_delivery(&mut self, tag: u64, origin: &DeliveryOrigin) {
        if self.delivery_runs.back().is_some_and(|(_, last)| last == origin) {
            return;
        }
        if self.delivery_runs.len() == MAX_DELIVERY_RUNS {
            self.delivery_runs.pop_front();
        }
        self.delivery_runs.push_back((tag, origin.clone()));
    }

    /// Tag 0 stands for the newest delivery.
    #[inline]
    pub fn origin_of(&self, tag: u64) -> Option<&DeliveryOrigin> {
        let runs_so_far =
            self.delivery_runs.partition_point(|(first, _)| *first <= tag || tag == 0);
        Some(&self.delivery_runs.get(runs_so_far.checked_sub(1)?)?.1)
    }
}

impl ExpectedReply {
    /// A channel answers its methods in order, so they share an id. Each publish has its own.
    #[inline]
    pub(super) fn id(&self) -> Option<u64> {
        match self.kind {
            ReplyKind::None => None,
            ReplyKind::Confirm(number) => Some(reply_id(self.channel, number)),
            _ => Some(reply_id(self.channel, 0)),
        }
    }
}

#[inline]
pub(super) fn reply_id(channel: u16, publish: u64) -> u64 {
    publish << 16 | u64::from(channel)
}
