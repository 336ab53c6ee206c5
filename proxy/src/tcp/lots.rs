//! Which live faults one connection has drawn. There is one draw for each connection and fault.

use std::time::Duration;

use brownout_policy::fault::{Candidate, Direction, Effect, draw};
use smallvec::SmallVec;

use crate::live::{Armed, Claim};
use crate::shard::Proxy;

/// A fault ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    Dropped,
    AnswerLost,
}

#[derive(Default)]
pub(super) struct Lots {
    generation: u64,
    lots: Vec<Lot>,
}

struct Lot {
    fault: Armed,
    drawn: bool,
    /// Made when the fault first acts, so that an idle connection does not use up a `count`.
    claim: Option<Claim>,
}

/// The delays that hold one piece of a stream.
pub(super) type Delays = SmallVec<[(Armed, Duration); 1]>;

impl Lots {
    /// Draws for faults that have started since the last call, and forgets those that have ended.
    #[inline]
    pub fn redraw(&mut self, proxy: &Proxy) -> Option<Cut> {
        if std::mem::replace(&mut self.generation, proxy.generation()) == proxy.generation() {
            return None;
        }
        self.lots.retain(|lot| lot.fault.is_live());
        for fault in proxy.faults().iter() {
            if self.lots.iter().all(|lot| lot.fault.shared().id != fault.shared().id) {
                let drawn = self.draw(fault, &mut proxy.shard_faults.random.borrow_mut());
                self.lots.push(Lot { fault: fault.clone(), drawn, claim: None });
            }
        }
        self.lots.shrink_to_fit();
        self.land(|effect| *effect == Effect::Drop).then_some(Cut::Dropped)
    }

    /// Whether some fault wants to see the bytes that go this way, so they cannot be spliced.
    #[inline]
    pub fn needs_bytes(&self, direction: Direction) -> bool {
        self.lots.iter().filter(|lot| lot.may_act()).any(|lot| match &lot.fault.fault().effect {
            Effect::Latency(latency) => latency.direction == direction,
            Effect::DropAnswer => direction == Direction::Answer,
            Effect::Error(_) | Effect::Drop => false,
        })
    }

    /// The upstream has begun to answer bytes that the caller sent.
    pub fn on_answer(&mut self) -> Option<Cut> {
        self.land(|effect| *effect == Effect::DropAnswer).then_some(Cut::AnswerLost)
    }

    /// The delays for bytes that have just arrived.
    pub fn delays(&mut self, direction: Direction, random: &mut fastrand::Rng) -> Delays {
        let delay = |lot: &mut Lot| {
            let Effect::Latency(latency) = lot.fault.fault().effect else { return None };
            (latency.direction == direction && lot.land())
                .then(|| (lot.fault.clone(), latency.sample(random)))
        };
        self.lots.iter_mut().filter_map(delay).collect()
    }

    fn land(&mut self, is_wanted: impl Fn(&Effect) -> bool) -> bool {
        self.lots.iter_mut().any(|lot| is_wanted(&lot.fault.fault().effect) && lot.land())
    }

    /// Breaking faults without a `count` divide one draw between them. One with a `count` may be
    /// exempt from the bound and soon steps aside, so it draws alone.
    fn draw(&self, fault: &Armed, random: &mut fastrand::Rng) -> bool {
        let divides =
            |fault: &Armed| fault.fault().effect.breaks() && fault.fault().count.is_none();
        let rivals = || self.lots.iter().filter(|lot| divides(fault) && divides(&lot.fault));
        let escaped = rivals().map(|lot| lot.fault.fault().share.ppm()).sum();
        !rivals().any(|lot| lot.drawn) && draw(fault.fault(), escaped, random)
    }
}

impl Lot {
    fn may_act(&self) -> bool {
        self.drawn && (self.claim.is_some() || self.fault.is_open())
    }

    fn land(&mut self) -> bool {
        if self.claim.is_none() && self.may_act() {
            self.claim = self.fault.claim();
        }
        self.claim.as_ref().is_some_and(Claim::land)
    }
}
