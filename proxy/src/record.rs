//! The one place where an exchange or a command ends. It is counted as the caller and as the
//! upstream saw it, and noted for the findings and the access log.

use std::time::Duration;

use brownout_policy::findings::{ClientOutcome, ClientWaits, Course, Touch, UpstreamProgress};
use brownout_policy::measure::{Failure, Meter, Ticket};
use brownout_policy::{GrpcCode, Moment};

use crate::access_log::Entry;
use crate::notebook::Note;
use crate::shard::Proxy;

/// A FIN looks the same from a caller that half-closes as from one that gives up. The first kind
/// sends it right behind the request, so one that comes later than this is taken for the second.
pub(crate) const HALF_CLOSE_WITHIN: Duration = Duration::from_millis(25);

pub(crate) struct Record<'a> {
    proxy: &'a Proxy,
    began: Moment,
    is_metered: bool,
    caller: View,
    upstream: View,
    /// Whether the upstream's answer is a success so far, once its head is here.
    is_success: Option<bool>,
    /// The status of the answer, and for gRPC its code.
    status: Option<(u16, Option<GrpcCode>)>,
    /// A fault has cost this exchange time, so a caller that leaves may not be the upstream's doing.
    was_slowed: bool,
    /// It does not ask to wait, so its latency means something.
    is_timed: bool,
    /// The upstream's answer gives a reason to try again.
    invites_retry: bool,
    /// When the caller stopped waiting, if that was before the end, and whether it was by leaving.
    wait_ended: Option<(Moment, bool)>,
    /// `None` unless the findings have a use for it.
    pub note: Option<Box<Note>>,
    /// `None` unless there is an access log.
    entry: Option<Box<Entry>>,
}

enum View {
    /// Not begun, or counted for good.
    Closed,
    Open(Ticket),
    /// Counted as a success at its first byte, and may yet fail.
    Streaming,
}

/// How an exchange ended, and by whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The upstream's whole answer reached the caller.
    Answered,
    /// We answered, with something that the objective may count as a success.
    Own { is_success: bool, cause: Failure },
    /// The caller got no whole answer.
    Failed(Failure),
}

impl<'a> Record<'a> {
    #[inline]
    pub fn begin(proxy: &'a Proxy, began: Moment, is_timed: bool) -> Self {
        let mut record = Self::unmetered(proxy, began);
        record.caller = View::begin(&mut proxy.meters.borrow_mut().proxy, began, is_timed);
        (record.is_metered, record.is_timed) = (true, is_timed);
        record
    }

    /// For a message that matters to the findings, and is no request of its own.
    #[inline]
    pub fn unmetered(proxy: &'a Proxy, began: Moment) -> Self {
        Self {
            proxy,
            began,
            is_metered: false,
            caller: View::Closed,
            upstream: View::Closed,
            is_success: None,
            status: None,
            was_slowed: false,
            is_timed: true,
            invites_retry: false,
            wait_ended: None,
            note: None,
            entry: None,
        }
    }

    /// Says what it is, if there is an access log to tell.
    #[inline]
    pub fn describe(&mut self, entry: impl FnOnce() -> Entry) {
        if self.proxy.meters.borrow().journal.is_kept() {
            self.entry = Some(Box::new(entry()));
        }
    }

    #[inline]
    pub fn note_status(&mut self, status: u16, grpc_code: Option<GrpcCode>) {
        self.status = Some((status, grpc_code));
        if let Some(entry) = &mut self.entry {
            (entry.status, entry.grpc_code) = (Some(status), grpc_code);
        }
    }

    #[inline]
    pub fn forwarding(&mut self, now: Moment) {
        if self.is_metered {
            let meter = &mut self.proxy.meters.borrow_mut().upstream;
            self.upstream = View::begin(meter, now, self.is_timed);
        }
    }

    /// The upstream has had the whole request. Call it before `judge`.
    #[inline]
    pub fn delivered(&mut self) {
        if let Some(note) = &mut self.note {
            note.course.reach = UpstreamProgress::Unknown;
        }
    }

    /// The upstream has said this, in its head or in its trailers.
    #[inline]
    pub fn judge(&mut self, status: u16, grpc_code: Option<GrpcCode>) {
        self.note_status(status, grpc_code);
        let is_success = self.proxy.meters.borrow().successes.accept(status, grpc_code);
        let is_error = grpc_code.is_some_and(|code| code != GrpcCode::OK);
        let invites_retry = is_error || matches!(status, 408 | 429 | 500..);
        // A 303 follows a form that was taken. The other redirects ask for the request again.
        self.judge_as(is_success, !is_error && matches!(status, 200..=303), invites_retry);
    }

    #[inline]
    pub fn judge_as(&mut self, is_success: bool, did_work: bool, invites_retry: bool) {
        (self.is_success, self.invites_retry) = (Some(is_success), invites_retry);
        let has_left = self.has_left();
        if let Some(note) = &mut self.note {
            note.course.reach = match note.course.reach {
                _ if !did_work => UpstreamProgress::Nothing,
                reach if reach.is_done() => reach,
                _ if has_left => UpstreamProgress::DoneTooLate,
                _ => UpstreamProgress::Done,
            };
        }
    }

    #[inline]
    pub fn is_judged(&self) -> bool {
        self.is_success.is_some()
    }

    /// Time for which a fault holds the exchange is not the upstream's.
    pub fn set_held(&mut self, held: bool, now: Moment) {
        self.was_slowed = true;
        if let View::Open(ticket) = &self.upstream {
            let set = if held { Meter::pause } else { Meter::resume };
            set(&mut self.proxy.meters.borrow_mut().upstream, ticket, now);
        }
    }

    /// The first byte of a stream has passed, which is where its latency ends.
    pub fn streaming(&mut self, now: Moment) {
        self.wait_ended.get_or_insert((now, false));
        let failure = self.status_failure();
        let meters = &mut *self.proxy.meters.borrow_mut();
        for (view, meter) in
            [(&mut self.caller, &mut meters.proxy), (&mut self.upstream, &mut meters.upstream)]
        {
            if matches!(view, View::Open(_)) {
                view.finish(meter, self.began, now, failure);
                *view = if failure.is_none() { View::Streaming } else { View::Closed };
            }
        }
    }

    /// Counts the caller as gone now, since the upstream may never answer.
    pub fn caller_gave_up(&mut self, now: Moment) {
        if !self.is_timed {
            // Leaving is how a caller ends a wait that it asked for.
            return self.forget();
        }
        self.wait_ended.get_or_insert((now, true));
        self.caller.finish(
            &mut self.proxy.meters.borrow_mut().proxy,
            self.began,
            now,
            Some(Failure::Abandoned),
        );
    }

    /// The upstream cut an answer that the caller was not going to get anyway.
    pub fn upstream_broke_off(&mut self, now: Moment) {
        self.upstream.finish(
            &mut self.proxy.meters.borrow_mut().upstream,
            self.began,
            now,
            Some(Failure::Cut),
        );
    }

    #[inline]
    pub fn end(&mut self, outcome: Outcome, now: Moment) {
        if !self.is_timed && outcome == Outcome::Failed(Failure::Abandoned) {
            return self.forget();
        }
        let by_status = self.status_failure();
        let meters = &mut *self.proxy.meters.borrow_mut();
        if meters.notebook.is_open() {
            let patience = self.conclude(outcome, now);
            meters.notebook.add(self.note.take(), patience);
        }
        let (for_caller, cause) = match outcome {
            Outcome::Answered => (by_status, by_status),
            Outcome::Own { is_success, cause } => {
                (Some(cause).filter(|_| !is_success), Some(cause))
            }
            Outcome::Failed(cause) => (Some(cause), Some(cause)),
        };
        self.count_status(outcome, &mut meters.proxy, &mut meters.upstream);
        self.caller.finish(&mut meters.proxy, self.began, now, for_caller);
        if let Some(entry) = self.entry.take() {
            let is_faulted = entry.is_faulted || self.was_slowed || cause == Some(Failure::Fault);
            let failure = if matches!(self.wait_ended, Some((_, true))) {
                Some(Failure::Abandoned)
            } else {
                for_caller
            };
            meters.journal.note(Entry {
                began: self.began,
                took: now.since(self.began),
                failure,
                is_faulted,
                ..*entry
            });
        }
        let for_upstream = match (cause, self.is_success) {
            (Some(Failure::Cut | Failure::Unreachable), _) => cause,
            (Some(Failure::Abandoned), _) if !self.was_slowed => by_status.or(cause),
            (_, Some(_)) => by_status,
            (_, None) => return self.upstream.discard(&mut meters.upstream),
        };
        self.upstream.finish(&mut meters.upstream, self.began, now, for_upstream);
    }

    /// Leaves what is still open out of the tallies.
    #[inline]
    pub fn forget(&mut self) {
        self.note = None;
        let meters = &mut *self.proxy.meters.borrow_mut();
        self.caller.discard(&mut meters.proxy);
        self.upstream.discard(&mut meters.upstream);
    }

    #[inline]
    fn conclude(&mut self, outcome: Outcome, now: Moment) -> ClientWaits {
        let ended = self.wait_ended.map_or(now, |(ended, _)| ended);
        let (client_outcome, cause) = match outcome {
            _ if self.has_left() => (ClientOutcome::Left, None),
            Outcome::Failed(Failure::Abandoned) if self.wait_ended.is_none() => {
                (ClientOutcome::Left, None)
            }
            Outcome::Answered if self.invites_retry => (ClientOutcome::Failed, None),
            Outcome::Answered | Outcome::Failed(Failure::Abandoned) => {
                (ClientOutcome::Settled, None)
            }
            Outcome::Own { cause, .. } | Outcome::Failed(cause) => {
                (ClientOutcome::Failed, Some(cause))
            }
        };
        let touch = match cause {
            Some(Failure::Fault) => Touch::Broken,
            _ if self.was_slowed => Touch::Slowed,
            _ => Touch::Untouched,
        };
        if let Some(note) = &mut self.note {
            note.course = Course { began: self.began, ended, client_outcome, touch, ..note.course };
        }
        ClientWaits {
            longest_wait: if self.is_timed { ended.since(self.began) } else { Duration::ZERO },
            gave_up: u64::from(
                self.is_metered
                    && client_outcome == ClientOutcome::Left
                    && touch == Touch::Untouched,
            ),
        }
    }

    /// A status counts for the upstream if it gave it, and for the caller if it got there.
    #[inline]
    fn count_status(&self, outcome: Outcome, caller: &mut Meter, upstream: &mut Meter) {
        let Some((status, grpc_code)) = self.status else { return };
        if !matches!(outcome, Outcome::Own { .. }) {
            upstream.count_answer(status, grpc_code);
        }
        if !matches!(outcome, Outcome::Failed(_)) || matches!(self.caller, View::Streaming) {
            caller.count_answer(status, grpc_code);
        }
    }

    #[inline]
    fn has_left(&self) -> bool {
        matches!(self.wait_ended, Some((_, true)))
    }

    #[inline]
    fn status_failure(&self) -> Option<Failure> {
        (self.is_success == Some(false)).then_some(Failure::Status)
    }
}

impl View {
    #[inline]
    fn begin(meter: &mut Meter, began: Moment, is_timed: bool) -> Self {
        Self::Open(if is_timed { meter.begin(began) } else { meter.begin_untimed(began) })
    }

    #[inline]
    fn finish(&mut self, meter: &mut Meter, began: Moment, now: Moment, failure: Option<Failure>) {
        match (std::mem::replace(self, Self::Closed), failure) {
            (Self::Open(ticket), _) => meter.finish(ticket, now, failure),
            // Leaving is how a caller ends a stream.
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

/// For an exchange whose task was dropped.
impl Drop for Record<'_> {
    #[inline]
    fn drop(&mut self) {
        self.forget();
    }
}
