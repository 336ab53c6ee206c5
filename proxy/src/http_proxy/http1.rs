//! An HTTP/1 caller's connection. Its requests are carried one at a time, in order.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use brownout_policy::Moment;

use super::caller::Caller;
use super::ending::Next;
use super::exchange;
use crate::h1::{HeadError, RequestHead, Wire};
use crate::io::{now, yield_now};
use crate::message::{Leg, Manner, OwnAnswer, ReadError, Request};
use crate::shard::{Phase, Proxy};
use crate::tcp;
use crate::transport::Transport;

/// Pipelined requests that we answer ourselves never wait, so other tasks need a turn.
const EXCHANGES_PER_TURN: u32 = 64;
const TLS_HANDSHAKE: [u8; 2] = [0x16, 3];

/// Why there is no next request.
enum NoRequest {
    Refused(HeadError),
    TooSlow,
    Closed,
    Interrupted,
}

/// Hands the connection back if it opens with HTTP/2's preface.
pub(super) async fn serve(proxy: &Rc<Proxy>, transport: Box<Transport>) -> Option<Box<Transport>> {
    let wire = Box::new(Wire::new(*transport, proxy.policy().limits.max_head_bytes));
    let mut caller = Caller::new(Leg::H1(wire), None);
    let (mut idle_since, mut back_to_back, mut is_first) = (now(), 0, true);
    let last = loop {
        let next = match next_request(proxy, &mut caller, idle_since).await {
            Ok(head) => {
                exchange::run(&proxy.for_next_request(), &mut caller, Request::H1(head)).await
            }
            Err(NoRequest::Refused(HeadError::Version))
                if is_first && caller.leg.wire()?.transport.input().starts_with(b"PRI ") =>
            {
                let Leg::H1(wire) = caller.leg else { return None };
                return Some(Box::new(wire.transport));
            }
            Err(NoRequest::Refused(error)) => {
                if caller.leg.wire()?.transport.input().starts_with(&TLS_HANDSHAKE) {
                    proxy.note_trouble(
                        &"a caller speaks TLS, and the proxy has no `tls` in the policy",
                    );
                }
                refuse(&mut caller, OwnAnswer::refusing(error))
            }
            Err(NoRequest::TooSlow) => refuse(
                &mut caller,
                OwnAnswer::explaining(
                    408,
                    "the request's head took longer than head_timeout",
                    false,
                ),
            ),
            Err(NoRequest::Closed) => return None,
            Err(NoRequest::Interrupted) => Next::Reset,
        };
        let Next::Request { since } = next else { break next };
        (idle_since, is_first) = (since, false);
        back_to_back =
            if caller.leg.wire()?.transport.input().is_empty() { 0 } else { back_to_back + 1 };
        if back_to_back % EXCHANGES_PER_TURN == EXCHANGES_PER_TURN - 1 {
            yield_now().await;
        }
    };
    let transport = &mut caller.leg.wire()?.transport;
    match last {
        Next::Reset => transport.reset_on_close(),
        Next::Tunnel(mut upstream) => {
            Box::pin(tcp::tunnel(proxy, transport, &mut upstream.transport)).await
        }
        Next::Close | Next::Request { .. } => {
            Box::pin(tcp::linger(proxy, transport, proxy.policy().limits.head_timeout)).await
        }
    }
    None
}

fn refuse(caller: &mut Caller, answer: OwnAnswer) -> Next {
    caller.write_own(answer, Manner::default());
    Next::Close
}

fn next_request<'a>(
    proxy: &'a Proxy,
    caller: &'a mut Caller,
    idle_since: Moment,
) -> impl Future<Output = Result<RequestHead, NoRequest>> + 'a {
    let (limits, mut head_deadline) = (&proxy.policy().limits, None);
    poll_fn(move |cx| {
        let (Some(wire), None) = (caller.leg.wire(), proxy.interruption()) else {
            return Poll::Ready(Err(NoRequest::Interrupted));
        };
        if let Poll::Ready(read) = wire.poll_request(cx) {
            return Poll::Ready(read.map_err(|error| match error {
                ReadError::Head(error) => NoRequest::Refused(error),
                _ => NoRequest::Closed,
            }));
        }
        if !wire.transport.input().is_empty() {
            let deadline = *head_deadline.get_or_insert_with(|| now() + limits.head_timeout);
            return caller.timer.poll_until(cx, deadline).map(|()| Err(NoRequest::TooSlow));
        }
        let deadline = if proxy.phase() == Phase::Serving {
            idle_since + limits.idle_timeout
        } else {
            Moment::ZERO
        };
        caller.timer.poll_until(cx, deadline).map(|()| Err(NoRequest::Closed))
    })
}
