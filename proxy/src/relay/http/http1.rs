//! An HTTP/1 client's connection. Its requests are relayed one at a time, in order.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use brownout_policy::Moment;

use super::client::HttpClient;
use super::outcome::NextStep;
use super::steps::relay_exchange;
use crate::codec::http::error::{HeadError, ReadError};
use crate::codec::http::head::RequestHead;
use crate::codec::http::local_response::LocalResponse;
use crate::codec::http::message::Request;
use crate::codec::http::translate::ResponseOptions;
use crate::io::{now, yield_now};
use crate::memory::future_pool::pooled;
use crate::relay::bytes::tunnel;
use crate::relay::close::close_lingering;
use crate::relay::lifecycle::Phase;
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;
use crate::transport::http1::Http1Connection;
use crate::transport::peer::HttpPeer;
use crate::upstream::connections::RequestSlot;

/// Pipelined requests that we answer ourselves never wait, so other tasks have to be given a turn.
const EXCHANGES_PER_TURN: u32 = 64;
const TLS_HANDSHAKE_START: [u8; 2] = [0x16, 3];
const HTTP2_PREFACE_START: &[u8] = b"PRI ";

/// Why there is no next request.
enum NoRequest {
    BadHead(HeadError),
    HeadTimeout,
    Closed,
    Interrupted,
}

/// Serves the connection until it closes, or hands it back if it opens with HTTP/2's preface.
pub(super) async fn serve_http1(
    proxy: &Rc<Proxy>,
    transport: Box<Transport>,
) -> Option<Box<Transport>> {
    let mut client = new_client(transport, proxy.policy().limits.max_head_bytes);
    let (mut idle_since, mut pipelined_in_a_row, mut is_first) = (now(), 0, true);
    let last_step = loop {
        let head = match read_request(proxy, &mut client, idle_since).await {
            Ok(head) => head,
            Err(NoRequest::BadHead(HeadError::Version))
                if is_first && unread_input(&client).starts_with(HTTP2_PREFACE_START) =>
            {
                let HttpPeer::H1(connection) = client.peer else { return None };
                return Some(Box::new(connection.transport));
            }
            Err(NoRequest::Closed) => return None,
            Err(no_request) => break Err(no_request),
        };
        let next_step;
        (client, next_step) = pooled(relay_request(proxy.for_next_request(), client, head)).await;
        let NextStep::ReadRequest { idle_since: ended } = next_step else { break Ok(next_step) };
        (idle_since, is_first) = (ended, false);
        pipelined_in_a_row =
            if unread_input(&client).is_empty() { 0 } else { pipelined_in_a_row + 1 };
        if pipelined_in_a_row % EXCHANGES_PER_TURN == EXCHANGES_PER_TURN - 1 {
            yield_now().await;
        }
    };
    // This is boxed, since an idle connection's task would otherwise keep room for it.
    Box::pin(end_connection(proxy, client, last_step)).await;
    None
}

#[allow(clippy::boxed_local, reason = "the box is freed here, and not when the connection ends")]
fn new_client(transport: Box<Transport>, max_head_bytes: usize) -> Box<HttpClient> {
    let connection = Box::new(Http1Connection::new(*transport, max_head_bytes));
    Box::new(HttpClient::new(HttpPeer::H1(connection), None))
}

async fn end_connection(
    proxy: &Proxy,
    mut client: Box<HttpClient>,
    last_step: Result<NextStep, NoRequest>,
) {
    let last_step = match last_step {
        Ok(step) => step,
        Err(NoRequest::BadHead(_) | NoRequest::HeadTimeout) if proxy.policy().is_captured => {
            pass_as_bytes(proxy).await
        }
        Err(NoRequest::BadHead(error)) => refuse_bad_head(proxy, &mut client, error),
        Err(NoRequest::HeadTimeout) => {
            let explanation = "the request's head took longer than head_timeout";
            refuse(&mut client, LocalResponse::with_explanation(408, explanation, false))
        }
        Err(NoRequest::Closed | NoRequest::Interrupted) => NextStep::Reset,
    };
    let Some(Http1Connection { transport, .. }) = client.peer.http1() else { return };
    match last_step {
        NextStep::Reset => transport.reset_on_close(),
        NextStep::Tunnel(mut upstream) => tunnel(proxy, transport, &mut upstream.transport).await,
        NextStep::Close | NextStep::ReadRequest { .. } => {
            close_lingering(proxy, transport, proxy.policy().limits.head_timeout).await
        }
    }
}

/// It owns all that it uses, so that its memory can come from a pool.
#[inline]
async fn relay_request(
    proxy: Rc<Proxy>,
    mut client: Box<HttpClient>,
    head: RequestHead,
) -> (Box<HttpClient>, NextStep) {
    let next_step = relay_exchange(&proxy, &mut client, Request::H1(head), None).await;
    (client, next_step)
}

fn read_request<'a>(
    proxy: &'a Proxy,
    client: &'a mut HttpClient,
    idle_since: Moment,
) -> impl Future<Output = Result<RequestHead, NoRequest>> + 'a {
    let (limits, mut head_deadline) = (&proxy.policy().limits, None);
    poll_fn(move |cx| {
        let (Some(connection), None) = (client.peer.http1(), proxy.lifecycle.interruption()) else {
            return Poll::Ready(Err(NoRequest::Interrupted));
        };
        match connection.poll_request(cx) {
            Poll::Ready(Ok(head)) => return Poll::Ready(Ok(head)),
            Poll::Ready(Err(ReadError::Head(error))) => {
                return Poll::Ready(Err(NoRequest::BadHead(error)));
            }
            Poll::Ready(Err(_)) => return Poll::Ready(Err(NoRequest::Closed)),
            Poll::Pending => {}
        }
        if !connection.transport.input().is_empty() {
            let deadline = *head_deadline.get_or_insert_with(|| now() + limits.head_timeout);
            return client.timer.poll_until(cx, deadline).map(|()| Err(NoRequest::HeadTimeout));
        }
        let is_serving = proxy.lifecycle.phase() == Phase::Serving;
        let idle_deadline =
            if is_serving { idle_since + limits.idle_timeout } else { Moment::ZERO };
        client.timer.poll_until(cx, idle_deadline).map(|()| Err(NoRequest::Closed))
    })
}

#[inline]
fn unread_input(client: &HttpClient) -> &[u8] {
    match &client.peer {
        HttpPeer::H1(connection) => connection.transport.input(),
        HttpPeer::H2(_) => &[],
    }
}

/// A captured client does not know of a proxy, so its server must judge what we cannot read.
async fn pass_as_bytes(proxy: &Proxy) -> NextStep {
    let replica = proxy.router.for_connection(None);
    let slot = match poll_fn(|cx| Poll::Ready(replica.upstream().reuse(cx, true))).await {
        Some(slot) => Ok(slot),
        None => replica.upstream().connect().await,
    };
    match slot {
        Ok(RequestSlot::H1(upstream)) => NextStep::Tunnel(upstream),
        _ => NextStep::Reset,
    }
}

fn refuse_bad_head(proxy: &Proxy, client: &mut HttpClient, error: HeadError) -> NextStep {
    if unread_input(client).starts_with(&TLS_HANDSHAKE_START) {
        proxy
            .meters
            .report_problem(&"a caller speaks TLS, and the proxy has no `tls` in the policy");
    }
    refuse(client, LocalResponse::for_bad_request(error))
}

fn refuse(client: &mut HttpClient, response: LocalResponse) -> NextStep {
    client.write_local_response(response, ResponseOptions::default());
    NextStep::Close
}
