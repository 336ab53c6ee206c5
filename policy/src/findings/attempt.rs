//! What a shard hands over about one request. The copies of its bytes stay in memory until they
//! have been hashed, and are never printed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Moment;

#[derive(Clone, Debug)]
pub struct Attempt {
    pub protocol: Protocol,
    pub course: Course,
    pub request: Captured,
    /// What the upstream answered, whether or not the caller got it.
    pub answer: Captured,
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
    /// No request: the database connection with this id has ended.
    Closed(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connection {
    /// Unique within the process.
    pub id: u64,
    /// Stands for the user and the database.
    pub login: u64,
    /// A transaction was open before this command.
    pub is_in_transaction: bool,
}

/// When an attempt was made, and what became of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Course {
    pub began: Moment,
    /// When the caller stopped waiting.
    pub ended: Moment,
    /// How long we told the caller to wait before trying again; 0 if we did not.
    pub retry_after_ms: u32,
    pub reach: UpstreamProgress,
    pub client_outcome: ClientOutcome,
    pub touch: Touch,
}

#[derive(Clone, Default)]
pub struct Captured {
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
    Unknown,
    Done,
    /// It finished after the caller had left.
    DoneTooLate,
}

/// What the caller got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientOutcome {
    /// An answer that gives no reason to try again.
    #[default]
    Settled,
    Failed,
    /// It stopped waiting.
    Left,
}

/// What faults did, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Touch {
    #[default]
    Untouched,
    Slowed,
    Broken,
}

/// What one proxy noted during a tick.
#[derive(Clone, Debug, Default)]
pub struct Attempts {
    /// One batch for each shard, in the order in which its attempts ended. There are none on a
    /// proxy that the run does not fault.
    pub batches: Vec<Arc<Vec<Attempt>>>,
    /// Left out of a busy tick before any fault had hit, when none could be a retry.
    pub sampled_out: u64,
    /// Left out for lack of memory.
    pub missed: u64,
    pub patience: ClientWaits,
}

/// How long callers wait at a place that may be in front of a faulted proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientWaits {
    /// Of all the waits that ended, by an answer or not.
    pub longest_wait: Duration,
    /// Callers that left a request which no fault had touched there.
    pub gave_up: u64,
}

impl Course {
    /// Whether a fault is why the caller got nothing of use.
    pub fn was_harmed(&self) -> bool {
        self.touch == Touch::Broken
            || (self.touch == Touch::Slowed && self.client_outcome == ClientOutcome::Left)
    }

    pub fn waited(&self) -> Duration {
        self.ended.since(self.began)
    }
}

impl fmt::Debug for Captured {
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
    /// Adds another shard's part of the same tick.
    pub fn merge(&mut self, mut other: Self) {
        self.batches.append(&mut other.batches);
        self.sampled_out += other.sampled_out;
        self.missed += other.missed;
        self.patience.merge(other.patience);
    }
}

impl ClientWaits {
    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.gave_up += other.gave_up;
    }
}
