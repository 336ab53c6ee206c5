//! Keeps delays from stacking up on pipelined requests.
//!
//! Requests are carried one at a time, so one that sat behind a held request has already waited.
//! That wait counts towards its own delay, as if the two had been held side by side.

use std::collections::VecDeque;
use std::time::Duration;

use brownout_policy::Moment;

use crate::transport::Transport;

/// Later arrivals are merged into the last, which can only lengthen a delay.
const MAX_ARRIVALS: usize = 256;

#[derive(Default)]
pub(super) struct Pipeline {
    /// The stream's length, and the time, at each read ahead of the current request.
    arrivals: VecDeque<(u64, Moment)>,
    /// How far holds have put this connection behind an unfaulted one.
    lag: Duration,
    /// The part of `lag` that the current request has yet to set against a delay.
    credit: Duration,
}

impl Pipeline {
    /// A head has just been consumed from `transport`. Returns when it arrived.
    #[inline]
    pub fn begin(&mut self, transport: &Transport, now: Moment) -> Moment {
        let head_end = transport.filled() - transport.input().len() as u64;
        while self.arrivals.pop_front_if(|(length, _)| *length < head_end).is_some() {}
        let arrived = self.arrivals.front().map_or(now, |(_, arrived)| *arrived);
        if !transport.input().is_empty() {
            self.note(transport, now);
        }
        self.lag = self.lag.min(now.since(arrived));
        self.credit = self.lag;
        arrived
    }

    /// Whatever is new in `transport`'s input arrived now.
    pub fn note(&mut self, transport: &Transport, now: Moment) {
        if self.arrivals.back().is_none_or(|(length, _)| *length < transport.filled()) {
            self.arrivals.truncate(MAX_ARRIVALS - 1);
            self.arrivals.push_back((transport.filled(), now));
        }
    }

    /// The moment from which a delay that begins `now` is counted.
    pub fn hold_start(&self, now: Moment) -> Moment {
        now - self.credit
    }

    /// A delay of `nominal` length kept the connection waiting for `waited`.
    pub fn held(&mut self, nominal: Duration, waited: Duration) {
        self.credit = self.credit.saturating_sub(nominal);
        self.lag += waited;
    }
}
