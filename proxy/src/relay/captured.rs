//! The start of a captured connection, which settles its protocol and its TLS.
//!
//! The client did not choose to use a proxy. So it keeps the one upstream connection that its
//! `connect` made, and whatever is not recognised passes as bytes.

use std::cell::OnceCell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::Failure;
use brownout_policy::policy_file::Protocol;

use super::capture_hooks::{CaptureEvent, CaptureHooks};
use super::close::reset_both;
use super::proxy::{Proxy, ProxyConfig};
use crate::codec::detect::{Detection, detect, detect_greeting};
use crate::io::{AcceptedSocket, Socket, Timer, now, until};
use crate::transport::connection::Transport;
use crate::transport::tls::intercept::{CertificateRequest, ClientOffer};
use crate::transport::tls::negotiated::NegotiatedTls;
use crate::transport::tls::{TlsAcceptor, TlsConnector};
use crate::upstream::route::Route;
use crate::upstream::router::RoutingTable;

/// A first message that is unfinished for this long, or at this size, passes as bytes.
const DETECTION_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_DETECTION_BYTES: usize = 256 << 10;
/// A client that leaves later than this after the handshake had accepted the certificate.
const REFUSAL_WITHIN: Duration = Duration::from_secs(1);

/// A connection that a captured process made, and the one that was made to its real destination.
pub struct CapturedConnection {
    /// It is not 0, and marks the connection's attempts.
    pub id: u64,
    pub client: AcceptedSocket,
    pub upstream: AcceptedSocket,
    pub destination: SocketAddr,
    pub hooks: Box<dyn CaptureHooks>,
}

struct Opening<'a> {
    client: Box<Transport>,
    upstream: Box<Transport>,
    destination: SocketAddr,
    host: &'a Proxy,
    hooks: &'a dyn CaptureHooks,
    handshake_timeout: Duration,
    /// Set once TLS is followed. It accepts only the certificate that the server first showed.
    connector: Option<TlsConnector>,
    /// A fault has spoilt the certificate, so a refusal says nothing of whether the client trusts ours.
    has_bad_certificate: bool,
}

/// Which peer ended the wait for a first message, other than by sending a whole one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NoFirstMessage {
    ClientLeft,
    UpstreamLeft,
    /// The upstream spoke first, or the client's message stayed unfinished.
    Unrecognised,
}

/// Returns the proxy that serves the rest of the connection, and the client. `None` if it has ended.
pub(crate) async fn open_captured(
    host: &Proxy,
    negotiated_tls: &OnceCell<Option<Arc<NegotiatedTls>>>,
    connection: CapturedConnection,
) -> Option<(Proxy, Box<Transport>)> {
    let CapturedConnection { id, client, upstream, destination, hooks } = connection;
    let mut opening = Opening {
        client: Box::new(Transport::plain(client.into())),
        upstream: Box::new(Transport::plain(upstream.into())),
        destination,
        host,
        has_bad_certificate: false,
        hooks: &*hooks,
        handshake_timeout: host.policy().limits.connect_timeout,
        connector: None,
    };
    let Ok(detected) = host.lifecycle.unless_interrupted(opening.detect_protocol()).await else {
        reset_both(&mut opening.client, &mut opening.upstream);
        return None;
    };
    let (protocol, Opening { client, upstream, connector, .. }) = (detected?, opening);

    let policy = host.policy().for_connection(destination, protocol, hooks.follows_tls());
    let new_tls = || NegotiatedTls::new(None, &destination.into(), protocol).ok().map(Arc::new);
    let negotiates_tls = protocol.negotiates_tls() && connector.is_none();
    let negotiated_tls = negotiates_tls.then(|| negotiated_tls.get_or_init(new_tls).clone());
    let route = Route::for_connection(&policy, destination, connector, negotiated_tls.flatten());
    let config = ProxyConfig::new(host.config.id, policy, RoutingTable::single(route), None);
    let proxy = host.for_connection(config, id, hooks);
    proxy.router.for_connection(None).upstream().dialer.open_connection.set(Some(upstream));
    Some((proxy, client))
}

impl Opening<'_> {
    async fn detect_protocol(&mut self) -> Option<Protocol> {
        let mut detection = self.read_first_message(detect_whole).await;
        if detection == Ok(Detection::Tls) {
            if !self.follow_tls().await? {
                self.hooks.note(CaptureEvent::TlsPassedThrough);
                return Some(Protocol::Tcp);
            }
            let handshake_ended = now();
            detection = match self.client.alpn_protocol() {
                // Either peer may speak first in HTTP/2.
                Some(b"h2") => Ok(Detection::Protocol(Protocol::Http2)),
                _ => self.read_first_message(detect_whole).await,
            };
            if detection == Err(NoFirstMessage::ClientLeft)
                && now() < handshake_ended + REFUSAL_WITHIN
            {
                self.note_refusal(CaptureEvent::LeftAfterHandshake);
            }
        }
        let protocol = match detection {
            Ok(Detection::Protocol(protocol)) => protocol,
            // A connection with no bytes, such as a check that the port is open, shows no protocol.
            Err(NoFirstMessage::ClientLeft | NoFirstMessage::UpstreamLeft) => {
                return Some(Protocol::Tcp);
            }
            Err(NoFirstMessage::Unrecognised)
                if self.client.input().is_empty() && self.connector.is_none() =>
            {
                detect_greeting(self.upstream.input())
            }
            _ => Protocol::Tcp,
        };
        self.hooks.note(CaptureEvent::Detected(protocol));
        Some(protocol)
    }

    /// Returns whether both connections now have TLS. Otherwise the ClientHello is still unread.
    async fn follow_tls(&mut self) -> Option<bool> {
        let offer = self.read_first_message(|input| ClientOffer::parse(input).transpose()).await;
        let Ok(Ok(offer)) = offer else { return Some(false) };
        self.hooks.note(CaptureEvent::TlsRequested { server_name: offer.server_name.clone() });
        if !self.hooks.follows_tls() {
            return Some(false);
        }
        let deadline = now() + self.handshake_timeout;
        let Some(acceptor) = until(deadline, self.connect_tls(&offer)).await.flatten() else {
            self.hooks.note(CaptureEvent::ServerUnfollowable);
            self.connector = None;
            let socket =
                until(now() + self.handshake_timeout, Socket::connect(self.destination)).await;
            *self.upstream = Transport::plain(socket?.ok()?);
            return Some(false);
        };
        if until(deadline, self.client.start_tls(acceptor.session())).await?.is_err() {
            self.note_refusal(CaptureEvent::CertificateRefused);
            return None;
        }
        Some(true)
    }

    /// Starts TLS with the server, and returns what mirrors it to the client.
    async fn connect_tls(&mut self, offer: &ClientOffer) -> Option<TlsAcceptor> {
        let (server, certificate_request) =
            (self.destination.ip(), Arc::<CertificateRequest>::default());
        let connector = offer.connector(server, None, certificate_request.clone()).ok()?;
        self.upstream.start_tls(connector.session()).await.ok()?;
        if certificate_request.was_made() {
            return None;
        }
        let chain = self.upstream.peer_chain();
        self.connector =
            offer.connector(server, Some(chain.first()?.clone()), certificate_request).ok();
        let problem = self.host.faults.draw_for_handshake(self.client.client_ip(), now());
        self.has_bad_certificate = problem.is_some();
        TlsAcceptor::intercepting(self.hooks.mirror(chain, problem)?, self.upstream.alpn_protocol())
            .ok()
    }

    fn note_refusal(&self, event: CaptureEvent) {
        if self.has_bad_certificate {
            self.host.meters.count_refusal(Failure::Fault, now());
        } else {
            self.hooks.note(event);
        }
    }

    /// Reads from the client until `parse` has enough, and consumes nothing.
    async fn read_first_message<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T, NoFirstMessage> {
        let (mut timer, mut deadline) = (Timer::default(), None::<Moment>);
        poll_fn(|cx| {
            loop {
                let input = self.client.input();
                if let Some(parsed) = parse(input) {
                    return Poll::Ready(Ok(parsed));
                }
                let has_begun = !input.is_empty();
                if input.len() >= MAX_DETECTION_BYTES {
                    return Poll::Ready(Err(NoFirstMessage::Unrecognised));
                }
                return match self.client.poll_fill(cx) {
                    Poll::Ready(Ok(1..)) => continue,
                    Poll::Ready(_) if has_begun => Poll::Ready(Err(NoFirstMessage::Unrecognised)),
                    Poll::Ready(_) => Poll::Ready(Err(NoFirstMessage::ClientLeft)),
                    Poll::Pending if has_begun => {
                        let deadline = *deadline.get_or_insert_with(|| now() + DETECTION_TIMEOUT);
                        timer.poll_until(cx, deadline).map(|()| Err(NoFirstMessage::Unrecognised))
                    }
                    Poll::Pending => poll_upstream_first(cx, &mut self.upstream).map(Err),
                };
            }
        })
        .await
    }
}

fn detect_whole(input: &[u8]) -> Option<Detection> {
    Some(detect(input)).filter(|detection| *detection != Detection::Incomplete)
}

/// Ready if the upstream speaks or leaves before the client has said anything.
fn poll_upstream_first(cx: &mut Context<'_>, upstream: &mut Transport) -> Poll<NoFirstMessage> {
    if !upstream.input().is_empty() {
        return Poll::Ready(NoFirstMessage::Unrecognised);
    }
    upstream.poll_fill(cx).map(|filled| match filled {
        Ok(1..) => NoFirstMessage::Unrecognised,
        _ => NoFirstMessage::UpstreamLeft,
    })
}
