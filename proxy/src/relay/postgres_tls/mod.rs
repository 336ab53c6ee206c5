//! The start of a PostgreSQL connection: which of its two legs are encrypted, and by whom.
//!
//! `sslmode=prefer` and `sslmode=require` send the same bytes, so declining TLS would break the
//! second. With no TLS keys in the policy we therefore answer as the server does, and end the
//! client's TLS with a self-signed certificate, which neither mode checks.

mod login;

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::measure::Failure;

use super::bytes::tunnel;
use super::close::close_lingering;
use super::lifecycle::Phase;
use super::proxy::Proxy;
use crate::codec::postgres::startup::{
    CONNECTION_FAILURE, ClientOpening, GSS_REQUEST, INVALID_AUTHORIZATION, SSL_REQUEST,
    StartupMessage,
};
use crate::io::{now, sleep_until, until};
use crate::transport::connection::Transport;
use crate::transport::error::describe_tls_error;
use crate::transport::tls::TlsAcceptor;
use crate::transport::tls::postgres::{PostgresTls, TlsHandling};

const LINGER: Duration = Duration::from_secs(1);
const FALLBACK_POLL: Duration = Duration::from_millis(5);
/// A GSSENCRequest, an SSLRequest and the startup message.
const MAX_OPENINGS: usize = 3;

const GSS_ENCRYPTED: &str = "GSSAPI encrypts it end to end; connect with gssencmode=disable";
const PASSED_BY_POLICY: &str =
    "it is encrypted end to end; set tls_passthrough = false, or give the proxy `tls`";
const PASSED_AFTER_REFUSAL: &str = "it is encrypted end to end, since an earlier caller could not log in through \
     Brownout's own certificate; give the proxy `tls` and `upstream_tls`, or connect with sslmode=prefer";
const NO_COMMON_TLS: &str =
    "it is encrypted end to end, since Brownout could not start TLS with the upstream";
const NOT_POSTGRES: &str = "it does not read as PostgreSQL's protocol";

/// The connection is ready for a session, which finds all else in the two sides' input.
pub(super) struct Negotiated {
    /// The startup message, if the upstream has had it already.
    pub startup: Option<Vec<u8>>,
}

/// Why there is to be no session.
enum NoSession {
    /// The rest passes as bytes, and is counted with this reason.
    Unfollowed(&'static str),
    /// The upstream has refused the connection, and the rest of its error passes as bytes.
    Relay,
    /// The client gets this error.
    Refuse(StartupMessage),
    /// The upstream failed the connection like this, or was out of reach.
    UpstreamFailed(Failure),
    Close,
}

/// How the upstream has answered our SSLRequest.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UpstreamTls {
    NotAsked,
    Declined,
    On,
}

struct Negotiation<'a> {
    proxy: &'a Proxy,
    tls: &'a PostgresTls,
    client: &'a mut Transport,
    upstream: &'a mut Transport,
    upstream_tls: UpstreamTls,
}

/// Returns `None` once a connection that gets no session is over. It may replace `upstream` with a new connection.
pub(super) async fn negotiate(
    proxy: &Proxy,
    tls: &PostgresTls,
    client: &mut Transport,
    upstream: &mut Transport,
) -> Option<Negotiated> {
    let mut negotiation =
        Negotiation { proxy, tls, client, upstream, upstream_tls: UpstreamTls::NotAsked };
    match proxy.lifecycle.unless_interrupted(negotiation.run()).await {
        Ok(Ok(negotiated)) => return Some(negotiated),
        Ok(Err(NoSession::Unfollowed(why))) => {
            proxy.meters.count_unfollowed(why);
            tunnel(proxy, client, upstream).await;
        }
        Ok(Err(NoSession::Relay)) => tunnel(proxy, client, upstream).await,
        Ok(Err(NoSession::Refuse(error))) => {
            client.write(&error.to_bytes());
            close_lingering(proxy, client, LINGER).await;
        }
        Ok(Err(NoSession::UpstreamFailed(cause))) => {
            proxy.meters.count_failed_dial(cause, now());
            client.reset_on_close();
        }
        Ok(Err(NoSession::Close)) => close_lingering(proxy, client, LINGER).await,
        Err(_) => {
            client.reset_on_close();
            upstream.reset_on_close();
        }
    }
    None
}

impl Negotiation<'_> {
    async fn run(&mut self) -> Result<Negotiated, NoSession> {
        let mut has_declined_tls = false;
        for _ in 0..MAX_OPENINGS {
            let is_plain = !self.client.is_tls();
            match self.read_opening().await {
                Some(ClientOpening::GssRequest) if is_plain => self.handle_gss_request().await?,
                Some(ClientOpening::SslRequest) if is_plain && !has_declined_tls => {
                    self.handle_ssl_request().await?;
                    has_declined_tls = !self.client.is_tls();
                }
                Some(ClientOpening::DirectTls) if is_plain && !has_declined_tls => {
                    self.handle_direct_tls().await?;
                }
                // Before version 17 libpq cancels without TLS, whatever its sslmode.
                Some(ClientOpening::Cancel) => {
                    self.secure_upstream(false).await?;
                    return Ok(Negotiated { startup: None });
                }
                Some(ClientOpening::Startup { .. })
                    if is_plain && self.demands_client_certificate() =>
                {
                    let why = "this proxy has `tls.client_ca`, so connect with TLS and a client certificate";
                    return Err(NoSession::Refuse(StartupMessage::fatal(
                        INVALID_AUTHORIZATION,
                        why,
                    )));
                }
                Some(ClientOpening::Startup { length }) => return self.log_in(length).await,
                Some(_) => break,
                None => {
                    self.note_departure(has_declined_tls);
                    break;
                }
            }
        }
        // The session passes anything on, which must not be a way around TLS.
        if self.has_keys() || self.client.is_tls() {
            return Err(NoSession::Close);
        }
        Ok(Negotiated { startup: None })
    }

    /// `None` if the client leaves or takes too long, the upstream speaks first, or the proxy stops.
    async fn read_opening(&mut self) -> Option<ClientOpening> {
        let deadline = now() + self.proxy.policy().limits.head_timeout;
        let opening = poll_fn(|cx| {
            if let Poll::Ready(opening) = poll_parse(cx, self.client, ClientOpening::parse) {
                return Poll::Ready(opening);
            }
            let waits =
                self.upstream.is_quiet(cx, false) && self.proxy.lifecycle.phase() == Phase::Serving;
            if waits { Poll::Pending } else { Poll::Ready(None) }
        });
        until(deadline, opening).await.flatten()
    }

    async fn handle_gss_request(&mut self) -> Result<(), NoSession> {
        self.client.consume(GSS_REQUEST.len());
        if !self.has_keys() {
            match self.ask_upstream(GSS_REQUEST).await? {
                b'N' => self.upstream.consume(1),
                b'G' => return Err(NoSession::Unfollowed(GSS_ENCRYPTED)),
                other => return Err(self.relay_unexpected(other)),
            }
        }
        self.tell_client(b"N").await
    }

    async fn handle_ssl_request(&mut self) -> Result<(), NoSession> {
        self.client.consume(SSL_REQUEST.len());
        if let Some(acceptor) = &self.proxy.config.acceptor {
            self.tell_client(b"S").await?;
            return self.accept_tls(acceptor).await;
        }
        if self.has_keys() {
            return self.tell_client(b"N").await;
        }
        match self.ask_upstream(SSL_REQUEST).await? {
            b'S' => {}
            b'N' => {
                self.upstream.consume(1);
                self.upstream_tls = UpstreamTls::Declined;
                return self.tell_client(b"N").await;
            }
            other => return Err(self.relay_unexpected(other)),
        }
        if let Some(why) = self.reason_to_pass_through().await {
            return Err(NoSession::Unfollowed(why));
        }
        if self.start_upstream_tls().await.is_err() {
            self.redial().await?;
            self.upstream.write(SSL_REQUEST);
            return Err(NoSession::Unfollowed(NO_COMMON_TLS));
        }
        self.tell_client(b"S").await?;
        self.accept_tls(&self.tls.self_signed).await
    }

    async fn handle_direct_tls(&mut self) -> Result<(), NoSession> {
        if let Some(acceptor) = &self.proxy.config.acceptor {
            return self.accept_tls(acceptor).await;
        }
        if self.has_keys() {
            self.note_departure(true);
            return Err(NoSession::Close);
        }
        if let Some(why) = self.reason_to_pass_through().await {
            return Err(NoSession::Unfollowed(why));
        }
        // The upstream may be a TLS terminator that knows no SSLRequest.
        if self.request_upstream_tls().await.is_err() || self.upstream_tls != UpstreamTls::On {
            self.redial().await?;
            return Err(NoSession::Unfollowed(NO_COMMON_TLS));
        }
        self.accept_tls(&self.tls.self_signed).await
    }

    async fn reason_to_pass_through(&self) -> Option<&'static str> {
        if self.proxy.policy().passes_tls_through() {
            return Some(PASSED_BY_POLICY);
        }
        loop {
            match self.tls.refusals.handling(now()) {
                TlsHandling::Terminate => return None,
                TlsHandling::PassThrough => return Some(PASSED_AFTER_REFUSAL),
                TlsHandling::Undecided => sleep_until(now() + FALLBACK_POLL).await,
            }
        }
    }

    async fn accept_tls(&mut self, acceptor: &TlsAcceptor) -> Result<(), NoSession> {
        let deadline = now() + self.proxy.policy().limits.head_timeout;
        let error = match until(deadline, self.client.start_tls(acceptor.session())).await {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) => error,
            None => return Err(NoSession::Close),
        };
        if !self.has_keys() {
            self.note_refused_certificate();
        } else if let Some(why) = describe_tls_error(&error) {
            self.proxy.meters.report_problem(&format_args!("a caller {why}"));
        }
        Err(NoSession::Close)
    }

    /// The client has sent no startup message.
    fn note_departure(&self, has_declined_tls: bool) {
        if has_declined_tls && self.has_keys() {
            self.proxy.meters.report_problem(&"a caller needs TLS, and the proxy has no `tls`");
        } else if self.client.is_tls() && !self.has_keys() && self.client_has_left() {
            // Some clients check the certificate only once the handshake is over.
            self.note_refused_certificate();
        }
    }

    fn client_has_left(&self) -> bool {
        !self.client.lacks_goodbye() || self.client.socket().has_news()
    }

    fn note_refused_certificate(&self) {
        self.tls.refusals.note_refusal(now());
        self.proxy.meters.report_problem(
            &"a caller refused Brownout's self-signed certificate; give the proxy one that it trusts in `tls`, \
              or set tls_passthrough = true",
        );
    }

    /// Starts TLS with the upstream if the policy demands it, or if it `is_preferred` and the upstream has it.
    async fn secure_upstream(&mut self, is_preferred: bool) -> Result<(), NoSession> {
        let is_required = self.proxy.policy().upstream_tls.is_some();
        if self.upstream_tls != UpstreamTls::NotAsked || !(is_required || is_preferred) {
            return Ok(());
        }
        let why = match self.request_upstream_tls().await {
            Ok(()) if self.upstream_tls == UpstreamTls::On || !is_required => return Ok(()),
            Ok(()) => "has TLS turned off, and `upstream_tls` asks for it".into(),
            Err(_) if !is_required => return self.redial().await,
            Err(why) => why,
        };
        let why = format!("the upstream {why}");
        self.proxy.meters.report_problem(&why);
        self.proxy.meters.count_upstream_refusal(Failure::Unreachable, now());
        Err(NoSession::Refuse(StartupMessage::fatal(CONNECTION_FAILURE, &why)))
    }

    /// The error reads as words that follow "the upstream".
    async fn request_upstream_tls(&mut self) -> Result<(), String> {
        let deadline = now() + self.proxy.policy().limits.connect_timeout;
        match until(deadline, self.ask_upstream(SSL_REQUEST)).await {
            Some(Ok(b'S')) => self.start_upstream_tls().await,
            Some(Ok(b'N')) => {
                self.upstream.consume(1);
                self.upstream_tls = UpstreamTls::Declined;
                Ok(())
            }
            _ => Err("did not answer the request for TLS".into()),
        }
    }

    /// The upstream's `S` is still in its input.
    async fn start_upstream_tls(&mut self) -> Result<(), String> {
        self.upstream.consume(1);
        let deadline = now() + self.proxy.policy().limits.connect_timeout;
        match until(deadline, self.upstream.start_tls(self.tls.connector.session())).await {
            Some(Ok(())) => {
                self.upstream_tls = UpstreamTls::On;
                Ok(())
            }
            Some(Err(error)) => {
                Err(describe_tls_error(&error).unwrap_or("hung up during the TLS handshake".into()))
            }
            None => Err("did not finish the TLS handshake within connect_timeout".into()),
        }
    }

    /// Returns the first byte of the answer, and leaves it in the upstream's input.
    async fn ask_upstream(&mut self, request: &[u8]) -> Result<u8, NoSession> {
        self.upstream.write(request);
        self.read_upstream(|input| input.first().copied()).await
    }

    /// Waits for as long as the client does.
    async fn read_upstream<T>(&mut self, parse: fn(&[u8]) -> Option<T>) -> Result<T, NoSession> {
        poll_fn(|cx| {
            // An upstream that cannot be written to may still have said why.
            let _ = self.upstream.poll_flush(cx);
            if let Poll::Ready(parsed) = poll_parse(cx, self.upstream, parse) {
                return Poll::Ready(parsed.ok_or(NoSession::UpstreamFailed(Failure::Unreachable)));
            }
            // Whatever the client sends ahead stays in its input, so only its first piece is read.
            let has_left = match poll_parse(cx, self.client, |input| input.first().copied()) {
                Poll::Ready(None) => true,
                Poll::Ready(Some(_)) => self.client.poll_broken(cx).is_ready(),
                Poll::Pending => false,
            };
            if has_left { Poll::Ready(Err(NoSession::Close)) } else { Poll::Pending }
        })
        .await
    }

    /// The upstream has answered a request for encryption with neither yes nor no.
    fn relay_unexpected(&self, first_byte: u8) -> NoSession {
        if first_byte != b'E' {
            return NoSession::Unfollowed(NOT_POSTGRES);
        }
        self.proxy.meters.count_upstream_refusal(Failure::Status, now());
        NoSession::Relay
    }

    async fn tell_client(&mut self, bytes: &[u8]) -> Result<(), NoSession> {
        self.client.write(bytes);
        poll_fn(|cx| self.client.poll_flush(cx)).await.map_err(|_| NoSession::Close)
    }

    async fn redial(&mut self) -> Result<(), NoSession> {
        *self.upstream = self.proxy.dial_upstream().await.map_err(NoSession::UpstreamFailed)?;
        self.upstream_tls = UpstreamTls::NotAsked;
        Ok(())
    }

    fn has_keys(&self) -> bool {
        self.proxy.policy().tls.is_some() || self.proxy.policy().upstream_tls.is_some()
    }

    fn demands_client_certificate(&self) -> bool {
        self.proxy.policy().tls.as_ref().is_some_and(|tls| tls.client_ca.is_some())
    }
}

/// Reads until `parse` has enough, and consumes nothing. `None` if the peer ends first.
fn poll_parse<T>(
    cx: &mut Context<'_>,
    from: &mut Transport,
    parse: fn(&[u8]) -> Option<T>,
) -> Poll<Option<T>> {
    loop {
        if let Some(parsed) = parse(from.input()) {
            return Poll::Ready(Some(parsed));
        }
        if !matches!(ready!(from.poll_fill(cx)), Ok(1..)) {
            return Poll::Ready(None);
        }
    }
}
