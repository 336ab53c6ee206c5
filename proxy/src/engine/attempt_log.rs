//! Copies of requests and responses for the findings, kept only while a run has a use for them.
//!
//! A shard only copies bytes. They are parsed and hashed on another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use brownout_policy::findings::{
    Attempt, AttemptHistory, Attempts, CapturedMessage, ClientWaits, Protocol,
};

use super::fault::ProxyId;
use crate::codec::capture::{CaptureBuffer, CaptureCharge};

/// Until a fault hits, no request can be a retry, so this many in a tick are enough to learn from.
const SAMPLE_PER_TICK: usize = 256;

/// Says which proxies capture requests during one run. All shards share it.
#[derive(Debug)]
pub struct CaptureSettings {
    /// `None` stands for every proxy, including those that are added during the run.
    faulted: Option<Vec<ProxyId>>,
    has_fault_hit: AtomicBool,
}

/// The attempts of one proxy on one shard since the last collection.
#[derive(Default)]
pub(super) struct AttemptLog {
    is_enabled: bool,
    /// Those of the runs that fault this proxy. Without any, it reports no more than how long clients wait.
    settings: Vec<Arc<CaptureSettings>>,
    attempts: Vec<Attempt>,
    charge: CaptureCharge,
    sampled_this_tick: usize,
    totals: Attempts,
}

/// An attempt whose exchange has not ended.
pub(crate) struct OpenAttempt {
    protocol: Protocol,
    pub captured_connection: u64,
    pub status: u16,
    pub history: AttemptHistory,
    pub request: CaptureBuffer,
    pub response: CaptureBuffer,
}

/// How much the findings need a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CaptureNeed {
    /// A fault was drawn for it. From here on every request is captured.
    Faulted,
    /// A later command may commit it, so it is never left out.
    Always,
    /// It is only sampled until some fault has hit.
    Sampled,
}

impl CaptureSettings {
    pub fn new(faulted: Vec<ProxyId>) -> Self {
        Self { faulted: Some(faulted), has_fault_hit: AtomicBool::new(false) }
    }

    /// Every request of every proxy is copied, with no sampling.
    pub fn everything() -> Self {
        Self { faulted: None, has_fault_hit: AtomicBool::new(true) }
    }

    fn covers(&self, proxy: ProxyId) -> bool {
        self.faulted.as_ref().is_none_or(|faulted| faulted.contains(&proxy))
    }
}

impl CaptureNeed {
    #[inline]
    pub fn of(is_faulted: bool, may_join_transaction: bool) -> Self {
        match (is_faulted, may_join_transaction) {
            (true, _) => Self::Faulted,
            (false, true) => Self::Always,
            (false, false) => Self::Sampled,
        }
    }
}

impl AttemptLog {
    /// Follows the settings of these runs from now on.
    pub fn configure<'a>(
        &mut self,
        proxy: ProxyId,
        runs: impl Iterator<Item = &'a Arc<CaptureSettings>>,
    ) {
        self.settings = runs.cloned().collect();
        self.is_enabled = !self.settings.is_empty();
        self.settings.retain(|settings| settings.covers(proxy));
    }

    /// Whether the findings want to know how long clients wait.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// Whether they want copies of requests too.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        !self.settings.is_empty()
    }

    /// `None` if this request is not captured.
    #[inline]
    pub fn begin(&mut self, protocol: Protocol, need: CaptureNeed) -> Option<Box<OpenAttempt>> {
        if !self.is_capturing() {
            return None;
        }
        let flags = || self.settings.iter().map(|settings| &settings.has_fault_hit);
        if need == CaptureNeed::Faulted {
            flags()
                .filter(|flag| !flag.load(Ordering::Acquire))
                .for_each(|flag| flag.store(true, Ordering::Release));
        } else if !flags().any(|flag| flag.load(Ordering::Acquire)) {
            match need {
                CaptureNeed::Sampled if self.sampled_this_tick >= SAMPLE_PER_TICK => {
                    self.totals.sampled_out += 1;
                    return None;
                }
                _ => self.sampled_this_tick += 1,
            }
        }
        let (captured_connection, status, history, request, response) = Default::default();
        Some(Box::new(OpenAttempt {
            protocol,
            captured_connection,
            status,
            history,
            request,
            response,
        }))
    }

    #[inline]
    pub fn finish(&mut self, attempt: Option<Box<OpenAttempt>>, waits: ClientWaits) {
        self.totals.client_waits.merge(waits);
        if let Some(attempt) = attempt
            && self.is_capturing()
        {
            let request = attempt.request.finish(&mut self.charge);
            let answer = attempt.response.finish(&mut self.charge);
            self.push(Attempt {
                protocol: attempt.protocol,
                captured_connection: attempt.captured_connection,
                status: attempt.status,
                history: attempt.history,
                request,
                answer,
            });
        }
    }

    /// A database connection has ended, and with it any transaction.
    pub fn note_connection_closed(&mut self, connection: u64, captured_connection: u64) {
        if self.is_capturing() {
            self.push(Attempt {
                protocol: Protocol::Closed(connection),
                captured_connection,
                status: 0,
                history: AttemptHistory::default(),
                request: CapturedMessage::default(),
                answer: CapturedMessage::default(),
            });
        }
    }

    /// Takes what has been logged.
    pub fn collect(&mut self) -> Attempts {
        let mut collected = std::mem::take(&mut self.totals);
        if !self.attempts.is_empty() {
            let next = Vec::with_capacity(self.attempts.len());
            collected.batches.push(std::mem::replace(&mut self.attempts, next).into());
        }
        self.charge = CaptureCharge::default();
        self.sampled_this_tick = 0;
        collected
    }

    #[inline]
    fn push(&mut self, attempt: Attempt) {
        if self.charge.try_add(size_of::<Attempt>()) {
            self.attempts.push(attempt);
        } else {
            self.totals.missed += 1;
        }
    }
}
