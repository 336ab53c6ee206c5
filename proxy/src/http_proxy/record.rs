//! The one place where an exchange ends, and is counted as the caller and as the upstream saw it.

use brownout_policy::measure::{Failure, Meter, Ticket};
use brownout_policy::{GrpcCode, Moment};

use crate::shard::Proxy;

pub(super) struct Record<'a> {
    proxy: &'a Proxy,
    began: Moment,
    caller: View,
    upstream: View,
    /// Whether the upstream's answer is a success so far, once its head is here.
    is_success: Option<bool>,
    /// A fault has cost this exchange time, so a caller that leaves may not be the upstream's doing.
    was_slowed: bool,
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
pub(super) enum Outcome {
    /// The upstream's whole answer reached the caller.
    Answered,
    /// We answered with this status and gRPC code, because of this.
    Own((u16, Option<GrpcCode>), Failure),
    /// The caller got no whole answer.
    Failed(Failure),
}

impl<'a> Record<'a> {
    #[inline]
    pub fn begin(proxy: &'a Proxy, began: Moment) -> Self {
        let caller = View::Open(proxy.meters.borrow_mut().proxy.begin(began));
        Self { proxy, began, caller, upstream: View::Closed, is_success: None, was_slowed: false }
    }

    #[inline]
    pub fn forwarding(&mut self, now: Moment) {
        self.upstream = View::Open(self.proxy.meters.borrow_mut().upstream.begin(now));
    }

    /// The upstream has said this, in its head or in its trailers.
    #[inline]
    pub fn judge(&mut self, status: u16, grpc_code: Option<GrpcCode>) {
        self.is_success = Some(self.proxy.meters.borrow().successes.accept(status, grpc_code));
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
        let by_status = self.status_failure();
        let meters = &mut *self.proxy.meters.borrow_mut();
        let (for_caller, cause) = match outcome {
            Outcome::Answered => (by_status, by_status),
            Outcome::Own((status, code), cause) => {
                (Some(cause).filter(|_| !meters.successes.accept(status, code)), Some(cause))
            }
            Outcome::Failed(cause) => (Some(cause), Some(cause)),
        };
        self.caller.finish(&mut meters.proxy, self.began, now, for_caller);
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
        let meters = &mut *self.proxy.meters.borrow_mut();
        self.caller.discard(&mut meters.proxy);
        self.upstream.discard(&mut meters.upstream);
    }

    #[inline]
    fn status_failure(&self) -> Option<Failure> {
        (self.is_success == Some(false)).then_some(Failure::Status)
    }
}

impl View {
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
