//! How long faults hold one message, and the bound on the time that they add to an exchange.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use brownout_policy::Moment;
use smallvec::SmallVec;

use super::fault::HitClaim;

/// The delays that hold one message, or one read of a stream. They add up.
#[derive(Default)]
pub(crate) struct Delay {
    samples: DelaySamples,
    /// The most that the samples may add up to.
    limit: Duration,
}

/// One sample is stored inline, so that the memory budget's charge for a held read covers it.
pub(super) type DelaySamples = SmallVec<[(Rc<HitClaim>, Duration); 1]>;

/// What is left of `max_latency` for one exchange. All of its delays and pacers share it.
#[derive(Clone, Default)]
pub(crate) struct LatencyBudget(Rc<Cell<Duration>>);

impl Delay {
    pub(super) fn new(samples: DelaySamples, limit: Duration) -> Self {
        Self { samples, limit }
    }

    #[inline]
    pub fn is_none(&self) -> bool {
        self.samples.is_empty()
    }

    /// Records a hit for each fault that is still live, and returns when something that arrived at
    /// `arrived` may pass. A fault that has ended no longer holds it.
    pub fn hold_from(&self, arrived: Moment) -> Moment {
        let live = self.samples.iter().filter(|(claim, _)| claim.record_hit());
        arrived + self.limit.min(live.map(|(_, length)| *length).sum())
    }
}

impl LatencyBudget {
    pub fn new(total: Duration) -> Self {
        Self(Rc::new(Cell::new(total)))
    }

    pub fn left(&self) -> Duration {
        self.0.get()
    }

    pub fn set(&self, left: Duration) {
        self.0.set(left);
    }

    /// Takes as much of `wanted` as is left, and returns that.
    pub fn spend(&self, wanted: Duration) -> Duration {
        let spent = wanted.min(self.left());
        self.set(self.left() - spent);
        spent
    }
}
