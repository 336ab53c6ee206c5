//! Which live faults one connection has drawn. There is one draw for each connection and fault.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Direction, Effect, draw};
use smallvec::SmallVec;

use crate::io::now;
use crate::live::{Armed, Claim};
use crate::shard::Proxy;

/// A fault ends the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    Dropped,
    AnswerLost,
    Truncated,
    /// By a `blackhole` that closes without a reset.
    Closed,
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
    /// Bytes that have passed since the draw: the upstream's, or for a `blackhole` those that go its way.
    passed: u64,
    /// When a `blackhole` closes the connection.
    closes_at: Moment,
    /// A `blackhole` has discarded something, or `packet_loss` the last piece.
    has_lost: bool,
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
        // A stream with a hole in it must not go on as if it were whole.
        if let Some(cut) = self
            .lots
            .iter()
            .filter(|lot| lot.has_lost && !lot.fault.is_live())
            .find_map(Lot::closing)
        {
            return Some(cut);
        }
        self.lots.retain(|lot| lot.fault.is_live());
        for fault in proxy.faults().iter() {
            if self.lots.iter().all(|lot| lot.fault.shared().id != fault.shared().id) {
                let drawn = self.draw(fault, &mut proxy.shard_faults.random.borrow_mut());
                self.lots.push(Lot {
                    fault: fault.clone(),
                    drawn,
                    passed: 0,
                    closes_at: Moment::NEVER,
                    has_lost: false,
                    claim: None,
                });
            }
        }
        self.lots.shrink_to_fit();
        self.land(|effect| *effect == Effect::Drop).then_some(Cut::Dropped)
    }

    /// Whether some fault wants to see the bytes that go this way, so they cannot be spliced.
    #[inline]
    pub fn needs_bytes(&self, direction: Direction) -> bool {
        self.any(|effect| match effect {
            Effect::Latency(_)
            | Effect::Throttle(_)
            | Effect::Slice(_)
            | Effect::SlowClose(_)
            | Effect::Blackhole(_)
            | Effect::PacketLoss(_) => effect.direction() == Some(direction),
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
            match after_bytes.saturating_sub(lot.passed) {
                0 if lot.land() => Err(Cut::Truncated),
                0 => Ok(room),
                left => Ok(left.min(room as u64) as usize),
            }
        })
    }

    pub fn note_answered(&mut self, count: usize) {
        let truncates =
            |lot: &&mut Lot| matches!(lot.fault.fault().effect, Effect::Truncate { .. });
        self.lots.iter_mut().filter(truncates).for_each(|lot| lot.passed += count as u64);
    }

    /// How many of the `available` bytes that have just arrived are kept. The rest are lost.
    pub fn keep(
        &mut self,
        direction: Direction,
        available: usize,
        random: &mut fastrand::Rng,
    ) -> usize {
        self.lots.iter_mut().filter(|lot| lot.may_act()).fold(available, |available, lot| match lot
            .fault
            .fault()
            .effect
        {
            Effect::Blackhole(hole) if hole.direction == direction && available > 0 => {
                let room =
                    hole.after_bytes.saturating_sub(lot.passed).min(available as u64) as usize;
                lot.passed += room as u64;
                if room < available && lot.land() {
                    (lot.has_lost, lot.closes_at) = (true, lot.closes_at.min(now() + hole.delay));
                    return room;
                }
                available
            }
            Effect::PacketLoss(loss) if loss.direction == direction && available > 0 => {
                lot.has_lost = loss.loses(lot.has_lost, random) && lot.land();
                if lot.has_lost { 0 } else { available }
            }
            _ => available,
        })
    }

    /// When a `blackhole` is to close the connection, and how.
    #[inline]
    pub fn closing(&mut self) -> Option<(Moment, Cut)> {
        let closing = |lot: &mut Lot| {
            let Effect::Blackhole(hole) = lot.fault.fault().effect else { return None };
            if lot.closes_at == Moment::NEVER
                && !hole.on_data
                && lot.passed >= hole.after_bytes
                && lot.land()
            {
                lot.closes_at = now() + hole.delay;
            }
            Some((lot.closes_at, lot.closing()?))
        };
        self.lots.iter_mut().filter_map(closing).min_by_key(|(at, _)| *at)
    }

    /// The upstream has begun to answer bytes that the caller sent.
    pub fn on_answer(&mut self) -> Option<Cut> {
        self.land(|effect| *effect == Effect::DropAnswer).then_some(Cut::AnswerLost)
    }

    /// The delays for bytes that have just arrived. Each has a part of `max_latency` in proportion
    /// to its size, so that samples from both directions stay within it together.
    pub fn delays(
        &mut self,
        (direction, is_end): (Direction, bool),
        max_latency: Duration,
        random: &mut fastrand::Rng,
    ) -> Delays {
        let all = self.longest_delays();
        let delay = |lot: &mut Lot| {
            let latency = match lot.fault.fault().effect {
                Effect::Latency(latency) => latency,
                Effect::SlowClose(close) if is_end && close.direction == direction => {
                    return lot.land().then(|| (lot.fault.clone(), close.delay));
                }
                _ => return None,
            };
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
        let divides = |fault: &Armed| {
            let kind = fault.fault().effect.kind();
            kind.breaks() && !kind.draws_alone() && fault.fault().count.is_none()
        };
        let rivals = || self.lots.iter().filter(|lot| divides(fault) && divides(&lot.fault));
        let escaped = rivals().map(|lot| lot.fault.fault().share.ppm()).sum();
        !rivals().any(|lot| lot.drawn) && draw(fault.fault(), escaped, random)
    }
}

impl Lot {
    fn closing(&self) -> Option<Cut> {
        let Effect::Blackhole(hole) = self.fault.fault().effect else { return None };
        Some(if hole.reset { Cut::Dropped } else { Cut::Closed })
    }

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
