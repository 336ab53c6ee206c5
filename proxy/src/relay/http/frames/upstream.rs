//! The task of one connection to the upstream, from dialling to its end.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::Moment;
use h2::Reason;

use super::relay::FrameRelay;
use crate::codec::http::error::ReadError;
use crate::io::{Timer, spawn};
use crate::relay::close::close_lingering;
use crate::relay::http::client_pools::ClientPools;
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;
use crate::transport::http2::client::{ClientConnection, StreamSender};
use crate::transport::http2::relayed::connection::RelaySender;
use crate::transport::http2::relayed::driver::{ConnectionEnd, FrameDriver};
use crate::upstream::dial::DialError;
use crate::upstream::http1_pool::IDLE_TIMEOUT;
use crate::upstream::http2_pool::Http2Pool;

/// How long an upstream gets to take our last frames, and then to close in turn.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

struct UpstreamTask {
    driver: FrameDriver,
    relay: Rc<RefCell<FrameRelay>>,
    /// It is gone once the pool has let go of the connection, and no stream has a lease.
    pooled: Weak<ClientConnection<RelaySender>>,
    /// `None` while a stream is open.
    idle_since: Option<Moment>,
    close_deadline: Option<Moment>,
    timer: Timer,
}

/// Pools whose connections serve only this relay's client.
pub(super) fn new_pools(proxy: Rc<Proxy>, relay: Weak<RefCell<FrameRelay>>) -> Rc<ClientPools> {
    ClientPools::new(move |upstream| {
        let (proxy, relay) = (proxy.clone(), relay.clone());
        upstream
            .new_http2_pool(move |pool| spawn(run_connection(proxy.clone(), pool, relay.clone())))
    })
}

async fn run_connection(
    proxy: Rc<Proxy>,
    pool: Rc<Http2Pool<RelaySender>>,
    relay: Weak<RefCell<FrameRelay>>,
) {
    let max_head_bytes = proxy.policy().limits.max_head_bytes;
    let Some(driver) =
        pool.dial(async |transport| handshake(transport, max_head_bytes).await).await
    else {
        return;
    };
    let Some(relay) = relay.upgrade() else { return };
    let pooled = pool.add(RelaySender(driver.connection.clone()));
    drop(pool);
    let mut task = UpstreamTask {
        driver,
        relay,
        pooled,
        idle_since: None,
        close_deadline: None,
        timer: Timer::default(),
    };
    let cause = poll_fn(|cx| task.poll(cx)).await;
    close_lingering(&proxy, &mut task.end(cause), CLOSE_TIMEOUT).await;
}

/// No stream is opened until the upstream has said how many it allows.
async fn handshake(transport: Transport, max_head_bytes: usize) -> Result<FrameDriver, DialError> {
    let mut driver = FrameDriver::to_upstream(transport, max_head_bytes);
    poll_fn(|cx| match driver.turn(cx, &mut |_| {}) {
        Ok(()) if driver.connection.state().max_streams() > 0 => Poll::Ready(Ok(())),
        Ok(()) => Poll::Pending,
        Err(ConnectionEnd::Lost(error)) => Poll::Ready(Err(DialError::in_http2_handshake(error))),
        Err(ConnectionEnd::GoAway(_)) => {
            Poll::Ready(Err(DialError::in_http2_handshake(ReadError::Http2Violation)))
        }
    })
    .await?;
    Ok(driver)
}

impl UpstreamTask {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ConnectionEnd> {
        let relay = &mut *self.relay.borrow_mut();
        relay.begin_turn();
        // A stream may have opened since the last turn, and end in this one.
        if self.driver.connection.state().open_streams() > 0 {
            self.idle_since = None;
        }
        let turned = self.driver.turn(cx, &mut |event| relay.handle_upstream_event(event));
        relay.end_turn();
        if let Err(cause) = turned {
            return Poll::Ready(cause);
        }
        self.driver.sleep(cx);
        let (pooled, state) = (self.pooled.upgrade(), self.driver.connection.state());
        if let Some(pooled) = &pooled {
            pooled.set_max_streams(state.max_streams());
            if pooled.sender.has_room() {
                pooled.wake_waiters();
            }
        }
        let deadline = match (pooled, state.open_streams()) {
            (None, 0) => Moment::ZERO,
            // The end of a request is still queued.
            (None, _) => *self.close_deadline.get_or_insert(relay.now + CLOSE_TIMEOUT),
            (Some(pooled), 0) if !pooled.is_usable() => Moment::ZERO,
            // A captured client keeps the connection that it made.
            (Some(_), 0) if !relay.proxy.policy().is_captured => {
                *self.idle_since.get_or_insert(relay.now) + IDLE_TIMEOUT
            }
            (Some(_), _) => Moment::NEVER,
        };
        ready!(self.timer.poll_until(cx, deadline));
        Poll::Ready(ConnectionEnd::GoAway(Reason::NO_ERROR))
    }

    fn end(self, cause: ConnectionEnd) -> Transport {
        if let Some(pooled) = self.pooled.upgrade() {
            pooled.set_max_streams(0);
        }
        let mut relay = self.relay.borrow_mut();
        self.driver.end(cause, &mut |event| relay.handle_upstream_event(event))
    }
}
