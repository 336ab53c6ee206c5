//! The one place where an exchange ends, and is counted as the caller and as the upstream saw it.

use brownout_policy::Moment;
use brownout_policy::measure::{Failure, Meter, Ticket};

use crate::shard::Proxy;

pub(super) struct Record<'a> {
    proxy: &'a Proxy,
    began: Moment,
    caller: View,
    upstream: View,
    /// The upstream's final status, once its head is here.
    status: Option<u16>,
}

enum View {
    /// Not begun, or counted for good.
    Closed,
    Open(Ticket),
    /// Counted as a success at its first byte, and may yet be cut.
    Streaming,
}

/// How an exchange ended, and by whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The upstream's whole answer reached the caller.
    Answered,
    /// We answered with this status, because of this.
    Own(u16, Failure),
    /// The caller got no whole answer.
    Failed(Failure),
}

impl<'a> Record<'a> {
    #[inline]
    pub fn begin(proxy: &'a Proxy, began: Moment) -> Self {
        let caller = View::Open(proxy.meters.borrow_mut().proxy.begin(began));
        Self { proxy, began, caller, upstream: View::Closed, status: None }
    }

    #[inline]
    pub fn forwarding(&mut self, now: Moment) {
        self.upstream = View::Open(self.proxy.meters.borrow_mut().upstream.begin(now));
    }

    #[inline]
    pub fn answer_began(&mut self, status: u16) {
        self.status = Some(status);
    }

    /// Time for which a fault holds the answer is not the upstream's.
    pub fn set_held(&mut self, held: bool, now: Moment) {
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
            if view.finish(meter, self.began, now, failure) && failure.is_none() {
                *view = View::Streaming;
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

    #[inline]
    pub fn end(mut self, outcome: Outcome, now: Moment) {
        let by_status = self.status_failure();
        let meters = &mut *self.proxy.meters.borrow_mut();
        let (for_caller, for_upstream) = match outcome {
            Outcome::Answered => (by_status, by_status),
            Outcome::Own(status, cause) => {
                (Some(cause).filter(|_| !meters.ok_statuses.accepts(status)), Some(cause))
            }
            Outcome::Failed(cause) => (Some(cause), Some(cause)),
        };
        self.caller.finish(&mut meters.proxy, self.began, now, for_caller);
        let is_upstreams_doing = matches!(for_upstream, Some(Failure::Cut | Failure::Unreachable));
        match (self.status, for_upstream) {
            _ if is_upstreams_doing => {
                self.upstream.finish(&mut meters.upstream, self.began, now, for_upstream)
            }
            (Some(_), _) => self.upstream.finish(&mut meters.upstream, self.began, now, by_status),
            (None, Some(Failure::Abandoned)) => {
                self.upstream.finish(&mut meters.upstream, self.began, now, for_upstream)
            }
            (None, _) => false,
        };
    }

    #[inline]
    fn status_failure(&self) -> Option<Failure> {
        self.status
            .filter(|status| !self.proxy.meters.borrow().ok_statuses.accepts(*status))
            .map(|_| Failure::Status)
    }
}

impl View {
    /// Says whether the view was still open.
    #[inline]
    fn finish(
        &mut self,
        meter: &mut Meter,
        began: Moment,
        now: Moment,
        failure: Option<Failure>,
    ) -> bool {
        match (std::mem::replace(self, Self::Closed), failure) {
            (Self::Open(ticket), _) => {
                meter.finish(ticket, now, failure);
                return true;
            }
            // Leaving is how a caller ends a stream.
            (Self::Streaming, Some(failure)) if failure != Failure::Abandoned => {
                meter.fail_late(began, failure)
            }
            (Self::Streaming | Self::Closed, _) => {}
        }
        false
    }
}

/// A view still open here says nothing about its side.
impl Drop for Record<'_> {
    #[inline]
    fn drop(&mut self) {
        if let View::Open(ticket) = std::mem::replace(&mut self.caller, View::Closed) {
            self.proxy.meters.borrow_mut().proxy.discard(ticket);
        }
        if let View::Open(ticket) = std::mem::replace(&mut self.upstream, View::Closed) {
            self.proxy.meters.borrow_mut().upstream.discard(ticket);
        }
    }
}
