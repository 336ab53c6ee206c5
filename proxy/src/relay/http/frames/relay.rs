//! The state that the tasks of one client's connections share.

use std::collections::VecDeque;
use std::rc::Rc;

use brownout_policy::Moment;
use slab::Slab;

use super::stream::{FirstByte, RelayedStream, UpstreamSide};
use crate::engine::pacer::ConnectionRates;
use crate::io::now;
use crate::relay::http::goaway::CancelCount;
use crate::relay::proxy::Proxy;
use crate::transport::http2::relayed::connection::{RelayConnection, RelaySender};
use crate::upstream::http2_pool::Http2Pool;

pub(super) struct FrameRelay {
    /// The version of the proxy that new streams follow.
    pub proxy: Rc<Proxy>,
    pub client: Rc<RelayConnection>,
    /// This client's connections to the upstream. `None` after a reload to an HTTP/1 upstream.
    pub pool: Option<Rc<Http2Pool<RelaySender>>>,
    /// The unfaulted streams.
    pub streams: Slab<RelayedStream>,
    /// Those that wait for a connection, in the order in which they came.
    pub waiting: VecDeque<usize>,
    /// Those whose response has passed its first byte in this turn.
    pub first_bytes: Vec<usize>,
    pub rates: Rc<ConnectionRates>,
    pub cancels: CancelCount,
    /// When the current turn began. A turn's frames arrived together, so they share this time.
    pub now: Moment,
}

impl FrameRelay {
    pub fn new(proxy: Rc<Proxy>, client: Rc<RelayConnection>, cancels: CancelCount) -> Self {
        Self {
            proxy,
            client,
            pool: None,
            streams: Slab::new(),
            waiting: VecDeque::new(),
            first_bytes: Vec::new(),
            rates: Rc::default(),
            cancels,
            now: now(),
        }
    }

    /// Since when the first of the waiting streams has waited.
    pub fn waiting_since(&self) -> Option<Moment> {
        match &self.streams[*self.waiting.front()?].upstream {
            UpstreamSide::Waiting(request) => Some(request.since),
            _ => None,
        }
    }

    #[inline]
    pub fn begin_turn(&mut self) {
        self.now = now();
    }

    /// A response that arrived whole within one turn is not a stream, so first bytes are noted here.
    #[inline]
    pub fn end_turn(&mut self) {
        for key in self.first_bytes.drain(..) {
            if let Some(stream) = self.streams.get_mut(key)
                && stream.first_byte == FirstByte::Passed
                && let Some(record) = &mut stream.record
            {
                record.note_first_streamed_byte(self.now);
            }
        }
    }
}
