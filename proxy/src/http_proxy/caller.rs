//! The caller's connection, and what it does while its answer is awaited.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;

use super::pipeline::Pipeline;
use crate::h1::{PumpError, ReadError, Wire};
use crate::io::{Socket, Timer, now};
use crate::shard::{Phase, Proxy};

/// Past this much unread input the caller is no longer read ahead.
const READ_AHEAD_BYTES: usize = 64 << 10;
/// A FIN looks the same from a caller that half-closes as from one that gives up. The first kind
/// sends it right behind the request, so one that comes later than this is taken for the second.
const HALF_CLOSE_WITHIN: Duration = Duration::from_millis(25);

pub(super) struct Caller {
    pub wire: Wire,
    pub timer: Timer,
    pub pipeline: Pipeline,
    /// This caller authenticates connections, so nobody else may use its upstream one.
    pub is_bound: bool,
    pub bound: Option<Box<Wire>>,
    pub upload: Upload,
    pub closed: Option<Closed>,
    last_byte_at: Moment,
    fin_passed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Upload {
    Sending,
    Sent,
    /// The upstream stopped taking it, or the caller stopped sending it.
    Stopped,
}

/// What the caller's FIN seems to mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Closed {
    StillListening,
    GaveUp,
}

impl Caller {
    pub fn new(socket: Socket, max_head_bytes: usize) -> Self {
        Self {
            wire: Wire::new(socket, max_head_bytes),
            timer: Timer::default(),
            pipeline: Pipeline::default(),
            is_bound: false,
            bound: None,
            upload: Upload::Sent,
            closed: None,
            last_byte_at: Moment::ZERO,
            fin_passed: false,
        }
    }

    /// A head has just been read. Returns when it arrived.
    #[inline]
    pub fn begin(&mut self, now: Moment) -> Moment {
        let arrived = self.pipeline.begin(&self.wire.socket, now);
        self.last_byte_at = self.last_byte_at.max(arrived);
        (self.upload, self.fin_passed) = (Upload::Sending, false);
        arrived
    }

    /// Whether the upstream has been told, by FIN, that the caller has closed.
    pub fn has_passed_fin(&self) -> bool {
        self.fin_passed
    }

    /// Sends the request's body on, if there is an upstream yet, and watches for the caller's end.
    #[inline]
    pub fn attend(
        &mut self,
        cx: &mut Context<'_>,
        mut upstream: Option<&mut Wire>,
    ) -> Result<(), ReadError> {
        if let (Upload::Sending, Some(upstream)) = (self.upload, upstream.as_deref_mut()) {
            let had_body = !self.wire.is_body_done();
            self.upload = match self.wire.poll_pump(cx, upstream) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(())) => Upload::Sent,
                Poll::Ready(Err(PumpError::Write)) => Upload::Stopped,
                Poll::Ready(Err(PumpError::Read(ReadError::Closed))) => {
                    self.closed = Some(Closed::GaveUp);
                    Upload::Stopped
                }
                Poll::Ready(Err(PumpError::Read(error))) => return Err(error),
            };
            if had_body {
                self.last_byte_at = now();
            }
        }
        self.watch(cx)?;
        let is_all_sent = self.upload == Upload::Stopped || self.wire.socket.input().is_empty();
        if let Some(upstream) =
            upstream.filter(|_| self.closed.is_some() && is_all_sent && !self.fin_passed)
        {
            self.fin_passed = true;
            upstream.socket.shutdown();
        }
        Ok(())
    }

    /// After an answer that came before the request's end. An upstream that answered early may
    /// still want the body; without one it is skipped. Says whether the next request comes next.
    pub async fn finish_upload(
        &mut self,
        proxy: &Proxy,
        mut upstream: Option<Box<Wire>>,
        persists: bool,
    ) -> bool {
        if upstream.is_none() && !persists {
            return false;
        }
        let (mut passed, mut deadline, mut shut) = (None, Moment::NEVER, false);
        poll_fn(|cx| {
            let flushed = self.wire.socket.poll_flush(cx).map_err(drop);
            if flushed.is_ready() && !persists && !std::mem::replace(&mut shut, true) {
                self.wire.socket.shutdown();
            }
            let uploaded = match (&mut upstream, self.upload) {
                (_, Upload::Sent) => Poll::Ready(Ok(())),
                (_, Upload::Stopped) => Poll::Ready(Err(())),
                (None, Upload::Sending) => self.wire.poll_skip(cx).map_err(drop),
                (Some(upstream), Upload::Sending) => {
                    match self.wire.poll_pump(cx, upstream).map_err(drop) {
                        Poll::Pending if !upstream.socket.is_quiet(cx, false) => {
                            Poll::Ready(Err(()))
                        }
                        pumped => pumped,
                    }
                }
            };
            if passed.replace(self.wire.passed) != Some(self.wire.passed) {
                deadline = now() + proxy.policy().limits.head_timeout;
            }
            match (uploaded, flushed) {
                (Poll::Ready(Err(())), _) | (_, Poll::Ready(Err(()))) => Poll::Ready(false),
                (Poll::Ready(Ok(())), Poll::Ready(Ok(()))) => Poll::Ready(true),
                _ if proxy.phase() == Phase::Closed => Poll::Ready(false),
                _ => self.timer.poll_until(cx, deadline).map(|()| false),
            }
        })
        .await
    }

    #[inline]
    fn watch(&mut self, cx: &mut Context<'_>) -> Result<(), ReadError> {
        while self.closed.is_none() {
            if self.upload == Upload::Stopped {
                // A caller that reads only once it has written everything must get that far.
                self.wire.socket.consume(self.wire.socket.input().len());
            } else if self.wire.socket.input().len() >= READ_AHEAD_BYTES {
                break;
            }
            match self.wire.poll_more(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(())) => {
                    self.last_byte_at = now();
                    self.pipeline.note(&self.wire.socket, self.last_byte_at);
                }
                Poll::Ready(Err(ReadError::Closed)) => {
                    let is_prompt = now().since(self.last_byte_at) <= HALF_CLOSE_WITHIN;
                    self.closed =
                        Some(if is_prompt { Closed::StillListening } else { Closed::GaveUp });
                }
                Poll::Ready(Err(error)) => return Err(error),
            }
        }
        if self.wire.socket.poll_broken(cx).is_ready() { Err(ReadError::Reset) } else { Ok(()) }
    }
}
