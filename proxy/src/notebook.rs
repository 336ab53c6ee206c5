//! What a shard notes about requests for the findings, while a run has a use for it. A shard only
//! copies bytes: they are read and hashed on another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brownout_policy::findings::{Attempt, Attempts, Captured, ClientWaits, Course, Protocol};

use crate::ProxyId;
use crate::capture::{Capture, Charge};

/// Until a fault hits, no request can be a retry, so this many in a tick are enough to learn from.
const SAMPLE_PER_TICK: usize = 256;

/// Which proxies one run seeks findings on. All shards share it.
#[derive(Debug)]
pub struct CaptureSettings {
    faulted: Vec<ProxyId>,
    has_hit: AtomicBool,
}

/// One proxy's, on one shard.
#[derive(Default)]
pub(crate) struct Notebook {
    is_open: bool,
    /// Only on a proxy that the run faults.
    recognition: Option<Arc<CaptureSettings>>,
    attempts: Vec<Attempt>,
    charge: Charge,
    begun: usize,
    tick: Attempts,
}

/// An attempt that has not ended.
pub(crate) struct Note {
    protocol: Protocol,
    pub course: Course,
    pub request: Capture,
    pub answer: Capture,
}

/// Why a request must be noted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// A fault was drawn for it.
    Faulted,
    /// A later command may commit it.
    Always,
    OnceAFaultHasHit,
}

impl CaptureSettings {
    pub fn new(faulted: Vec<ProxyId>) -> Self {
        Self { faulted, has_hit: AtomicBool::new(false) }
    }
}

impl Need {
    #[inline]
    pub fn of(is_faulted: bool, may_join_transaction: bool) -> Self {
        match (is_faulted, may_join_transaction) {
            (true, _) => Self::Faulted,
            (false, true) => Self::Always,
            (false, false) => Self::OnceAFaultHasHit,
        }
    }
}

impl Notebook {
    pub fn open(proxy: ProxyId, recognition: Option<&Arc<CaptureSettings>>) -> Self {
        Self {
            is_open: recognition.is_some(),
            recognition: recognition
                .filter(|recognition| recognition.faulted.contains(&proxy))
                .cloned(),
            ..Self::default()
        }
    }

    /// Whether it wants to know how long callers wait.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Whether it wants copies of requests too.
    #[inline]
    pub fn takes_notes(&self) -> bool {
        self.recognition.is_some()
    }

    #[inline]
    pub fn begin(&mut self, protocol: Protocol, need: Need) -> Option<Box<Note>> {
        let has_hit = &self.recognition.as_ref()?.has_hit;
        if !has_hit.load(Ordering::Acquire) {
            match need {
                Need::Faulted => has_hit.store(true, Ordering::Release),
                Need::OnceAFaultHasHit if self.begun >= SAMPLE_PER_TICK => {
                    self.tick.sampled_out += 1;
                    return None;
                }
                Need::Always | Need::OnceAFaultHasHit => self.begun += 1,
            }
        }
        let (request, answer) = Default::default();
        Some(Box::new(Note { protocol, course: Course::default(), request, answer }))
    }

    #[inline]
    pub fn add(&mut self, note: Option<Box<Note>>, patience: ClientWaits) {
        self.tick.patience.merge(patience);
        if let Some(note) = note.filter(|_| self.takes_notes()) {
            let request = note.request.finish(&mut self.charge);
            let answer = note.answer.finish(&mut self.charge);
            self.push(Attempt { protocol: note.protocol, course: note.course, request, answer });
        }
    }

    /// A database's connection has ended, and with it any transaction.
    pub fn add_close(&mut self, connection: u64) {
        if self.takes_notes() {
            self.push(Attempt {
                protocol: Protocol::Closed(connection),
                course: Course::default(),
                request: Captured::default(),
                answer: Captured::default(),
            });
        }
    }

    #[inline]
    fn push(&mut self, attempt: Attempt) {
        if self.charge.try_add(size_of::<Attempt>()) {
            self.attempts.push(attempt);
        } else {
            self.tick.missed += 1;
        }
    }

    /// The `last` collection of a run closes it.
    pub fn collect(&mut self, last: bool) -> Attempts {
        let mut tick = std::mem::take(&mut self.tick);
        if !self.attempts.is_empty() {
            let next = Vec::with_capacity(self.attempts.len());
            tick.batches.push(std::mem::replace(&mut self.attempts, next).into());
        }
        (self.charge, self.begun) = (Charge::default(), 0);
        if last {
            *self = Self::default();
        }
        tick
    }
}
