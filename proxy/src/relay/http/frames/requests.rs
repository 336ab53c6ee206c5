//! Relays what a client sends.

use brownout_policy::measure::Failure;
use h2::Reason;
use http::request;

use super::relay::FrameRelay;
use super::stream::{RelayedStream, UpstreamSide, WaitingRequest};
use crate::codec::http::error::ReadError;
use crate::codec::http::message::Request;
use crate::codec::http2::connection::{BodyEnd, Event, HeldBody, StreamEvent};
use crate::codec::http2::fields::HeaderBlock;
use crate::codec::http2::head::RequestHead;
use crate::relay::http::client::HttpClient;
use crate::relay::http::dispatch::{Dispatch, forwarded_fields};
use crate::relay::http::stream_task::{StreamTask, count_refused_stream};
use crate::transport::http2::client::StreamLease;
use crate::transport::http2::permit::StreamPermit;
use crate::transport::http2::relayed::connection::{RelaySender, StreamOwner};
use crate::transport::http2::relayed::stream::TaskStream;
use crate::transport::peer::HttpPeer;
use crate::upstream::lease::Failover;

/// About what an unfaulted stream takes, in the relay and in its two connections.
const STREAM_BYTES: usize = 512;

impl FrameRelay {
    #[inline]
    pub fn handle_client_event(&mut self, event: Event<'_, usize>) {
        let (key, event) = match event {
            Event::Request { id, head, ends_stream } => {
                return self.start_stream(id, &head, ends_stream);
            }
            Event::Stream(key, event) => (key, event),
        };
        match event {
            StreamEvent::Data { data, ends_stream } => {
                self.forward_request_data(key, data, ends_stream)
            }
            StreamEvent::Trailers(trailers) => self.forward_request_trailers(key, trailers),
            StreamEvent::Sent => self.credit_response(key),
            StreamEvent::Failed(_) => {
                self.cancels.add_one();
                let cause = self.proxy.lifecycle.interruption().unwrap_or(Failure::Abandoned);
                self.cancel(key, cause);
            }
            StreamEvent::Response { .. } => {}
        }
    }

    /// Sends a request that has left its queue.
    pub fn send_waiting(&mut self, key: usize, lease: StreamLease<RelaySender>) {
        let side = std::mem::replace(&mut self.streams[key].upstream, UpstreamSide::Closed);
        let UpstreamSide::Waiting(request) = side else { return };
        let WaitingRequest { head, has_body, body, .. } = *request;
        let head = RequestHead::parse(&head).expect("it was checked when it came");
        self.send_head(key, lease, &head, !has_body);
        if has_body
            && let Some(stream) = self.streams.get(key)
            && let UpstreamSide::Open { lease, id } = &stream.upstream
        {
            let mut upstream = lease.sender().0.write();
            upstream.send_data(*id, body.data.as_ref(), matches!(body.end, Some(BodyEnd::Plain)));
            if let Some(BodyEnd::Trailers(trailers)) = &body.end {
                upstream.send_headers(*id, trailers, true);
            }
            drop(upstream);
            self.credit_request(key);
        }
    }

    /// Gives the client its window back for what has left for the upstream.
    #[inline]
    pub fn credit_request(&mut self, key: usize) {
        let stream = &mut self.streams[key];
        let still_held = match &stream.upstream {
            UpstreamSide::Waiting(_) => return,
            UpstreamSide::Open { lease, id } => lease.sender().0.state().queued_bytes(*id),
            UpstreamSide::Closed => 0,
        };
        let passed = std::mem::replace(&mut stream.held_request_bytes, still_held) - still_held;
        if passed > 0 {
            self.client.write().release(stream.client_id, passed);
        }
        self.finish_if_done(key);
    }

    #[inline]
    fn start_stream(&mut self, id: u32, head: &RequestHead<'_>, ends_stream: bool) {
        let mut dispatch = Dispatch::new(&self.proxy, head, Some(&self.caller), None, self.now);
        let is_relayable =
            dispatch.replica.route().protocol.is_http_2() && head.method != "CONNECT";
        if dispatch.faults.is_some() || !is_relayable {
            match head.to_parts() {
                Some(parts) => return self.start_task(id, parts, !ends_stream, dispatch),
                // The steps cannot carry this target, and a fault must not break it by accident.
                None if is_relayable => dispatch.faults = None,
                None => {
                    self.client.write().reset(id, Reason::PROTOCOL_ERROR);
                    return;
                }
            }
        }
        let Some(pools) = &self.pools else { return self.refuse(id) };
        let pool = pools.for_upstream(dispatch.replica.upstream());
        let lease = if self.has_streams_waiting_for(&pool) { None } else { pool.lease() };
        let bytes = STREAM_BYTES + if lease.is_some() { 0 } else { head.block.size() };
        let open_streams = self.client.state().open_streams();
        let Some(permit) = StreamPermit::try_acquire(bytes, open_streams - 1) else {
            return self.refuse(id);
        };

        let key = self.streams.insert(RelayedStream::begin(
            &self.proxy,
            &self.caller,
            dispatch.replica,
            id,
            head,
            permit,
            self.now,
        ));
        self.streams[key].is_request_whole = ends_stream;
        self.client.write().accept(id, StreamOwner::Relay(key));
        match lease {
            Some(lease) => self.send_head(key, lease, head, ends_stream),
            None => {
                let request = WaitingRequest {
                    head: head.block.to_held(),
                    since: self.now,
                    has_body: !ends_stream,
                    body: HeldBody::default(),
                    failover: Failover::begin(),
                };
                self.streams[key].upstream = UpstreamSide::Waiting(Box::new(request));
                self.enqueue(key, pool);
            }
        }
    }

    fn start_task(&mut self, id: u32, head: request::Parts, has_body: bool, dispatch: Dispatch) {
        let open_streams = self.client.state().open_streams();
        let Some(permit) = StreamPermit::for_task(&head, open_streams - 1) else {
            return self.refuse(id);
        };
        let stream = TaskStream::accept(self.client.clone(), id, has_body);
        let mut client = HttpClient::new(HttpPeer::H2(Box::new(stream)), Some(self.rates.clone()));
        client.own_pools = self.pools.clone();
        client.caller = Some(self.caller.clone());
        let request = Request::H2 { head: Box::new(head), has_body };
        let (proxy, cancels) = (self.proxy.clone(), self.cancels.clone());
        StreamTask { proxy, client, request, dispatch: Some(dispatch), permit, cancels }.spawn();
    }

    fn refuse(&mut self, id: u32) {
        count_refused_stream(&self.proxy);
        self.client.write().reset(id, Reason::REFUSED_STREAM);
    }

    #[inline]
    fn send_head(
        &mut self,
        key: usize,
        lease: StreamLease<RelaySender>,
        head: &RequestHead<'_>,
        ends_stream: bool,
    ) {
        let mut readdressed = self.streams[key].replica.route().readdress(head);
        if let Some(forwarded) = forwarded_fields(&self.proxy, head, Some(&self.caller)) {
            readdressed = Some(
                readdressed.as_ref().unwrap_or(head.block).with_replaced_fields(forwarded.fields()),
            );
        }
        let (stream, head) = (&mut self.streams[key], readdressed.as_ref().unwrap_or(head.block));
        let id = lease.sender().0.write().send_request(
            StreamOwner::Relay(key),
            head,
            stream.is_head,
            ends_stream,
        );
        match id {
            Some(id) => stream.upstream = UpstreamSide::Open { lease, id },
            None => {
                self.handle_upstream_failure(key, ReadError::NotStarted { is_going_away: true })
            }
        }
    }

    #[inline]
    fn forward_request_data(&mut self, key: usize, data: &[u8], ends_stream: bool) {
        let stream = &mut self.streams[key];
        stream.note_request_data(data);
        stream.is_request_whole = ends_stream;
        match &mut stream.upstream {
            UpstreamSide::Waiting(request) => request.body.add(data, ends_stream),
            UpstreamSide::Open { lease, id } => {
                _ = lease.sender().0.write().send_data(*id, data, ends_stream)
            }
            UpstreamSide::Closed => {}
        }
        self.credit_request(key);
    }

    fn forward_request_trailers(&mut self, key: usize, trailers: &HeaderBlock) {
        let stream = &mut self.streams[key];
        stream.is_request_whole = true;
        match &mut stream.upstream {
            UpstreamSide::Waiting(request) => request.body.add_trailers(trailers),
            UpstreamSide::Open { lease, id } => {
                lease.sender().0.write().send_headers(*id, trailers, true)
            }
            UpstreamSide::Closed => {}
        }
        self.finish_if_done(key);
    }
}
