//! Ends an HTTP exchange: closes its record, and settles what becomes of both connections.

use std::future::poll_fn;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::Failure;

use super::capture;
use super::client::{ClientFin, PinnedUpstream, Upload};
use super::exchange::Exchange;
use super::faults::{FAULT_HEADER, fault_header_value};
use super::outcome::{Abort, Delivered, Disconnect, NextStep, StreamEnd};
use crate::codec::http::grpc;
use crate::codec::http::local_response::LocalResponse;
use crate::engine::record::ExchangeOutcome;
use crate::io::now;
use crate::transport::peer::HttpPeer;

/// How long to wait for a client that has closed its side to acknowledge, or reset, the response.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether this is the usual ending, with nothing left to do on either side.
#[inline]
pub(super) fn is_simple(exchange: &Exchange<'_>, delivered: Delivered) -> bool {
    exchange.client.upload == Upload::Sent
        && !delivered.opens_tunnel
        && !exchange.client.has_forwarded_fin()
}

#[inline]
pub(super) fn end_simply(mut exchange: Exchange<'_>, delivered: Delivered) -> NextStep {
    let ended = now();
    capture::collect_captures(&mut exchange);
    exchange.record.end(ExchangeOutcome::Answered, ended);
    keep_upstream(&mut exchange, delivered, ended);
    if delivered.client_persists {
        NextStep::ReadRequest { idle_since: ended }
    } else {
        NextStep::Close
    }
}

/// Every ending but the usual one.
pub(super) async fn end(mut exchange: Exchange<'_>, result: Result<Delivered, Abort>) -> NextStep {
    // A client that still waits for a 100 may or may not send its body, so its next bytes are unknown.
    let pump = &exchange.client.pump;
    let is_body_withheld = exchange.info.awaits_continue && pump.passed == 0 && !pump.is_written();
    let can_persist =
        exchange.info.persists && exchange.client.upload != Upload::Stopped && !is_body_withheld;
    if let Err(abort) = &result {
        capture::capture_abort(&mut exchange, abort).await;
    }
    capture::collect_captures(&mut exchange);
    match result {
        Ok(delivered) => end_delivered(&mut exchange, delivered, can_persist).await,
        Err(Abort::Respond(response, cause)) => {
            respond_locally(&mut exchange, *response, cause, can_persist).await
        }
        Err(Abort::Disconnect(how, cause)) => {
            exchange.record.end(ExchangeOutcome::Failed(cause), now());
            disconnect(&mut exchange, how, cause).await
        }
        Err(Abort::PassAsBytes) => {
            exchange.record.end(ExchangeOutcome::Failed(Failure::Cut), now());
            match exchange.upstream.take() {
                Some(HttpPeer::H1(upstream)) => NextStep::Tunnel(upstream),
                _ => NextStep::Reset,
            }
        }
    }
}

/// The response is delivered, but it opened a tunnel, came before the request's end, or went to a
/// client that has closed its side.
async fn end_delivered(
    exchange: &mut Exchange<'_>,
    delivered: Delivered,
    can_persist: bool,
) -> NextStep {
    let ended = now();
    exchange.faults = None;
    if let Some(HttpPeer::H1(upstream)) = exchange.upstream.take_if(|_| delivered.opens_tunnel) {
        exchange.record.end(ExchangeOutcome::Answered, ended);
        return NextStep::Tunnel(upstream);
    }
    let outcome = if has_half_closed_client_left(exchange).await {
        ExchangeOutcome::Failed(Failure::Abandoned)
    } else {
        ExchangeOutcome::Answered
    };
    exchange.record.end(outcome, ended);

    let persists = can_persist && delivered.client_persists && !exchange.client.has_forwarded_fin();
    let is_request_read =
        exchange.client.finish_upload(exchange.proxy, &mut exchange.upstream, persists).await;
    if !(persists && is_request_read) {
        return NextStep::Close;
    }
    // A server that responded early may not have read the body, so no other client may use the connection.
    if exchange.client.pins_upstream {
        keep_upstream(exchange, delivered, now());
    }
    NextStep::ReadRequest { idle_since: now() }
}

/// A client that closed its side right behind the request may be listening, or may be gone. One
/// that is gone answers our bytes with a reset.
async fn has_half_closed_client_left(exchange: &mut Exchange<'_>) -> bool {
    let client = &mut *exchange.client;
    let is_half_closed = client.has_forwarded_fin() && client.fin == Some(ClientFin::HalfClosed);
    let Some(connection) = client.peer.http1().filter(|_| is_half_closed) else { return false };
    let shutdown = poll_fn(|cx| connection.transport.poll_shutdown(cx));
    let has_sent_fin =
        matches!(exchange.proxy.lifecycle.unless_interrupted(shutdown).await, Ok(Ok(())));
    !(has_sent_fin && connection.transport.socket().was_delivered(DELIVERY_TIMEOUT).await)
}

async fn respond_locally(
    exchange: &mut Exchange<'_>,
    mut response: LocalResponse,
    cause: Failure,
    can_persist: bool,
) -> NextStep {
    let outcome = exchange.record.note_local_response(response.result(), cause);
    exchange.record.end(outcome, now());
    if let Some(names) = fault_header_value(exchange) {
        response.add_field(FAULT_HEADER, &names);
    }
    exchange.upstream = None;
    exchange.faults = None;
    let options = exchange.info.response_options(can_persist);
    let persists = exchange.client.write_local_response(response, options);
    if exchange.client.finish_upload(exchange.proxy, &mut None, persists).await {
        NextStep::ReadRequest { idle_since: now() }
    } else {
        NextStep::Close
    }
}

async fn disconnect(exchange: &mut Exchange<'_>, how: Disconnect, cause: Failure) -> NextStep {
    // A fault cuts only the client. An HTTP/1 upstream then sees an ordinary close.
    if let Some(HttpPeer::H1(mut upstream)) = exchange.upstream.take()
        && cause != Failure::Fault
    {
        upstream.transport.reset_on_close();
    }
    let drain_timeout = exchange.latency_left();
    exchange.faults = None;
    match (&mut exchange.client.peer, how) {
        (_, Disconnect::ResetConnection) => return NextStep::Reset,
        _ if cause == Failure::Abandoned && how != Disconnect::Close => return NextStep::Reset,
        (HttpPeer::H1(connection), Disconnect::Close) if connection.can_signal_truncation() => {}
        (HttpPeer::H1(connection), _) => {
            // A reset discards what the kernel has not sent, which may be an earlier response.
            connection.transport.socket().wait_until_sent(drain_timeout).await;
            return NextStep::Reset;
        }
        (HttpPeer::H2(stream), _) => match how.for_stream(exchange.info.is_grpc, cause) {
            StreamEnd::Reset(reason) => stream.reset(reason).await,
            StreamEnd::GrpcStatus(code, message) if exchange.has_response_started => {
                let _ = stream.write_end(Some(grpc::status_fields(code, message)));
            }
            StreamEnd::GrpcStatus(code, message) => {
                let options = exchange.info.response_options(false);
                exchange.client.write_local_response(LocalResponse::grpc(code, message), options);
            }
        },
    }
    NextStep::Close
}

#[inline]
fn keep_upstream(exchange: &mut Exchange<'_>, delivered: Delivered, now: Moment) {
    match exchange.upstream.take().filter(|_| delivered.upstream_persists) {
        Some(HttpPeer::H1(connection)) if exchange.client.pins_upstream => {
            let replica = exchange.replica.replica.state.clone();
            exchange.client.pinned_upstream =
                Some(Box::new(PinnedUpstream { connection, replica }));
        }
        Some(peer) => exchange.replica.upstream().keep(peer, now),
        None => {}
    }
}
