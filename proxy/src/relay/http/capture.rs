//! Copies an HTTP exchange for the findings, and describes it for the access log.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::fault::RequestView;
use brownout_policy::findings::{Protocol, grpc_template, template};
use brownout_policy::measure::Failure;

use super::client::{HttpClient, Upload};
use super::exchange::Exchange;
use super::outcome::Abort;
use crate::codec::capture::CaptureBuffer;
use crate::codec::http::head_capture::{capture_request_head, capture_response_head};
use crate::codec::http::message::Response;
use crate::engine::access_log::AccessLogEntry;
use crate::engine::attempt_log::CaptureNeed;
use crate::engine::record::ExchangeRecord;
use crate::io::{now, until};

/// Many clients send a body a moment after its head. A fault that refuses the request waits this
/// long for the body, since a retry could not be recognised without it.
const LATE_BODY_TIMEOUT: Duration = Duration::from_millis(20);
/// Room for a body of 1 MiB and its head. The rest of a larger one is left to `splice`.
const REQUEST_CAPTURE_BYTES: usize = (1 << 20) + (64 << 10);
const RESPONSE_CAPTURE_BYTES: usize = 64 << 10;
/// Most messages fit in this much, so that they take one allocation.
const USUAL_MESSAGE_BYTES: usize = 512;

#[inline]
pub(super) fn capture_request(exchange: &mut Exchange<'_>) {
    let (request, record) = (&exchange.request, &mut exchange.record);
    let capture =
        begin_request_capture(record, request, exchange.info.is_grpc, exchange.faults.is_some());
    let (Some(mut capture), Some(attempt)) = (capture, &mut record.attempt) else { return };
    capture_request_head(request, &mut capture);
    if request.has_body() {
        exchange.client.pump.capture = Some(Box::new(capture));
    } else {
        attempt.request = capture;
    }
}

#[inline]
pub(super) fn capture_response(exchange: &mut Exchange<'_>, response: &Response) {
    let capture = begin_response_capture(&mut exchange.record);
    let (Some(mut capture), Some(attempt)) = (capture, &mut exchange.record.attempt) else {
        return;
    };
    capture_response_head(response, &mut capture);
    if response.has_body() {
        exchange.download.capture = Some(Box::new(capture));
    } else {
        attempt.response = capture;
    }
}

/// Starts the access log's entry. Returns a buffer for the request, if the findings want a copy.
#[inline]
pub(super) fn begin_request_capture(
    record: &mut ExchangeRecord,
    request: &impl RequestView,
    is_grpc: bool,
    is_faulted: bool,
) -> Option<CaptureBuffer> {
    record.begin_log_entry(|| {
        let grpc_method = grpc_template(request.path()).filter(|_| is_grpc);
        AccessLogEntry {
            method: Some(request.method().into()),
            path: Some(grpc_method.map_or_else(|| template(request.path()), String::from)),
            is_faulted,
            ..AccessLogEntry::default()
        }
    });
    record.begin_attempt(Protocol::Http, CaptureNeed::of(is_faulted, false));
    let attempt = record.attempt.as_mut()?;
    // The response to a read shows nothing about repeated work, so it is not copied.
    if !matches!(request.method(), "GET" | "HEAD") {
        attempt.response = CaptureBuffer::new(RESPONSE_CAPTURE_BYTES);
    }
    let mut capture = CaptureBuffer::new(REQUEST_CAPTURE_BYTES);
    capture.reserve(USUAL_MESSAGE_BYTES);
    Some(capture)
}

/// Returns a buffer for the response, if the findings want a copy.
#[inline]
pub(super) fn begin_response_capture(record: &mut ExchangeRecord) -> Option<CaptureBuffer> {
    let mut capture = std::mem::take(&mut record.attempt.as_mut()?.response);
    if !capture.has_room() {
        return None;
    }
    capture.reserve(USUAL_MESSAGE_BYTES);
    Some(capture)
}

/// Moves the copies of both bodies from their pumps into the record.
#[inline]
pub(super) fn collect_captures(exchange: &mut Exchange<'_>) {
    let Some(attempt) = &mut exchange.record.attempt else { return };
    let upload = (&mut exchange.client.pump, &mut attempt.request);
    let download = (&mut exchange.download, &mut attempt.response);
    for (pump, copy) in [upload, download] {
        if let Some(capture) = pump.capture.take() {
            *copy = *capture;
            copy.end(pump.is_written());
        }
    }
}

/// Completes the copies of an exchange that ends without the upstream's whole response.
pub(super) async fn capture_abort(exchange: &mut Exchange<'_>, abort: &Abort) {
    let Some(attempt) = &mut exchange.record.attempt else { return };
    if let Abort::Respond(response, Failure::Fault) = abort {
        attempt.history.retry_after_ms = response.retry_after_ms();
    }
    if exchange.upstream.is_some() {
        capture_arrived_response(exchange).await;
        if exchange.client.upload == Upload::Sent && !exchange.record.has_response() {
            exchange.record.note_request_delivered();
        }
    } else if exchange.client.upload == Upload::Sending && !exchange.info.awaits_continue {
        let may_wait =
            abort.cause() == Failure::Fault && exchange.proxy.lifecycle.interruption().is_none();
        let timeout = if may_wait { exchange.latency_left() } else { Duration::ZERO };
        capture_unsent_body(exchange.client, timeout.min(LATE_BODY_TIMEOUT)).await;
    }
}

/// A response that was held or cut short is compared with its retry's, so what has already arrived
/// of it is copied. Nothing is waited for.
async fn capture_arrived_response(exchange: &mut Exchange<'_>) {
    let wants_more =
        exchange.download.capture.as_ref().is_some_and(|capture| capture.is_still_capturing());
    if let Some(upstream) = &mut exchange.upstream
        && exchange.faults.is_some()
        && wants_more
    {
        let _ = poll_fn(|cx| Poll::Ready(exchange.download.poll_skip(cx, upstream))).await;
    }
}

async fn capture_unsent_body(client: &mut HttpClient, timeout: Duration) {
    let skip_body = poll_fn(|cx| match &client.pump.capture {
        Some(capture) if capture.is_still_capturing() => {
            client.pump.poll_skip(cx, &mut client.peer).map(drop)
        }
        _ => Poll::Ready(()),
    });
    until(now() + timeout, skip_body).await;
}
