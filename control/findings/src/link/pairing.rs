//! For each call that may have been retried, the later call that is most like it.

use std::cmp::Reverse;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::findings::{ClientOutcome, Course, Touch};
use nohash_hasher::IntMap;

use super::difference::{Difference, shared_identities, shared_rarities};
use crate::call::Call;
use crate::profile::Profile;

/// A retry that comes later than this looks like a new operation.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// No caller loses patience sooner, so a twin that comes within this of a held request is its own.
const LEAST_PATIENCE: Duration = Duration::from_millis(20);
/// A caller may see its connection cut a moment before the shard notes the time.
const CLOCK_SLACK: Duration = Duration::from_millis(2);
/// Candidates come from this many of a request's rarest values, and this many from each.
const RAREST_VALUES: usize = 3;
const CANDIDATES_FOR_EACH: usize = 4;
/// Bounds the search past calls that are already taken for retries.
const MAX_SKIPPED: usize = 4_096;

pub(super) struct Pair {
    pub earlier: usize,
    pub later: usize,
    pub difference: Difference,
}

/// The calls that have each value, for the values of the calls that may have been retried.
struct Index(IntMap<u64, Vec<u32>>);

/// `calls` are in the order in which they began. So are the pairs, and no call is the retry of
/// two others.
pub(super) fn pair(calls: &[Call], usual: &Profile) -> Vec<Pair> {
    let mut waiting: Vec<usize> =
        (0..calls.len()).filter(|at| may_be_retried(&calls[*at])).collect();
    let index = Index::new(calls, &waiting);
    let (mut pairs, mut is_taken) = (Vec::new(), vec![false; calls.len()]);
    let closeness = |Pair { earlier, later, difference }: &Pair| {
        let (earlier, later) = (&calls[*earlier], &calls[*later]);
        let in_common =
            (shared_identities(earlier, later, usual), shared_rarities(earlier, later, usual));
        (Reverse(in_common), difference.kind, difference.names.len())
    };
    let closest = |earlier: usize, is_taken: &[bool]| {
        let candidates = index.candidates(calls, earlier, is_taken).filter_map(|later| {
            let difference = Difference::between(&calls[earlier], &calls[later], usual)?;
            Some(Pair { earlier, later, difference })
        });
        candidates.min_by_key(|pair| (closeness(pair), pair.later))
    };
    // Close matches go first, so that a loose one cannot take another call's retry.
    waiting.sort_by_cached_key(|earlier| closest(*earlier, &is_taken).as_ref().map(closeness));
    for earlier in waiting {
        if let Some(pair) = closest(earlier, &is_taken) {
            is_taken[pair.later] = true;
            pairs.push(pair);
        }
    }
    pairs.sort_by_key(|pair| pair.earlier);
    pairs
}

fn may_be_retried(call: &Call) -> bool {
    !call.ended_well() || call.course.touch == Touch::Slowed
}

/// When a retry of this call could have begun.
fn retry_span(course: &Course) -> std::ops::Range<Moment> {
    let is_outwaited =
        course.touch == Touch::Slowed || course.client_outcome == ClientOutcome::Left;
    let after_end = course.ended - CLOCK_SLACK.min(course.waited() / 4);
    match (is_outwaited, course.client_outcome, course.touch) {
        // It was answered in the end, so only a call that came meanwhile can be a hedge.
        (_, ClientOutcome::Settled, Touch::Slowed) => course.began + LEAST_PATIENCE..course.ended,
        (true, ..) => after_end.min(course.began + LEAST_PATIENCE)..course.ended + LONGEST_WAIT,
        (false, ..) => after_end..course.ended + LONGEST_WAIT,
    }
}

impl Index {
    fn new(calls: &[Call], waiting: &[usize]) -> Self {
        let wanted = waiting.iter().flat_map(|at| values(&calls[*at]));
        let mut index: IntMap<u64, Vec<u32>> = wanted.map(|value| (value, Vec::new())).collect();
        for (at, call) in calls.iter().enumerate() {
            for value in values(call) {
                index.entry(value).and_modify(|holders| holders.push(at as u32));
            }
        }
        Self(index)
    }

    fn candidates<'a>(
        &'a self,
        calls: &'a [Call],
        earlier: usize,
        is_taken: &'a [bool],
    ) -> impl Iterator<Item = usize> + 'a {
        let course = calls[earlier].course;
        let span = retry_span(&course);
        let mut lists: Vec<&[u32]> = values(&calls[earlier])
            .filter_map(|value| self.0.get(&value))
            .map(Vec::as_slice)
            .collect();
        let same_core = lists.pop();
        lists.retain(|holders| holders.len() > 1);
        lists.sort_by_key(|holders| holders.len());
        lists.truncate(RAREST_VALUES);
        lists.into_iter().chain(same_core).flat_map(move |holders| {
            let began = |at: &u32| calls[*at as usize].course.began;
            let first =
                holders.partition_point(|at| began(at) < span.start || began(at) <= course.began);
            let in_time = holders[first..]
                .iter()
                .take(MAX_SKIPPED)
                .take_while(move |at| began(at) < span.end);
            in_time.map(|at| *at as usize).filter(|at| !is_taken[*at]).take(CANDIDATES_FOR_EACH)
        })
    }
}

/// Each field's digest, and last the digest of all the fields that a retry is expected to keep.
fn values(call: &Call) -> impl Iterator<Item = u64> {
    let core = call.request.digest(|field| !field.role.is_loose());
    call.request.fields().iter().map(|field| field.digest()).chain([core.rotate_left(1)])
}
