//! Both directions of a connection that is relayed as bytes, and how it ends.

use std::ops::ControlFlow::{self, Break, Continue};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::Direction;
use brownout_policy::measure::Failure;

use super::flow::{Flow, FlowContext, FlowError};
use crate::engine::action::Cut;
use crate::engine::connection_faults::ConnectionFaults;
use crate::io::{Timer, now};
use crate::relay::lifecycle::Phase;
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;
use crate::upstream::lease::ReplicaLease;

/// Once one peer is gone, the other has this long, beyond any live delay, to take what was sent.
const LAST_BYTES_TIMEOUT: Duration = Duration::from_secs(5);
/// While the proxy drains, a connection that owes no response is closed once it has been idle this long.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_millis(200);

pub(super) struct DuplexRelay<'a> {
    /// `None` in a tunnel.
    replica: Option<&'a ReplicaLease>,
    /// By the side that sends.
    flows: [Flow; 2],
    context: FlowContext<'a>,
    timer: Timer,
    /// The side that can no longer be written to, and when to stop waiting for the other.
    lost_side: Option<(Side, Moment)>,
    /// While the proxy drains, when this connection will have been idle for long enough.
    idle_deadline: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Client,
    Upstream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConnectionEnd {
    Closed,
    /// A reset `after_fin` only says that the peer has left, so it is not a failure.
    Reset {
        by: Side,
        after_fin: bool,
    },
    Cut(Cut),
    Interrupted(Failure),
}

/// The connection ends, or has to be looked at again no later than this.
type EndOrDeadline = ControlFlow<ConnectionEnd, Moment>;

impl<'a> DuplexRelay<'a> {
    pub fn new(
        proxy: &'a Proxy,
        faults: Option<(&'a mut ConnectionFaults, &'a ReplicaLease)>,
    ) -> Self {
        let (faults, replica) = faults.unzip();
        let context = FlowContext {
            proxy,
            faults,
            awaits_response: false,
            has_moved_bytes: false,
            forwarded_bytes: Default::default(),
            next_release: Moment::NEVER,
        };
        let (flows, timer) = Default::default();
        Self { replica, flows, context, timer, lost_side: None, idle_deadline: Moment::NEVER }
    }

    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut Transport,
        upstream: &mut Transport,
    ) -> Poll<ConnectionEnd> {
        loop {
            match self.turn(cx, client, upstream) {
                Break(end) => return Poll::Ready(end),
                Continue(deadline) => ready!(self.timer.poll_until(cx, deadline)),
            }
        }
    }

    #[inline]
    fn turn(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut Transport,
        upstream: &mut Transport,
    ) -> EndOrDeadline {
        let proxy = self.context.proxy;
        if let Some(cause) = proxy.lifecycle.interruption() {
            return Break(ConnectionEnd::Interrupted(cause));
        }
        if proxy.must_await_expiry() {
            return Continue(Moment::NEVER);
        }
        if let (Some(faults), Some(replica)) = (&mut self.context.faults, self.replica)
            && let Some(cut) = faults.refresh(&proxy.faults, || replica.peers(client.client_ip()))
        {
            return Break(ConnectionEnd::Cut(cut));
        }
        self.context.next_release = Moment::NEVER;
        // The upstream goes first, so that its greeting is not taken for a response to early bytes.
        self.forward(cx, Side::Upstream, upstream, client)?;
        self.forward(cx, Side::Client, client, upstream)?;

        let mut deadline = self.context.next_release.min(self.check_scheduled_cut()?);
        deadline = deadline.min(self.check_closed()?);
        if proxy.lifecycle.phase() == Phase::Draining {
            let is_flushed = client.is_flushed() && upstream.is_flushed();
            deadline = deadline.min(self.check_drained(is_flushed)?);
        }
        Continue(deadline)
    }

    /// Forwards what `sender` has sent.
    #[inline]
    fn forward(
        &mut self,
        cx: &mut Context<'_>,
        sender: Side,
        from: &mut Transport,
        to: &mut Transport,
    ) -> ControlFlow<ConnectionEnd> {
        let (receiver, direction) = match sender {
            Side::Client => (Side::Upstream, Direction::Request),
            Side::Upstream => (Side::Client, Direction::Response),
        };
        let flow = &mut self.flows[sender as usize];
        if !flow.is_done {
            match flow.poll(cx, (from, to), direction, &mut self.context) {
                Poll::Pending | Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(FlowError::Cut(cut))) => return Break(ConnectionEnd::Cut(cut)),
                Poll::Ready(Err(FlowError::SenderReset)) => return Break(self.reset_by(sender)),
                Poll::Ready(Err(FlowError::ReceiverGone)) => self.lose(receiver, sender),
            }
        }
        // Nothing reads from a sender while its receiver is blocked, so its reset has to be watched for.
        if self.lost_side.is_none() && to.socket().is_blocked() && from.poll_broken(cx).is_ready() {
            self.lose(sender, receiver);
        }
        // Nothing reads from a sender that has closed its side either.
        let is_half_closed =
            self.flows[sender as usize].is_done && !self.flows[receiver as usize].is_done;
        if is_half_closed && self.lost_side.is_none() && from.poll_broken(cx).is_ready() {
            return Break(self.reset_by(sender));
        }
        Continue(())
    }

    #[inline]
    fn check_scheduled_cut(&mut self) -> EndOrDeadline {
        let Some(faults) = self.context.faults.as_mut().filter(|faults| !faults.is_empty()) else {
            return Continue(Moment::NEVER);
        };
        let now = now();
        let Some((mut due, cut)) = faults.scheduled_cut(now) else {
            return Continue(Moment::NEVER);
        };
        // Held bytes go before a clean close, but not for longer than any fault may take.
        if now >= due && cut == Cut::CloseBoth && self.flows.iter().any(Flow::is_holding) {
            due = due + self.context.proxy.faults.max_latency();
        }
        if now < due { Continue(due) } else { Break(ConnectionEnd::Cut(cut)) }
    }

    #[inline]
    fn check_closed(&mut self) -> EndOrDeadline {
        let Some((side, mut deadline)) = self.lost_side else {
            let is_closed = self.flows.iter().all(|flow| flow.is_done);
            return if is_closed { Break(ConnectionEnd::Closed) } else { Continue(Moment::NEVER) };
        };
        if self.context.proxy.faults.is_empty() {
            deadline = deadline.min(now() + LAST_BYTES_TIMEOUT);
            self.lost_side = Some((side, deadline));
        }
        if self.flows[side as usize].is_done || now() >= deadline {
            return Break(self.reset_by(side));
        }
        Continue(deadline)
    }

    fn check_drained(&mut self, is_flushed: bool) -> EndOrDeadline {
        let has_moved_bytes = std::mem::take(&mut self.context.has_moved_bytes);
        let is_busy =
            self.context.awaits_response || !is_flushed || self.flows.iter().any(Flow::is_holding);
        if has_moved_bytes || is_busy || self.idle_deadline == Moment::NEVER {
            self.idle_deadline = now() + DRAIN_IDLE_TIMEOUT;
        } else if now() >= self.idle_deadline {
            return Break(ConnectionEnd::Closed);
        }
        Continue(self.idle_deadline)
    }

    /// `lost` takes no more bytes, so only what it has already sent is still forwarded.
    fn lose(&mut self, lost: Side, other: Side) {
        self.flows[other as usize].abandon();
        let deadline = now() + LAST_BYTES_TIMEOUT + self.context.proxy.faults.max_latency();
        self.lost_side.get_or_insert((lost, deadline));
    }

    fn reset_by(&self, by: Side) -> ConnectionEnd {
        ConnectionEnd::Reset { by, after_fin: self.flows[by as usize].was_closed() }
    }
}

impl Drop for DuplexRelay<'_> {
    fn drop(&mut self) {
        self.context.proxy.meters.count_bytes(self.context.forwarded_bytes);
    }
}

impl ConnectionEnd {
    pub fn failure(self) -> Option<Failure> {
        match self {
            Self::Closed | Self::Reset { after_fin: true, .. } => None,
            Self::Reset { by: Side::Client, .. } => Some(Failure::Abandoned),
            Self::Reset { by: Side::Upstream, .. } => Some(Failure::Cut),
            Self::Cut(_) => Some(Failure::Fault),
            Self::Interrupted(cause) => Some(cause),
        }
    }
}
