//! What a shard notes about one request. It holds hashes and times, and nothing of the traffic.

use std::num::NonZeroU64;
use std::time::Duration;

use super::Endpoint;
use crate::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// A keyed hash of the method, target and body. `None` if the body was too large, or unfinished.
    pub operation: Option<NonZeroU64>,
    /// A keyed hash of the idempotency key.
    pub key: Option<NonZeroU64>,
    /// The same on every shard. [`Attempts::endpoints`] says what it stands for.
    pub endpoint: u64,
    pub began: Moment,
    /// When the caller stopped waiting.
    pub ended: Moment,
    /// How long we told the caller to wait before trying again; 0 if we did not.
    pub retry_after_ms: u32,
    pub nature: Nature,
    pub reach: Reach,
    pub fate: Fate,
    pub touch: Touch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nature {
    #[default]
    Read,
    /// A write that leaves the same state however often it is repeated, such as a PUT.
    Idempotent,
    Write,
}

/// How far the upstream got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It never had the whole request, or said that it did nothing.
    Nothing,
    /// It had the whole request, and its answer was not seen.
    Unknown,
    Done,
    /// It finished after the caller had left.
    DoneTooLate,
}

/// What the caller got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// An answer that gives no reason to try again.
    Settled,
    Failed,
    /// It stopped waiting.
    Left,
}

/// What faults did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    Untouched,
    Slowed,
    Broken,
}

/// What one proxy noted during a tick.
#[derive(Clone, Debug, Default)]
pub struct Attempts {
    /// In no order. Empty on a proxy that the run does not fault.
    pub attempts: Vec<Attempt>,
    /// Those that a shard has seen for the first time in this run.
    pub endpoints: Vec<(u64, Endpoint)>,
    pub patience: Patience,
}

/// How long callers wait at a place that may be in front of a faulted proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Patience {
    /// Of all the waits that ended, by an answer or not.
    pub longest_wait: Duration,
    /// Callers that left a request which no fault had touched there.
    pub gave_up: u64,
}

impl Attempt {
    /// Whether a fault is why the caller got nothing of use.
    pub fn was_harmed(&self) -> bool {
        self.touch == Touch::Broken || (self.touch == Touch::Slowed && self.fate == Fate::Left)
    }

    pub fn waited(&self) -> Duration {
        self.ended.since(self.began)
    }
}

impl Reach {
    pub fn is_done(self) -> bool {
        matches!(self, Self::Done | Self::DoneTooLate)
    }
}

impl Attempts {
    /// Adds another shard's part of the same tick.
    pub fn merge(&mut self, mut other: Self) {
        if self.attempts.is_empty() {
            std::mem::swap(&mut self.attempts, &mut other.attempts);
        }
        self.attempts.append(&mut other.attempts);
        self.endpoints.append(&mut other.endpoints);
        self.patience.merge(other.patience);
    }
}

impl Patience {
    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.gave_up += other.gave_up;
    }
}
