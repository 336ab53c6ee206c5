//! The state and the record of one unfaulted stream, from the client to the upstream and back.

use brownout_policy::{GrpcCode, Moment};
use http::Method;

use crate::codec::capture::CaptureBuffer;
use crate::codec::http::grpc;
use crate::codec::http2::connection::HeldBody;
use crate::codec::http2::fields::HeaderBlock;
use crate::codec::http2::head::{RequestHead, ResponseHead, grpc_code};
use crate::codec::http2::head_capture::{capture_request_block, capture_response_block};
use crate::engine::fault::FrontRequestScope;
use crate::engine::record::{ExchangeOutcome, ExchangeRecord};
use crate::relay::http::capture::{begin_request_capture, begin_response_capture};
use crate::relay::http::dispatch::begin_record;
use crate::relay::proxy::Proxy;
use crate::transport::http2::client::StreamLease;
use crate::transport::http2::permit::StreamPermit;
use crate::transport::http2::relayed::connection::RelaySender;
use crate::upstream::caller::Caller;
use crate::upstream::lease::{Failover, ReplicaLease};

pub(super) struct RelayedStream {
    pub client_id: u32,
    pub replica: ReplicaLease,
    pub upstream: UpstreamSide,
    /// `None` once the exchange has ended, while the rest of its request still passes.
    pub record: Option<ExchangeRecord>,
    pub is_head: bool,
    pub is_grpc: bool,
    pub is_request_whole: bool,
    pub response: ResponseProgress,
    /// Bytes that the client has sent, and whose window it has not been given back.
    pub held_request_bytes: usize,
    pub held_response_bytes: usize,
    pub first_byte: FirstByte,
    /// Interim responses since the client's connection had this count of flushes.
    pub unread_interim_responses: (u32, u64),
    /// A gRPC call whose head did not settle its result.
    awaits_grpc_status: bool,
    is_capturing_response: bool,
    _permit: StreamPermit,
    _scope: Option<Box<FrontRequestScope>>,
}

pub(super) enum UpstreamSide {
    /// No connection to the upstream has a stream free yet.
    Waiting(Box<WaitingRequest>),
    Open {
        lease: StreamLease<RelaySender>,
        id: u32,
    },
    /// The upstream has ended the stream, or was never asked.
    Closed,
}

pub(super) struct WaitingRequest {
    pub head: Box<HeaderBlock>,
    pub since: Moment,
    pub has_body: bool,
    pub body: HeldBody,
    pub failover: Failover,
}

/// How much of its response the upstream has sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ResponseProgress {
    NoHead,
    Body,
    Whole,
}

/// The latency of a response of unknown length ends at its first byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FirstByte {
    NotAwaited,
    Awaited,
    Passed,
}

impl RelayedStream {
    #[inline]
    pub fn begin(
        proxy: &Proxy,
        caller: &Caller,
        replica: ReplicaLease,
        client_id: u32,
        head: &RequestHead<'_>,
        permit: StreamPermit,
        now: Moment,
    ) -> Self {
        let mut record = begin_record(proxy, head, Some(caller), &replica, now);
        if let Some(mut capture) = begin_request_capture(&mut record, head, head.is_grpc, false)
            && let Some(attempt) = &mut record.attempt
        {
            capture_request_block(head, &mut capture);
            attempt.request = capture;
        }
        record.start_upstream_clock(now);
        Self {
            client_id,
            replica,
            upstream: UpstreamSide::Closed,
            record: Some(record),
            is_head: head.method == Method::HEAD,
            is_grpc: head.is_grpc,
            is_request_whole: false,
            response: ResponseProgress::NoHead,
            held_request_bytes: 0,
            held_response_bytes: 0,
            first_byte: FirstByte::NotAwaited,
            unread_interim_responses: (0, 0),
            awaits_grpc_status: false,
            is_capturing_response: false,
            _permit: permit,
            _scope: proxy.faults.open_scope(head),
        }
    }

    #[inline]
    pub fn note_request_data(&mut self, data: &[u8]) {
        self.held_request_bytes += data.len();
        if let Some(attempt) = self.record.as_mut().and_then(|record| record.attempt.as_mut()) {
            attempt.request.add(data);
        }
    }

    /// The final head has come.
    #[inline]
    pub fn note_response(&mut self, head: &ResponseHead<'_>, ends_stream: bool) {
        self.response = if ends_stream { ResponseProgress::Whole } else { ResponseProgress::Body };
        if !ends_stream && head.content_length.is_none() {
            self.first_byte = FirstByte::Awaited;
        }
        let Some(record) = &mut self.record else { return };
        if let Some(mut capture) = begin_response_capture(record)
            && let Some(attempt) = &mut record.attempt
        {
            capture_response_block(head, &mut capture);
            attempt.response = capture;
            self.is_capturing_response = true;
        }
        let mut code_so_far = None;
        if self.is_grpc {
            let in_fields = if ends_stream { grpc_code(head.block) } else { None };
            let code = grpc::code_of_head(head.status, in_fields);
            self.awaits_grpc_status = code.is_none();
            code_so_far = Some(code.unwrap_or(GrpcCode::OK));
        }
        record.note_http_response(head.status, code_so_far);
        if ends_stream {
            self.note_response_end(None);
        }
    }

    #[inline]
    pub fn note_response_data(&mut self, data: &[u8]) {
        self.held_response_bytes += data.len();
        if let Some(capture) = self.response_capture() {
            capture.add(data);
        }
    }

    #[inline]
    pub fn note_response_end(&mut self, trailers: Option<&HeaderBlock>) {
        self.response = ResponseProgress::Whole;
        if let Some(record) = self.record.as_mut().filter(|_| self.awaits_grpc_status) {
            let code = trailers.and_then(grpc_code).unwrap_or(GrpcCode::UNKNOWN);
            record.note_http_response(200, Some(code));
        }
    }

    /// Closes the record, unless it is closed already.
    #[inline]
    pub fn end_record(&mut self, outcome: ExchangeOutcome, now: Moment) {
        let is_response_whole = self.response == ResponseProgress::Whole;
        if let Some(capture) = self.response_capture() {
            capture.end(is_response_whole);
        }
        if let Some(record) = &mut self.record {
            if let Some(attempt) = &mut record.attempt {
                attempt.request.end(self.is_request_whole);
            }
            record.end(outcome, now);
        }
        self.record = None;
    }

    #[inline]
    fn response_capture(&mut self) -> Option<&mut CaptureBuffer> {
        let record = self.record.as_mut().filter(|_| self.is_capturing_response)?;
        Some(&mut record.attempt.as_mut()?.response)
    }
}
