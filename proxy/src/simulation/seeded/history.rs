//! What the clients and the upstream saw during one run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Debug, Default)]
pub struct History {
    /// By exchange id, as `executions` is.
    pub outcomes: RefCell<BTreeMap<usize, Outcome>>,
    /// How often the upstream got the whole request.
    pub executions: RefCell<BTreeMap<usize, u64>>,
    /// When the shard got each change of its faults, by the time that was planned for it.
    pub changes: RefCell<BTreeMap<Duration, Duration>>,
}

#[derive(Debug)]
pub struct Outcome {
    pub seen: Seen,
    /// The id of the first exchange on the same connection.
    pub connection: usize,
    pub connected: Duration,
    pub sent: Duration,
    pub ended: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Whole,
    InjectedError,
    CorruptBody,
    /// The connection or the stream ended early, and what came before that was right.
    Cut,
    /// A stream of bytes ended cleanly, or went on, with parts missing.
    Incomplete,
}

impl History {
    pub fn count_execution(&self, id: usize) {
        *self.executions.borrow_mut().entry(id).or_default() += 1;
    }

    pub fn executions_of(&self, id: usize) -> u64 {
        self.executions.borrow().get(&id).copied().unwrap_or(0)
    }
}
