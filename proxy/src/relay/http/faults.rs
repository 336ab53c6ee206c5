//! Carries out the engine's actions at the three points of an HTTP exchange where faults act.

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::fault::Direction;
use brownout_policy::measure::Failure;
use brownout_policy::{GrpcCode, Moment};

use super::client::Upload;
use super::exchange::Exchange;
use super::outcome::{Abort, Delivered};
use super::stale;
use crate::codec::http::error::ReadError;
use crate::codec::http::grpc;
use crate::codec::http::local_response::LocalResponse;
use crate::codec::http::message::{Request, Response};
use crate::engine::action::{InjectedResponse, MessageAction};
use crate::io::{now, spawn, until};
use crate::transport::body_pump::BodyPump;
use crate::upstream::client::fetch;

/// A request with a larger body is not duplicated, and counts as skipped.
const MAX_DUPLICATE_BYTES: usize = 1 << 20;
/// For each proxy and shard. Further duplicates are skipped.
const MAX_OPEN_DUPLICATES: usize = 256;
const DUPLICATE_TIMEOUT: Duration = Duration::from_secs(30);

/// Delays the request, and then lets it go on or ends the exchange in the upstream's place.
pub(super) async fn before_request(exchange: &mut Exchange<'_>) -> Result<(), Abort> {
    delay_request(exchange).await?;
    let abort = match exchange.action(Direction::Request) {
        MessageAction::Forward => stale::earlier_response(exchange),
        MessageAction::Respond(injected) => Some(inject(injected, None, exchange.info.is_grpc)),
        MessageAction::Cut => Some(Abort::CUT_BY_FAULT),
    };
    if let Some(abort) = abort {
        // What the client gets from us is delayed like any response.
        delay(exchange, Direction::Response, Moment::NEVER).await?;
        // If the fault ended during that delay, the request goes on after all.
        if record_hit(exchange) {
            return Err(abort);
        }
    }
    let Some(faults) = &mut exchange.faults else { return Ok(()) };
    let client = &mut *exchange.client;
    if faults.repeats_request() {
        client.pump.keep_copy(MAX_DUPLICATE_BYTES);
    }
    let has_body = exchange.request.has_body();
    client.pump.set_faults(faults.take_body_faults(
        Direction::Request,
        has_body,
        &mut client.rates,
    ));
    Ok(())
}

/// Delays the response, and then lets it go on or keeps it from the client.
pub(super) async fn before_response(
    exchange: &mut Exchange<'_>,
    mut response: Response,
) -> Result<Response, Abort> {
    const CORRUPT_BODY: MessageAction<'_> = MessageAction::Respond(InjectedResponse::CorruptBody);
    delay(exchange, Direction::Response, Moment::NEVER).await?;
    let mut has_body = response.has_body();
    if has_body && exchange.action(Direction::Response) == CORRUPT_BODY {
        has_body = body_has_data(exchange).await?;
    }
    match exchange.action(Direction::Response) {
        MessageAction::Forward => {}
        MessageAction::Respond(InjectedResponse::CorruptBody) if !has_body => {}
        MessageAction::Respond(injected) => {
            let is_stream = response.is_stream();
            let (head, _) = response
                .into_fields()
                .map_err(|error| exchange.bad_gateway(&ReadError::from(error), Failure::Cut))?;
            let abort = inject(injected, Some(head), exchange.info.is_grpc);
            discard_response(exchange, is_stream).await?;
            return Err(abort);
        }
        MessageAction::Cut => {
            discard_response(exchange, false).await?;
            return Err(Abort::CUT_BY_FAULT);
        }
    }
    stale::begin_copy(exchange, &response);
    if let Some(faults) = &mut exchange.faults {
        let rates = &mut exchange.client.rates;
        exchange.download.set_faults(faults.take_body_faults(Direction::Response, has_body, rates));
    }
    if let Some(names) = fault_header_value(exchange) {
        response.add_field(FAULT_HEADER, &names);
    }
    Ok(response)
}

/// Sends the request again if a fault asks for that. Nothing waits for the duplicate, or counts it.
pub(super) fn after_response(exchange: &mut Exchange<'_>, delivered: Delivered) {
    stale::store_copy(exchange);
    let Some(claim) = exchange.faults.as_mut().and_then(|faults| faults.take_repeat()) else {
        return;
    };
    let proxy = exchange.proxy.clone();
    let has_room = Rc::strong_count(&proxy.open_duplicates) <= MAX_OPEN_DUPLICATES;
    let copy = exchange.client.pump.take_copy().filter(|_| has_room && !delivered.opens_tunnel);
    let Some((data, trailers)) = copy else { return claim.fault.count_skip() };
    if !claim.record_hit() {
        return;
    }
    let (request, open_duplicate) = (exchange.request.clone(), proxy.open_duplicates.clone());
    let upstream = exchange.replica.upstream().clone();
    spawn(async move {
        let (_registration, _open_duplicate) =
            (proxy.lifecycle.register_task().await, open_duplicate);
        let body = || BodyPump::from_bytes(data.clone(), trailers.clone());
        let send = async { fetch(&upstream, &request, body).await?.finish().await };
        let _ = proxy.lifecycle.unless_interrupted(until(now() + DUPLICATE_TIMEOUT, send)).await;
    });
}

pub(super) const FAULT_HEADER: &str = "brownout-fault";

/// The kinds that acted on the exchange. `None` if none did, or the policy does not ask for them.
pub(super) fn fault_header_value(exchange: &Exchange<'_>) -> Option<String> {
    let faults = exchange.faults.as_ref().filter(|_| exchange.proxy.policy().fault_header)?;
    let names = faults.applied_names();
    (!names.is_empty()).then(|| names.join(", "))
}

fn inject(
    injected: InjectedResponse<'_>,
    upstream_head: Option<http::response::Parts>,
    is_grpc: bool,
) -> Abort {
    let response = match injected {
        InjectedResponse::Error(error) => LocalResponse::for_injected_error(error, is_grpc),
        InjectedResponse::CorruptBody => {
            let head = upstream_head.unwrap_or_else(|| http::Response::new(()).into_parts().0);
            LocalResponse::with_corrupt_body(head, is_grpc)
        }
    };
    Abort::respond(response, Failure::Fault)
}

fn record_hit(exchange: &mut Exchange<'_>) -> bool {
    exchange.faults.as_mut().is_some_and(|faults| faults.record_breaking_hit())
}

/// The time that a gRPC call is delayed comes off its deadline, and may use it up.
async fn delay_request(exchange: &mut Exchange<'_>) -> Result<(), Abort> {
    let grpc_timeout = match &exchange.request {
        Request::H2 { head, .. } if exchange.info.is_grpc => grpc::timeout(&head.headers),
        _ => None,
    };
    let deadline = grpc_timeout.map_or(Moment::NEVER, |timeout| exchange.began + timeout);
    let was_delayed = delay(exchange, Direction::Request, deadline).await?;
    if !was_delayed || grpc_timeout.is_none() {
        return Ok(());
    }
    let time_left = deadline.since(now());
    if time_left.is_zero() {
        let message = "brownout: the deadline passed during an injected delay";
        let response = LocalResponse::grpc(GrpcCode::DEADLINE_EXCEEDED, message);
        return Err(Abort::respond(response, Failure::Fault));
    }
    if let Request::H2 { head, .. } = &mut exchange.request {
        grpc::set_timeout(&mut head.headers, time_left);
    }
    Ok(())
}

/// Waits out the delay for this direction, but not past `latest`. Returns whether there was one.
async fn delay(
    exchange: &mut Exchange<'_>,
    direction: Direction,
    latest: Moment,
) -> Result<bool, Abort> {
    let Some(faults) = &mut exchange.faults else { return Ok(false) };
    // `delay` holds each fault's claim until the wait is over, so a fault with a `count` does not
    // end during its last hit.
    let delay = faults.take_delay(direction);
    let began = now();
    let start = exchange.client.pipeline.delay_start(began);
    let release_time = || delay.hold_from(start).min(latest);
    let nominal = release_time().since(start);
    if nominal.is_zero() {
        return Ok(false);
    }
    exchange.record.pause_upstream_clock(began);
    let waited = exchange
        .wait_for(|exchange, cx| exchange.client.timer.poll_until(cx, release_time()).map(Ok))
        .await;
    let ended = now();
    exchange.record.resume_upstream_clock(ended);
    exchange.client.pipeline.note_delay(nominal, ended.since(began));
    waited.map(|()| true)
}

/// Whether the response's body has any data to corrupt. A body that is slow to show is taken to have some.
async fn body_has_data(exchange: &mut Exchange<'_>) -> Result<bool, Abort> {
    let has_data = wait_within_budget(exchange, |exchange, cx| match &mut exchange.upstream {
        Some(upstream) => exchange.download.poll_has_data(cx, upstream),
        None => Poll::Ready(false),
    });
    Ok(has_data.await?.unwrap_or(true))
}

/// Reads the response to its end, so that the upstream finishes its work undisturbed. A stream may
/// never end, so with `only_first_byte` its start is enough.
async fn discard_response(exchange: &mut Exchange<'_>, only_first_byte: bool) -> Result<(), Abort> {
    record_hit(exchange);
    wait_within_budget(exchange, |exchange, cx| {
        let skipped = match &mut exchange.upstream {
            Some(upstream) => exchange.download.poll_skip(cx, upstream),
            None => Poll::Ready(Ok(())),
        };
        if matches!(skipped, Poll::Ready(Err(_))) && !exchange.client.has_forwarded_fin() {
            exchange.record.note_upstream_cut(now());
        }
        let is_request_sent =
            exchange.client.upload != Upload::Sending || exchange.info.awaits_continue;
        let has_seen_enough = only_first_byte && exchange.download.passed > 0;
        let is_done = has_seen_enough || (skipped.is_ready() && is_request_sent);
        if is_done { Poll::Ready(()) } else { Poll::Pending }
    })
    .await?;
    if let Some(code) = exchange.download.grpc_code.filter(|_| exchange.info.is_grpc) {
        exchange.record.note_http_response(200, Some(code));
    }
    Ok(())
}

/// Waits for `step` on behalf of the breaking fault. `None` if that fault ends first, or the
/// exchange's latency budget runs out.
async fn wait_within_budget<'a, T>(
    exchange: &mut Exchange<'a>,
    mut step: impl FnMut(&mut Exchange<'a>, &mut Context<'_>) -> Poll<T>,
) -> Result<Option<T>, Abort> {
    let deadline = now() + exchange.latency_left();
    let waited = exchange
        .wait_for(|exchange, cx| {
            if let Poll::Ready(output) = step(exchange, cx) {
                return Poll::Ready(Ok(Some(output)));
            }
            if exchange.faults.as_ref().is_some_and(|faults| faults.breaking_fault().is_some()) {
                ready!(exchange.client.timer.poll_until(cx, deadline));
            }
            Poll::Ready(Ok(None))
        })
        .await;
    if let Some(faults) = &exchange.faults {
        faults.budget.set(deadline.since(now()));
    }
    waited
}
