//! The faults that were drawn for a connection that is carried as bytes.
//!
//! With no requests to draw for, each fault is drawn once for each connection.

use std::rc::Rc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Direction, Peers, draw};

use super::action::Cut;
use super::behavior::{Behavior, CutPoint, DiscardRule};
use super::delay::{Delay, DelaySamples};
use super::fault::{HitClaim, ShardFault};
use super::proxy_faults::ProxyFaults;

#[derive(Default)]
pub(crate) struct ConnectionFaults {
    /// The generation of the proxy's faults that `faults` reflects.
    generation: u64,
    faults: Vec<SampledFault>,
    was_slowed: bool,
}

/// Faults form a chain in the order in which they started. One that discards bytes therefore sees them
/// only after the earlier ones have let them go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DiscardStage {
    OnArrival,
    OnRelease,
}

/// One live fault, and what it has done to this connection.
struct SampledFault {
    fault: ShardFault,
    is_drawn: bool,
    /// Bytes that have passed in the fault's direction since the draw. Not every behaviour counts them.
    passed_bytes: u64,
    /// When a fault that discards the tail of a stream closes the connection.
    closes_at: Moment,
    /// The fault has discarded part of the tail or, if it discards by chance, the last read.
    has_discarded: bool,
    stage: DiscardStage,
    /// Made when the fault first acts, so that an idle connection does not use up a `count`.
    claim: Option<Rc<HitClaim>>,
}

impl ConnectionFaults {
    /// Draws for faults that have started since the last call, and forgets those that have ended.
    /// Returns a cut that is due at once.
    #[inline]
    pub fn refresh<'a>(
        &mut self,
        proxy: &ProxyFaults,
        peers: impl Fn() -> Peers<'a>,
    ) -> Option<Cut> {
        if self.generation == proxy.generation() {
            return None;
        }
        self.generation = proxy.generation();
        // A stream with a hole in it must not go on as if it were whole.
        let ended = self.faults.iter().filter(|sampled| !sampled.fault.is_live());
        if let Some(cut) =
            ended.filter(|sampled| sampled.has_discarded).find_map(SampledFault::closing_cut)
        {
            return Some(cut);
        }
        self.faults.retain(|sampled| sampled.fault.is_live());
        for fault in proxy.live().iter() {
            if self.faults.iter().all(|sampled| sampled.fault.id() != fault.id()) {
                let is_drawn =
                    applies_to_connection(fault, &peers) && self.draw(fault, &mut proxy.random());
                self.faults.push(SampledFault::new(fault.clone(), is_drawn, self.stage_for(fault)));
            }
        }
        self.faults.shrink_to_fit();
        self.cuts_before(Direction::Request).then_some(Cut::ResetBoth)
    }

    /// The connection leads to another replica than the one for which the faults were drawn.
    pub fn forget_replica_faults(&mut self) {
        self.faults.retain(|sampled| sampled.fault.fault().matcher.upstream().is_none());
        self.generation = 0;
    }

    /// Whether some fault has to see the bytes that go this way, so that they cannot be spliced.
    #[inline]
    pub fn needs_bytes(&self, direction: Direction) -> bool {
        self.active().any(|sampled| sampled.fault.behavior().needs_bytes(direction))
    }

    /// Delays overlap only if more is read while earlier bytes are held.
    pub fn reads_ahead(&self, direction: Direction) -> bool {
        self.active().any(
            |sampled| matches!(sampled.fault.behavior(), Behavior::Delay(own, _) if own == direction),
        )
    }

    pub fn was_slowed(&self) -> bool {
        self.was_slowed
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.faults.is_empty()
    }

    /// When a fault that discards the tail of a stream is to end the connection, and how.
    pub fn scheduled_cut(&mut self, now: Moment) -> Option<(Moment, Cut)> {
        let mut earliest: Option<(Moment, Cut)> = None;
        for sampled in &mut self.faults {
            let Behavior::Discard(_, DiscardRule::Tail(&hole)) = sampled.fault.behavior() else {
                continue;
            };
            let is_reached = !hole.on_data && sampled.passed_bytes >= hole.after_bytes;
            if sampled.closes_at == Moment::NEVER && is_reached && sampled.hit().is_some() {
                sampled.closes_at = now + hole.delay;
            }
            if earliest.is_none_or(|(at, _)| sampled.closes_at < at) {
                earliest = sampled.closing_cut().map(|cut| (sampled.closes_at, cut));
            }
        }
        earliest
    }

    /// Whether a fault cuts the connection before anything passes this way. That counts as its hit.
    pub(super) fn cuts_before(&mut self, direction: Direction) -> bool {
        let wanted = Behavior::Cut(CutPoint::Before(direction));
        let mut faults = self.faults.iter_mut();
        faults.any(|sampled| sampled.fault.behavior() == wanted && sampled.hit().is_some())
    }

    /// The most that the active delays can add together.
    pub(super) fn longest_delays(&self) -> Duration {
        self.active().map(|sampled| sampled.fault.fault().effect.longest_delay()).sum()
    }

    /// How many of the `available` bytes at this stage are kept. The rest are discarded.
    pub(super) fn bytes_to_keep(
        &mut self,
        direction: Direction,
        stage: DiscardStage,
        mut available: usize,
        random: &mut fastrand::Rng,
        now: Moment,
    ) -> usize {
        for sampled in self.faults.iter_mut().filter(|sampled| sampled.is_active()) {
            let fault = sampled.fault.clone();
            if let Behavior::Discard(own, loss) = fault.behavior()
                && own == direction
                && sampled.stage == stage
                && available > 0
            {
                available = sampled.discard(loss, available, random, now);
            }
        }
        available
    }

    /// Samples the delay for bytes that have just arrived or, with `is_end`, for the stream's end.
    pub(super) fn sample_delay(
        &mut self,
        direction: Direction,
        is_end: bool,
        proxy: &ProxyFaults,
    ) -> Delay {
        let (longest_delays, mut samples) = (self.longest_delays(), DelaySamples::new());
        for sampled in &mut self.faults {
            match sampled.fault.behavior() {
                Behavior::Delay(own, &latency) if own == direction => {
                    let Some(claim) = sampled.hit() else { continue };
                    // Each delay gets a part of `max_latency` in proportion to its size, so that
                    // samples from both directions stay within it together.
                    let longest = latency.longest();
                    let share = longest.div_duration_f64(longest_delays.max(longest));
                    let limit = proxy.max_latency().mul_f64(share);
                    samples.push((claim, latency.sample(&mut proxy.random()).min(limit)));
                }
                Behavior::DelayClose(own, length) if own == direction && is_end => {
                    samples.extend(sampled.hit().map(|claim| (claim, length)));
                }
                _ => {}
            }
        }
        self.was_slowed |= !samples.is_empty();
        Delay::new(samples, Duration::MAX)
    }

    /// Whether a fault has begun to discard all that goes this way.
    pub(super) fn has_lost_tail(&self, direction: Direction) -> bool {
        let is_tail = |behavior| matches!(behavior, Behavior::Discard(own, DiscardRule::Tail(_)) if own == direction);
        self.faults.iter().any(|sampled| sampled.has_discarded && is_tail(sampled.fault.behavior()))
    }

    /// Whether a fault holds the bytes that are about to pass. That counts as its hit.
    pub(super) fn pauses(&mut self, direction: Direction) -> bool {
        let pausing = self
            .faults
            .iter_mut()
            .filter(|sampled| sampled.fault.behavior() == Behavior::Pause(direction));
        let is_paused = pausing.filter_map(SampledFault::hit).count() > 0;
        self.was_slowed |= is_paused;
        is_paused
    }

    /// The claims of the faults that pace bytes which are about to pass.
    pub(super) fn pacing_claims(&mut self, direction: Direction) -> Vec<Rc<HitClaim>> {
        let pacing =
            self.faults.iter_mut().filter(|sampled| sampled.fault.behavior().paces(direction));
        let claims: Vec<_> = pacing.filter_map(SampledFault::hit).collect();
        self.was_slowed |= !claims.is_empty();
        claims
    }

    /// How many of the upstream's next `available` bytes pass before a fault cuts the connection.
    pub(super) fn response_bytes_before_cut(&mut self, mut available: usize) -> usize {
        for sampled in self.faults.iter_mut().filter(|sampled| sampled.is_active()) {
            let Behavior::Cut(CutPoint::AfterResponseBytes(limit)) = sampled.fault.behavior()
            else {
                continue;
            };
            match limit.saturating_sub(sampled.passed_bytes) {
                0 if sampled.hit().is_some() => return 0,
                0 => {}
                left => available = left.min(available as u64) as usize,
            }
        }
        available
    }

    pub(super) fn count_response_bytes(&mut self, count: usize) {
        for sampled in &mut self.faults {
            if let Behavior::Cut(CutPoint::AfterResponseBytes(_)) = sampled.fault.behavior() {
                sampled.passed_bytes += count as u64;
            }
        }
    }

    #[inline]
    fn active(&self) -> impl Iterator<Item = &SampledFault> {
        self.faults.iter().filter(|sampled| sampled.is_active())
    }

    fn stage_for(&self, new: &ShardFault) -> DiscardStage {
        match new.behavior() {
            Behavior::Discard(direction, _)
                if self.active().any(|earlier| earlier.fault.behavior().holds_bytes(direction)) =>
            {
                DiscardStage::OnRelease
            }
            _ => DiscardStage::OnArrival,
        }
    }

    /// Breaking faults without a `count` divide one draw between them, so that their shares add up.
    /// One with a `count` may be exempt from the bound and soon steps aside, so it draws alone.
    fn draw(&self, fault: &ShardFault, random: &mut fastrand::Rng) -> bool {
        let shares_the_draw = |fault: &ShardFault| {
            let kind = fault.kind();
            kind.breaks() && !kind.draws_alone() && fault.fault().count.is_none()
        };
        let mut used_ppm = 0;
        if shares_the_draw(fault) {
            for earlier in self.faults.iter().filter(|earlier| shares_the_draw(&earlier.fault)) {
                if earlier.is_drawn {
                    return false;
                }
                used_ppm += earlier.fault.fault().share.ppm();
            }
        }
        draw(fault.fault(), used_ppm, random)
    }
}

/// A captured destination may have both connections with requests and connections without.
fn applies_to_connection<'a>(fault: &ShardFault, peers: impl Fn() -> Peers<'a>) -> bool {
    let matcher = &fault.fault().matcher;
    fault.behavior().acts_on_traffic(false)
        && fault.fault().after == 0
        && (matcher.is_empty() || matcher.matches_connection(&peers()))
}

impl SampledFault {
    fn new(fault: ShardFault, is_drawn: bool, stage: DiscardStage) -> Self {
        Self {
            fault,
            is_drawn,
            passed_bytes: 0,
            closes_at: Moment::NEVER,
            has_discarded: false,
            stage,
            claim: None,
        }
    }

    #[inline]
    fn is_active(&self) -> bool {
        self.is_drawn && (self.claim.is_some() || self.fault.is_open())
    }

    /// Call this as the fault acts. `None` if it may not, because it has ended or has no hit left.
    fn hit(&mut self) -> Option<Rc<HitClaim>> {
        if self.claim.is_none() && self.is_active() {
            self.claim = self.fault.claim().map(Rc::new);
        }
        self.claim.clone().filter(|claim| claim.record_hit())
    }

    /// Returns how many of the `available` bytes are kept.
    fn discard(
        &mut self,
        loss: DiscardRule<'_>,
        available: usize,
        random: &mut fastrand::Rng,
        now: Moment,
    ) -> usize {
        match loss {
            DiscardRule::Tail(hole) => {
                let left = hole.after_bytes.saturating_sub(self.passed_bytes);
                let kept = left.min(available as u64) as usize;
                self.passed_bytes += kept as u64;
                if kept == available || self.hit().is_none() {
                    return available;
                }
                self.has_discarded = true;
                self.stage = DiscardStage::OnArrival;
                self.closes_at = self.closes_at.min(now + hole.delay);
                kept
            }
            DiscardRule::Random(loss) => {
                self.has_discarded = loss.loses(self.has_discarded, random) && self.hit().is_some();
                if self.has_discarded { 0 } else { available }
            }
        }
    }

    /// How the connection ends, if this fault discards the tail of a stream.
    fn closing_cut(&self) -> Option<Cut> {
        let Behavior::Discard(_, DiscardRule::Tail(hole)) = self.fault.behavior() else {
            return None;
        };
        Some(if hole.reset { Cut::ResetBoth } else { Cut::CloseBoth })
    }
}
