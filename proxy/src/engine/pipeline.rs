//! Keeps delays from stacking up on pipelined HTTP/1 requests.
//!
//! Requests are carried one at a time, so one that sat behind a held request has already waited.
//! That wait counts towards its own delay, as if the two had been held side by side.

use std::collections::VecDeque;
use std::time::Duration;

use brownout_policy::Moment;

/// Later arrivals are merged into the last, which can only lengthen a delay.
const MAX_ARRIVALS: usize = 256;

/// Most connections have no pipeline and no delay, and pay only for a pointer.
#[derive(Default)]
pub(crate) struct PipelineTiming(Option<Box<Backlog>>);

#[derive(Default)]
struct Backlog {
    /// For each read ahead of the current request, the bytes received so far and the time.
    arrivals: VecDeque<(u64, Moment)>,
    /// How far delays have put this connection behind an unfaulted one.
    lag: Duration,
    /// The part of `lag` that the current request has not yet set against a delay.
    credit: Duration,
}

impl PipelineTiming {
    /// A request's head has just been read, and `unread_bytes` follow it. Returns when it arrived.
    #[inline]
    pub fn begin_request(
        &mut self,
        received_bytes: u64,
        unread_bytes: usize,
        now: Moment,
    ) -> Moment {
        if self.0.is_none() && unread_bytes == 0 {
            return now;
        }
        let backlog = self.0.get_or_insert_default();
        let head_end = received_bytes - unread_bytes as u64;
        while backlog.arrivals.pop_front_if(|(received, _)| *received < head_end).is_some() {}
        let arrived = backlog.arrivals.front().map_or(now, |(_, arrived)| *arrived);
        backlog.lag = backlog.lag.min(now.since(arrived));
        backlog.credit = backlog.lag;
        if unread_bytes > 0 {
            self.note_arrival(received_bytes, now);
        }
        arrived
    }

    /// The connection has now received this many bytes in all.
    pub fn note_arrival(&mut self, received_bytes: u64, now: Moment) {
        let arrivals = &mut self.0.get_or_insert_default().arrivals;
        if arrivals.back().is_none_or(|(received, _)| *received < received_bytes) {
            arrivals.truncate(MAX_ARRIVALS - 1);
            arrivals.push_back((received_bytes, now));
        }
    }

    /// The time from which a delay that begins `now` is counted.
    pub fn delay_start(&self, now: Moment) -> Moment {
        self.0.as_ref().map_or(now, |backlog| now - backlog.credit)
    }

    /// A delay of `nominal` length kept the connection waiting for `waited`.
    pub fn note_delay(&mut self, nominal: Duration, waited: Duration) {
        let backlog = self.0.get_or_insert_default();
        backlog.credit = backlog.credit.saturating_sub(nominal);
        backlog.lag += waited;
    }
}
