//! One request and its answer, with each fault carried out at its moment.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Decision, Direction, Effect};
use brownout_policy::measure::Failure;

use super::caller::{Caller, Closed, Upload};
use super::record::{Outcome, Record};
use crate::h1::{AnswerHead, Framing, OwnAnswer, PumpError, ReadError, RequestHead, Wire};
use crate::io::now;
use crate::live::{Claim, release_time};
use crate::shard::{Phase, Proxy};

/// How long to wait for a caller that has closed its side to acknowledge, or reset, the answer.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(1);

/// What becomes of the caller's connection.
pub(super) enum Next {
    Request { since: Moment },
    Close,
    Reset,
    Tunnel(Box<Wire>),
}

/// Why the upstream's whole answer did not reach the caller.
enum Stop {
    /// We answer instead.
    Own(Box<OwnAnswer>, Failure),
    /// The caller is cut off with RST.
    Reset(Failure),
    /// The upstream closed in the middle of its answer, and so do we.
    Short(Failure),
}

struct Exchange<'a> {
    proxy: &'a Proxy,
    caller: &'a mut Caller,
    request: RequestHead,
    decision: Decision<Claim>,
    record: Record<'a>,
    upstream: Option<Box<Wire>>,
    /// How long faults have held this exchange so far.
    held: Duration,
    /// The caller may be holding its body back for a 100 that has not come.
    awaits_continue: bool,
    answer_started: bool,
}

pub(super) async fn run(proxy: &Proxy, caller: &mut Caller, mut request: RequestHead) -> Next {
    let started = now();
    let record = Record::begin(proxy, caller.begin(started));
    let decision = proxy.decide(&request, started);
    if proxy.policy().rewrite_host {
        request.set_host(&proxy.policy().upstream.host_header());
    }
    let awaits_continue = request.expects_continue;
    let (upstream, held, answer_started) = (None, Duration::ZERO, false);
    let mut exchange = Exchange {
        proxy,
        caller,
        request,
        decision,
        record,
        upstream,
        held,
        awaits_continue,
        answer_started,
    };
    match exchange.carry(started).await {
        Ok(answer) if exchange.is_plain(&answer) => exchange.keep_both(),
        ending => Box::pin(exchange.wind_up(ending)).await,
    }
}

impl Exchange<'_> {
    async fn carry(&mut self, started: Moment) -> Result<AnswerHead, Stop> {
        let is_faulted = !self.decision.delays.is_empty() || self.decision.breaker.is_some();
        if is_faulted {
            Box::pin(self.before_upstream()).await?;
        }
        self.record.forwarding(if is_faulted { now() } else { started });
        let answer = self.ask_upstream(!is_faulted).await?;
        self.record.answer_began(answer.status);
        if is_faulted {
            Box::pin(self.before_answer()).await?;
        }
        self.pass_answer(&answer).await?;
        Ok(answer)
    }

    /// The request's delay, then the faults that keep it from the upstream.
    async fn before_upstream(&mut self) -> Result<(), Stop> {
        self.hold(Direction::Request).await?;
        let Some(claim) = &self.decision.breaker else { return Ok(()) };
        let stop = match &claim.fault.fault().effect {
            Effect::Error(error) => {
                Stop::Own(Box::new(OwnAnswer::injecting(error)), Failure::Fault)
            }
            Effect::Drop => Stop::Reset(Failure::Fault),
            Effect::DropAnswer | Effect::Latency(_) => return Ok(()),
        };
        self.hold(Direction::Answer).await?;
        if self.decision.breaker.as_ref().is_some_and(Claim::land) {
            return Err(stop);
        }
        // The fault ended during the hold, so the request goes on, and has had its delays.
        self.decision.delays.clear();
        Ok(())
    }

    /// The answer's delay, then the fault that keeps it from the caller.
    async fn before_answer(&mut self) -> Result<(), Stop> {
        let cut_by = now() + self.proxy.policy().bounds.max_latency.saturating_sub(self.held);
        self.hold(Direction::Answer).await?;
        if !self.decision.breaker.as_ref().is_some_and(Claim::land) {
            return Ok(());
        }
        // The upstream is read to the end first, so that it finishes undisturbed.
        self.alongside(|this, cx| {
            let is_over =
                this.caller.timer.poll_until(cx, cut_by).is_ready() || !this.loses_answer();
            let is_read =
                this.upstream.as_mut().is_none_or(|upstream| upstream.poll_skip(cx).is_ready());
            let is_done =
                is_read && (this.caller.upload != Upload::Sending || this.awaits_continue);
            if is_over || is_done {
                Poll::Ready(Err(Stop::Reset(Failure::Fault)))
            } else {
                Poll::Pending
            }
        })
        .await
    }

    fn loses_answer(&self) -> bool {
        self.decision.breaker.as_ref().is_some_and(|claim| claim.fault.is_live())
    }

    async fn hold(&mut self, direction: Direction) -> Result<(), Stop> {
        let began = now();
        let start = self.caller.pipeline.hold_start(began);
        let nominal = release_time(&self.decision.delays, direction, start).since(start);
        self.record.set_held(true, began);
        let held = self
            .alongside(|this, cx| {
                this.caller
                    .timer
                    .poll_until(cx, release_time(&this.decision.delays, direction, start))
                    .map(Ok)
            })
            .await;
        let ended = now();
        self.record.set_held(false, ended);
        self.caller.pipeline.held(nominal, ended.since(began));
        self.held += ended.since(began);
        held
    }

    /// Sends the request, passes interim answers on, and returns the final head.
    async fn ask_upstream(&mut self, is_untouched: bool) -> Result<AnswerHead, Stop> {
        let can_resend = is_untouched && self.request.is_safe_to_resend();
        let pooled = poll_fn(|cx| {
            let bound = self
                .caller
                .bound
                .take()
                .and_then(|mut wire| wire.socket.is_quiet(cx, true).then_some(wire));
            Poll::Ready(bound.or_else(|| self.proxy.pool.take(cx, !can_resend)))
        });
        let mut pooled = pooled.await;
        loop {
            let may_resend = can_resend && pooled.is_some();
            let mut upstream = match pooled.take() {
                Some(upstream) => upstream,
                None => Box::pin(self.dial()).await?,
            };
            upstream.socket.write(self.request.bytes());
            let filled_before = upstream.socket.filled();
            self.upstream = Some(upstream);
            let error = match self.alongside(|this, cx| this.poll_final_head(cx)).await? {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let was_silent = self
                .upstream
                .take()
                .is_some_and(|upstream| upstream.socket.filled() == filled_before);
            if !(may_resend && was_silent) || self.caller.has_passed_fin() {
                let why = OwnAnswer::explaining(
                    502,
                    format_args!("the upstream {error} instead of answering"),
                );
                return Err(Stop::Own(Box::new(why), self.blame_for_cut()));
            }
            self.proxy.meters.borrow_mut().resends += 1;
            self.caller.upload = Upload::Sending;
        }
    }

    async fn dial(&mut self) -> Result<Box<Wire>, Stop> {
        let mut dial = pin!(self.proxy.dial());
        match self.alongside(|_, cx| dial.as_mut().poll(cx).map(Ok)).await? {
            Ok(socket) => {
                Ok(Box::new(Wire::new(socket, self.proxy.policy().limits.max_head_bytes)))
            }
            Err(error) => {
                let why =
                    OwnAnswer::explaining(502, format_args!("cannot reach the upstream: {error}"));
                Err(Stop::Own(Box::new(why), error.kind()))
            }
        }
    }

    #[inline]
    fn poll_final_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Result<AnswerHead, ReadError>, Stop>> {
        loop {
            ready!(self.caller.wire.socket.poll_flush(cx))
                .map_err(|_| Stop::Reset(Failure::Abandoned))?;
            let Some(upstream) = &mut self.upstream else {
                return Poll::Ready(Ok(Err(ReadError::Closed)));
            };
            match ready!(upstream.poll_answer(cx, &self.request)) {
                Ok(head) if head.is_interim() => {
                    // Without its 100 the upstream might never get the work whose answer is to be lost.
                    let is_continue = head.status == 100;
                    self.awaits_continue &= !is_continue;
                    if self.request.is_http_11 && (is_continue || !self.loses_answer()) {
                        self.caller.wire.socket.write(head.bytes());
                    }
                }
                other => return Poll::Ready(Ok(other)),
            }
        }
    }

    async fn pass_answer(&mut self, answer: &AnswerHead) -> Result<(), Stop> {
        self.answer_started = true;
        self.caller.wire.socket.write(answer.bytes());
        let mut awaits_first_byte = !matches!(answer.framing, Framing::Length(_));
        self.alongside(|this, cx| {
            let Some(upstream) = &mut this.upstream else {
                return Poll::Ready(Err(Stop::Reset(Failure::Cut)));
            };
            let pumped = upstream.poll_pump(cx, &mut this.caller.wire);
            if awaits_first_byte && upstream.passed > 0 && pumped.is_pending() {
                awaits_first_byte = false;
                this.record.streaming(now());
            }
            pumped.map_err(|error| match error {
                PumpError::Write => Stop::Reset(Failure::Abandoned),
                PumpError::Read(ReadError::Closed) => Stop::Short(this.blame_for_cut()),
                PumpError::Read(_) => Stop::Reset(this.blame_for_cut()),
            })
        })
        .await
    }

    /// Many servers hang up on a caller that has closed its side.
    fn blame_for_cut(&self) -> Failure {
        if self.caller.has_passed_fin() { Failure::Abandoned } else { Failure::Cut }
    }

    /// Waits for `step`, while the request's body goes on flowing and the caller is watched.
    #[inline]
    fn alongside<T>(
        &mut self,
        mut step: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<Result<T, Stop>>,
    ) -> impl Future<Output = Result<T, Stop>> {
        poll_fn(move |cx| {
            if self.proxy.phase() == Phase::Closed {
                return Poll::Ready(Err(Stop::Reset(Failure::Brownout)));
            }
            // A caller that has all of its answer may leave before we hear that the send is done.
            let is_all_written = self.answer_started
                && self.upstream.as_ref().is_some_and(|wire| wire.is_body_done());
            if is_all_written && self.caller.upload == Upload::Sent {
                return step(self, cx);
            }
            match self.caller.attend(cx, self.upstream.as_deref_mut()) {
                Ok(()) if self.caller.closed == Some(Closed::GaveUp) => {
                    self.record.caller_gave_up(now())
                }
                Ok(()) => {}
                Err(ReadError::Body(error)) if !self.answer_started => {
                    self.caller.upload = Upload::Stopped;
                    let why = OwnAnswer::explaining(400, format_args!("the request has {error}"));
                    return Poll::Ready(Err(Stop::Own(Box::new(why), Failure::Brownout)));
                }
                Err(_) => return Poll::Ready(Err(Stop::Reset(Failure::Abandoned))),
            }
            step(self, cx)
        })
    }

    /// Whether this is the usual ending, which leaves both connections ready for more.
    #[inline]
    fn is_plain(&self, answer: &AnswerHead) -> bool {
        let both_persist = self.request.persists && answer.persists && !answer.opens_tunnel;
        both_persist && self.caller.upload == Upload::Sent && !self.caller.has_passed_fin()
    }

    #[inline]
    fn keep_both(self) -> Next {
        let since = now();
        self.record.end(Outcome::Answered, since);
        self.caller.is_bound |= self.request.binds_connection;
        match self.upstream {
            Some(upstream) if self.caller.is_bound => self.caller.bound = Some(upstream),
            Some(upstream) => self.proxy.pool.put(upstream, since),
            None => {}
        }
        Next::Request { since }
    }

    /// Every ending but the usual one.
    async fn wind_up(mut self, ending: Result<AnswerHead, Stop>) -> Next {
        let is_withheld = self.awaits_continue
            && self.caller.wire.passed == 0
            && !self.caller.wire.is_body_done();
        let can_persist =
            self.request.persists && self.caller.upload != Upload::Stopped && !is_withheld;
        let (mut outcome, persists) = match &ending {
            Ok(answer) => (Outcome::Answered, can_persist && answer.persists),
            Err(Stop::Short(failure)) => (Outcome::Failed(*failure), false),
            Err(Stop::Own(answer, cause)) => {
                self.upstream = None;
                self.caller
                    .wire
                    .socket
                    .write(&answer.to_http_1(!self.request.is("HEAD"), can_persist));
                (Outcome::Own(answer.status, *cause), can_persist)
            }
            Err(Stop::Reset(failure)) => {
                self.record.end(Outcome::Failed(*failure), now());
                // A fault cuts the caller alone. The upstream sees an ordinary close.
                self.upstream
                    .filter(|_| *failure != Failure::Fault)
                    .inspect(|upstream| upstream.socket.reset_on_close());
                return Next::Reset;
            }
        };
        let Self { proxy, caller, record, upstream, decision, .. } = self;
        let ended = now();
        drop(decision);
        match (ending, upstream) {
            (Ok(answer), Some(upstream)) if answer.opens_tunnel => {
                record.end(outcome, ended);
                Next::Tunnel(upstream)
            }
            (Ok(_), _)
                if caller.has_passed_fin() && caller.closed == Some(Closed::StillListening) =>
            {
                if !caller.wire.socket.was_delivered(DELIVERY_PATIENCE).await {
                    outcome = Outcome::Failed(Failure::Abandoned);
                }
                record.end(outcome, ended);
                Next::Close
            }
            (_, upstream) => {
                record.end(outcome, ended);
                let is_in_step = caller.finish_upload(proxy, upstream, persists).await;
                if persists && is_in_step { Next::Request { since: now() } } else { Next::Close }
            }
        }
    }
}
