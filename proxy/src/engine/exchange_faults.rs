//! The faults that were drawn for one request and its response, in any protocol that has requests.

use std::rc::Rc;
use std::time::Duration;

use brownout_policy::fault::{Candidate, Decision, Direction, Kind};

use super::action::MessageAction;
use super::behavior::{Behavior, CutPoint};
use super::body_faults::BodyFaults;
use super::delay::{Delay, DelaySamples, LatencyBudget};
use super::fault::{HitClaim, ShardFault};
use super::hold_queue::Slowdown;
use super::pacer::{ConnectionRates, Pacing};

/// An exchange may have any number of delays and pacers, and at most one breaking fault.
pub(crate) struct ExchangeFaults {
    decision: Decision<HitClaim>,
    pub budget: LatencyBudget,
    /// The kinds that have acted on the exchange, or are about to.
    applied: Vec<Kind>,
}

impl ExchangeFaults {
    pub(super) fn new(decision: Decision<HitClaim>, max_latency: Duration) -> Self {
        Self { decision, budget: LatencyBudget::new(max_latency), applied: Vec::new() }
    }

    /// What the breaking fault wants done with the message that goes this way. Nothing is counted
    /// until [`Self::record_breaking_hit`], since the fault may end while a delay runs.
    pub fn action(&self, direction: Direction) -> MessageAction<'_> {
        match self.breaking_behavior() {
            Some(Behavior::Respond(own, response)) if own == direction => {
                MessageAction::Respond(response)
            }
            Some(Behavior::Cut(CutPoint::Before(own))) if own == direction => MessageAction::Cut,
            _ => MessageAction::Forward,
        }
    }

    /// Call this as the breaking fault acts. Returns false if it has ended, and so must not act.
    pub fn record_breaking_hit(&mut self) -> bool {
        self.applied.extend(self.breaking_fault().map(ShardFault::kind));
        self.decision.breaking_fault.as_ref().is_some_and(HitClaim::record_hit)
    }

    /// `None` if none was drawn, or it has ended.
    pub fn breaking_fault(&self) -> Option<&ShardFault> {
        self.decision
            .breaking_fault
            .as_ref()
            .map(|claim| &claim.fault)
            .filter(|fault| fault.is_live())
    }

    /// Removes the delay for the message that goes this way, and charges it to the budget.
    pub fn take_delay(&mut self, direction: Direction) -> Delay {
        let (mut samples, mut wanted) = (DelaySamples::new(), Duration::ZERO);
        for delay in self.decision.delays.drain_filter(|delay| delay.direction == direction) {
            if !delay.claim.fault.is_live() {
                continue;
            }
            if !delay.length.is_zero() && !self.budget.left().is_zero() {
                self.applied.push(delay.claim.fault.kind());
            }
            wanted += delay.length;
            samples.push((Rc::new(delay.claim), delay.length));
        }
        Delay::new(samples, self.budget.spend(wanted))
    }

    /// Removes the delays and the pacing for a command's message that goes this way.
    pub(super) fn take_slowdown(&mut self, direction: Direction) -> Slowdown {
        Slowdown {
            delay: self.take_delay(direction),
            pacing: self.take_pacing(direction).map(Rc::new),
        }
    }

    /// As [`Self::take_slowdown`], with the faults of both directions, for a command that is one message.
    pub(super) fn take_whole_slowdown(&mut self) -> Slowdown {
        for delay in &mut self.decision.delays {
            delay.direction = Direction::Request;
        }
        let mut slowdown = self.take_slowdown(Direction::Request);
        if slowdown.pacing.is_none() {
            slowdown.pacing = self.take_pacing(Direction::Response).map(Rc::new);
        }
        slowdown
    }

    /// Removes the faults that act on an HTTP body that goes this way. `None` if there are none.
    pub fn take_body_faults(
        &mut self,
        direction: Direction,
        has_body: bool,
        rates: &mut Option<Rc<ConnectionRates>>,
    ) -> Option<BodyFaults> {
        let pacing = self.take_pacing(direction);
        if direction == Direction::Response && self.repeats_request() {
            self.applied.extend(self.breaking_fault().map(ShardFault::kind));
        }
        if !has_body {
            return None;
        }
        let mut cut = None;
        if direction == Direction::Response
            && let Some(Behavior::Cut(CutPoint::AfterResponseBytes(bytes))) =
                self.breaking_behavior()
        {
            cut = self.decision.breaking_fault.take().map(|claim| (bytes, claim));
        }
        if pacing.is_none() && cut.is_none() {
            return None;
        }
        let pacing_claims = pacing.iter().flat_map(|pacing| &pacing.claims);
        self.applied.extend(pacing_claims.map(|claim| claim.fault.kind()));
        self.applied.extend(cut.iter().map(|(_, claim)| claim.fault.kind()));
        Some(BodyFaults::new(pacing, rates.get_or_insert_default().clone(), cut))
    }

    /// Whether the request is to be sent again after its response, so that a copy must be kept.
    pub fn repeats_request(&self) -> bool {
        self.breaking_behavior() == Some(Behavior::Repeat)
    }

    /// Removes the claim of the fault that sends the request again.
    pub fn take_repeat(&mut self) -> Option<HitClaim> {
        self.decision.breaking_fault.take_if(|claim| claim.fault.behavior() == Behavior::Repeat)
    }

    /// Whether an earlier response is to answer the request, if there is one.
    pub fn replays_response(&self) -> bool {
        matches!(self.breaking_behavior(), Some(Behavior::Replay(_)))
    }

    /// The request goes to another replica than the one for which these faults were drawn.
    pub fn forget_replica_faults(&mut self) {
        let is_for_replica = |claim: &HitClaim| claim.fault.fault().matcher.upstream().is_some();
        self.decision.delays.retain(|delay| !is_for_replica(&delay.claim));
        self.decision.pacing_faults.retain(|claim| !is_for_replica(claim));
        self.decision.breaking_fault.take_if(|claim| is_for_replica(claim));
    }

    /// The names of the kinds that have acted, in the menu's order.
    pub fn applied_names(&self) -> Vec<&'static str> {
        let applied = Kind::ALL.iter().filter(|kind| self.applied.contains(kind));
        applied.map(|kind| kind.name()).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.decision.is_empty()
    }

    /// Gives the breaking fault back, unless the user's `match` singled this request out.
    pub(super) fn keep_only_targeted_break(&mut self) {
        self.decision.breaking_fault.take_if(|claim| claim.fault.fault().matcher.is_empty());
    }

    /// Removes the faults that pace the message that goes this way. `None` if there are none.
    pub(super) fn take_pacing(&mut self, direction: Direction) -> Option<Pacing> {
        let drawn = self
            .decision
            .pacing_faults
            .extract_if(.., |claim| claim.fault.behavior().paces(direction));
        let claims: Vec<_> = drawn.filter(|claim| claim.fault.is_live()).map(Rc::new).collect();
        if claims.is_empty() {
            return None;
        }
        Some(Pacing { claims, budget: self.budget.clone(), has_rate_floor: false })
    }

    /// How many bytes of a command's response pass before the breaking fault cuts in.
    pub(super) fn response_bytes_before_cut(&self) -> u64 {
        match self.breaking_behavior() {
            // Only a delivery is still under way here if the cut was to come before its request.
            Some(Behavior::Cut(CutPoint::Before(_))) => 0,
            Some(Behavior::Cut(CutPoint::AfterResponseBytes(bytes))) => bytes,
            _ => u64::MAX,
        }
    }

    /// Moves a fault that cuts before the response out, to act on a later request instead.
    pub(super) fn split_off_response_cut(&mut self) -> Option<Box<Self>> {
        if self.action(Direction::Response) != MessageAction::Cut {
            return None;
        }
        let decision =
            Decision { breaking_fault: self.decision.breaking_fault.take(), ..Decision::default() };
        Some(Box::new(Self::new(decision, Duration::ZERO)))
    }

    fn breaking_behavior(&self) -> Option<Behavior<'_>> {
        self.breaking_fault().map(ShardFault::behavior)
    }
}
