//! Holds one endpoint's recent calls. They are linked in batches, so that each call is judged with
//! the traffic after it as well as before it.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::findings::FaultInvolvement;

use crate::call::Call;
use crate::evidence::EndpointEvidence;
use crate::fingerprint::HashKey;
use crate::linkage::{RetryLink, TYPICAL_RETRY_DELAY, link_retries};
use crate::outcome::UndeterminedReason;
use crate::responses::ResponseComparer;

/// A failed call is kept this long for its retry, however many calls pass meanwhile.
const FAILED_CALL_RETENTION: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct CallWindow {
    calls: Vec<Call>,
    pub memory_bytes: usize,
}

/// The facts about the whole proxy that are needed to judge a window.
#[derive(Clone, Copy)]
pub(crate) struct WindowContext {
    pub now: Moment,
    pub max_attempts: usize,
    pub key: HashKey,
    /// When attempts last went unread.
    pub last_gap: Option<Moment>,
}

impl CallWindow {
    pub fn push(&mut self, call: Call) {
        self.memory_bytes += call.memory_bytes();
        self.calls.push(call);
    }

    pub fn retire_older_half(
        &mut self,
        evidence: &mut EndpointEvidence,
        window_context: WindowContext,
    ) {
        self.retire(self.calls.len().div_ceil(2), evidence, window_context);
    }

    pub fn retire_all(&mut self, evidence: &mut EndpointEvidence, window_context: WindowContext) {
        self.retire(self.calls.len(), evidence, window_context);
    }

    /// Judges and forgets the operations that began with one of the first `count` calls.
    fn retire(
        &mut self,
        count: usize,
        evidence: &mut EndpointEvidence,
        window_context: WindowContext,
    ) {
        self.calls.sort_by_key(|call| call.history.began);
        let mut is_retired = vec![false; self.calls.len()];
        is_retired[..count].fill(true);
        if self
            .calls
            .iter()
            .any(|call| call.history.fault_involvement != FaultInvolvement::Untouched)
        {
            self.judge(count, &mut is_retired, evidence, window_context);
        }
        let mut is_retired = is_retired.into_iter();
        self.calls.retain(|_| is_retired.next() == Some(false));
        self.calls.shrink_to(2 * self.calls.len());
        self.memory_bytes = self.calls.iter().map(Call::memory_bytes).sum();
    }

    fn judge(
        &self,
        count: usize,
        is_retired: &mut [bool],
        evidence: &mut EndpointEvidence,
        window_context: WindowContext,
    ) {
        let WindowContext { now, max_attempts, key, .. } = window_context;
        let (calls, links) = (&self.calls, link_retries(&self.calls));
        let mut is_retry = vec![false; calls.len()];
        for link in links.next.iter().flatten() {
            is_retry[link.retry] = true;
        }
        let responses = ResponseComparer::learn(calls, &is_retry, key);
        let last_partial = calls.iter().rposition(|call| call.is_partial);
        // Keeping more calls than this would free too little memory.
        let mut room_to_keep = if count < calls.len() { count / 2 } else { 0 };
        evidence.add_control(links.control);
        for first in (0..count).filter(|index| !is_retry[*index]) {
            if calls[first].succeeded() && links.next[first].is_none() {
                continue;
            }
            let next = |index: &usize| links.next[*index].map(|link| link.retry);
            let positions: Vec<usize> = std::iter::successors(Some(first), next).collect();
            let last_position = positions[positions.len() - 1];
            let last = &calls[last_position];
            let awaits_retry =
                last.history.was_harmed() && now.since(last.history.ended) < FAILED_CALL_RETENTION;
            let is_kept = awaits_retry && positions.len() <= room_to_keep;
            for index in &positions {
                is_retired[*index] = !is_kept;
            }
            if is_kept {
                room_to_keep -= positions.len();
                continue;
            }
            let unseen_reason =
                self.why_retry_may_be_unseen(last_position, count, last_partial, window_context);
            let chain: Vec<(&Call, Option<RetryLink>)> =
                positions.iter().map(|index| (&calls[*index], links.next[*index])).collect();
            evidence.writes.add(&chain, &responses, unseen_reason);
            evidence.add_retries(&chain, max_attempts, now);
        }
    }

    /// `retired` is how many calls are being retired, and `last_partial` is the position of the last
    /// call that was not copied whole.
    fn why_retry_may_be_unseen(
        &self,
        position: usize,
        retired: usize,
        last_partial: Option<usize>,
        context: WindowContext,
    ) -> Option<UndeterminedReason> {
        let call = &self.calls[position];
        let is_retired_early = retired < self.calls.len()
            && context.now.since(call.history.ended) < TYPICAL_RETRY_DELAY;
        let is_before_gap = context.last_gap.is_some_and(|gap| gap >= call.history.ended);
        if is_retired_early || is_before_gap {
            return Some(UndeterminedReason::TrafficMissed);
        }
        let has_later_calls = position + 1 < self.calls.len();
        if last_partial > Some(position) || (call.is_partial && has_later_calls) {
            return Some(UndeterminedReason::PartialCopy);
        }
        None
    }
}
