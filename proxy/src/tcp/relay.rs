//! Both directions of a connection, and how it ends.

use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::Direction;
use brownout_policy::measure::Failure;

use super::flow::{Flow, Shared, Stop};
use super::lots::{Cut, Lots};
use crate::io::{Timer, now};
use crate::shard::{Phase, Proxy};
use crate::transport::Transport;

/// Once one side is gone, the other has this long, beyond any live delay, to take what it had sent.
const LAST_BYTES_PATIENCE: Duration = Duration::from_secs(5);
/// While draining, a connection that owes no answer is closed once it has been quiet this long.
const DRAIN_QUIET: Duration = Duration::from_millis(200);

pub(super) struct Relay<'a> {
    proxy: &'a Proxy,
    /// The caller's bytes, then the upstream's.
    flows: [Flow; 2],
    shared: Shared<'a>,
    timer: Timer,
    /// The side that can no longer be written to, and when to stop waiting for the other.
    gone: Option<(Side, Moment)>,
    quiet_until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Caller,
    Upstream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Closed,
    /// With whether that side had sent FIN first, which makes its reset a mere "I have left".
    Reset {
        by: Side,
        after_closing: bool,
    },
    Cut(Cut),
    Interrupted(Failure),
}

impl<'a> Relay<'a> {
    pub fn new(proxy: &'a Proxy, lots: Option<&'a mut Lots>) -> Self {
        let (faults, max_latency) = (&proxy.shard_faults, proxy.max_latency());
        let shared = Shared {
            faults,
            max_latency,
            lots,
            awaits_answer: false,
            moved: false,
            bytes: [0; 2],
            next_release: Moment::NEVER,
        };
        Self {
            proxy,
            flows: Default::default(),
            shared,
            timer: Timer::default(),
            gone: None,
            quiet_until: Moment::NEVER,
        }
    }

    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        caller: &mut Transport,
        upstream: &mut Transport,
    ) -> Poll<Ending> {
        if let Some(cause) = self.proxy.interruption() {
            return Poll::Ready(Ending::Interrupted(cause));
        }
        self.shared.max_latency = self.proxy.max_latency();
        loop {
            if let Some(cut) = self.shared.lots.as_mut().and_then(|lots| lots.redraw(self.proxy)) {
                return Poll::Ready(Ending::Cut(cut));
            }
            self.shared.next_release = Moment::NEVER;
            // Answers go first, so that a greeting is not taken for an answer to early bytes.
            let ended = (self.advance(cx, Side::Upstream, upstream, caller))
                .or_else(|| self.advance(cx, Side::Caller, caller, upstream));
            if let Some(ending) = ended {
                return Poll::Ready(ending);
            }
            let mut deadline = self.shared.next_release;
            match self.shared.lots.as_mut().and_then(|lots| lots.closing()) {
                Some((at, _)) if now() < at => deadline = deadline.min(at),
                // The bytes that were to pass go first, though not for longer than any fault may take.
                Some((at, Cut::Closed))
                    if self.flows.iter().any(Flow::is_holding)
                        && now() < at + self.shared.max_latency =>
                {
                    deadline = deadline.min(at + self.shared.max_latency)
                }
                Some((_, cut)) => return Poll::Ready(Ending::Cut(cut)),
                None => {}
            }
            if let Some((_, give_up)) =
                self.gone.as_mut().filter(|_| self.proxy.faults().is_empty())
            {
                *give_up = (now() + LAST_BYTES_PATIENCE).min(*give_up);
            }
            match self.gone {
                Some((side, give_up)) if self.flows[side as usize].is_done || now() >= give_up => {
                    return Poll::Ready(self.reset_by(side));
                }
                Some((_, give_up)) => deadline = deadline.min(give_up),
                None if self.flows.iter().all(|flow| flow.is_done) => {
                    return Poll::Ready(Ending::Closed);
                }
                None => {}
            }
            match self.proxy.phase() {
                Phase::Serving | Phase::Closed => {}
                Phase::Draining => {
                    let is_busy = self.shared.awaits_answer
                        || self.flows.iter().any(Flow::is_holding)
                        || !(caller.is_flushed() && upstream.is_flushed());
                    if std::mem::take(&mut self.shared.moved)
                        || is_busy
                        || self.quiet_until == Moment::NEVER
                    {
                        self.quiet_until = now() + DRAIN_QUIET;
                    } else if now() >= self.quiet_until {
                        return Poll::Ready(Ending::Closed);
                    }
                    deadline = deadline.min(self.quiet_until);
                }
            }
            std::task::ready!(self.timer.poll_until(cx, deadline));
        }
    }

    /// Moves what `sender` has sent.
    #[inline]
    fn advance(
        &mut self,
        cx: &mut Context<'_>,
        sender: Side,
        from: &mut Transport,
        to: &mut Transport,
    ) -> Option<Ending> {
        let (receiver, direction) = match sender {
            Side::Caller => (Side::Upstream, Direction::Request),
            Side::Upstream => (Side::Caller, Direction::Answer),
        };
        let flow = &mut self.flows[sender as usize];
        if !flow.is_done {
            match flow.poll(cx, (from, to), direction, &mut self.shared) {
                Poll::Pending | Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(Stop::Cut(cut))) => return Some(Ending::Cut(cut)),
                Poll::Ready(Err(Stop::SenderReset)) => return Some(self.reset_by(sender)),
                Poll::Ready(Err(Stop::ReceiverGone)) => self.lose(receiver, sender),
            }
        }
        // Nothing reads from a side that is pushed back, so its reset has to be watched for.
        if self.gone.is_none() && to.socket().is_blocked() && from.poll_broken(cx).is_ready() {
            self.lose(sender, receiver);
        }
        // The same goes for a side that has closed.
        let is_half_closed =
            self.flows[sender as usize].is_done && !self.flows[receiver as usize].is_done;
        (is_half_closed && self.gone.is_none() && from.poll_broken(cx).is_ready())
            .then(|| self.reset_by(sender))
    }

    fn lose(&mut self, gone: Side, other: Side) {
        self.flows[other as usize].abandon(self.shared.faults);
        self.gone.get_or_insert((gone, now() + LAST_BYTES_PATIENCE + self.shared.max_latency));
    }

    fn reset_by(&self, by: Side) -> Ending {
        Ending::Reset { by, after_closing: self.flows[by as usize].was_closed() }
    }
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        let totals = &mut self.proxy.meters.borrow_mut().bytes;
        *totals = [0, 1].map(|direction| totals[direction] + self.shared.bytes[direction]);
        self.flows.iter_mut().for_each(|flow| flow.abandon(self.shared.faults));
    }
}

impl Ending {
    pub fn failure(self) -> Option<Failure> {
        match self {
            Self::Closed | Self::Reset { after_closing: true, .. } => None,
            Self::Reset { by: Side::Caller, .. } => Some(Failure::Abandoned),
            Self::Reset { by: Side::Upstream, .. } => Some(Failure::Cut),
            Self::Cut(_) => Some(Failure::Fault),
            Self::Interrupted(cause) => Some(cause),
        }
    }

    /// Anything but a clean end reaches both sides as a reset, so a cut stream never looks whole.
    pub fn close(self, caller: &mut Transport, upstream: &mut Transport) {
        if self != Self::Closed {
            caller.reset_on_close();
            upstream.reset_on_close();
        }
    }
}
