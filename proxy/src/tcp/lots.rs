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
    Truncated,
}

#[derive(Default)]
pub(super) struct Lots {
    generation: u64,
    lots: Vec<Lot>,
    /// Some fault has slowed this connection.
    has_landed: bool,
}

struct Lot {
    fault: Armed,
    drawn: bool,
    /// The upstream's bytes that have passed since the draw.
    answered: u64,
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
                self.lots.push(Lot { fault: fault.clone(), drawn, answered: 0, claim: None });
            }
        }
        self.lots.shrink_to_fit();
        self.land(|effect| *effect == Effect::Drop).then_some(Cut::Dropped)
    }

    /// Whether some fault wants to see the bytes that go this way, so they cannot be spliced.
    #[inline]
    pub fn needs_bytes(&self, direction: Direction) -> bool {
        self.any(|effect| match effect {
            Effect::Latency(_) | Effect::Throttle(_) | Effect::Slice(_) => {
                effect.slows() == Some(direction)
            }
            Effect::DropAnswer | Effect::Truncate { .. } => direction == Direction::Answer,
            Effect::Drop
            | Effect::Restart
            | Effect::Error(_)
            | Effect::Malformed
            | Effect::Duplicate => false,
        })
    }

    /// Delays overlap only if more is read while earlier bytes are held.
    pub fn reads_ahead(&self, direction: Direction) -> bool {
        self.any(
            |effect| matches!(effect, Effect::Latency(latency) if latency.direction == direction),
        )
    }

    pub fn has_landed(&self) -> bool {
        self.has_landed
    }

    /// What the live delays take of `max_latency`.
    pub fn longest_delays(&self) -> Duration {
        self.lots
            .iter()
            .filter(|lot| lot.may_act())
            .map(|lot| lot.fault.fault().effect.longest_delay())
            .sum()
    }

    /// The throttles and slices for bytes that are about to pass.
    pub fn shapers(&mut self, direction: Direction) -> Vec<Armed> {
        let shapes = |effect: &Effect| {
            effect.slows() == Some(direction) && !matches!(effect, Effect::Latency(_))
        };
        let shaper = |lot: &mut Lot| {
            (shapes(&lot.fault.fault().effect) && lot.land()).then(|| lot.fault.clone())
        };
        let shapers: Vec<_> = self.lots.iter_mut().filter_map(shaper).collect();
        self.has_landed |= !shapers.is_empty();
        shapers
    }

    /// How many of the upstream's next `available` bytes pass before a `truncate` cuts in.
    pub fn room_for_answer(&mut self, available: usize) -> Result<usize, Cut> {
        self.lots.iter_mut().filter(|lot| lot.may_act()).try_fold(available, |room, lot| {
            let Effect::Truncate { after_bytes } = lot.fault.fault().effect else {
                return Ok(room);
            };
            match after_bytes.saturating_sub(lot.answered) {
                0 if lot.land() => Err(Cut::Truncated),
                0 => Ok(room),
                left => Ok(left.min(room as u64) as usize),
            }
        })
    }

    pub fn note_answered(&mut self, count: usize) {
        self.lots.iter_mut().for_each(|lot| lot.answered += count as u64);
    }

    /// The upstream has begun to answer bytes that the caller sent.
    pub fn on_answer(&mut self) -> Option<Cut> {
        self.land(|effect| *effect == Effect::DropAnswer).then_some(Cut::AnswerLost)
    }

    /// The delays for bytes that have just arrived. Each has a part of `max_latency` in proportion
    /// to its size, so that samples from both directions stay within it together.
    pub fn delays(
        &mut self,
        direction: Direction,
        max_latency: Duration,
        random: &mut fastrand::Rng,
    ) -> Delays {
        let all = self.longest_delays();
        let delay = |lot: &mut Lot| {
            let Effect::Latency(latency) = lot.fault.fault().effect else { return None };
            let cap = || {
                max_latency.mul_f64(latency.longest().div_duration_f64(all.max(latency.longest())))
            };
            (latency.direction == direction && lot.land())
                .then(|| (lot.fault.clone(), latency.sample(random).min(cap())))
        };
        let delays: Delays = self.lots.iter_mut().filter_map(delay).collect();
        self.has_landed |= !delays.is_empty();
        delays
    }

    #[inline]
    fn any(&self, is_wanted: impl Fn(&Effect) -> bool) -> bool {
        self.lots.iter().any(|lot| lot.may_act() && is_wanted(&lot.fault.fault().effect))
    }

    fn land(&mut self, is_wanted: impl Fn(&Effect) -> bool) -> bool {
        self.lots.iter_mut().any(|lot| is_wanted(&lot.fault.fault().effect) && lot.land())
    }

    /// Breaking faults without a `count` divide one draw between them. One with a `count` may be
    /// exempt from the bound and soon steps aside, so it draws alone.
    fn draw(&self, fault: &Armed, random: &mut fastrand::Rng) -> bool {
        let divides =
            |fault: &Armed| fault.fault().effect.kind().breaks() && fault.fault().count.is_none();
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
