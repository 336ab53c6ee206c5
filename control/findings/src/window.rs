//! The recent calls of one endpoint. They are linked in batches, so that a call is judged with the
//! traffic after it as well as before it.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::findings::Touch;

use crate::answers::Answers;
use crate::call::Call;
use crate::evidence::Evidence;
use crate::link::{Link, PROMPT, link};
use crate::outcome::Doubt;
use crate::sketch::Key;

/// A call that failed is kept this long for its retry, however many calls pass meanwhile.
const KEPT_FOR_RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Window {
    calls: Vec<Call>,
    pub memory_bytes: usize,
}

/// What holds for the whole proxy when a window is judged.
#[derive(Clone, Copy)]
pub(crate) struct Circumstances {
    pub now: Moment,
    pub max_attempts: usize,
    pub key: Key,
    /// When attempts last went unread.
    pub last_gap: Option<Moment>,
}

impl Window {
    pub fn push(&mut self, call: Call) {
        self.memory_bytes += call.memory_bytes();
        self.calls.push(call);
    }

    pub fn retire_older_half(&mut self, evidence: &mut Evidence, circumstances: Circumstances) {
        self.retire(self.calls.len().div_ceil(2), evidence, circumstances);
    }

    pub fn retire_all(&mut self, evidence: &mut Evidence, circumstances: Circumstances) {
        self.retire(self.calls.len(), evidence, circumstances);
    }

    /// Judges and forgets the operations that began with one of the first `count` calls.
    fn retire(&mut self, count: usize, evidence: &mut Evidence, circumstances: Circumstances) {
        self.calls.sort_by_key(|call| call.course.began);
        let mut is_retired = vec![false; self.calls.len()];
        is_retired[..count].fill(true);
        if self.calls.iter().any(|call| call.course.touch != Touch::Untouched) {
            self.judge(count, &mut is_retired, evidence, circumstances);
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
        evidence: &mut Evidence,
        circumstances: Circumstances,
    ) {
        let Circumstances { now, max_attempts, key, last_gap } = circumstances;
        let (calls, links) = (&self.calls, link(&self.calls));
        let mut is_retry = vec![false; calls.len()];
        for link in links.next.iter().flatten() {
            is_retry[link.retry] = true;
        }
        let answers = Answers::learn(calls, &is_retry, key);
        let last_partial = calls.iter().rposition(|call| call.is_partial);
        // Keeping more than this would free too little memory.
        let mut room_to_keep = if count < calls.len() { count / 2 } else { 0 };
        evidence.add_control(links.control);
        for first in (0..count).filter(|at| !is_retry[*at]) {
            if calls[first].ended_well() && links.next[first].is_none() {
                continue;
            }
            let next = |at: &usize| links.next[*at].map(|link| link.retry);
            let places: Vec<usize> = std::iter::successors(Some(first), next).collect();
            let last_place = places[places.len() - 1];
            let last = &calls[last_place];
            let awaits_retry =
                last.course.was_harmed() && now.since(last.course.ended) < KEPT_FOR_RETRY;
            let is_kept = awaits_retry && places.len() <= room_to_keep;
            for at in &places {
                is_retired[*at] = !is_kept;
            }
            if is_kept {
                room_to_keep -= places.len();
                continue;
            }
            let is_cut_short = count < calls.len() && now.since(last.course.ended) < PROMPT;
            let blind_spot = if is_cut_short || last_gap.is_some_and(|gap| gap >= last.course.ended)
            {
                Some(Doubt::Missed)
            } else {
                let is_hidden = last_partial > Some(last_place)
                    || (last.is_partial && last_place + 1 < calls.len());
                is_hidden.then_some(Doubt::PartialCopy)
            };
            let chain: Vec<(&Call, Option<Link>)> =
                places.iter().map(|at| (&calls[*at], links.next[*at])).collect();
            evidence.writes.add(&chain, &answers, blind_spot);
            evidence.add_retries(&chain, max_attempts, now);
        }
    }
}
