//! Carrying a connection as bytes: a `tcp` proxy's, or an HTTP connection after an upgrade.

mod flow;
mod lots;
mod relay;

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::measure::Failure;
use lots::{Cut, Lots};
use relay::{Ending, Relay};

use crate::io::{Socket, Timer, now};
use crate::shard::{Phase, Proxy};

/// After a lost answer the upstream gets a clean close, and this long to finish what it is sending.
const UPSTREAM_LINGER: Duration = Duration::from_secs(5);

/// One connection, from accept to close.
pub(crate) async fn serve(proxy: &Proxy, mut caller: Socket) {
    let _watcher = proxy.watch().await;
    let mut lots = Lots::default();
    proxy.meters.borrow_mut().proxy.open_connection();
    if lots.redraw(proxy).is_some() {
        proxy.meters.borrow_mut().proxy.close_connection(now(), Some(Failure::Fault));
        return caller.reset();
    }
    proxy.meters.borrow_mut().upstream.open_connection();
    let mut upstream = match Box::pin(proxy.dial()).await {
        Ok(upstream) => upstream,
        Err(failure) => {
            record(proxy, Some(failure.kind()));
            return caller.reset();
        }
    };
    let mut relay = Relay::new(proxy, Some(&mut lots));
    let ending = poll_fn(|cx| relay.poll(cx, &mut caller, &mut upstream)).await;
    drop(relay);
    record(proxy, ending.failure());
    drop(lots);
    if ending == Ending::Cut(Cut::AnswerLost) {
        caller.reset();
        Box::pin(linger(proxy, &mut upstream, UPSTREAM_LINGER)).await;
    } else {
        ending.close(&caller, &upstream);
    }
}

/// Carries an upgraded connection to its end. Faults and tallies applied to its handshake only.
pub(crate) async fn tunnel(proxy: &Proxy, caller: &mut Socket, upstream: &mut Socket) {
    let mut relay = Relay::new(proxy, None);
    poll_fn(|cx| relay.poll(cx, caller, upstream)).await.close(caller, upstream);
}

/// Sends what is queued and FIN, then reads and discards until the peer closes too. Closing with
/// bytes unread would send a reset, which can wipe out what the peer has yet to read.
pub(crate) async fn linger(proxy: &Proxy, socket: &mut Socket, patience: Duration) {
    let (mut timer, deadline, mut shut) = (Timer::default(), now() + patience, false);
    poll_fn(|cx| {
        if !shut && socket.poll_flush(cx).is_ready() {
            shut = true;
            socket.shutdown();
        }
        while let Poll::Ready(filled) = socket.poll_fill(cx) {
            socket.consume(socket.input().len());
            match filled {
                Ok(0) if !shut => break,
                Ok(0) | Err(_) => return Poll::Ready(()),
                Ok(_) => {}
            }
        }
        if proxy.phase() == Phase::Closed {
            Poll::Ready(())
        } else {
            timer.poll_until(cx, deadline)
        }
    })
    .await;
}

fn record(proxy: &Proxy, failure: Option<Failure>) {
    let (meters, now) = (&mut *proxy.meters.borrow_mut(), now());
    meters.proxy.close_connection(now, failure);
    meters.upstream.close_connection(now, failure.filter(|failure| *failure != Failure::Fault));
}
