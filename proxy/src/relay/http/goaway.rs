//! Decides when an HTTP/2 client is sent GOAWAY: for a flood, for idleness, or as the proxy drains.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;
use h2::Reason;

use crate::codec::http2::limits::MAX_RESETS_PER_SECOND;
use crate::io::{Timer, now};
use crate::relay::lifecycle::Phase;
use crate::relay::proxy::Proxy;

#[derive(Default)]
pub(super) struct GoAwayWatch {
    pub cancels: CancelCount,
    cancels_since: Moment,
    idle_since: Option<Moment>,
    is_draining: bool,
    timer: Timer,
}

/// The streams that a client has cancelled within the current second.
#[derive(Clone, Default)]
pub(super) struct CancelCount(Rc<Cell<u32>>);

pub(super) enum GoAway {
    /// The client is to open no more streams, and the open ones may finish.
    Graceful,
    Final(Reason),
}

impl CancelCount {
    pub fn add_one(&self) {
        self.0.update(|cancels| cancels.saturating_add(1));
    }
}

impl GoAwayWatch {
    /// A stream has opened, and may end again before the next poll.
    #[inline]
    pub fn note_stream(&mut self) {
        self.idle_since = None;
    }

    pub fn poll(&mut self, cx: &mut Context<'_>, proxy: &Proxy, has_streams: bool) -> Poll<GoAway> {
        let now = now();
        if self.cancels.0.get() > MAX_RESETS_PER_SECOND {
            return Poll::Ready(GoAway::Final(Reason::ENHANCE_YOUR_CALM));
        }
        if now.since(self.cancels_since) >= Duration::from_secs(1) {
            self.cancels_since = now;
            self.cancels.0.set(0);
        }
        self.idle_since = if has_streams { None } else { self.idle_since.or(Some(now)) };
        let is_stopping = proxy.lifecycle.phase() != Phase::Serving;
        match self.idle_since {
            Some(_) if is_stopping => Poll::Ready(GoAway::Final(Reason::NO_ERROR)),
            Some(since) => {
                let deadline = since + proxy.policy().limits.idle_timeout;
                self.timer.poll_until(cx, deadline).map(|()| GoAway::Final(Reason::NO_ERROR))
            }
            None if is_stopping && !self.is_draining => {
                self.is_draining = true;
                Poll::Ready(GoAway::Graceful)
            }
            None => Poll::Pending,
        }
    }
}
