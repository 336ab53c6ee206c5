//! Streams that wait for a connection to their replica, and move to another if it takes none.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};

use brownout_policy::Moment;

use super::relay::{FrameRelay, WaitingQueue};
use super::stream::UpstreamSide;
use crate::codec::http::error::ReadError;
use crate::codec::http2::head::RequestHead;
use crate::io::now;
use crate::relay::http::client_pools::{ClientPools, RelayPool};
use crate::relay::http::outcome::Abort;
use crate::upstream::dial::DialError;

impl FrameRelay {
    /// A new stream must not overtake those.
    #[inline]
    pub fn has_streams_waiting_for(&self, pool: &RelayPool) -> bool {
        self.waiting.iter().any(|queue| Rc::ptr_eq(&queue.pool, pool) && !queue.keys.is_empty())
    }

    pub fn enqueue(&mut self, key: usize, pool: RelayPool) {
        match self.waiting.iter_mut().find(|queue| Rc::ptr_eq(&queue.pool, &pool)) {
            Some(queue) => queue.keys.push_back(key),
            None => self.waiting.push(WaitingQueue {
                pool,
                keys: VecDeque::from([key]),
                pending_lease: None,
            }),
        }
    }

    /// After a reload, sends the streams that still wait to where the new policy sends them.
    pub fn route_waiting_again(&mut self, pools: &ClientPools) {
        let keys: Vec<usize> = self.waiting.drain(..).flat_map(|queue| queue.keys).collect();
        for key in keys {
            let stream = &mut self.streams[key];
            let UpstreamSide::Waiting(request) = &stream.upstream else { continue };
            let head = RequestHead::parse(&request.head).expect("it was checked when it came");
            let replica =
                self.proxy.router.for_request(self.proxy.policy(), &head, None, Some(&self.caller));
            if !replica.route().protocol.is_http_2() {
                self.handle_upstream_failure(key, ReadError::NotStarted { is_going_away: true });
                continue;
            }
            if let Some(record) = &mut stream.record {
                record.set_replica(self.proxy.router.name_of(&replica));
            }
            let pool = pools.for_upstream(replica.upstream());
            stream.replica = replica;
            self.enqueue(key, pool);
        }
    }

    /// Returns whether any stream has stopped waiting, or has moved.
    #[inline]
    pub fn serve_waiting(&mut self, cx: &mut Context<'_>) -> bool {
        let mut has_changed = false;
        for index in 0..self.waiting.len() {
            while let Some(since) = self.waiting_since(index) {
                let WaitingQueue { pool, pending_lease, .. } = &mut self.waiting[index];
                let pool = pool.clone();
                let lease = pending_lease.get_or_insert_with(|| {
                    Box::pin(async move { pool.wait_for_lease(since).await })
                });
                let Poll::Ready(lease) = lease.as_mut().poll(cx) else { break };
                (*pending_lease, has_changed) = (None, true);
                match lease {
                    Ok(lease) => {
                        if let Some(key) = self.waiting[index].keys.pop_front() {
                            self.send_waiting(key, lease);
                        }
                    }
                    Err(error) => self.fail_waiting(index, &error),
                }
            }
        }
        self.waiting.retain(|queue| !queue.keys.is_empty());
        has_changed
    }

    /// Since when the first stream of this queue has waited.
    fn waiting_since(&self, queue: usize) -> Option<Moment> {
        match &self.streams[*self.waiting[queue].keys.front()?].upstream {
            UpstreamSide::Waiting(request) => Some(request.since),
            _ => None,
        }
    }

    /// No connection could be had for this queue. A timeout concerns only those that have waited for all of it.
    fn fail_waiting(&mut self, queue: usize, error: &DialError) {
        let is_timeout = matches!(error, DialError::TimedOut | DialError::Full { .. });
        // It is the pool's own, by which the wait was timed, even if a reload has changed the policy's since.
        let (now, timeout) = (now(), self.waiting[queue].pool.connect_timeout);
        while let Some(since) = self.waiting_since(queue)
            && (!is_timeout || since + timeout <= now)
            && let Some(key) = self.waiting[queue].keys.pop_front()
        {
            self.streams[key].replica.note_dial_error(error, &self.proxy.meters);
            if !self.move_to_other_replica(key, now) {
                let is_grpc = self.streams[key].is_grpc;
                self.abort(key, Abort::bad_gateway(&self.proxy, is_grpc, error, error.kind()));
            }
        }
    }

    fn move_to_other_replica(&mut self, key: usize, now: Moment) -> bool {
        let stream = &mut self.streams[key];
        let (UpstreamSide::Waiting(request), Some(pools)) = (&mut stream.upstream, &self.pools)
        else {
            return false;
        };
        if !stream.replica.fail_over(&mut request.failover, Some(&self.caller)) {
            return false;
        }
        request.since = now;
        if let Some(record) = &mut stream.record {
            record.set_replica(self.proxy.router.name_of(&stream.replica));
        }
        let pool = pools.for_upstream(stream.replica.upstream());
        self.enqueue(key, pool);
        true
    }
}
