//! The ways of closing connections.
//!
//! Closing a socket that has unread input sends a reset, which can wipe out what the peer has not
//! read yet. So a clean close lingers until the peer closes too.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;

use super::lifecycle::{Lifecycle, Phase};
use super::proxy::Proxy;
use crate::engine::action::Cut;
use crate::io::{Timer, now};
use crate::transport::connection::Transport;

/// After a cut, a peer that gets a clean close has this long to finish what it is sending.
const LINGER_AFTER_CUT: Duration = Duration::from_secs(5);
/// While the proxy drains, a peer that does not close in turn is not worth the whole grace period.
const LINGER_WHILE_DRAINING: Duration = Duration::from_millis(200);

/// Sends what is queued and FIN, then reads and discards until the peer closes too.
pub(super) struct LingeringClose {
    timer: Timer,
    deadline: Moment,
    has_sent_fin: bool,
}

pub(crate) async fn close_lingering(proxy: &Proxy, transport: &mut Transport, timeout: Duration) {
    let mut close = LingeringClose::new(timeout);
    poll_fn(|cx| close.poll(cx, &proxy.lifecycle, transport)).await;
}

/// Ends both connections as a fault asks.
pub(super) async fn cut_connections(
    proxy: &Proxy,
    cut: Cut,
    mut client: Box<Transport>,
    upstream: &mut Transport,
) {
    match cut {
        Cut::ResetBoth => reset_both(&mut client, upstream),
        Cut::ResetClient => {
            // A reset discards what the kernel has not sent, which no fault was drawn to lose.
            client.socket().wait_until_sent(proxy.faults.max_latency()).await;
            client.reset_on_close();
            drop(client);
            close_lingering(proxy, upstream, LINGER_AFTER_CUT).await;
        }
        Cut::CloseBoth => close_both(proxy, &mut client, upstream).await,
    }
}

pub(super) fn reset_both(client: &mut Transport, upstream: &mut Transport) {
    client.reset_on_close();
    upstream.reset_on_close();
}

async fn close_both(proxy: &Proxy, client: &mut Transport, upstream: &mut Transport) {
    let mut open = [client, upstream]
        .map(|transport| Some((LingeringClose::new(LINGER_AFTER_CUT), transport)));
    poll_fn(|cx| {
        for side in &mut open {
            side.take_if(|(close, transport)| {
                close.poll(cx, &proxy.lifecycle, transport).is_ready()
            });
        }
        if open.iter().all(Option::is_none) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

impl LingeringClose {
    pub fn new(timeout: Duration) -> Self {
        Self { timer: Timer::default(), deadline: now() + timeout, has_sent_fin: false }
    }

    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        lifecycle: &Lifecycle,
        transport: &mut Transport,
    ) -> Poll<()> {
        self.has_sent_fin = self.has_sent_fin || transport.poll_shutdown(cx).is_ready();
        while let Poll::Ready(filled) = transport.poll_fill(cx) {
            transport.consume(transport.input().len());
            match filled {
                Ok(0) if !self.has_sent_fin => break,
                Ok(0) | Err(_) => return Poll::Ready(()),
                Ok(_) => {}
            }
        }
        if lifecycle.interruption().is_some() {
            return Poll::Ready(());
        }
        if self.has_sent_fin && lifecycle.phase() == Phase::Draining {
            self.deadline = self.deadline.min(now() + LINGER_WHILE_DRAINING);
        }
        self.timer.poll_until(cx, self.deadline)
    }
}
