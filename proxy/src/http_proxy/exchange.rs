//! One request and its answer, in any pairing of HTTP/1 and HTTP/2.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use brownout_policy::measure::Failure;
use brownout_policy::{GrpcCode, Moment};
use http::Method;

use super::caller::{Caller, Closed, Upload};
use super::ending::{Cut, Next, Stop};
use super::faults::Faulted;
use crate::io::now;
use crate::message::{Answer, Leg, Manner, OwnAnswer, Pump, PumpError, ReadError, Request};
use crate::record::Record;
use crate::shard::Proxy;
use crate::upstream::Slot;

/// An HTTP/1 caller cannot be told that its request was not started, so a body up to this size is
/// kept, to be sent again if an HTTP/2 upstream says so.
const MAX_RESENT_BYTES: usize = 64 << 10;

pub(super) struct Exchange<'a> {
    pub proxy: &'a Rc<Proxy>,
    pub caller: &'a mut Caller,
    /// In the upstream's version of HTTP, once it is on its way there.
    pub request: Request,
    pub asked: Asked,
    /// `None` if no fault was drawn.
    pub faults: Option<Box<Faulted>>,
    pub record: Record<'a>,
    pub upstream: Option<Leg>,
    pub download: Pump,
    pub answer_started: bool,
}

/// What the caller's own head said.
#[derive(Clone, Copy)]
pub(super) struct Asked {
    pub is_head: bool,
    pub is_grpc: bool,
    /// Takes no interim answers and no chunks.
    pub is_http_10: bool,
    pub persists: bool,
    /// It may be holding its body back for a 100 that has not come.
    pub awaits_continue: bool,
    unread_interim_answers: u32,
}

impl Asked {
    pub fn manner(&self, persists: bool) -> Manner {
        Manner { is_head: self.is_head, takes_chunks: !self.is_http_10, persists }
    }
}

/// The upstream's whole answer has reached the caller.
#[derive(Clone, Copy)]
pub(super) struct Passed {
    pub opens_tunnel: bool,
    pub caller_persists: bool,
    pub upstream_persists: bool,
}

#[inline]
pub(super) async fn run(proxy: &Rc<Proxy>, caller: &mut Caller, request: Request) -> Next {
    let started = now();
    let record = Record::begin(proxy, caller.begin(started), true);
    let faults = Faulted::new(proxy.decide(&request, started), proxy, started);
    let asked = Asked {
        is_head: request.is(&Method::HEAD),
        is_grpc: request.is_grpc(),
        is_http_10: matches!(&request, Request::H1(head) if !head.is_http_11),
        persists: request.persists(),
        awaits_continue: request.expects_continue(),
        unread_interim_answers: 0,
    };
    let (upstream, download) = (None, Pump::default());
    let mut exchange = Exchange {
        proxy,
        caller,
        request,
        asked,
        faults,
        record,
        upstream,
        download,
        answer_started: false,
    };
    exchange.sight();
    match exchange.carry(started).await {
        Ok(passed) if exchange.is_plain(passed) => exchange.end_plainly(passed),
        ending => Box::pin(exchange.wind_up(ending)).await,
    }
}

impl Exchange<'_> {
    /// The whole path, with each hook at its moment.
    async fn carry(&mut self, started: Moment) -> Result<Passed, Stop> {
        let adapted =
            self.proxy.upstream.route().adapt(&mut self.request, self.proxy.policy().rewrite_host);
        adapted.map_err(|error| Stop::own(OwnAnswer::refusing(error), Failure::Brownout))?;
        self.caller.is_bound |= self.request.binds_connection();
        let is_faulted = self.faults.is_some();
        if is_faulted {
            Box::pin(self.before_upstream()).await?;
        }
        // A stream that was reset along with its head need not trouble the upstream.
        if matches!(&self.caller.leg, Leg::H2(stream) if stream.may_be_reset())
            || self.proxy.interruption().is_some()
        {
            self.alongside(|_, _| Poll::Ready(Ok(()))).await?;
        }
        self.record.forwarding(if is_faulted { now() } else { started });
        let mut answer = self.ask_upstream().await?;
        self.sight_answer(&answer);
        let grpc_code = self.asked.is_grpc.then(|| answer.grpc_code());
        self.record.judge(answer.status(), grpc_code.map(|code| code.unwrap_or(GrpcCode::OK)));
        if is_faulted {
            answer = Box::pin(self.before_answer(answer)).await?;
        }
        let passed = self.pass_answer(answer).await?;
        if grpc_code == Some(None) {
            self.record.judge(200, self.download.grpc_code.or(Some(GrpcCode::UNKNOWN)));
        }
        if is_faulted {
            self.after_answer(passed);
        }
        Ok(passed)
    }

    /// Sends the request, passes interim answers on, and returns the final head.
    async fn ask_upstream(&mut self) -> Result<Answer, Stop> {
        let is_untouched = self.faults.is_none();
        let is_harmless = is_untouched && self.request.is_safe_to_resend();
        if is_untouched
            && self.request.has_body()
            && matches!((&self.caller.leg, &self.request), (Leg::H1(_), Request::H2 { .. }))
        {
            self.caller.pump.keep_copy(MAX_RESENT_BYTES);
        }
        let mut reused = poll_fn(|cx| {
            let bound = self
                .caller
                .bound
                .take()
                .and_then(|mut wire| wire.transport.is_quiet(cx, true).then_some(wire));
            Poll::Ready(bound.map(Slot::H1).or_else(|| self.proxy.upstream.reuse(cx, !is_harmless)))
        })
        .await;
        // An HTTP/2 caller can be told that its request was not started, so its head need not be kept.
        let is_last_use = self.caller.leg.wire().is_none()
            && matches!(self.request, Request::H2 { .. })
            && is_untouched;
        let mut may_resend = is_untouched && !is_last_use;
        loop {
            let may_be_stale = matches!(reused, Some(Slot::H1(_)));
            let slot = match reused.take() {
                Some(slot) => slot,
                None => Box::pin(self.connect()).await?,
            };
            let (error, was_silent) = match if is_last_use {
                slot.send_last(&mut self.request)
            } else {
                slot.send(&self.request)
            } {
                Err(error) => (error, true),
                Ok(mut leg) => {
                    let filled = |leg: &mut Leg| leg.wire().map(|wire| wire.transport.filled());
                    let before = filled(&mut leg);
                    self.upstream = Some(leg);
                    match self.alongside(|this, cx| this.poll_final_head(cx)).await? {
                        Ok(answer) => return Ok(answer),
                        Err(error) => (
                            error,
                            self.upstream.take().is_some_and(|mut leg| filled(&mut leg) == before),
                        ),
                    }
                }
            };
            let was_stale =
                may_be_stale && was_silent && is_harmless && !self.caller.has_passed_fin();
            let is_repeatable = std::mem::take(&mut may_resend)
                && (was_stale || matches!(error, ReadError::NotStarted { .. }));
            let body = if self.request.has_body() {
                self.caller.pump.rewound()
            } else {
                Some(Pump::holding(Default::default(), None))
            };
            match body.filter(|_| is_repeatable) {
                Some(pump) => self.caller.send_again(pump),
                None => return Err(self.no_answer(error)),
            }
            self.proxy.meters.borrow_mut().resends += 1;
        }
    }

    async fn connect(&mut self) -> Result<Slot, Stop> {
        let mut connect = pin!(self.proxy.upstream.connect());
        let connected = self.alongside(|_, cx| connect.as_mut().poll(cx).map(Ok)).await?;
        connected.map_err(|error| self.bad_gateway(&error, error.kind()))
    }

    #[inline]
    fn poll_final_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<Answer, ReadError>, Stop>> {
        // Flow control does not cover heads, so nothing else bounds those that the caller has not read.
        const MAX_UNREAD_INTERIM_ANSWERS: u32 = 1000;
        loop {
            let flushed = (self.caller.leg.poll_flush(cx))
                .map_err(|_| Stop::Cut(Failure::Abandoned, Cut::Reset))?;
            let Some(upstream) = &mut self.upstream else {
                return Poll::Ready(Ok(Err(ReadError::Closed)));
            };
            // Data behind a stream's unread head would use up the window that other callers share.
            if flushed.is_pending() && upstream.wire().is_some() {
                return Poll::Pending;
            }
            match ready!(upstream.poll_answer(cx, &self.request)) {
                Ok(answer) if answer.is_interim() => {
                    // Without its 100 the upstream might never get the work whose answer is to be lost.
                    let is_continue = answer.status() == 100;
                    self.asked.awaits_continue &= !is_continue;
                    let has_caught_up = match &mut self.caller.leg {
                        Leg::H1(_) => flushed.is_ready(),
                        Leg::H2(stream) => stream.has_flushed_again(),
                    };
                    let unread = &mut self.asked.unread_interim_answers;
                    *unread = if has_caught_up { 1 } else { unread.saturating_add(1) };
                    let is_wanted = *unread <= MAX_UNREAD_INTERIM_ANSWERS && !self.asked.is_http_10;
                    if is_wanted && (is_continue || !self.loses_answer()) {
                        // An interim answer that cannot be translated is only advice.
                        let _ = self.caller.leg.write_answer(answer, self.asked.manner(true));
                    }
                }
                other => return Poll::Ready(Ok(other)),
            }
        }
    }

    async fn pass_answer(&mut self, answer: Answer) -> Result<Passed, Stop> {
        let (opens_tunnel, upstream_persists) =
            (answer.opens_tunnel(), answer.persists() && self.request.persists());
        let mut awaits_first_byte = answer.is_stream();
        let written = self.caller.leg.write_answer(answer, self.asked.manner(self.asked.persists));
        let caller_persists =
            written.map_err(|error| self.bad_gateway(&ReadError::from(error), Failure::Cut))?;
        self.answer_started = true;
        let passed = Passed { opens_tunnel, caller_persists, upstream_persists };
        // Most answers are here whole, and the caller was looked at a moment ago.
        if self.caller.upload == Upload::Sent && self.faults.is_none() {
            let pumped = poll_fn(|cx| {
                Poll::Ready(self.download.poll(cx, self.upstream.as_mut(), &mut self.caller.leg))
            });
            if let Poll::Ready(Ok(())) = pumped.await {
                return Ok(passed);
            }
        }
        self.alongside(|this, cx| {
            let pumped = this.download.poll(cx, this.upstream.as_mut(), &mut this.caller.leg);
            if awaits_first_byte && this.download.passed > 0 && !this.download.is_written() {
                awaits_first_byte = false;
                this.record.streaming(now());
            }
            pumped.map_err(|error| match error {
                PumpError::Write => Stop::Cut(Failure::Abandoned, Cut::Reset),
                PumpError::Truncated => Stop::Cut(Failure::Fault, Cut::Reset),
                PumpError::Read(error) => Stop::Cut(this.blame_for_cut(), Cut::like(&error)),
            })
        })
        .await?;
        Ok(passed)
    }

    /// Waits for `step`, while the request's body goes on flowing and the caller is watched.
    #[inline]
    pub fn alongside<T>(
        &mut self,
        mut step: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<Result<T, Stop>>,
    ) -> impl Future<Output = Result<T, Stop>> {
        poll_fn(move |cx| {
            if let Some(cause) = self.proxy.interruption() {
                return Poll::Ready(Err(Stop::Cut(cause, Cut::Connection)));
            }
            // A caller that has all of its answer may leave before we hear that the send is done.
            if self.answer_started
                && self.download.is_written()
                && self.caller.upload == Upload::Sent
            {
                return step(self, cx);
            }
            self.upstream.iter_mut().for_each(|upstream| upstream.absorb(cx));
            match self.caller.attend(cx, self.upstream.as_mut()) {
                Ok(()) if self.caller.closed == Some(Closed::GaveUp) => {
                    self.record.caller_gave_up(now())
                }
                Ok(()) => {}
                Err(ReadError::Body(error)) if !self.answer_started => {
                    self.caller.upload = Upload::Stopped;
                    let why =
                        OwnAnswer::explaining(400, format_args!("the request has {error}"), false);
                    return Poll::Ready(Err(Stop::own(why, Failure::Brownout)));
                }
                Err(_) => return Poll::Ready(Err(Stop::Cut(Failure::Abandoned, Cut::Reset))),
            }
            let stepped = step(self, cx);
            if self.faults.is_some() {
                self.note_shaping();
            }
            stepped
        })
    }
}
