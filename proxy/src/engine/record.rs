//! The record of one exchange, which every request or command ends in.
//!
//! An exchange is counted twice, as the client saw it and as the upstream served it. The record
//! also feeds the findings and the access log.

use std::rc::Rc;
use std::time::Duration;

use brownout_policy::findings::{
    AttemptHistory, ClientOutcome, ClientWaits, FaultInvolvement, Protocol, UpstreamProgress,
};
use brownout_policy::measure::{Failure, Meter, MeterTicket};
use brownout_policy::{GrpcCode, Moment};

use super::access_log::AccessLogEntry;
use super::attempt_log::{CaptureNeed, OpenAttempt};
use super::meters::{MeterState, Meters, ReplicaName};

/// A client that half-closes and one that gives up both send FIN. The first kind sends it right
/// behind the request, so a FIN that comes later than this means that the client gave up.
pub(crate) const HALF_CLOSE_WITHIN: Duration = Duration::from_millis(25);

pub(crate) struct ExchangeRecord {
    meters: Meters,
    began: Moment,
    is_metered: bool,
    client: MeterEntry,
    upstream: MeterEntry,
    /// Whether the upstream's response is a success so far. `None` until its head has arrived.
    is_success: Option<bool>,
    /// The response's status, and for gRPC its code.
    status: Option<(u16, Option<GrpcCode>)>,
    /// A fault has cost this exchange time, so the upstream may not be why a client leaves.
    was_slowed: bool,
    /// The request does not ask the server to block, so its latency is meaningful.
    is_timed: bool,
    /// The upstream's response gives the client a reason to try again.
    invites_retry: bool,
    /// Set if the client stopped waiting before the exchange ended.
    wait_ended: Option<WaitEnd>,
    /// `None` unless the findings capture this exchange.
    pub attempt: Option<Box<OpenAttempt>>,
    /// `None` unless there is an access log.
    log_entry: Option<Box<AccessLogEntry>>,
}

#[derive(Clone, Copy)]
struct WaitEnd {
    at: Moment,
    /// Otherwise it got the first byte of a streamed response.
    has_client_left: bool,
}

/// The exchange's state in one of the two meters.
enum MeterEntry {
    /// It has not begun, or has been counted for good.
    Closed,
    Open(MeterTicket),
    /// It was counted as a success at its first byte, and may still fail.
    Streaming,
}

/// How an exchange ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExchangeOutcome {
    /// The upstream's whole response reached the client.
    Answered,
    /// Brownout wrote the response, and the objective may count that as a success.
    AnsweredLocally { is_success: bool, cause: Failure },
    /// The client got no whole response.
    Failed(Failure),
}

impl ExchangeRecord {
    #[inline]
    pub fn begin(meters: &Meters, began: Moment, is_timed: bool) -> Self {
        let mut record = Self::unmetered(meters, began);
        record.client = MeterEntry::begin(&mut meters.state().client, began, is_timed);
        record.is_metered = true;
        record.is_timed = is_timed;
        record
    }

    /// For a message that matters to the findings, and is not a request of its own.
    #[inline]
    pub fn unmetered(meters: &Meters, began: Moment) -> Self {
        Self {
            meters: meters.clone(),
            began,
            is_metered: false,
            client: MeterEntry::Closed,
            upstream: MeterEntry::Closed,
            is_success: None,
            status: None,
            was_slowed: false,
            is_timed: true,
            invites_retry: false,
            wait_ended: None,
            attempt: None,
            log_entry: None,
        }
    }

    /// The exchange counts for this replica.
    #[inline]
    pub fn set_replica(&mut self, replica: Option<&Rc<ReplicaName>>) {
        self.meters.replica = replica.cloned();
    }

    /// Calls `entry` only if there is an access log.
    #[inline]
    pub fn begin_log_entry(&mut self, entry: impl FnOnce() -> AccessLogEntry) {
        if self.meters.state().access_log.is_enabled() {
            self.log_entry = Some(Box::new(entry()));
        }
    }

    /// Sets `attempt`, if the findings capture this exchange.
    #[inline]
    pub fn begin_attempt(&mut self, protocol: Protocol, need: CaptureNeed) {
        self.attempt = self.meters.state().attempts.begin(protocol, need);
    }

    /// The request is leaving for the upstream, which starts the upstream's clock.
    #[inline]
    pub fn start_upstream_clock(&mut self, now: Moment) {
        if self.is_metered {
            let meter = &mut self.meters.state().upstream;
            self.upstream = MeterEntry::begin(meter, now, self.is_timed);
        }
    }

    /// The upstream has had the whole request. Call this before a response is noted.
    #[inline]
    pub fn note_request_delivered(&mut self) {
        if let Some(attempt) = &mut self.attempt {
            attempt.history.upstream_progress = UpstreamProgress::Delivered;
        }
    }

    /// The status that the client gets, whoever wrote it.
    #[inline]
    fn note_status(&mut self, status: u16, grpc_code: Option<GrpcCode>) {
        self.status = Some((status, grpc_code));
        if let Some(entry) = &mut self.log_entry {
            entry.status = Some(status);
            entry.grpc_code = grpc_code;
        }
    }

    /// Brownout itself responds with this status and gRPC code. Returns the outcome to end with.
    pub fn note_local_response(
        &mut self,
        (status, grpc_code): (u16, Option<GrpcCode>),
        cause: Failure,
    ) -> ExchangeOutcome {
        self.note_status(status, grpc_code);
        ExchangeOutcome::AnsweredLocally {
            is_success: self.meters.is_success(status, grpc_code),
            cause,
        }
    }

    /// The upstream has sent this status, in its head or in its trailers.
    #[inline]
    pub fn note_http_response(&mut self, status: u16, grpc_code: Option<GrpcCode>) {
        self.note_status(status, grpc_code);
        let is_grpc_error = grpc_code.is_some_and(|code| code != GrpcCode::OK);
        // A 303 follows a form that was accepted. The other redirects ask for the request again.
        let did_work = !is_grpc_error && matches!(status, 200..=303);
        let invites_retry = is_grpc_error || matches!(status, 408 | 429 | 500..);
        self.note_response(self.meters.is_success(status, grpc_code), did_work, invites_retry);
    }

    #[inline]
    pub fn note_response(&mut self, is_success: bool, did_work: bool, invites_retry: bool) {
        self.is_success = Some(is_success);
        self.invites_retry = invites_retry;
        let has_client_left = self.has_client_left();
        if let Some(attempt) = &mut self.attempt {
            attempt.history.upstream_progress = match attempt.history.upstream_progress {
                _ if !did_work => UpstreamProgress::Nothing,
                progress if progress.is_done() => progress,
                _ if has_client_left => UpstreamProgress::DoneTooLate,
                _ => UpstreamProgress::Done,
            };
        }
    }

    #[inline]
    pub fn has_response(&self) -> bool {
        self.is_success.is_some()
    }

    /// The upstream's clock stops while a fault holds the exchange.
    pub fn pause_upstream_clock(&mut self, now: Moment) {
        self.was_slowed = true;
        if let MeterEntry::Open(ticket) = &self.upstream {
            self.meters.state().upstream.pause(ticket, now);
        }
    }

    pub fn resume_upstream_clock(&mut self, now: Moment) {
        self.was_slowed = true;
        if let MeterEntry::Open(ticket) = &self.upstream {
            self.meters.state().upstream.resume(ticket, now);
        }
    }

    /// The first byte of a streamed response has passed, which is where its latency ends.
    pub fn note_first_streamed_byte(&mut self, now: Moment) {
        self.wait_ended.get_or_insert(WaitEnd { at: now, has_client_left: false });
        let failure = self.status_failure();
        let state = &mut *self.meters.state();
        for (measurement, meter) in
            [(&mut self.client, &mut state.client), (&mut self.upstream, &mut state.upstream)]
        {
            if matches!(measurement, MeterEntry::Open(_)) {
                measurement.finish(meter, self.began, now, failure);
                if failure.is_none() {
                    *measurement = MeterEntry::Streaming;
                }
            }
        }
    }

    /// Counts the client as gone now, since the upstream may never respond.
    pub fn note_client_gave_up(&mut self, now: Moment) {
        if !self.is_timed {
            // Leaving is the normal way to end a command that blocks.
            return self.discard();
        }
        self.wait_ended.get_or_insert(WaitEnd { at: now, has_client_left: true });
        let meter = &mut self.meters.state().client;
        self.client.finish(meter, self.began, now, Some(Failure::Abandoned));
    }

    /// The upstream cut a response that a fault was keeping from the client anyway.
    pub fn note_upstream_cut(&mut self, now: Moment) {
        let meter = &mut self.meters.state().upstream;
        self.upstream.finish(meter, self.began, now, Some(Failure::Cut));
    }

    #[inline]
    pub fn end(&mut self, outcome: ExchangeOutcome, now: Moment) {
        if !self.is_timed && outcome == ExchangeOutcome::Failed(Failure::Abandoned) {
            return self.discard();
        }
        if self.meters.state().attempts.is_enabled() {
            let waits = self.finish_attempt(outcome, now);
            self.meters.state().attempts.finish(self.attempt.take(), waits);
        }
        let state = &mut *self.meters.state();
        self.count_status(outcome, state);

        let status_failure = self.status_failure();
        let (client_failure, cause) = match outcome {
            ExchangeOutcome::Answered => (status_failure, status_failure),
            ExchangeOutcome::AnsweredLocally { is_success: true, cause } => (None, Some(cause)),
            ExchangeOutcome::AnsweredLocally { cause, .. } | ExchangeOutcome::Failed(cause) => {
                (Some(cause), Some(cause))
            }
        };
        self.client.finish(&mut state.client, self.began, now, client_failure);
        if self.is_metered && self.meters.replica.is_some() {
            let latency = self.wait_ended.map_or(now, |end| end.at).since(self.began);
            let failure =
                if self.has_client_left() { Some(Failure::Abandoned) } else { client_failure };
            state.count_for_replica(
                &self.meters.replica,
                self.is_timed.then_some(latency),
                failure,
            );
        }

        if let Some(mut entry) = self.log_entry.take() {
            entry.began = self.began;
            entry.took = now.since(self.began);
            entry.failure =
                if self.has_client_left() { Some(Failure::Abandoned) } else { client_failure };
            entry.is_faulted |= self.was_slowed || cause == Some(Failure::Fault);
            state.access_log.push(*entry);
        }

        let upstream_failure = match (cause, self.is_success) {
            (Some(Failure::Cut | Failure::Unreachable), _) => cause,
            (Some(Failure::Abandoned), _) if !self.was_slowed => status_failure.or(cause),
            (_, Some(_)) => status_failure,
            (_, None) => return self.upstream.discard(&mut state.upstream),
        };
        self.upstream.finish(&mut state.upstream, self.began, now, upstream_failure);
    }

    /// Leaves whatever is still open out of the meters and the findings.
    #[inline]
    pub fn discard(&mut self) {
        self.attempt = None;
        let state = &mut *self.meters.state();
        self.client.discard(&mut state.client);
        self.upstream.discard(&mut state.upstream);
    }

    /// Completes the attempt, and returns how long the client waited.
    #[inline]
    fn finish_attempt(&mut self, outcome: ExchangeOutcome, now: Moment) -> ClientWaits {
        use ExchangeOutcome::{Answered, AnsweredLocally, Failed};
        let ended = self.wait_ended.map_or(now, |end| end.at);
        let (client_outcome, cause) = match outcome {
            _ if self.has_client_left() => (ClientOutcome::Left, None),
            Failed(Failure::Abandoned) if self.wait_ended.is_none() => (ClientOutcome::Left, None),
            Answered if self.invites_retry => (ClientOutcome::Failed, None),
            Answered | Failed(Failure::Abandoned) => (ClientOutcome::Settled, None),
            AnsweredLocally { cause, .. } | Failed(cause) => (ClientOutcome::Failed, Some(cause)),
        };
        let fault_involvement = match cause {
            Some(Failure::Fault) => FaultInvolvement::Broken,
            _ if self.was_slowed => FaultInvolvement::Slowed,
            _ => FaultInvolvement::Untouched,
        };
        if let Some(attempt) = &mut self.attempt {
            attempt.captured_connection = self.meters.captured_connection;
            attempt.status = self.status.map_or(0, |(status, _)| status);
            attempt.history = AttemptHistory {
                began: self.began,
                ended,
                client_outcome,
                fault_involvement,
                ..attempt.history
            };
        }
        let gave_up_unfaulted = client_outcome == ClientOutcome::Left
            && fault_involvement == FaultInvolvement::Untouched;
        ClientWaits {
            longest_wait: if self.is_timed { ended.since(self.began) } else { Duration::ZERO },
            gave_up: u64::from(self.is_metered && gave_up_unfaulted),
        }
    }

    /// A status counts for the upstream if the upstream sent it, and for the client if it arrived.
    #[inline]
    fn count_status(&self, outcome: ExchangeOutcome, state: &mut MeterState) {
        let Some((status, grpc_code)) = self.status else { return };
        if !matches!(outcome, ExchangeOutcome::AnsweredLocally { .. }) {
            state.upstream.count_response(status, grpc_code);
        }
        let has_failed = matches!(outcome, ExchangeOutcome::Failed(_));
        if !has_failed || matches!(self.client, MeterEntry::Streaming) {
            state.client.count_response(status, grpc_code);
        }
    }

    #[inline]
    fn has_client_left(&self) -> bool {
        self.wait_ended.is_some_and(|end| end.has_client_left)
    }

    #[inline]
    fn status_failure(&self) -> Option<Failure> {
        (self.is_success == Some(false)).then_some(Failure::Status)
    }
}

impl MeterEntry {
    #[inline]
    fn begin(meter: &mut Meter, began: Moment, is_timed: bool) -> Self {
        Self::Open(if is_timed { meter.begin(began) } else { meter.begin_untimed(began) })
    }

    #[inline]
    fn finish(&mut self, meter: &mut Meter, began: Moment, now: Moment, failure: Option<Failure>) {
        match (std::mem::replace(self, Self::Closed), failure) {
            (Self::Open(ticket), _) => meter.finish(ticket, now, failure),
            // Leaving is the normal way for a client to end a stream.
            (Self::Streaming, Some(failure)) if failure != Failure::Abandoned => {
                meter.fail_late(began, failure)
            }
            (Self::Streaming | Self::Closed, _) => {}
        }
    }

    #[inline]
    fn discard(&mut self, meter: &mut Meter) {
        if let Self::Open(ticket) = std::mem::replace(self, Self::Closed) {
            meter.discard(ticket);
        }
    }
}

/// An exchange whose task was dropped must not stay open in the meters.
impl Drop for ExchangeRecord {
    #[inline]
    fn drop(&mut self) {
        self.discard();
    }
}
