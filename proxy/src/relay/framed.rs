//! Relays a connection command by command, for any protocol that has a [`Codec`].

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use brownout_policy::Moment;
use brownout_policy::fault::Direction;
use brownout_policy::measure::Failure;
use brownout_policy::policy_file::Protocol;

use super::bytes::tunnel;
use super::close::{cut_connections, reset_both};
use super::handshake::{Negotiated, end_without_session};
use super::lifecycle::Phase;
use super::proxy::Proxy;
use super::{mysql_login, postgres_tls};
use crate::codec::cluster::NodeAddresses;
use crate::codec::framed::Codec;
use crate::engine::action::Cut;
use crate::engine::session::cursor::Output;
use crate::engine::session::{Session, SessionEnd};
use crate::io::{Timer, now, until, wake_later};
use crate::transport::connection::Transport;
use crate::transport::tls::negotiated::NegotiatedTls;
use crate::upstream::lease::ReplicaLease;

/// Does the I/O for one [`Session`].
struct FramedRelay<'a, C: Codec> {
    proxy: &'a Proxy,
    session: Session<'a, C>,
    timer: Timer,
}

const CLIENT_LEFT: SessionEnd = SessionEnd::Reset(Failure::Abandoned);

/// Serves one connection until it closes.
pub(crate) async fn serve_framed<C: Codec>(
    proxy: &Proxy,
    mut client: Box<Transport>,
    addresses: NodeAddresses,
) {
    let mut replica = proxy.replica_for(&client);
    let dialed = Box::pin(proxy.dial_upstream(&mut replica, &client)).await;
    let meters = proxy.meters_for(&replica);
    let mut upstream = match dialed {
        Ok(upstream) => upstream,
        Err(cause) => {
            meters.count_failed_dial(cause, now());
            return client.reset_on_close();
        }
    };
    let negotiated = match replica.route().negotiated_tls() {
        Some(tls) => Box::pin(negotiate(proxy, &replica, tls, &mut client, &mut upstream)).await,
        None => Some(Negotiated::default()),
    };
    let Some(negotiated) = negotiated else { return };
    let session =
        Session::new(&proxy.faults, &meters, replica.peers(client.client_ip()), addresses);
    let mut relay = FramedRelay::<C>::new(proxy, session, negotiated);
    let end = poll_fn(|cx| relay.poll(cx, &mut client, &mut upstream)).await;
    drop(relay);
    match end {
        SessionEnd::Tunnel => Box::pin(tunnel(proxy, &mut client, &mut upstream)).await,
        SessionEnd::Cut(cut) => Box::pin(flush_and_cut(proxy, cut, client, &mut upstream)).await,
        SessionEnd::Reset(_) => reset_both(&mut client, &mut upstream),
    }
}

/// Carries as much of the login as may start TLS. Returns `None` once a connection that gets no
/// session is over.
async fn negotiate(
    proxy: &Proxy,
    replica: &ReplicaLease,
    tls: &NegotiatedTls,
    client: &mut Transport,
    upstream: &mut Transport,
) -> Option<Negotiated> {
    let negotiation = async {
        match proxy.policy().protocol {
            Protocol::Mysql => mysql_login::log_in(proxy, tls, client, upstream).await,
            _ => postgres_tls::negotiate(proxy, replica, tls, client, upstream).await,
        }
    };
    let why = match proxy.lifecycle.unless_interrupted(negotiation).await {
        Ok(Ok(negotiated)) => return Some(negotiated),
        Ok(Err(why)) => Some(why),
        Err(_) => None,
    };
    end_without_session(proxy, why, client, upstream).await;
    None
}

/// The responses that came before the cut still arrive.
async fn flush_and_cut(
    proxy: &Proxy,
    cut: Cut,
    mut client: Box<Transport>,
    upstream: &mut Transport,
) {
    if cut == Cut::ResetClient {
        until(now() + proxy.faults.max_latency(), poll_fn(|cx| client.poll_flush(cx))).await;
    }
    cut_connections(proxy, cut, client, upstream).await;
}

impl<'a, C: Codec> FramedRelay<'a, C> {
    fn new(proxy: &'a Proxy, mut session: Session<'a, C>, negotiated: Negotiated) -> Self {
        if let Some(login) = negotiated.login {
            session.resume_after(&login, negotiated.response.as_deref());
        }
        Self { proxy, session, timer: Timer::default() }
    }

    #[inline]
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut Transport,
        upstream: &mut Transport,
    ) -> Poll<SessionEnd> {
        loop {
            if self.proxy.must_await_expiry() {
                return Poll::Pending;
            }
            if let Err(end) = self.turn(cx, client, upstream) {
                self.session.close(end, client, upstream, now());
                return Poll::Ready(end);
            }
            // A command that we answer ourselves causes no event from the upstream.
            if !(self.session.has_local_response() && self.takes_responses(client.is_flushed())) {
                ready!(self.timer.poll_until(cx, self.session.wake_at()));
            }
        }
    }

    #[inline]
    fn turn(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut Transport,
        upstream: &mut Transport,
    ) -> Result<(), SessionEnd> {
        if let Some(cause) = self.proxy.lifecycle.interruption() {
            return Err(SessionEnd::Reset(cause));
        }
        self.session.begin_turn();
        self.forward_responses(cx, upstream, client)?;
        self.forward_requests(cx, client, upstream)?;
        let is_draining = self.proxy.lifecycle.phase() != Phase::Serving;
        let is_steady = self.session.end_turn() && !is_draining;
        // Nothing reads from a client that is blocked or has closed, so its reset has to be watched for.
        let is_client_unread = !is_steady || upstream.socket().is_blocked();
        if is_client_unread && client.poll_broken(cx).is_ready() {
            return Err(CLIENT_LEFT);
        }
        if is_steady {
            return Ok(());
        }
        self.session.check_end(is_draining, client.is_flushed(), now()).map_or(Ok(()), Err)
    }

    #[inline]
    fn forward_requests(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut Transport,
        upstream: &mut Transport,
    ) -> Result<(), SessionEnd> {
        // A full pipeline may have left commands in the input.
        self.decode_requests(client, upstream);
        loop {
            let flushed = self.poll_release(cx, Direction::Request, upstream);
            if let Poll::Ready(Err(_)) = flushed {
                self.session.upstream_write_failed();
            }
            if self.session.is_client_close_due() {
                upstream.mirror_tls_close(client);
                if upstream.poll_shutdown(cx).is_ready() {
                    self.session.client_close_forwarded();
                }
            }
            if !self.session.has_room(Direction::Request, flushed.is_ready()) {
                return Ok(());
            }
            match self.session.poll_memory(cx, client.input().len()) {
                Poll::Pending if client.poll_broken(cx).is_ready() => return Err(CLIENT_LEFT),
                Poll::Pending => return Ok(()),
                // Whole commands may have been left in the input, and no event will announce them.
                Poll::Ready(true) => wake_later(cx),
                Poll::Ready(false) => {}
            }
            if !self.session.accepts_commands() {
                return Ok(());
            }
            match client.poll_fill(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(0)) if !client.was_reset() => {
                    self.session.client_closed(client.input(), upstream, now());
                    client.consume(client.input().len());
                }
                Poll::Ready(Ok(0) | Err(_)) => return Err(CLIENT_LEFT),
                Poll::Ready(Ok(_)) => self.decode_requests(client, upstream),
            }
        }
    }

    #[inline]
    fn forward_responses(
        &mut self,
        cx: &mut Context<'_>,
        upstream: &mut Transport,
        client: &mut Transport,
    ) -> Result<(), SessionEnd> {
        loop {
            let flushed = self.poll_release(cx, Direction::Response, client);
            if let Poll::Ready(Err(_)) = flushed {
                return Err(CLIENT_LEFT);
            }
            if !self.takes_responses(flushed.is_ready()) {
                return Ok(());
            }
            if self.decode_responses(upstream, client) {
                continue;
            }
            match upstream.poll_fill(cx) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(1..)) => _ = self.decode_responses(upstream, client),
                Poll::Ready(ended) => {
                    let was_reset = ended.is_err() || upstream.was_reset();
                    self.session.upstream_closed(upstream.input(), was_reset);
                    upstream.consume(upstream.input().len());
                }
            }
        }
    }

    #[inline]
    fn takes_responses(&self, is_client_flushed: bool) -> bool {
        let deadline = self.session.reads_responses_until();
        (deadline == Moment::NEVER || now() < deadline)
            && self.session.has_room(Direction::Response, is_client_flushed)
    }

    #[inline]
    fn decode_requests(&mut self, client: &mut Transport, upstream: &mut Transport) {
        if !client.input().is_empty() {
            let used = self.session.read_requests(client.input(), upstream, now());
            client.consume(used);
        }
    }

    /// Returns whether it made progress.
    #[inline]
    fn decode_responses(&mut self, upstream: &mut Transport, client: &mut Transport) -> bool {
        if upstream.input().is_empty() && !self.session.has_local_response() {
            return false;
        }
        let Some(used) = self.session.read_responses(upstream.input(), client, now()) else {
            return false;
        };
        upstream.consume(used);
        true
    }

    /// Writes the held bytes that are due. Ready once everything written is flushed.
    #[inline]
    fn poll_release(
        &mut self,
        cx: &mut Context<'_>,
        direction: Direction,
        to: &mut Transport,
    ) -> Poll<std::io::Result<()>> {
        while let Some(is_paced) = self.session.is_next_release_paced(direction) {
            // Each paced piece travels alone, while other writes may gather.
            ready!(if is_paced { to.poll_flush(cx) } else { to.poll_room(cx) })?;
            if !self.session.release(direction, to, now()) {
                break;
            }
        }
        to.poll_flush(cx)
    }
}

impl Output for Transport {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        Transport::write(self, bytes);
    }
}
