//! One direction of a connection that is carried as bytes, from when a fault first needs to see them.

use brownout_policy::Moment;
use brownout_policy::fault::Direction;
use bytes::Bytes;

use super::action::{Cut, StreamAction};
use super::connection_faults::{ConnectionFaults, DiscardStage};
use super::delay::LatencyBudget;
use super::hold_queue::{HoldQueue, Slowdown};
use super::pacer::Pacing;
use super::proxy_faults::ProxyFaults;

pub(crate) struct FaultedStream {
    direction: Direction,
    queue: HoldQueue<()>,
    /// What pacing may still add to the present burst of bytes.
    budget: LatencyBudget,
    last_busy_at: Moment,
}

impl FaultedStream {
    pub fn new(direction: Direction) -> Self {
        let (queue, budget, last_busy_at) = Default::default();
        Self { direction, queue, budget, last_busy_at }
    }

    pub fn held_bytes(&self) -> usize {
        self.queue.held_bytes()
    }

    /// Takes bytes from the sender, or its end if `bytes` is empty. `awaits_response` says that the
    /// client's bytes were the last to pass.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        awaits_response: bool,
        faults: &mut ConnectionFaults,
        proxy: &ProxyFaults,
        now: Moment,
    ) -> Result<(), Cut> {
        let (is_end, is_from_upstream) = (bytes.is_empty(), self.direction == Direction::Response);
        let begins_response = is_from_upstream && awaits_response && !is_end;
        if begins_response && faults.cuts_before(Direction::Response) {
            return Err(Cut::ResetClient);
        }
        let kept = faults.bytes_to_keep(
            self.direction,
            DiscardStage::OnArrival,
            bytes.len(),
            &mut proxy.random(),
            now,
        );
        if kept == 0 && !is_end {
            return Ok(());
        }
        let delay = faults.sample_delay(self.direction, is_end, proxy);

        // A stream has no exchanges, so the budget is renewed at the nearest thing to a new one:
        // when the other side has spoken, or this side has been quiet.
        let is_new_burst = awaits_response == is_from_upstream
            || now.since(self.last_busy_at) > proxy.max_latency();
        if is_new_burst && self.queue.is_empty() {
            self.budget.set(proxy.max_latency().saturating_sub(faults.longest_delays()));
        }
        self.queue.push(&bytes[..kept], now, Slowdown { delay, pacing: None });
        Ok(())
    }

    /// What to do with the first bytes that are held, if any are. After `Forward`, call [`Self::pop`].
    /// The sender's end is forwarded as zero bytes.
    pub fn next(
        &mut self,
        faults: &mut ConnectionFaults,
        proxy: &ProxyFaults,
        now: Moment,
    ) -> Option<StreamAction> {
        let mut available = match self.queue.next(proxy.max_latency(), now)? {
            StreamAction::Forward(available @ 1..) => available,
            other => return Some(other),
        };
        // The end of a fault wakes every connection.
        if faults.pauses(self.direction) {
            return Some(StreamAction::HoldUntil(Moment::NEVER));
        }
        if self.direction == Direction::Response {
            available = faults.response_bytes_before_cut(available);
            if available == 0 {
                return Some(StreamAction::Cut(Cut::ResetClient));
            }
        }
        self.last_busy_at = now;
        // Pacing is looked up for each piece, so that a fault which started after the bytes arrived
        // paces them too. It does not act on a piece that is already planned, so it claims no hit.
        let needs_plan = !self.queue.has_planned_piece();
        let claims = if needs_plan { faults.pacing_claims(self.direction) } else { Vec::new() };
        let pacing = Pacing { claims, budget: self.budget.clone(), has_rate_floor: true };
        Some(self.queue.pace(&pacing, available, now))
    }

    /// Takes `count` bytes from the queue, and returns those that no later fault discards.
    pub fn pop(
        &mut self,
        count: usize,
        faults: &mut ConnectionFaults,
        proxy: &ProxyFaults,
        now: Moment,
    ) -> Bytes {
        let kept = faults.bytes_to_keep(
            self.direction,
            DiscardStage::OnRelease,
            count,
            &mut proxy.random(),
            now,
        );
        if self.direction == Direction::Response {
            faults.count_response_bytes(kept);
        }
        let bytes = self.queue.pop(count).0.slice(..kept);
        // What is still held would only be discarded later, and delay the close until then.
        if kept < count && faults.has_lost_tail(self.direction) {
            self.queue.drain().for_each(drop);
        }
        bytes
    }
}
