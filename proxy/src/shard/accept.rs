//! Accepting callers, and giving each connection a task.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::measure::Failure;

use super::{Phase, Proxy};
use crate::io::{self, Listener, Socket, now};
use crate::{http_proxy, tcp};

/// Callers wait in the kernel's backlog meanwhile.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const ACCEPTS_PER_TURN: u64 = 32;

pub(super) async fn accept(proxy: Rc<Proxy>, mut listener: Listener) {
    let _watcher = proxy.watch().await;
    for attempt in 1.. {
        let next = poll_fn(|cx| match proxy.phase() {
            Phase::Serving => listener.poll_accept(cx).map(Some),
            Phase::Draining | Phase::Closed => Poll::Ready(None),
        });
        match next.await {
            Some(Ok((caller, from))) if proxy.policy().allows(from.ip()) => admit(&proxy, caller),
            Some(Ok((stranger, _))) => stranger.reset(),
            Some(Err(_)) => io::sleep_until(now() + PAUSE_AFTER_ERROR).await,
            None => return,
        }
        if attempt % ACCEPTS_PER_TURN == 0 {
            io::yield_now().await;
        }
    }
}

fn admit(proxy: &Rc<Proxy>, caller: Socket) {
    let is_over = proxy.shared.connections.fetch_add(1, Ordering::Relaxed)
        >= proxy.policy().limits.max_connections;
    let place = Place(proxy.clone());
    if is_over {
        let meter = &mut proxy.meters.borrow_mut().proxy;
        meter.open_connection();
        meter.close_connection(now(), Some(Failure::Brownout));
        caller.reset();
    } else if proxy.policy().protocol.has_requests() {
        io::spawn(async move { http_proxy::serve(place.proxy(), caller).await });
    } else {
        io::spawn(async move { tcp::serve(place.proxy(), caller).await });
    }
}

/// One of the proxy's `max_connections`.
struct Place(Rc<Proxy>);

impl Place {
    fn proxy(&self) -> &Proxy {
        &self.0
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.shared.connections.fetch_sub(1, Ordering::Relaxed);
    }
}
