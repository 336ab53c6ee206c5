//! How an exchange ends for the caller, and what becomes of both connections.

use std::fmt::Display;
use std::future::poll_fn;
use std::time::Duration;

use brownout_policy::measure::Failure;
use brownout_policy::{GrpcCode, Moment};
use h2::Reason;

use super::caller::{Closed, Upload};
use super::exchange::{Exchange, Passed};
use crate::h1::{HeadError, Wire};
use crate::io::now;
use crate::message::{Leg, OwnAnswer, ReadError, grpc};
use crate::record::Outcome;

/// How long to wait for a caller that has closed its side to acknowledge, or reset, the answer.
const DELIVERY_PATIENCE: Duration = Duration::from_secs(1);

/// What becomes of an HTTP/1 caller's connection. For a stream, `Reset` says that it was cancelled.
pub(super) enum Next {
    Request { since: Moment },
    Close,
    Reset,
    Tunnel(Box<Wire>),
}

/// Why the upstream's whole answer did not reach the caller.
pub(super) enum Stop {
    /// We answer instead.
    Own(Box<OwnAnswer>, Failure),
    Cut(Failure, Cut),
}

/// How the caller is cut off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cut {
    /// RST on HTTP/1, a reset of the stream on HTTP/2, and `UNAVAILABLE` on gRPC.
    Reset,
    /// The same, but FIN on HTTP/1, where framing shows that the answer is short.
    Close,
    /// The upstream reset its stream, and an HTTP/2 caller gets the same reason.
    Stream(Reason),
    /// The whole connection is going.
    Connection,
}

impl Stop {
    pub fn own(answer: OwnAnswer, cause: Failure) -> Self {
        Self::Own(Box::new(answer), cause)
    }
}

impl Cut {
    /// The cut that passes on what the upstream did in the middle of its answer.
    pub fn like(error: &ReadError) -> Self {
        match error {
            ReadError::Closed => Self::Close,
            // With NO_ERROR a short answer could pass for a whole one.
            ReadError::StreamReset(reason) if *reason != Reason::NO_ERROR => Self::Stream(*reason),
            _ => Self::Reset,
        }
    }
}

impl Exchange<'_> {
    /// The upstream did this instead of sending a head.
    pub fn no_answer(&mut self, error: ReadError) -> Stop {
        match (&self.caller.leg, &error) {
            (Leg::H2(_), ReadError::NotStarted { is_going_away }) => {
                // Retiring a connection is routine. The caller's retry is the request that counts.
                if *is_going_away {
                    self.record.forget();
                }
                Stop::Cut(Failure::Cut, Cut::Stream(Reason::REFUSED_STREAM))
            }
            (Leg::H2(_), ReadError::StreamReset(reason)) => {
                Stop::Cut(Failure::Cut, Cut::Stream(*reason))
            }
            (_, ReadError::Head(HeadError::Version)) => self.bad_gateway(
                &"sent something other than HTTP/1; `protocol` says what it speaks",
                Failure::Cut,
            ),
            _ => self.bad_gateway(&error, self.blame_for_cut()),
        }
    }

    pub fn bad_gateway(&self, what_it_did: &dyn Display, cause: Failure) -> Stop {
        let why = format!("the upstream {what_it_did}");
        if cause != Failure::Abandoned {
            self.proxy.note_trouble(&why);
        }
        Stop::own(OwnAnswer::explaining(502, why, self.asked.is_grpc), cause)
    }

    /// Many servers hang up on a caller that has closed its side.
    pub fn blame_for_cut(&self) -> Failure {
        if self.caller.has_passed_fin() { Failure::Abandoned } else { Failure::Cut }
    }

    /// Whether this is the usual ending, with nothing left to do on either side.
    #[inline]
    pub fn is_plain(&self, passed: Passed) -> bool {
        self.caller.upload == Upload::Sent && !passed.opens_tunnel && !self.caller.has_passed_fin()
    }

    #[inline]
    pub fn end_plainly(mut self, passed: Passed) -> Next {
        let since = now();
        self.collect_copies();
        self.record.end(Outcome::Answered, since);
        self.keep_upstream(passed, since);
        if passed.caller_persists { Next::Request { since } } else { Next::Close }
    }

    /// Every ending but the usual one.
    pub async fn wind_up(mut self, ending: Result<Passed, Stop>) -> Next {
        let is_withheld = self.asked.awaits_continue
            && self.caller.pump.passed == 0
            && !self.caller.pump.is_written();
        let can_persist =
            self.asked.persists && self.caller.upload != Upload::Stopped && !is_withheld;
        if self.record.note.is_some()
            && let Err(stop) = &ending
        {
            self.note_stop(stop).await;
        }
        self.collect_copies();
        let ended = now();
        let passed = match ending {
            Ok(passed) => passed,
            Err(Stop::Cut(cause, cut)) => {
                self.record.end(Outcome::Failed(cause), ended);
                return self.cut_off(cause, cut).await;
            }
            Err(Stop::Own(mut answer, cause)) => {
                let (status, grpc_code) = answer.result();
                let is_success = self.proxy.meters.borrow().successes.accept(status, grpc_code);
                self.record.note_status(status, grpc_code);
                self.record.end(Outcome::Own { is_success, cause }, ended);
                self.name_faults(|name, value| answer.add_field(name, value));
                (self.upstream, self.faults) = (None, None);
                let persists = self.caller.write_own(*answer, self.asked.manner(can_persist));
                let is_in_step = self.caller.finish_upload(self.proxy, &mut None, persists).await;
                return if is_in_step { Next::Request { since: now() } } else { Next::Close };
            }
        };
        self.faults = None;
        let may_have_left =
            self.caller.has_passed_fin() && self.caller.closed == Some(Closed::StillListening);
        let mut outcome = Outcome::Answered;
        if let Some(Leg::H1(upstream)) = self.upstream.take_if(|_| passed.opens_tunnel) {
            self.record.end(outcome, ended);
            return Next::Tunnel(upstream);
        }
        if let Some(wire) = self.caller.leg.wire().filter(|_| may_have_left) {
            let shut =
                self.proxy.unless_interrupted(poll_fn(|cx| wire.transport.poll_shutdown(cx))).await;
            if !matches!(shut, Ok(Ok(())))
                || !wire.transport.socket().was_delivered(DELIVERY_PATIENCE).await
            {
                outcome = Outcome::Failed(Failure::Abandoned);
            }
        }
        self.record.end(outcome, ended);
        let persists = can_persist && passed.caller_persists && !self.caller.has_passed_fin();
        if !(self.caller.finish_upload(self.proxy, &mut self.upstream, persists).await && persists)
        {
            return Next::Close;
        }
        // A server that answered early may not have read the body, so only its owner trusts the connection.
        if self.caller.is_bound {
            self.keep_upstream(passed, now());
        }
        Next::Request { since: now() }
    }

    #[inline]
    fn keep_upstream(&mut self, passed: Passed, now: Moment) {
        match self.upstream.take().filter(|_| passed.upstream_persists) {
            Some(Leg::H1(wire)) if self.caller.is_bound => self.caller.bound = Some(wire),
            Some(leg) => self.proxy.upstream.keep(leg, now),
            None => {}
        }
    }

    async fn cut_off(&mut self, cause: Failure, cut: Cut) -> Next {
        // A fault cuts the caller alone. An HTTP/1 upstream sees an ordinary close.
        if let Some(Leg::H1(mut upstream)) =
            self.upstream.take().filter(|_| cause != Failure::Fault)
        {
            upstream.transport.reset_on_close();
        }
        let patience = self.faults.take().map_or(Duration::ZERO, |faults| faults.time_left());
        let message = if cause == Failure::Fault {
            "brownout: injected cut"
        } else {
            "brownout: the upstream broke off"
        };
        match (&mut self.caller.leg, cut) {
            (_, Cut::Connection) => return Next::Reset,
            _ if cause == Failure::Abandoned && cut != Cut::Close => return Next::Reset,
            (Leg::H1(wire), Cut::Close) if wire.shows_a_short_body() => {}
            (Leg::H1(wire), _) => {
                // A reset discards what the kernel has yet to send, which may be an earlier answer.
                wire.transport.socket().let_drain(patience).await;
                return Next::Reset;
            }
            (Leg::H2(stream), Cut::Stream(reason)) => stream.reset(reason).await,
            (Leg::H2(stream), _) if !self.asked.is_grpc => {
                stream.reset(Reason::INTERNAL_ERROR).await
            }
            (leg, _) if self.answer_started => {
                _ = leg.write_end(Some(grpc::status_fields(GrpcCode::UNAVAILABLE, message)))
            }
            _ => {
                _ = self.caller.write_own(
                    OwnAnswer::grpc(GrpcCode::UNAVAILABLE, message),
                    self.asked.manner(false),
                )
            }
        }
        Next::Close
    }
}
