//! Carrying out what was decided for one request, at the three hooks of its exchange.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::fault::{Candidate, Decision, Direction, Effect, Kind};
use brownout_policy::measure::Failure;
use brownout_policy::{GrpcCode, Moment};

use super::caller::Upload;
use super::ending::{Cut, Stop};
use super::exchange::{Exchange, Passed};
use crate::io::{now, spawn, until};
use crate::live::{Claim, release_time};
use crate::message::{Answer, OwnAnswer, Pump, ReadError, Request, grpc};
use crate::shard::Proxy;
use crate::upstream::fetch;

/// A request with a larger body is not duplicated, and counts as skipped.
const MAX_DUPLICATE_BYTES: usize = 1 << 20;
/// For each proxy and shard. More are skipped.
const MAX_OPEN_DUPLICATES: usize = 256;
const DUPLICATE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Faulted {
    decision: Decision<Claim>,
    began: Moment,
    /// What is left of `max_latency`. Holds and both bodies' shapers draw on it.
    allowance: Rc<Cell<Duration>>,
    /// The kinds that have touched the exchange, or are set to.
    kinds: Vec<Kind>,
    is_being_shaped: bool,
}

impl Faulted {
    #[inline]
    pub fn new(decision: Decision<Claim>, proxy: &Proxy, began: Moment) -> Option<Box<Self>> {
        let allowance = || Rc::new(Cell::new(proxy.max_latency()));
        (!decision.is_empty()).then(|| {
            Box::new(Self {
                decision,
                began,
                allowance: allowance(),
                kinds: Vec::new(),
                is_being_shaped: false,
            })
        })
    }

    pub fn time_left(&self) -> Duration {
        self.allowance.get()
    }

    fn breaker(&self) -> Option<&Effect> {
        let claim = self.decision.breaker.as_ref().filter(|claim| claim.fault.is_live())?;
        Some(&claim.fault.fault().effect)
    }

    /// The breaking fault acts now, if it is still live.
    fn land(&mut self) -> bool {
        self.kinds.extend(self.breaker().map(Effect::kind));
        self.decision.breaker.as_ref().is_some_and(Claim::land)
    }
}

impl Exchange<'_> {
    /// The request's delay, the faults that keep it from the upstream, and those on its body.
    pub async fn before_upstream(&mut self) -> Result<(), Stop> {
        self.hold_request().await?;
        let stop = match self.breaker() {
            Some(Effect::Error(error)) => {
                Some(Stop::own(OwnAnswer::injecting(error, self.asked.is_grpc), Failure::Fault))
            }
            Some(Effect::Drop) => Some(Stop::Cut(Failure::Fault, Cut::Reset)),
            Some(Effect::Duplicate) => {
                self.caller.pump.keep_copy(MAX_DUPLICATE_BYTES);
                None
            }
            // These wait for the answer, or are no breaking faults.
            Some(Effect::Truncate { .. } | Effect::Malformed | Effect::DropAnswer) | None => None,
            Some(
                Effect::Latency(_)
                | Effect::Throttle(_)
                | Effect::Slice(_)
                | Effect::Restart
                | Effect::SlowClose(_)
                | Effect::Blackhole(_)
                | Effect::PacketLoss(_),
            ) => None,
        };
        if let Some(stop) = stop {
            self.hold(Direction::Answer, Moment::NEVER).await?;
            // If the fault ended during the hold, the request goes on.
            if self.land() {
                return Err(stop);
            }
        }
        self.shape(Direction::Request, self.request.has_body());
        Ok(())
    }

    /// The answer's delay, the faults that keep it from the caller, and those on its body.
    pub async fn before_answer(&mut self, mut answer: Answer) -> Result<Answer, Stop> {
        self.hold(Direction::Answer, Moment::NEVER).await?;
        let mut has_body = answer.has_body();
        if has_body && self.breaker() == Some(&Effect::Malformed) {
            has_body = self.brings_data().await?;
        }
        match self.breaker() {
            Some(Effect::DropAnswer) => {
                self.discard_answer(false).await?;
                return Err(Stop::Cut(Failure::Fault, Cut::Reset));
            }
            Some(Effect::Malformed) if has_body => {
                let is_stream = answer.is_stream();
                let (head, _) = answer
                    .into_fields()
                    .map_err(|error| self.bad_gateway(&ReadError::from(error), Failure::Cut))?;
                self.discard_answer(is_stream).await?;
                return Err(Stop::own(
                    OwnAnswer::malforming(head, self.asked.is_grpc),
                    Failure::Fault,
                ));
            }
            Some(&Effect::Truncate { after_bytes }) if has_body => {
                if let Some(faults) = &mut self.faults {
                    faults.kinds.push(Kind::Truncate);
                    self.download.tampering.get_or_insert_default().truncate_after =
                        faults.decision.breaker.take().map(|claim| (after_bytes, claim));
                }
            }
            Some(Effect::Duplicate) => {
                self.faults.iter_mut().for_each(|faults| faults.kinds.push(Kind::Duplicate))
            }
            _ => {}
        }
        self.shape(Direction::Answer, has_body);
        self.name_faults(|name, value| answer.add_field(name, value));
        Ok(answer)
    }

    /// Sends the duplicate, which nothing waits for or counts.
    pub fn after_answer(&mut self, passed: Passed) {
        let claim = self.faults.as_mut().and_then(|faults| faults.decision.breaker.take());
        let Some(claim) = claim.filter(|claim| claim.fault.fault().effect == Effect::Duplicate)
        else {
            return;
        };
        let has_room =
            !passed.opens_tunnel && Rc::strong_count(&self.proxy.duplicates) <= MAX_OPEN_DUPLICATES;
        let Some((data, trailers)) = self.caller.pump.take_copy().filter(|_| has_room) else {
            return claim.fault.count_skip();
        };
        if !claim.land() {
            return;
        }
        let (proxy, request, place) =
            (self.proxy.clone(), self.request.clone(), self.proxy.duplicates.clone());
        spawn(async move {
            let (_watcher, _place) = (proxy.watch().await, place);
            let send = async {
                fetch(&proxy.upstream, &request, || Pump::holding(data.clone(), trailers.clone()))
                    .await?
                    .finish()
                    .await
            };
            let _ = proxy.unless_interrupted(until(now() + DUPLICATE_TIMEOUT, send)).await;
        });
    }

    /// Stops the upstream's clock for as long as either body waits for a shaper.
    pub fn note_shaping(&mut self) {
        let is_waiting = self.download.awaits_shaper() || self.caller.pump.awaits_shaper();
        if self.faults.as_mut().is_some_and(|faults| {
            std::mem::replace(&mut faults.is_being_shaped, is_waiting) != is_waiting
        }) {
            self.record.set_held(is_waiting, now());
        }
    }

    pub fn loses_answer(&self) -> bool {
        self.breaker() == Some(&Effect::DropAnswer)
    }

    /// Adds the header that names the faults, if the policy asks for it and there are any.
    pub fn name_faults(&self, add: impl FnOnce(&'static str, &str)) {
        let kinds = self.faults.as_ref().map_or(&[][..], |faults| &faults.kinds);
        let names: Vec<_> =
            Kind::ALL.iter().filter(|kind| kinds.contains(kind)).map(|kind| kind.name()).collect();
        if self.proxy.policy().fault_header && !names.is_empty() {
            add("brownout-fault", &names.join(", "));
        }
    }

    fn breaker(&self) -> Option<&Effect> {
        self.faults.as_ref()?.breaker()
    }

    fn land(&mut self) -> bool {
        self.faults.as_mut().is_some_and(|faults| faults.land())
    }

    /// The time that a gRPC call is held comes off its deadline, and may use it up.
    async fn hold_request(&mut self) -> Result<(), Stop> {
        let deadline = match (&self.request, &self.faults) {
            (Request::H2 { head, .. }, Some(faults)) if self.asked.is_grpc => {
                grpc::timeout(&head.headers).map(|timeout| faults.began + timeout)
            }
            _ => None,
        };
        let was_held = self.hold(Direction::Request, deadline.unwrap_or(Moment::NEVER)).await?;
        match (
            deadline.filter(|_| was_held).map(|deadline| deadline.since(now())),
            &mut self.request,
        ) {
            (Some(Duration::ZERO), _) => {
                let why = "brownout: the deadline passed during an injected delay";
                return Err(Stop::own(
                    OwnAnswer::grpc(GrpcCode::DEADLINE_EXCEEDED, why),
                    Failure::Fault,
                ));
            }
            (Some(left), Request::H2 { head, .. }) => grpc::set_timeout(&mut head.headers, left),
            _ => {}
        }
        Ok(())
    }

    /// Waits out this direction's delays, but not past `latest`. Says whether there were any.
    async fn hold(&mut self, direction: Direction, latest: Moment) -> Result<bool, Stop> {
        let Some(faults) = &mut self.faults else { return Ok(false) };
        // They are dropped after the hold, which is when a `count` has run its course.
        let delays: Vec<_> =
            faults.decision.delays.drain_filter(|delay| delay.direction == direction).collect();
        let began = now();
        let start = self.caller.pipeline.hold_start(began);
        let (latest, allowance) =
            (latest.min(start + faults.time_left()), faults.allowance.clone());
        let release = || release_time(&delays, start).min(latest);
        let nominal = release().since(start);
        if nominal.is_zero() {
            return Ok(false);
        }
        faults.kinds.push(Kind::Latency);
        allowance.update(|left| left.saturating_sub(nominal));
        self.record.set_held(true, began);
        let held = self
            .alongside(|this, cx| this.caller.timer.poll_until(cx, release()).map(|()| Ok(true)))
            .await;
        let ended = now();
        self.record.set_held(false, ended);
        self.caller.pipeline.held(nominal, ended.since(began));
        held
    }

    /// Hands this direction's throttles and slices to its pump.
    fn shape(&mut self, direction: Direction, has_body: bool) {
        let Some(faults) = &mut self.faults else { return };
        let is_for_here = |claim: &mut Claim| claim.fault.fault().effect.slows() == Some(direction);
        let shapers: Vec<_> = faults
            .decision
            .shapers
            .extract_if(.., is_for_here)
            .filter(|claim| has_body && claim.fault.is_live())
            .collect();
        if shapers.is_empty() {
            return;
        }
        faults.kinds.extend(shapers.iter().map(|claim| claim.fault.fault().effect.kind()));
        let pump = if direction == Direction::Request {
            &mut self.caller.pump
        } else {
            &mut self.download
        };
        let tampering = pump.tampering.get_or_insert_default();
        tampering.shapers = shapers;
        tampering.paces = self.caller.paces.get_or_insert_default().clone();
        tampering.allowance = faults.allowance.clone();
    }

    /// Whether the body has anything to spoil. One that is slow to say is taken to have.
    async fn brings_data(&mut self) -> Result<bool, Stop> {
        self.wait_within_allowance(|this, cx| {
            this.upstream
                .as_mut()
                .map_or(Poll::Ready(false), |upstream| this.download.poll_has_data(cx, upstream))
        })
        .await
        .map(|has_data| has_data.unwrap_or(true))
    }

    /// `None` if the allowance, or the breaking fault, ends first.
    async fn wait_within_allowance<T>(
        &mut self,
        mut step: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<T>,
    ) -> Result<Option<T>, Stop> {
        let give_up =
            now() + self.faults.as_ref().map_or(Duration::ZERO, |faults| faults.time_left());
        let waited = self
            .alongside(|this, cx| match step(this, cx) {
                Poll::Pending if this.breaker().is_some() => {
                    this.caller.timer.poll_until(cx, give_up).map(|()| Ok(None))
                }
                Poll::Pending => Poll::Ready(Ok(None)),
                Poll::Ready(output) => Poll::Ready(Ok(Some(output))),
            })
            .await;
        self.faults.iter().for_each(|faults| faults.allowance.set(give_up.since(now())));
        waited
    }

    /// Reads the answer to its end, so that the upstream finishes undisturbed, but no longer than
    /// the allowance or the fault lasts.
    async fn discard_answer(&mut self, only_first_byte: bool) -> Result<(), Stop> {
        self.land();
        self.wait_within_allowance(|this, cx| {
            let read = this
                .upstream
                .as_mut()
                .map_or(Poll::Ready(Ok(())), |upstream| this.download.poll_skip(cx, upstream));
            if matches!(read, Poll::Ready(Err(_))) && !this.caller.has_passed_fin() {
                this.record.upstream_broke_off(now());
            }
            let is_sent = this.caller.upload != Upload::Sending || this.asked.awaits_continue;
            let has_begun = only_first_byte && this.download.passed > 0;
            if has_begun || (read.is_ready() && is_sent) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await?;
        if let Some(code) = self.download.grpc_code.filter(|_| self.asked.is_grpc) {
            self.record.judge(200, Some(code));
        }
        Ok(())
    }
}
