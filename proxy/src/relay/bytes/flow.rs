//! One direction of a connection: bytes in, perhaps held for a while, bytes out, and then the end.

use std::task::{Context, Poll, ready};

use brownout_policy::Moment;
use brownout_policy::fault::Direction;

use crate::engine::action::{Cut, StreamAction};
use crate::engine::connection_faults::ConnectionFaults;
use crate::engine::faulted_stream::FaultedStream;
use crate::engine::hold_queue::may_hold_more;
use crate::engine::meters::ByteCounts;
use crate::io::now;
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;

#[derive(Default)]
pub(super) struct Flow {
    /// Made when a fault first needs to see this flow's bytes.
    faulted: Option<Box<FaultedStream>>,
    /// How the sender ended. That is forwarded after everything that is held.
    sender_end: Option<SenderEnd>,
    pub is_done: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SenderEnd {
    Closed,
    Reset,
}

/// Why a flow stopped early.
pub(super) enum FlowError {
    /// Everything that the sender sent before its reset has been forwarded.
    SenderReset,
    ReceiverGone,
    Cut(Cut),
}

/// What the two flows of a connection share.
pub(super) struct FlowContext<'a> {
    pub proxy: &'a Proxy,
    /// `None` in a tunnel.
    pub faults: Option<&'a mut ConnectionFaults>,
    /// The client's bytes were the last to pass.
    pub awaits_response: bool,
    pub has_moved_bytes: bool,
    pub forwarded_bytes: ByteCounts,
    /// When held bytes are next due.
    pub next_release: Moment,
}

impl Flow {
    /// Ready once the sender's FIN has been forwarded.
    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        (from, to): (&mut Transport, &mut Transport),
        direction: Direction,
        context: &mut FlowContext<'_>,
    ) -> Poll<Result<(), FlowError>> {
        loop {
            let is_flushed = to.poll_flush(cx).map_err(|_| FlowError::ReceiverGone)?.is_ready();
            if is_flushed && self.is_holding() && self.release(to, direction, context)? {
                continue;
            }
            let is_caught_up = is_flushed && !self.is_holding();
            match self.sender_end {
                Some(_) if !is_caught_up => return Poll::Pending,
                Some(SenderEnd::Reset) => return Poll::Ready(Err(FlowError::SenderReset)),
                Some(SenderEnd::Closed) => {
                    to.mirror_tls_close(from);
                    ready!(to.poll_shutdown(cx)).map_err(|_| FlowError::ReceiverGone)?;
                    self.is_done = true;
                    return Poll::Ready(Ok(()));
                }
                None if is_caught_up || self.may_read_ahead(to, direction, context) => {}
                None => {
                    // TLS may hold bytes of its own on either side.
                    if !self.is_holding() && !from.is_tls() && !to.is_tls() {
                        to.socket().skip_wake_while_awaiting(from.socket());
                    }
                    return Poll::Pending;
                }
            }
            ready!(self.poll_read(cx, (from, to), direction, context))?;
        }
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        self.held_bytes() > 0
    }

    /// Whether the sender ended with FIN.
    pub fn was_closed(&self) -> bool {
        self.sender_end == Some(SenderEnd::Closed)
    }

    /// Gives up, and drops what is held.
    pub fn abandon(&mut self) {
        self.faulted = None;
        self.is_done = true;
    }

    #[inline]
    fn held_bytes(&self) -> usize {
        self.faulted.as_ref().map_or(0, |stream| stream.held_bytes())
    }

    fn may_read_ahead(
        &self,
        to: &Transport,
        direction: Direction,
        context: &FlowContext<'_>,
    ) -> bool {
        // Bytes that the receiver has not taken yet count as held too.
        context.faults.as_ref().is_some_and(|faults| faults.reads_ahead(direction))
            && may_hold_more(self.held_bytes() + to.socket().queued_bytes())
    }

    /// Reads once. The bytes go to the engine if a fault needs them, and otherwise straight to `to`.
    #[inline]
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        (from, to): (&mut Transport, &mut Transport),
        direction: Direction,
        context: &mut FlowContext<'_>,
    ) -> Poll<Result<(), FlowError>> {
        let is_faulted =
            context.faults.as_ref().is_some_and(|faults| faults.needs_bytes(direction));
        let spliced =
            if is_faulted { Ok(None) } else { ready!(from.poll_splice(cx, to, u64::MAX)) };
        let filled = match spliced {
            Ok(Some(count)) => {
                context.count_forwarded(direction, count);
                return Poll::Ready(Ok(()));
            }
            Ok(None) if from.input().is_empty() => ready!(from.poll_fill(cx)),
            Ok(None) => Ok(from.input().len()),
            Err(error) => Err(error),
        };
        self.sender_end = match filled {
            Ok(0) if !from.was_reset() => Some(SenderEnd::Closed),
            Ok(0) | Err(_) => Some(SenderEnd::Reset),
            Ok(_) => None,
        };
        if is_faulted {
            self.hold(from.input(), direction, context).map_err(FlowError::Cut)?;
        } else if self.sender_end.is_none() {
            to.write(from.input());
            context.count_forwarded(direction, from.input().len());
        }
        from.consume(from.input().len());
        Poll::Ready(Ok(()))
    }

    fn hold(
        &mut self,
        bytes: &[u8],
        direction: Direction,
        context: &mut FlowContext<'_>,
    ) -> Result<(), Cut> {
        let Some(faults) = &mut context.faults else { return Ok(()) };
        let stream = self.faulted.get_or_insert_with(|| Box::new(FaultedStream::new(direction)));
        stream.receive(bytes, context.awaits_response, faults, &context.proxy.faults, now())
    }

    /// Writes the first held bytes if they are due, and says whether they were.
    fn release(
        &mut self,
        to: &mut Transport,
        direction: Direction,
        context: &mut FlowContext<'_>,
    ) -> Result<bool, FlowError> {
        let (Some(stream), Some(faults)) = (&mut self.faulted, &mut context.faults) else {
            return Ok(false);
        };
        match stream.next(faults, &context.proxy.faults, now()) {
            Some(StreamAction::Forward(count)) => {
                let bytes = stream.pop(count, faults, &context.proxy.faults, now());
                to.write(&bytes);
                if !bytes.is_empty() {
                    context.count_forwarded(direction, bytes.len());
                }
                Ok(true)
            }
            Some(StreamAction::HoldUntil(due)) => {
                context.next_release = context.next_release.min(due);
                Ok(false)
            }
            Some(StreamAction::Cut(cut)) => Err(FlowError::Cut(cut)),
            None => Ok(false),
        }
    }
}

impl FlowContext<'_> {
    #[inline]
    fn count_forwarded(&mut self, direction: Direction, count: usize) {
        match direction {
            Direction::Request => self.forwarded_bytes.from_clients += count as u64,
            Direction::Response => self.forwarded_bytes.from_upstream += count as u64,
        }
        self.has_moved_bytes = true;
        self.awaits_response = direction == Direction::Request;
    }
}
