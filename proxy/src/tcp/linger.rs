//! Closing without a reset, which can wipe out what the peer has yet to read.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;

use crate::io::{Timer, now};
use crate::shard::{Phase, Proxy};
use crate::transport::Transport;

/// While the proxy drains, a peer that does not close in turn is not worth the whole grace.
const PATIENCE_WHILE_DRAINING: Duration = Duration::from_millis(200);

/// Sends what is queued and FIN, then reads and discards until the peer closes too.
pub(crate) struct Lingering {
    timer: Timer,
    deadline: Moment,
    is_shut: bool,
}

pub(crate) async fn linger(proxy: &Proxy, transport: &mut Transport, patience: Duration) {
    let mut lingering = Lingering::new(patience);
    poll_fn(|cx| lingering.poll(cx, proxy, transport)).await;
}

impl Lingering {
    pub fn new(patience: Duration) -> Self {
        Self { timer: Timer::default(), deadline: now() + patience, is_shut: false }
    }

    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        proxy: &Proxy,
        transport: &mut Transport,
    ) -> Poll<()> {
        self.is_shut = self.is_shut || transport.poll_shutdown(cx).is_ready();
        while let Poll::Ready(filled) = transport.poll_fill(cx) {
            transport.consume(transport.input().len());
            match filled {
                Ok(0) if !self.is_shut => break,
                Ok(0) | Err(_) => return Poll::Ready(()),
                Ok(_) => {}
            }
        }
        if proxy.interruption().is_some() {
            return Poll::Ready(());
        }
        if self.is_shut && proxy.phase() == Phase::Draining {
            self.deadline = self.deadline.min(now() + PATIENCE_WHILE_DRAINING);
        }
        self.timer.poll_until(cx, self.deadline)
    }
}
