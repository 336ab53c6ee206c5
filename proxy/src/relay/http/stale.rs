//! Carries out the `stale` fault: keeps a read's response, and gives it to the same read later.

use aws_lc_rs::digest::{Context, SHA256};
use brownout_policy::fault::RequestView;
use brownout_policy::measure::Failure;
use bytes::Bytes;

use http::header::{SET_COOKIE, TRAILER};

use super::exchange::Exchange;
use super::outcome::Abort;
use crate::codec::http::local_response::LocalResponse;
use crate::codec::http::message::{Request, Response};
use crate::engine::response_store::{RequestKey, StaleRead, StoredResponse};
use crate::io::now;
use crate::upstream::caller::Caller;

const MAX_BODY_BYTES: usize = 1 << 20;
/// These fields differ on every request, and one that ends in `-` stands for a family. Any other field
/// may be a credential.
const PER_REQUEST_FIELDS: [&str; 14] = [
    "traceparent",
    "tracestate",
    "b3",
    "x-b3-",
    "uber-trace-id",
    "x-amzn-trace-id",
    "x-cloud-trace-context",
    "sentry-trace",
    "x-datadog-",
    "request-id",
    "x-request-id",
    "x-correlation-id",
    "x-request-start",
    "x-envoy-expected-rq-timeout-ms",
];

/// Call this while the request is still as the client sent it.
pub(super) fn identify_read(exchange: &mut Exchange<'_>) {
    let is_drawn = exchange.faults.as_ref().is_some_and(|faults| faults.replays_response());
    // Credentials that belong to a connection, or lie in a body, do not show in the head.
    let is_told_by_head = !exchange.client.pins_upstream
        && !exchange.request.binds_connection()
        && !exchange.request.has_body();
    if let Some(caller) = exchange.client.caller.as_deref().filter(|_| is_drawn && is_told_by_head)
    {
        exchange.stale_read = Some(Box::new(StaleRead {
            key: request_key(&exchange.request, caller),
            response_fields: None,
        }));
    }
}

/// The response that the same read got earlier, if one was kept.
pub(super) fn earlier_response(exchange: &mut Exchange<'_>) -> Option<Abort> {
    let fault = exchange.faults.as_ref()?.breaking_fault()?;
    let stored = fault.stored_response(&exchange.stale_read.as_ref()?.key, now())?;
    // The client sees no failure, so its next read is no retry.
    exchange.record.attempt = None;
    Some(Abort::respond(LocalResponse::replayed(stored.fields, stored.body), Failure::Fault))
}

/// A response that sets a cookie is for one client alone, even among those that ask alike.
pub(super) fn begin_copy(exchange: &mut Exchange<'_>, response: &Response) {
    let Some(read) = exchange.stale_read.as_mut().filter(|_| response.status() == 200) else {
        return;
    };
    read.response_fields = response
        .copy_fields()
        .filter(|fields| !fields.contains_key(SET_COOKIE) && !fields.contains_key(TRAILER));
    if read.response_fields.is_some() {
        exchange.download.keep_copy(MAX_BODY_BYTES);
    }
}

pub(super) fn store_copy(exchange: &mut Exchange<'_>) {
    if let Some(StaleRead { key, response_fields: Some(fields) }) =
        exchange.stale_read.take().map(|read| *read)
        && let Some((body, None)) = exchange.download.take_copy()
        && let Some(fault) = exchange.faults.as_ref().and_then(|faults| faults.breaking_fault())
    {
        // These copies free this shard's buffers, since another shard may be the last to hold them.
        let copy = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
            Some((name.clone(), value.as_bytes().try_into().ok()?))
        };
        let (fields, body) =
            (fields.iter().filter_map(copy).collect(), Bytes::copy_from_slice(&body));
        fault.store_response(key, StoredResponse { fields, body, stored_at: now() });
    }
}

fn request_key(request: &Request, caller: &Caller) -> RequestKey {
    let mut hash = Context::new(&SHA256);
    let mut add = |part: &[u8]| {
        hash.update(&part.len().to_le_bytes());
        hash.update(part);
    };
    let client = caller.ip().map(|address| address.to_string()).unwrap_or_default();
    for part in [client.as_bytes(), &caller.certificate, request.host(), request.target()] {
        add(part);
    }
    for (name, value) in request.fields() {
        let name = name.to_ascii_lowercase();
        let is_named = |known: &&str| {
            name == known.as_bytes() || (known.ends_with('-') && name.starts_with(known.as_bytes()))
        };
        if !PER_REQUEST_FIELDS.iter().any(is_named) {
            add(&name);
            add(value);
        }
    }
    let mut key = RequestKey::default();
    key.copy_from_slice(hash.finish().as_ref());
    key
}
