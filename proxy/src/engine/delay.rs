//! How long faults hold one message, and the bound on the time that they add to an exchange.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use brownout_policy::Moment;

use super::fault::HitClaim;

/// The delays that hold one message, or one read of a stream. They add up.
#[derive(Default)]
pub(crate) struct Delay {
    samples: Vec<(Rc<HitClaim>, Duration)>,
    /// The most that the samples may add up to.
    limit: Duration,
}

/// What is left of `max_latency` for one exchange. All of its delays and pacers share it.
#[derive(Clone, Default)]
pub(crate) struct LatencyBudget(Rc<Cell<Duration>>);

impl Delay {
    pub(super) fn new(samples: Vec<(Rc<HitClaim>, Duration)>, limit: Duration) -> Self {
        Self { samples, limit }
    }

    #[inline]
    pub fn is_none(&self) -> bool {
        self.samples.is_empty()
    }

    /// When something that arrived at `arrived` may pass. A fault that has ended no longer holds it.
    pub fn release_time(&self, arrived: Moment) -> Moment {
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
