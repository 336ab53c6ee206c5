//! The steps of one exchange, from the request's head to its record, in any pairing of HTTP/1 and HTTP/2.

use std::rc::Rc;

use brownout_policy::GrpcCode;

use super::client::HttpClient;
use super::dispatch::Dispatch;
use super::exchange::Exchange;
use super::outcome::{Abort, Delivered, NextStep};
use super::{capture, ending, faults, forward, stale};
use crate::codec::http::message::Request;
use crate::relay::proxy::Proxy;

/// Relays one request and its response, and says what becomes of the client's connection.
#[inline]
pub(super) async fn relay_exchange(
    proxy: &Rc<Proxy>,
    client: &mut HttpClient,
    request: Request,
    dispatch: Option<Dispatch>,
) -> NextStep {
    // This opens the exchange's record, and chooses its replica and its faults unless `dispatch` has them.
    let mut exchange = Exchange::begin(proxy, client, request, dispatch);
    capture::capture_request(&mut exchange);
    // Both endings close the record. The rare paths are boxed, which keeps every task small.
    match run_steps(&mut exchange).await {
        Ok(delivered) if ending::is_simple(&exchange, delivered) => {
            ending::end_simply(exchange, delivered)
        }
        result => Box::pin(ending::end(exchange, result)).await,
    }
}

async fn run_steps(exchange: &mut Exchange<'_>) -> Result<Delivered, Abort> {
    let is_faulted = exchange.faults.is_some();
    if is_faulted {
        stale::identify_read(exchange);
    }
    forward::adapt_request(exchange)?;
    if is_faulted {
        Box::pin(faults::before_request(exchange)).await?;
    }

    let mut response = forward::send_request(exchange).await?;
    capture::capture_response(exchange, &response);
    // Most gRPC calls have their result in the trailers, and count as OK until then.
    let grpc_code = exchange.info.is_grpc.then(|| response.grpc_code());
    let code_so_far = grpc_code.map(|code| code.unwrap_or(GrpcCode::OK));
    exchange.record.note_http_response(response.status(), code_so_far);
    if is_faulted {
        response = Box::pin(faults::before_response(exchange, response)).await?;
    }

    let delivered = forward::send_response(exchange, response).await?;
    if grpc_code == Some(None) {
        let code = exchange.download.grpc_code.unwrap_or(GrpcCode::UNKNOWN);
        exchange.record.note_http_response(200, Some(code));
    }
    if is_faulted {
        faults::after_response(exchange, delivered);
    }
    Ok(delivered)
}
