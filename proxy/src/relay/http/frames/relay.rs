//! The state that the tasks of one client's connections share.

use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;

use brownout_policy::Moment;
use slab::Slab;

use super::stream::{FirstByte, RelayedStream};
use crate::engine::pacer::ConnectionRates;
use crate::io::now;
use crate::relay::http::client_pools::{ClientPools, RelayPool};
use crate::relay::http::goaway::CancelCount;
use crate::relay::proxy::Proxy;
use crate::transport::http2::client::StreamLease;
use crate::transport::http2::relayed::connection::{RelayConnection, RelaySender};
use crate::upstream::caller::Caller;
use crate::upstream::dial::DialError;

pub(super) struct FrameRelay {
    /// The version of the proxy that new streams follow.
    pub proxy: Rc<Proxy>,
    pub client: Rc<RelayConnection>,
    pub caller: Rc<Caller>,
    /// This client's connections to upstreams. `None` once the client has gone.
    pub pools: Option<Rc<ClientPools>>,
    /// The unfaulted streams.
    pub streams: Slab<RelayedStream>,
    /// Those that wait for a connection. No queue stays empty beyond the client's next turn.
    pub waiting: Vec<WaitingQueue>,
    /// Those whose response has passed its first byte in this turn.
    pub first_bytes: Vec<usize>,
    pub rates: Rc<ConnectionRates>,
    pub cancels: CancelCount,
    /// When the current turn began. A turn's frames arrived together, so they share this time.
    pub now: Moment,
}

/// The streams that wait for one replica, in the order in which they came.
pub(super) struct WaitingQueue {
    pub pool: RelayPool,
    pub keys: VecDeque<usize>,
    /// Waits for a connection on their behalf.
    pub pending_lease: Option<PendingLease>,
}

type PendingLease = Pin<Box<dyn Future<Output = Result<StreamLease<RelaySender>, DialError>>>>;

impl FrameRelay {
    pub fn new(
        proxy: Rc<Proxy>,
        client: Rc<RelayConnection>,
        caller: Caller,
        cancels: CancelCount,
    ) -> Self {
        Self {
            proxy,
            client,
            caller: Rc::new(caller),
            pools: None,
            streams: Slab::new(),
            waiting: Vec::new(),
            first_bytes: Vec::new(),
            rates: Rc::default(),
            cancels,
            now: now(),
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
