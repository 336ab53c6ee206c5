//! Pairs each call that may have been retried with the later call that is most like it.

use std::cmp::Reverse;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::findings::{AttemptHistory, ClientOutcome, FaultInvolvement};
use nohash_hasher::IntMap;

use super::difference::{RequestDifference, shared_rare_values, shared_unique_values};
use crate::call::Call;
use crate::profile::FieldProfile;

/// A retry that comes later than this looks like a new operation.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(120);
/// No client times out sooner, so a duplicate within this time of a held request is a separate
/// operation.
const MIN_CLIENT_TIMEOUT: Duration = Duration::from_millis(20);
/// A client may see its connection cut a moment before the shard records the time.
const CLOCK_SLACK: Duration = Duration::from_millis(2);
/// Candidates are drawn from this many of a request's rarest values.
const RAREST_VALUES: usize = 3;
const CANDIDATES_PER_VALUE: usize = 4;
/// Limits how many calls are scanned past because they are already taken as retries.
const MAX_SCANNED_CALLS: usize = 4_096;

pub(super) struct CandidatePair {
    pub earlier: usize,
    pub later: usize,
    pub difference: RequestDifference,
}

/// Maps each value of a call that may have been retried to the positions of all calls with that
/// value.
struct ValueIndex(IntMap<u64, Vec<u32>>);

/// `calls` must be in the order in which they began, and the pairs are in that order too. No call
/// becomes the retry of two others.
pub(super) fn find_pairs(calls: &[Call], profile: &FieldProfile) -> Vec<CandidatePair> {
    let mut retryable: Vec<usize> =
        (0..calls.len()).filter(|index| may_be_retried(&calls[*index])).collect();
    let by_value = ValueIndex::new(calls, &retryable);
    let (mut pairs, mut is_taken) = (Vec::new(), vec![false; calls.len()]);
    let closeness = |CandidatePair { earlier, later, difference }: &CandidatePair| {
        let (earlier, later) = (&calls[*earlier], &calls[*later]);
        let in_common = (
            shared_unique_values(earlier, later, profile),
            shared_rare_values(earlier, later, profile),
        );
        (Reverse(in_common), difference.kind, difference.paths.len())
    };
    let closest = |earlier: usize, is_taken: &[bool]| {
        let candidates = by_value.candidates(calls, earlier, is_taken).filter_map(|later| {
            let difference = RequestDifference::between(&calls[earlier], &calls[later], profile)?;
            Some(CandidatePair { earlier, later, difference })
        });
        candidates.min_by_key(|pair| (closeness(pair), pair.later))
    };
    // Close matches go first, so that a loose one cannot take another call's retry.
    retryable.sort_by_cached_key(|earlier| closest(*earlier, &is_taken).as_ref().map(closeness));
    for earlier in retryable {
        if let Some(pair) = closest(earlier, &is_taken) {
            is_taken[pair.later] = true;
            pairs.push(pair);
        }
    }
    pairs.sort_by_key(|pair| pair.earlier);
    pairs
}

fn may_be_retried(call: &Call) -> bool {
    !call.succeeded() || call.history.fault_involvement == FaultInvolvement::Slowed
}

/// The span in which a retry of this call could have begun.
fn retry_span(history: &AttemptHistory) -> std::ops::Range<Moment> {
    let may_have_timed_out = history.fault_involvement == FaultInvolvement::Slowed
        || history.client_outcome == ClientOutcome::Left;
    let after_end = history.ended - CLOCK_SLACK.min(history.waited() / 4);
    match (may_have_timed_out, history.client_outcome, history.fault_involvement) {
        // The call succeeded in the end, so only a call that began meanwhile can be its hedge.
        (_, ClientOutcome::Settled, FaultInvolvement::Slowed) => {
            history.began + MIN_CLIENT_TIMEOUT..history.ended
        }
        (true, ..) => {
            after_end.min(history.began + MIN_CLIENT_TIMEOUT)..history.ended + MAX_RETRY_DELAY
        }
        (false, ..) => after_end..history.ended + MAX_RETRY_DELAY,
    }
}

impl ValueIndex {
    fn new(calls: &[Call], retryable: &[usize]) -> Self {
        let wanted = retryable.iter().flat_map(|index| index_keys(&calls[*index]));
        let mut by_value: IntMap<u64, Vec<u32>> = wanted.map(|value| (value, Vec::new())).collect();
        for (index, call) in calls.iter().enumerate() {
            for value in index_keys(call) {
                by_value.entry(value).and_modify(|positions| positions.push(index as u32));
            }
        }
        Self(by_value)
    }

    fn candidates<'a>(
        &'a self,
        calls: &'a [Call],
        earlier: usize,
        is_taken: &'a [bool],
    ) -> impl Iterator<Item = usize> + 'a {
        let history = calls[earlier].history;
        let span = retry_span(&history);
        let mut lists: Vec<&[u32]> = Vec::new();
        for key in index_keys(&calls[earlier]) {
            lists.extend(self.0.get(&key).map(Vec::as_slice));
        }
        let same_core = lists.pop();
        lists.retain(|positions| positions.len() > 1);
        lists.sort_by_key(|positions| positions.len());
        lists.truncate(RAREST_VALUES);
        lists.into_iter().chain(same_core).flat_map(move |positions| {
            let began = |index: &u32| calls[*index as usize].history.began;
            let first = positions.partition_point(|index| {
                began(index) < span.start || began(index) <= history.began
            });
            let in_time = positions[first..]
                .iter()
                .take(MAX_SCANNED_CALLS)
                .take_while(move |index| began(index) < span.end);
            in_time
                .map(|index| *index as usize)
                .filter(|index| !is_taken[*index])
                .take(CANDIDATES_PER_VALUE)
        })
    }
}

/// Each field's digest, followed by one digest of all the fields that a retry is expected to keep.
fn index_keys(call: &Call) -> impl Iterator<Item = u64> {
    let core = call.request.digest(|field| !field.role.may_change_on_retry());
    call.request.fields().iter().map(|field| field.digest()).chain([core.rotate_left(1)])
}
