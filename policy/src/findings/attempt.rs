//! What a shard hands over about one request. The copies of its bytes stay in memory until they
//! have been hashed, and are never printed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use crate::Moment;

/// One request that passed through a proxy, with its response and its outcome.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub protocol: Protocol,
    /// The id of the captured connection that carried it, or 0.
    pub captured_connection: u64,
    /// The HTTP status of the response, or 0.
    pub status: u16,
    pub history: AttemptHistory,
    pub request: CapturedMessage,
    /// What the upstream answered, whether or not the client got it.
    pub answer: CapturedMessage,
}

/// Says how to read an attempt's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// A head in the syntax of HTTP/1.1, and then the body without its framing.
    Http,
    /// One command, and its reply.
    Redis(Connection),
    /// A Query, a Sync, or the Parse and Bind of an Execute. The answer has the first rows, each
    /// CommandComplete, an empty ErrorResponse for any error, and ReadyForQuery.
    Postgres(Connection),
    /// This and the next three are copied as [items](super::Item). Each protocol's reader lists them.
    Mysql(Connection),
    Amqp(Connection),
    Kafka(Connection),
    Mongodb(Connection),
    /// No request: the database connection with this id has ended.
    Closed(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connection {
    /// No other connection in the process has this id.
    pub id: u64,
    /// This identifies the user and the database, without naming them.
    pub login: u64,
    /// Whether a transaction was open before this command.
    pub is_in_transaction: bool,
}

/// When an attempt was made, and what became of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AttemptHistory {
    pub began: Moment,
    /// When the client stopped waiting.
    pub ended: Moment,
    /// How long we told the client to wait before trying again; 0 if we did not.
    pub retry_after_ms: u32,
    /// A fault turned this acknowledgement into a request to deliver its messages again.
    pub provokes_redelivery: bool,
    pub upstream_progress: UpstreamProgress,
    pub client_outcome: ClientOutcome,
    pub fault_involvement: FaultInvolvement,
}

/// A copy of a request or a response.
#[derive(Clone, Default)]
pub struct CapturedMessage {
    pub bytes: Vec<u8>,
    /// False if the message was too large, unfinished, or not copied for lack of memory.
    pub is_whole: bool,
}

/// How far the upstream got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UpstreamProgress {
    /// It never had the whole request, or said that it did nothing.
    #[default]
    Nothing,
    /// It had the whole request, and its answer was not seen.
    Delivered,
    Done,
    /// It finished after the client had left.
    DoneTooLate,
}

/// What the client got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientOutcome {
    /// An answer that gives no reason to try again.
    #[default]
    Settled,
    Failed,
    /// It stopped waiting.
    Left,
}

/// What faults did to a request, from the mildest to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultInvolvement {
    #[default]
    Untouched,
    Slowed,
    Broken,
}

/// What one proxy recorded during a tick.
#[derive(Clone, Debug, Default)]
pub struct Attempts {
    /// One batch for each shard, in the order in which its attempts ended. There are none on a
    /// proxy that the run does not fault.
    pub batches: Vec<Arc<Vec<Attempt>>>,
    /// The attempts that were left out of a busy tick before any fault had hit, when none could be a retry.
    pub sampled_out: u64,
    /// The attempts that were left out for lack of memory.
    pub missed: u64,
    pub client_waits: ClientWaits,
}

/// How long clients wait at a place that may be in front of a faulted proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientWaits {
    /// The longest of the waits that have ended, with or without a response.
    pub longest_wait: Duration,
    /// How many clients abandoned a request that no fault had touched at this place.
    pub gave_up: u64,
}

impl Protocol {
    pub fn is_broker(self) -> bool {
        matches!(self, Self::Amqp(_) | Self::Kafka(_))
    }
}

impl AttemptHistory {
    /// Whether a fault is why the client got nothing of use.
    pub fn was_harmed(&self) -> bool {
        self.fault_involvement == FaultInvolvement::Broken
            || (self.fault_involvement == FaultInvolvement::Slowed
                && self.client_outcome == ClientOutcome::Left)
    }

    pub fn waited(&self) -> Duration {
        self.ended.since(self.began)
    }
}

impl fmt::Debug for CapturedMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.bytes.len())
    }
}

impl UpstreamProgress {
    pub fn is_done(self) -> bool {
        matches!(self, Self::Done | Self::DoneTooLate)
    }
}

impl Attempts {
    /// The attempts of all shards, in the order in which they ended. A session or a transaction can
    /// move to a new connection, and so to another shard.
    pub fn in_order(&self) -> impl Iterator<Item = &Attempt> {
        let batches = self.batches.iter().map(|batch| batch.iter());
        batches.kmerge_by(|one, other| one.history.ended < other.history.ended)
    }

    /// Adds another shard's part of the same tick.
    pub fn merge(&mut self, mut other: Self) {
        self.batches.append(&mut other.batches);
        self.sampled_out += other.sampled_out;
        self.missed += other.missed;
        self.client_waits.merge(other.client_waits);
    }
}

impl ClientWaits {
    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.gave_up += other.gave_up;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_attempts_of_several_shards_are_read_in_the_order_in_which_they_ended() {
        let at = |millis| Moment::ZERO + Duration::from_millis(millis);
        let attempt = |millis| Attempt {
            protocol: Protocol::Http,
            captured_connection: 0,
            status: 0,
            history: AttemptHistory { ended: at(millis), ..AttemptHistory::default() },
            request: CapturedMessage::default(),
            answer: CapturedMessage::default(),
        };
        let batches = [[2, 3], [1, 4]].map(|times| Arc::new(times.map(attempt).into()));
        let attempts = Attempts { batches: batches.into(), ..Attempts::default() };
        assert!(attempts.in_order().map(|attempt| attempt.history.ended).eq([1, 2, 3, 4].map(at)));
    }
}
