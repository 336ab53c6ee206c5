//! The task of the client's connection.

use std::cell::RefCell;
use std::future::poll_fn;

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use brownout_policy::Moment;
use h2::Reason;

use super::relay::FrameRelay;
use super::upstream::new_pools;
use crate::codec::http::error::ReadError;
use crate::codec::http2::connection::Event;
use crate::io::{Timer, now};
use crate::relay::close::close_lingering;
use crate::relay::http::goaway::{GoAway, GoAwayWatch};
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;

use crate::transport::http2::relayed::driver::{ConnectionEnd, FrameDriver};
use crate::upstream::caller::Caller;

struct ClientTask<'a> {
    proxy: &'a Rc<Proxy>,
    driver: FrameDriver,
    relay: Rc<RefCell<FrameRelay>>,
    goaway: GoAwayWatch,
    settings_deadline: Moment,
    timer: Timer,
}

/// Serves the connection until it closes.
pub(in crate::relay::http) async fn relay_frames(proxy: &Rc<Proxy>, transport: Box<Transport>) {
    let limits = &proxy.policy().limits;
    let caller = Caller::of(&transport);
    let (driver, goaway) =
        (FrameDriver::to_client(*transport, limits.max_head_bytes), GoAwayWatch::default());
    let relay =
        FrameRelay::new(proxy.clone(), driver.connection.clone(), caller, goaway.cancels.clone());
    let mut task = ClientTask {
        proxy,
        driver,
        relay: Rc::new(RefCell::new(relay)),
        goaway,
        settings_deadline: now() + limits.head_timeout,
        timer: Timer::default(),
    };
    task.follow(proxy.clone());
    let ended = proxy.lifecycle.unless_interrupted(poll_fn(|cx| task.poll(cx))).await;
    let is_interrupted = ended.is_err();
    let mut transport = task.end(ended.unwrap_or(ConnectionEnd::Lost(ReadError::Reset)));
    if is_interrupted {
        return transport.reset_on_close();
    }
    close_lingering(proxy, &mut transport, limits.head_timeout).await;
}

impl ClientTask<'_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ConnectionEnd> {
        let newest = self.proxy.for_next_request();
        if !Rc::ptr_eq(&newest, &self.relay.borrow().proxy) {
            self.follow(newest);
        }
        let relay = &mut *self.relay.borrow_mut();
        relay.begin_turn();
        loop {
            let turned = self.driver.turn(cx, &mut |event| {
                if let Event::Request { .. } = event {
                    self.goaway.note_stream();
                }
                relay.handle_client_event(event);
            });
            relay.end_turn();
            if let Err(cause) = turned {
                return Poll::Ready(cause);
            }
            // Streams that stop waiting leave frames for the client, which need another turn.
            if relay.serve_waiting(cx) {
                continue;
            }
            let has_streams = self.driver.connection.state().open_streams() > 0;
            match self.goaway.poll(cx, self.proxy, has_streams) {
                Poll::Ready(GoAway::Graceful) => self.driver.connection.write().announce_shutdown(),
                Poll::Ready(GoAway::Final(reason)) => {
                    return Poll::Ready(ConnectionEnd::GoAway(reason));
                }
                Poll::Pending => break,
            }
        }
        self.driver.sleep(cx);
        if self.driver.connection.state().has_peer_settings() {
            return Poll::Pending;
        }
        ready!(self.timer.poll_until(cx, self.settings_deadline));
        Poll::Ready(ConnectionEnd::GoAway(Reason::SETTINGS_TIMEOUT))
    }

    /// New streams follow this version of the proxy. The connections to an earlier version's upstream
    /// close once their streams have ended.
    fn follow(&mut self, proxy: Rc<Proxy>) {
        let pools = new_pools(proxy.clone(), Rc::downgrade(&self.relay));
        let mut relay = self.relay.borrow_mut();
        (relay.proxy, relay.pools) = (proxy, Some(pools.clone()));
        relay.route_waiting_again(&pools);
    }

    fn end(self, cause: ConnectionEnd) -> Transport {
        let mut relay = self.relay.borrow_mut();
        relay.begin_turn();
        let transport = self.driver.end(cause, &mut |event| relay.handle_client_event(event));
        relay.pools = None;
        relay.waiting.clear();
        transport
    }
}
