//! Sends an exchange's request to the upstream, and its response to the client.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use brownout_policy::fault::Direction;
use brownout_policy::measure::Failure;
use bytes::Bytes;

use super::client::Upload;
use super::client_pools::RelayPool;
use super::dispatch::forwarded_fields;
use super::exchange::Exchange;
use super::outcome::{Abort, Delivered, Disconnect};
use crate::codec::http::error::{HeadError, ReadError};
use crate::codec::http::local_response::LocalResponse;
use crate::codec::http::message::{Request, Response};
use crate::codec::http2::limits::MAX_UNREAD_INTERIM_RESPONSES;
use crate::engine::action::MessageAction;
use crate::io::now;
use crate::transport::body_pump::BodyPump;
use crate::transport::error::PumpError;
use crate::transport::peer::HttpPeer;
use crate::upstream::connections::RequestSlot;
use crate::upstream::lease::Failover;

/// An HTTP/1 client cannot be told that its request was not started. So a body up to this size is
/// kept, to be sent again if an HTTP/2 upstream says so.
const MAX_RESENT_BYTES: usize = 64 << 10;

/// Translates the request to the upstream's version of HTTP, and adds what the policy asks for.
#[inline]
pub(super) fn adapt_request(exchange: &mut Exchange<'_>) -> Result<(), Abort> {
    let forwarded =
        forwarded_fields(exchange.proxy, &exchange.request, exchange.client.caller.as_deref());
    address_request(exchange)?;
    if let Some(forwarded) = forwarded {
        forwarded.apply(&mut exchange.request);
    }
    exchange.client.pins_upstream |= exchange.request.binds_connection();
    Ok(())
}

#[inline]
fn address_request(exchange: &mut Exchange<'_>) -> Result<(), Abort> {
    let adapted = exchange.replica.route().adapt(&mut exchange.request);
    adapted
        .map_err(|error| Abort::respond(LocalResponse::for_bad_request(error), Failure::Brownout))
}

/// Sends the request, forwards interim responses, and returns the final response's head.
///
/// An unfaulted request is sent once more if the upstream certainly did not start it, or if it is
/// safe to repeat and a pooled connection turns out to be closed. A request that may have
/// reached one replica never goes to another.
pub(super) async fn send_request(exchange: &mut Exchange<'_>) -> Result<Response, Abort> {
    // A stream that was reset along with its head need not trouble the upstream.
    let may_be_reset =
        matches!(&exchange.client.peer, HttpPeer::H2(stream) if stream.may_be_reset());
    if may_be_reset || exchange.proxy.lifecycle.interruption().is_some() {
        exchange.wait_for(|_, _| Poll::Ready(Ok(()))).await?;
    }
    let is_unfaulted = exchange.faults.is_none();
    exchange.record.start_upstream_clock(if is_unfaulted { exchange.began } else { now() });

    let is_safe_to_resend = is_unfaulted && exchange.request.is_safe_to_resend();
    let is_from_http1 = exchange.client.peer.http1().is_some();
    let is_to_http2 = matches!(exchange.request, Request::H2 { .. });
    if is_unfaulted && is_from_http1 && is_to_http2 && exchange.request.has_body() {
        exchange.client.pump.keep_copy(MAX_RESENT_BYTES);
    }
    // An HTTP/2 client can be told that its request was not started, so its head need not be kept.
    let is_last_use = is_unfaulted && !is_from_http1 && is_to_http2;
    let mut may_resend = is_unfaulted && !is_last_use;
    let mut may_move = true;
    let mut reused =
        poll_fn(|cx| Poll::Ready(reuse_connection(exchange, cx, !is_safe_to_resend))).await;
    loop {
        let may_be_stale = matches!(reused, Some(RequestSlot::H1(_)));
        let slot = match reused.take() {
            Some(slot) => slot,
            None => Box::pin(connect(exchange, may_move)).await?,
        };
        let sent = if is_last_use {
            slot.send_taking_head(&mut exchange.request)
        } else {
            slot.send(&exchange.request)
        };
        let (error, was_silent) = match sent {
            Err(error) => (error, true),
            Ok(mut upstream) => {
                let received_before = received_bytes(&mut upstream);
                exchange.upstream = Some(upstream);
                match exchange.wait_for(poll_final_head).await? {
                    Ok(response) => return Ok(response),
                    Err(ReadError::Head(_) | ReadError::Closed) if passes_bad_head(exchange) => {
                        return Err(Abort::PassAsBytes);
                    }
                    Err(error) => {
                        let received =
                            exchange.upstream.take().map(|mut peer| received_bytes(&mut peer));
                        (error, received == Some(received_before))
                    }
                }
            }
        };
        let was_stale = may_be_stale && was_silent && !exchange.client.has_forwarded_fin();
        let is_repeatable =
            (was_stale && is_safe_to_resend) || matches!(error, ReadError::NotStarted { .. });
        let is_resent = rewind_body(exchange, std::mem::take(&mut may_resend) && is_repeatable);
        if !is_resent {
            return Err(abort_without_response(exchange, error));
        }
        may_move = matches!(error, ReadError::NotStarted { .. });
        exchange.proxy.meters.count_resend();
    }
}

/// Writes the response's head, and then moves its body.
pub(super) async fn send_response(
    exchange: &mut Exchange<'_>,
    response: Response,
) -> Result<Delivered, Abort> {
    let opens_tunnel = response.opens_tunnel();
    let upstream_persists = response.persists() && exchange.request.persists();
    let mut awaits_first_byte = response.is_stream();
    // A captured client's connection lasts as long as its own connection to the upstream.
    let may_persist = upstream_persists || !exchange.proxy.policy().is_captured;
    let options = exchange.info.response_options(exchange.info.persists && may_persist);
    let client_persists = match exchange.client.peer.write_response(response, options) {
        Ok(persists) => persists,
        Err(error) => return Err(exchange.bad_gateway(&ReadError::from(error), Failure::Cut)),
    };
    exchange.has_response_started = true;
    let delivered = Delivered { opens_tunnel, client_persists, upstream_persists };

    // Most responses have arrived whole, and the client was checked a moment ago.
    if exchange.client.upload == Upload::Sent && exchange.faults.is_none() {
        let pumped = poll_fn(|cx| Poll::Ready(poll_download(exchange, cx))).await;
        if let Poll::Ready(Ok(())) = pumped {
            return Ok(delivered);
        }
    }
    let move_body = |exchange: &mut Exchange<'_>, cx: &mut Context<'_>| {
        let pumped = poll_download(exchange, cx);
        if awaits_first_byte && exchange.download.passed > 0 && !exchange.download.is_written() {
            awaits_first_byte = false;
            exchange.record.note_first_streamed_byte(now());
        }
        pumped.map_err(|error| match error {
            PumpError::Write => Abort::CLIENT_LEFT,
            PumpError::Truncated => Abort::CUT_BY_FAULT,
            PumpError::Read(error) => {
                Abort::Disconnect(Disconnect::mirroring(&error), exchange.cause_of_upstream_close())
            }
        })
    };
    exchange.wait_for(move_body).await?;
    Ok(delivered)
}

#[inline]
fn poll_download(exchange: &mut Exchange<'_>, cx: &mut Context<'_>) -> Poll<Result<(), PumpError>> {
    exchange.download.poll(cx, exchange.upstream.as_mut(), &mut exchange.client.peer)
}

/// The client's own pinned connection if that is still open, or else one from the pool.
#[inline]
fn reuse_connection(
    exchange: &mut Exchange<'_>,
    cx: &mut Context<'_>,
    must_be_open: bool,
) -> Option<RequestSlot> {
    if let Some(mut pinned) = exchange.client.pinned_upstream.take()
        && Arc::ptr_eq(&pinned.replica, &exchange.replica.replica.state)
        && pinned.connection.transport.is_open_and_idle(cx, true)
    {
        return Some(RequestSlot::H1(pinned.connection));
    }
    match own_pool(exchange) {
        Some(pool) => pool.lease().map(RequestSlot::Relayed),
        None => exchange.replica.upstream().reuse(cx, must_be_open),
    }
}

#[inline]
fn own_pool(exchange: &Exchange<'_>) -> Option<RelayPool> {
    let pools = exchange.client.own_pools.as_ref()?;
    exchange
        .replica
        .route()
        .protocol
        .is_http_2()
        .then(|| pools.for_upstream(exchange.replica.upstream()))
}

/// With `may_move`, a replica that takes no connection gives way to another.
async fn connect(exchange: &mut Exchange<'_>, may_move: bool) -> Result<RequestSlot, Abort> {
    let mut failover = Failover::begin();
    loop {
        let (upstream, own_pool) = (exchange.replica.upstream().clone(), own_pool(exchange));
        let mut connecting = pin!(async {
            match &own_pool {
                Some(pool) => pool.wait_for_lease(now()).await.map(RequestSlot::Relayed),
                None => upstream.connect().await,
            }
        });
        let error = match exchange.wait_for(|_, cx| connecting.as_mut().poll(cx).map(Ok)).await? {
            Ok(slot) => return Ok(slot),
            Err(error) => error,
        };
        exchange.replica.note_dial_error(&error, &exchange.proxy.meters);
        if !may_move
            || !exchange.replica.fail_over(&mut failover, exchange.client.caller.as_deref())
        {
            return Err(exchange.bad_gateway(&error, error.kind()));
        }
        exchange.record.set_replica(exchange.proxy.router.name_of(&exchange.replica));
        if let Some(faults) = &mut exchange.faults {
            faults.forget_replica_faults();
        }
        address_request(exchange)?;
    }
}

/// A captured client does not know of a proxy, so it must judge the upstream's bytes itself.
fn passes_bad_head(exchange: &mut Exchange<'_>) -> bool {
    let upstream = exchange.upstream.as_mut().and_then(HttpPeer::http1);
    let has_sent_bytes = upstream.is_some_and(|upstream| !upstream.transport.input().is_empty());
    has_sent_bytes
        && exchange.proxy.policy().is_captured
        && exchange.client.peer.http1().is_some()
        && exchange.action(Direction::Response) != MessageAction::Cut
}

#[inline]
fn received_bytes(upstream: &mut HttpPeer) -> Option<u64> {
    upstream.http1().map(|connection| connection.transport.filled())
}

/// Prepares the request's body to be sent again, if `is_wanted`. Returns false if it will not be.
fn rewind_body(exchange: &mut Exchange<'_>, is_wanted: bool) -> bool {
    if !is_wanted {
        return false;
    }
    let pump = if exchange.request.has_body() {
        exchange.client.pump.restart_from_copy()
    } else {
        Some(BodyPump::from_bytes(Bytes::new(), None))
    };
    let Some(pump) = pump else { return false };
    exchange.client.start_upload(pump);
    true
}

/// Ready with the final head, or with what the upstream did instead of sending one.
#[inline]
fn poll_final_head(
    exchange: &mut Exchange<'_>,
    cx: &mut Context<'_>,
) -> Poll<Result<Result<Response, ReadError>, Abort>> {
    loop {
        let flushed = exchange.client.peer.poll_flush(cx).map_err(|_| Abort::CLIENT_LEFT)?;
        let Some(upstream) = &mut exchange.upstream else {
            return Poll::Ready(Ok(Err(ReadError::Closed)));
        };
        // Only an HTTP/1 upstream waits for the client. Data behind a stream's unread head would
        // use up the window that other clients share.
        if flushed.is_pending() && upstream.http1().is_some() {
            return Poll::Pending;
        }
        match ready!(upstream.poll_response(cx, &exchange.request)) {
            Ok(response) if response.is_interim() => {
                forward_interim_response(exchange, response, flushed.is_ready())
            }
            other => return Poll::Ready(Ok(other)),
        }
    }
}

fn forward_interim_response(exchange: &mut Exchange<'_>, response: Response, is_flushed: bool) {
    let is_continue = response.status() == 100;
    exchange.info.awaits_continue &= !is_continue;
    let has_caught_up = match &mut exchange.client.peer {
        HttpPeer::H1(_) => is_flushed,
        HttpPeer::H2(stream) => stream.has_flushed_again(),
    };
    let unread = &mut exchange.info.unread_interim_responses;
    *unread = if has_caught_up { 1 } else { unread.saturating_add(1) };
    if *unread > MAX_UNREAD_INTERIM_RESPONSES || exchange.info.is_http_10 {
        return;
    }
    // A client that is to lose its response still gets a 100, or the upstream might never get the work.
    if is_continue || exchange.action(Direction::Response) != MessageAction::Cut {
        // An interim response is only advice, so one that cannot be translated is left out.
        let _ = exchange.client.peer.write_response(response, exchange.info.response_options(true));
    }
}

/// The upstream did this instead of sending a head.
fn abort_without_response(exchange: &mut Exchange<'_>, error: ReadError) -> Abort {
    if let (HttpPeer::H2(_), Some(reset)) = (&exchange.client.peer, Abort::mirroring_reset(&error))
    {
        if error.is_routine_refusal() {
            exchange.record.discard();
        }
        return reset;
    }
    match &error {
        ReadError::Head(HeadError::Version) => exchange.bad_gateway(
            &"sent something other than HTTP/1; `protocol` says what it speaks",
            Failure::Cut,
        ),
        _ => exchange.bad_gateway(&error, exchange.cause_of_upstream_close()),
    }
}
