//! One attempt at an operation, reduced to hashes so that its bytes can be dropped.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use brownout_policy::Moment;
use brownout_policy::findings::{
    AttemptHistory, ClientOutcome, FaultInvolvement, UpstreamProgress,
};

use crate::fingerprint::Fingerprint;

#[derive(Clone, Debug, Default)]
pub(crate) struct Call {
    pub history: AttemptHistory,
    pub effect: RepeatEffect,
    /// The statements or commands that change something, if this call commits a transaction.
    pub writes: Box<[TransactionWrite]>,
    pub request: Fingerprint,
    /// This leaves out text that only echoes the request.
    pub response: Fingerprint,
    /// Only an HTTP service can honour an idempotency key. To a database, a key is ordinary data.
    pub is_http: bool,
    /// The HTTP status, or 0 if there is none.
    pub status: u16,
    /// The response says that the upstream had seen this operation before.
    pub is_replay: bool,
    /// Whether the response says that something was created, as a 201 does.
    pub has_created: Option<bool>,
    /// A hash of the status and of the words in which the response reports its outcome.
    pub outcome_hash: u64,
    /// The response shows the resource with the values that the request set.
    pub response_mirrors_request: bool,
    /// When the Redis key that the call adds to, or the row that it inserts, was last overwritten or deleted.
    pub key_reset_at: Moment,
    /// Some of the request was not copied.
    pub is_partial: bool,
    /// It is set if this is a broker's delivery, whose message is in `request`, or an acknowledgement.
    pub broker_event: Option<Box<BrokerEvent>>,
}

#[derive(Clone, Debug)]
pub(crate) enum BrokerEvent {
    Delivery(Delivery),
    Acknowledgement(Acknowledgement),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    /// A hash of the queue, or of the topic and its consumer.
    pub source: u64,
    /// A hash that every delivery of this message has. Other messages of equal content may have it too.
    pub message: u64,
    /// A hash of the channel or the partition, within which an acknowledgement names `position`.
    pub stream: u64,
    pub position: i64,
    /// `None` if the broker does not say, in which case no other message has the same hash.
    pub is_marked_redelivered: Option<bool>,
}

#[derive(Clone, Debug)]
pub(crate) struct Acknowledgement {
    pub stream: u64,
    pub positions: RangeInclusive<i64>,
    /// A hash of the consumer group, if the broker has those.
    pub group: Option<u64>,
    /// The consumer has handled the messages, and is not turning them down.
    pub is_positive: bool,
}

/// What a call does if it is repeated, ordered from the least harmful to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RepeatEffect {
    #[default]
    Read,
    /// A write that takes effect only when its transaction commits.
    Uncommitted,
    Idempotent,
    /// It creates or replaces the resource with its id, so it is idempotent while the id stays the
    /// same.
    Upsert,
    /// A script, a function, or a procedure whose name does not reveal its effect.
    Unknown,
    /// It changes an existing resource, and may either set a value or add to it.
    Update,
    /// It adds something each time, such as a row, a message or an amount.
    Additive,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TransactionWrite {
    /// A hash of the statement without its values.
    pub shape: u64,
    /// A hash of its verb and its table, which is the same for batches of any size.
    pub kind: u64,
    /// How many rows it changed, or 1 if the server does not say.
    pub rows: u32,
    pub effect: RepeatEffect,
    /// The rows that an upsert reported as new.
    pub new_rows: Option<NewRows>,
}

/// Rows whose ids a server has generated, one after another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NewRows {
    pub first_id: i64,
    pub count: NonZeroU32,
}

impl TransactionWrite {
    pub fn new(shape: u64, effect: RepeatEffect) -> Self {
        Self { shape, kind: shape, rows: 1, effect, new_rows: None }
    }

    fn effect_with(self, other: Self) -> RepeatEffect {
        match (self.new_rows, other.new_rows) {
            // An upsert with no unique key to match inserts its rows each time.
            (Some(ours), Some(theirs))
                if ours.first_id.abs_diff(theirs.first_id) >= ours.count.get().into() =>
            {
                RepeatEffect::Additive
            }
            _ => self.effect.min(other.effect),
        }
    }
}

impl Call {
    pub fn of_acknowledgement(history: AttemptHistory, acknowledgement: Acknowledgement) -> Self {
        let broker_event = Some(Box::new(BrokerEvent::Acknowledgement(acknowledgement)));
        Self { history, broker_event, ..Self::default() }
    }

    /// Whether the upstream may have kept what this call did.
    pub fn may_have_written(&self) -> bool {
        self.effect >= RepeatEffect::Idempotent
            && self.history.upstream_progress != UpstreamProgress::Nothing
    }

    /// Whether the upstream may have written, although a fault kept the client from learning so.
    pub fn is_lost_write(&self) -> bool {
        self.history.was_harmed() && self.may_have_written()
    }

    /// Whether the client had no reason to send the call again.
    pub fn succeeded(&self) -> bool {
        self.history.client_outcome == ClientOutcome::Settled
            && self.history.fault_involvement != FaultInvolvement::Broken
    }

    /// The effect of making both calls. Two transactions repeat only the writes that they share.
    pub fn effect_with(&self, other: &Self) -> RepeatEffect {
        if self.writes.is_empty() || other.writes.is_empty() {
            return self.effect.min(other.effect);
        }
        self.shared_writes(other).max().unwrap_or_default()
    }

    pub fn shared_writes<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = RepeatEffect> + 'a {
        self.writes.iter().filter_map(|ours| {
            let theirs = other.writes.iter().find(|theirs| theirs.shape == ours.shape)?;
            Some(ours.effect_with(*theirs))
        })
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.broker_event.as_deref().map_or(0, size_of_val)
            + size_of_val(&*self.writes)
            + size_of_val(self.request.fields())
            + size_of_val(self.response.fields())
    }
}
