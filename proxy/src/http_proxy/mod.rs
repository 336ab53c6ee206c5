//! Proxying HTTP/1.1. A connection's requests are carried one at a time, in order.

mod caller;
mod exchange;
mod pipeline;
mod record;

use std::future::poll_fn;
use std::task::Poll;

use brownout_policy::Moment;
use caller::Caller;
use exchange::Next;

use crate::h1::{OwnAnswer, ReadError, RequestHead};
use crate::io::{Socket, now, yield_now};
use crate::shard::{Phase, Proxy};
use crate::tcp;

/// Pipelined requests that we answer ourselves never wait, so other tasks need a turn.
const EXCHANGES_PER_TURN: u32 = 64;

/// One connection, from accept to close.
pub(crate) async fn serve(proxy: &Proxy, socket: Socket) {
    let _watcher = proxy.watch().await;
    let mut caller = Caller::new(socket, proxy.policy().limits.max_head_bytes);
    let (mut idle_since, mut back_to_back) = (now(), 0);
    loop {
        let next = match next_request(proxy, &mut caller, idle_since).await {
            Ok(request) => exchange::run(proxy, &mut caller, request).await,
            Err(Some(refusal)) => {
                caller.wire.socket.write(&refusal.to_http_1(true, false));
                Next::Close
            }
            Err(None) => return,
        };
        match next {
            Next::Request { since } => idle_since = since,
            Next::Close => return Box::pin(close(proxy, &mut caller)).await,
            Next::Reset => return caller.wire.socket.reset(),
            Next::Tunnel(mut upstream) => {
                return Box::pin(tcp::tunnel(proxy, &mut caller.wire.socket, &mut upstream.socket))
                    .await;
            }
        }
        back_to_back = if caller.wire.socket.input().is_empty() { 0 } else { back_to_back + 1 };
        if back_to_back % EXCHANGES_PER_TURN == EXCHANGES_PER_TURN - 1 {
            yield_now().await;
        }
    }
}

/// The next head, or the refusal to send before closing, if there is anyone to send it to.
fn next_request<'a>(
    proxy: &'a Proxy,
    caller: &'a mut Caller,
    idle_since: Moment,
) -> impl Future<Output = Result<RequestHead, Option<OwnAnswer>>> + 'a {
    let (limits, mut head_deadline) = (&proxy.policy().limits, None);
    poll_fn(move |cx| {
        if let Poll::Ready(read) = caller.wire.poll_request(cx) {
            return Poll::Ready(read.map_err(|error| match error {
                ReadError::Head(error) => Some(OwnAnswer::refusing(error)),
                ReadError::Closed | ReadError::Reset | ReadError::Body(_) => None,
            }));
        }
        let is_idle = caller.wire.socket.input().is_empty();
        match proxy.phase() {
            Phase::Closed => Poll::Ready(Err(None)),
            Phase::Draining if is_idle => Poll::Ready(Err(None)),
            _ if is_idle => {
                caller.timer.poll_until(cx, idle_since + limits.idle_timeout).map(|()| Err(None))
            }
            _ => {
                let deadline = *head_deadline.get_or_insert_with(|| now() + limits.head_timeout);
                let too_slow = || {
                    OwnAnswer::explaining(408, "the request's head took longer than head_timeout")
                };
                caller.timer.poll_until(cx, deadline).map(|()| Err(Some(too_slow())))
            }
        }
    })
}

async fn close(proxy: &Proxy, caller: &mut Caller) {
    tcp::linger(proxy, &mut caller.wire.socket, proxy.policy().limits.head_timeout).await;
}
