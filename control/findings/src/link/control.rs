//! The control group: how often a call that ended well is followed by one just like it.

use brownout_policy::findings::Touch;
use nohash_hasher::IntMap;

use super::chance::tail;
use crate::call::Call;

/// Retries come soon and chance repeats at any time, so each of these distances is tested by
/// itself. They count calls and not time, since a caller's pace changes after a failure.
const HORIZONS: [usize; 5] = [1, 8, 64, 512, 4_096];
/// A request with this many twins that ended well is routine, and is compared only with others
/// that are.
const ROUTINE_TWINS: usize = 4;

/// Which calls are alike when some fields are left out of account.
pub(super) struct Twins {
    /// For each call, how many calls later its next twin came.
    distances: Vec<Option<usize>>,
    is_routine: Vec<bool>,
}

/// Some calls, and how many of them were repeated.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub calls: u64,
    pub repeated: u64,
    /// The same two counts for each horizon.
    within: [(u64, u64); HORIZONS.len()],
}

impl Twins {
    /// `ignored` is in order.
    pub fn ignoring(ignored: &[u32], calls: &[Call]) -> Self {
        let identity =
            |call: &Call| call.request.digest(|field| ignored.binary_search(&field.name).is_err());
        let identities: Vec<u64> = calls.iter().map(identity).collect();
        let mut classes: IntMap<u64, (usize, usize)> = IntMap::default();
        let mut distances = vec![None; calls.len()];
        for (at, (call, identity)) in calls.iter().zip(&identities).enumerate() {
            let (last, ended_well) = classes.entry(*identity).or_insert((at, 0));
            if *last < at {
                distances[*last] = Some(at - *last);
            }
            (*last, *ended_well) = (at, *ended_well + usize::from(call.ended_well()));
        }
        let is_routine = |(call, identity): (&Call, &u64)| {
            classes[identity].1 - usize::from(call.ended_well()) >= ROUTINE_TWINS
        };
        Self { distances, is_routine: calls.iter().zip(&identities).map(is_routine).collect() }
    }

    pub fn is_routine(&self, at: usize) -> bool {
        self.is_routine[at]
    }

    /// With `untouched_only`, calls that a fault slowed are left out, as they may have been hedged.
    pub fn control(&self, calls: &[Call], is_routine: bool, untouched_only: bool) -> Tally {
        let mut tally = Tally::default();
        for (at, call) in calls.iter().enumerate() {
            let is_touched = untouched_only && call.course.touch != Touch::Untouched;
            if call.ended_well() && !is_touched && self.is_routine[at] == is_routine {
                tally.add(self.distances[at], calls.len() - at - 1);
            }
        }
        tally
    }
}

impl Tally {
    /// A call near the end has fewer calls after it, and so says nothing about longer distances.
    pub(super) fn add(&mut self, distance: Option<usize>, calls_after: usize) {
        self.calls += 1;
        self.repeated += u64::from(distance.is_some());
        for ((repeated, calls), horizon) in self.within.iter_mut().zip(HORIZONS) {
            let is_within = distance.is_some_and(|distance| distance <= horizon);
            *repeated += u64::from(is_within);
            *calls += u64::from(is_within || calls_after >= horizon);
        }
    }

    /// The chance of so many repeats, so soon, if these calls were like the control's.
    pub(super) fn chance_against(&self, control: &Self) -> f64 {
        if control.repeated == 0 {
            return tail((self.repeated, self.calls), (0, control.calls));
        }
        let chances =
            self.within.iter().zip(control.within).map(|(ours, theirs)| tail(*ours, theirs));
        (chances.fold(1.0, f64::min) * HORIZONS.len() as f64).min(1.0)
    }
}
