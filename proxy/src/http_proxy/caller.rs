//! The caller's connection or stream, and what it does while its answer is awaited.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use brownout_policy::Moment;

use super::pipeline::Pipeline;
use crate::h1::Wire;
use crate::io::{Timer, budget, now};
use crate::message::{Leg, Manner, OwnAnswer, Pump, PumpError, ReadError};
use crate::record::HALF_CLOSE_WITHIN;
use crate::shape::Paces;
use crate::shard::Proxy;

/// Past this much unread input the caller is no longer read ahead.
const READ_AHEAD_BYTES: usize = 64 << 10;

pub(super) struct Caller {
    pub leg: Leg,
    pub timer: Timer,
    pub pump: Pump,
    pub upload: Upload,
    /// Made when a throttle first needs it.
    pub paces: Option<Rc<Paces>>,
    // The rest concerns HTTP/1 alone.
    pub pipeline: Pipeline,
    /// This caller authenticates connections, so nobody else may use its upstream one.
    pub is_bound: bool,
    pub bound: Option<Box<Wire>>,
    pub closed: Option<Closed>,
    last_byte_at: Moment,
    fin_passed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Upload {
    Sending,
    Sent,
    /// The upstream stopped taking it, or the caller stopped sending it, before its end.
    Stopped,
}

/// What the caller's FIN seems to mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Closed {
    StillListening,
    GaveUp,
}

impl Caller {
    #[inline]
    pub fn new(leg: Leg, paces: Option<Rc<Paces>>) -> Self {
        Self {
            leg,
            timer: Timer::default(),
            pump: Pump::default(),
            upload: Upload::Sent,
            paces,
            pipeline: Pipeline::default(),
            is_bound: false,
            bound: None,
            closed: None,
            last_byte_at: Moment::ZERO,
            fin_passed: false,
        }
    }

    /// A head has just been read. Returns when it arrived.
    #[inline]
    pub fn begin(&mut self, now: Moment) -> Moment {
        let arrived = self.leg.wire().map_or(now, |wire| self.pipeline.begin(&wire.transport, now));
        self.last_byte_at = self.last_byte_at.max(arrived);
        self.send_again(Pump::default());
        arrived
    }

    #[inline]
    pub fn send_again(&mut self, pump: Pump) {
        (self.pump, self.upload, self.fin_passed) = (pump, Upload::Sending, false);
    }

    /// Whether the caller's FIN has been acted on, after all that came before it.
    pub fn has_passed_fin(&self) -> bool {
        self.fin_passed
    }

    /// Queues one of our answers. Says whether the connection can carry another exchange.
    pub fn write_own(&mut self, answer: OwnAnswer, manner: Manner) -> bool {
        let (head, body, trailers) = answer.into_parts(manner.is_head);
        let persists = self.leg.write_answer(head, manner) == Ok(true);
        let written = self
            .leg
            .write_data(body, trailers.is_none())
            .and_then(|()| self.leg.write_end(trailers));
        persists && written.is_ok()
    }

    /// Sends the request's body on, if there is an upstream yet, and watches for the caller's end.
    #[inline]
    pub fn attend(
        &mut self,
        cx: &mut Context<'_>,
        mut upstream: Option<&mut Leg>,
    ) -> Result<(), ReadError> {
        if let Leg::H2(stream) = &mut self.leg {
            stream.absorb(cx);
            if stream.poll_reset(cx).is_ready() {
                return Err(ReadError::Reset);
            }
        }
        if let (Upload::Sending, Some(upstream)) = (self.upload, upstream.as_deref_mut())
            && self.poll_upload(cx, upstream)?.is_pending()
        {
            // An upload that is blocked reads nothing, and so would not notice a reset.
            let wire = self.leg.wire().filter(|_| !self.pump.is_written());
            return if wire.is_some_and(|wire| wire.transport.poll_broken(cx).is_ready()) {
                Err(ReadError::Reset)
            } else {
                Ok(())
            };
        }
        self.watch(cx)?;
        let (Some(closed), Some(wire), Some(upstream)) = (self.closed, self.leg.wire(), upstream)
        else {
            return Ok(());
        };
        self.fin_passed |= self.upload == Upload::Stopped || wire.transport.input().is_empty();
        match upstream {
            Leg::H1(upstream) if self.fin_passed => _ = upstream.transport.poll_shutdown(cx),
            // A stream cannot be half-closed twice; all it knows is cancelling.
            Leg::H2(_) if closed == Closed::GaveUp => return Err(ReadError::Closed),
            Leg::H1(_) | Leg::H2(_) => {}
        }
        Ok(())
    }

    /// After an answer that came before the request's end. An upstream that answered early may
    /// still want the body; without one it is skipped. Says whether the next request comes next.
    pub async fn finish_upload(
        &mut self,
        proxy: &Proxy,
        upstream: &mut Option<Leg>,
        persists: bool,
    ) -> bool {
        if upstream.is_none() && !persists {
            return false;
        }
        let (mut passed, mut deadline, mut was_cut_short) = (None, Moment::NEVER, false);
        let finished = poll_fn(|cx| {
            self.leg.absorb(cx);
            let flushed = match self.leg.wire() {
                Some(wire) if !persists => wire.transport.poll_shutdown(cx).map_err(drop),
                _ => self.leg.poll_flush(cx).map_err(drop),
            };
            if let (Upload::Sending, Some(leg)) = (self.upload, upstream.as_mut()) {
                let has_left = |leg: &mut Leg, cx: &mut Context<'_>| match leg {
                    Leg::H1(wire) => !wire.transport.is_quiet(cx, false),
                    Leg::H2(stream) => stream.poll_reset(cx).is_ready(),
                };
                match self.pump.poll(cx, Some(&mut self.leg), leg) {
                    Poll::Ready(Ok(())) => self.upload = Upload::Sent,
                    Poll::Pending if !has_left(leg, cx) => {}
                    // A stream's end says nothing of its connection, so ours need not close either.
                    _ => {
                        was_cut_short =
                            !matches!((upstream.take(), persists), (Some(Leg::H2(_)), true))
                    }
                }
            }
            let uploaded = match (self.upload, &upstream) {
                (Upload::Sent, _) => Poll::Ready(Ok(())),
                (Upload::Sending, Some(_)) => Poll::Pending,
                (Upload::Sending, None) if !was_cut_short => {
                    self.pump.poll_skip(cx, &mut self.leg).map_err(drop)
                }
                (Upload::Sending | Upload::Stopped, _) => Poll::Ready(Err(())),
            };
            if passed.replace(self.pump.passed) != Some(self.pump.passed) {
                deadline = now() + proxy.policy().limits.head_timeout;
            }
            match (uploaded, flushed) {
                (Poll::Ready(Err(())), _) | (_, Poll::Ready(Err(()))) => Poll::Ready(false),
                (Poll::Ready(Ok(())), Poll::Ready(Ok(()))) => Poll::Ready(true),
                _ => self.timer.poll_until(cx, deadline).map(|()| false),
            }
        });
        proxy.unless_interrupted(finished).await == Ok(true)
    }

    #[inline]
    fn poll_upload(
        &mut self,
        cx: &mut Context<'_>,
        upstream: &mut Leg,
    ) -> Poll<Result<(), ReadError>> {
        self.upload = match std::task::ready!(self.pump.poll(cx, Some(&mut self.leg), upstream)) {
            Ok(()) => Upload::Sent,
            // Whatever follows a request that was read to its end is the next request.
            Err(PumpError::Write | PumpError::Truncated)
                if self.leg.wire().is_some_and(|wire| wire.is_body_done()) =>
            {
                Upload::Sent
            }
            Err(PumpError::Write | PumpError::Truncated) => Upload::Stopped,
            Err(PumpError::Read(ReadError::Closed)) if self.leg.wire().is_some() => {
                self.closed = Some(Closed::GaveUp);
                Upload::Stopped
            }
            Err(PumpError::Read(error)) => return Poll::Ready(Err(error)),
        };
        if self.pump.passed > 0 {
            self.last_byte_at = now();
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn watch(&mut self, cx: &mut Context<'_>) -> Result<(), ReadError> {
        if self.upload == Upload::Stopped && self.leg.wire().is_none() {
            // A caller that reads only once it has written everything must get that far.
            let _ = self.pump.poll_skip(cx, &mut self.leg);
        }
        let Some(wire) = self.leg.wire() else { return Ok(()) };
        let read_ahead_bytes = budget::allowance().unwrap_or(READ_AHEAD_BYTES);
        while self.closed.is_none() {
            if self.upload == Upload::Stopped {
                wire.transport.consume(wire.transport.input().len());
            } else if wire.transport.input().len() >= read_ahead_bytes {
                break;
            }
            match wire.poll_more(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(())) => {
                    self.last_byte_at = now();
                    self.pipeline.note(&wire.transport, self.last_byte_at);
                }
                Poll::Ready(Err(ReadError::Closed)) => {
                    let is_prompt = now().since(self.last_byte_at) <= HALF_CLOSE_WITHIN;
                    self.closed =
                        Some(if is_prompt { Closed::StillListening } else { Closed::GaveUp });
                }
                Poll::Ready(Err(error)) => return Err(error),
            }
        }
        if wire.transport.poll_broken(cx).is_ready() { Err(ReadError::Reset) } else { Ok(()) }
    }
}
