//! The control group, which shows how often a successful call is followed by a duplicate anyway.

use brownout_policy::findings::FaultInvolvement;
use nohash_hasher::IntMap;

use super::fisher::p_value;
use crate::call::Call;

/// Retries come soon, whereas chance repeats come at any time, so each of these distances is tested
/// separately. They count calls instead of time, because a client's pace changes after a failure.
const REPEAT_DISTANCES: [usize; 5] = [1, 8, 64, 512, 4_096];
/// A request with this many successful duplicates is routine, and is compared only with other
/// routine requests.
const MIN_ROUTINE_DUPLICATES: usize = 4;

/// Records which calls are duplicates of each other when some fields are ignored.
pub(super) struct DuplicateIndex {
    /// For each call, how many calls later its next duplicate came.
    distances: Vec<Option<usize>>,
    is_routine: Vec<bool>,
}

/// A number of calls, and how many of them were repeated.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RepeatCounts {
    pub calls: u64,
    pub repeated: u64,
    /// The repeated calls and all calls, for each of `REPEAT_DISTANCES`.
    by_distance: [(u64, u64); REPEAT_DISTANCES.len()],
}

impl DuplicateIndex {
    /// `ignored` holds the path hashes of the fields to ignore, and must be sorted.
    pub fn ignoring(ignored: &[u32], calls: &[Call]) -> Self {
        let identity = |call: &Call| {
            call.request.digest(|field| ignored.binary_search(&field.path_hash).is_err())
        };
        let identities: Vec<u64> = calls.iter().map(identity).collect();
        // For each distinct request, this holds its latest call and how many of its calls succeeded.
        let mut classes: IntMap<u64, (usize, usize)> = IntMap::default();
        let mut distances = vec![None; calls.len()];
        for (index, (call, identity)) in calls.iter().zip(&identities).enumerate() {
            let (last, succeeded) = classes.entry(*identity).or_insert((index, 0));
            if *last < index {
                distances[*last] = Some(index - *last);
            }
            *last = index;
            *succeeded += usize::from(call.succeeded());
        }
        let is_routine = |(call, identity): (&Call, &u64)| {
            classes[identity].1 - usize::from(call.succeeded()) >= MIN_ROUTINE_DUPLICATES
        };
        Self { distances, is_routine: calls.iter().zip(&identities).map(is_routine).collect() }
    }

    pub fn is_routine(&self, index: usize) -> bool {
        self.is_routine[index]
    }

    /// With `untouched_only`, calls that a fault slowed are left out, because they may have been
    /// hedged.
    pub fn control(&self, calls: &[Call], is_routine: bool, untouched_only: bool) -> RepeatCounts {
        let mut tally = RepeatCounts::default();
        for (index, call) in calls.iter().enumerate() {
            let is_touched =
                untouched_only && call.history.fault_involvement != FaultInvolvement::Untouched;
            if call.succeeded() && !is_touched && self.is_routine[index] == is_routine {
                tally.add(self.distances[index], calls.len() - index - 1);
            }
        }
        tally
    }
}

impl RepeatCounts {
    /// A call near the end has few calls after it, so it says nothing about the longer distances.
    pub(super) fn add(&mut self, distance: Option<usize>, calls_after: usize) {
        self.calls += 1;
        self.repeated += u64::from(distance.is_some());
        for ((repeated, calls), max_distance) in self.by_distance.iter_mut().zip(REPEAT_DISTANCES) {
            let is_within = distance.is_some_and(|distance| distance <= max_distance);
            *repeated += u64::from(is_within);
            *calls += u64::from(is_within || calls_after >= max_distance);
        }
    }

    /// The probability of so many repeats, so soon, if these calls behaved like the control group.
    pub(super) fn p_value_against(&self, control: &Self) -> f64 {
        if control.repeated == 0 {
            return p_value((self.repeated, self.calls), (0, control.calls));
        }
        let p_values = self
            .by_distance
            .iter()
            .zip(control.by_distance)
            .map(|(ours, theirs)| p_value(*ours, theirs));
        (p_values.fold(1.0, f64::min) * REPEAT_DISTANCES.len() as f64).min(1.0)
    }
}
