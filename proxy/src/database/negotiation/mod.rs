//! The start of a PostgreSQL connection: which of its two legs are encrypted, and by whom.
//!
//! `sslmode=prefer` and `sslmode=require` send the same bytes, so declining TLS would break the
//! second. With no TLS keys in the policy we therefore answer as the server does, and end the
//! client's TLS with a self-signed certificate, which neither mode checks.

mod login;
mod messages;

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use brownout_policy::measure::Failure;
use messages::{
    CONNECTION_FAILURE, GSS_REQUEST, INVALID_AUTHORIZATION, Message, Opening, SSL_REQUEST,
};

use crate::io::{now, sleep_until, until};
use crate::shard::{Phase, Proxy};
use crate::tcp;
use crate::tls::{Acceptor, PostgresTls, TlsHandling};
use crate::transport::{Transport, blame};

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
enum Stop {
    /// The rest passes as bytes, and is counted with this reason.
    Unfollowed(&'static str),
    /// The upstream has refused the connection, and the rest of its error passes as bytes.
    Relay,
    /// The caller gets this error.
    Refuse(Message),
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
    caller: &'a mut Transport,
    upstream: &'a mut Transport,
    upstream_tls: UpstreamTls,
}

/// Returns `None` once a connection that gets no session is over. It may replace `upstream` with a new connection.
pub(super) async fn negotiate(
    proxy: &Proxy,
    tls: &PostgresTls,
    caller: &mut Transport,
    upstream: &mut Transport,
) -> Option<Negotiated> {
    let mut negotiation =
        Negotiation { proxy, tls, caller, upstream, upstream_tls: UpstreamTls::NotAsked };
    match proxy.unless_interrupted(negotiation.run()).await {
        Ok(Ok(negotiated)) => return Some(negotiated),
        Ok(Err(Stop::Unfollowed(why))) => {
            proxy.meters.borrow_mut().unfollowed += 1;
            proxy.note_trouble(&format_args!("a connection passes unfollowed, because {why}"));
            tcp::tunnel(proxy, caller, upstream).await;
        }
        Ok(Err(Stop::Relay)) => tcp::tunnel(proxy, caller, upstream).await,
        Ok(Err(Stop::Refuse(error))) => {
            caller.write(&error.to_bytes());
            tcp::linger(proxy, caller, LINGER).await;
        }
        Ok(Err(Stop::UpstreamFailed(cause))) => {
            super::count_failed_connection(proxy, cause);
            caller.reset_on_close();
        }
        Ok(Err(Stop::Close)) => tcp::linger(proxy, caller, LINGER).await,
        Err(_) => {
            caller.reset_on_close();
            upstream.reset_on_close();
        }
    }
    None
}

impl Negotiation<'_> {
    async fn run(&mut self) -> Result<Negotiated, Stop> {
        let mut has_declined_tls = false;
        for _ in 0..MAX_OPENINGS {
            let is_plain = !self.caller.is_tls();
            match self.read_opening().await {
                Some(Opening::GssRequest) if is_plain => self.answer_gss_request().await?,
                Some(Opening::SslRequest) if is_plain && !has_declined_tls => {
                    self.answer_ssl_request().await?;
                    has_declined_tls = !self.caller.is_tls();
                }
                Some(Opening::DirectTls) if is_plain && !has_declined_tls => {
                    self.answer_direct_tls().await?;
                }
                // Before version 17 libpq cancels without TLS, whatever its sslmode.
                Some(Opening::Cancel) => {
                    self.secure_upstream(false).await?;
                    return Ok(Negotiated { startup: None });
                }
                Some(Opening::Startup { .. }) if is_plain && self.demands_client_certificate() => {
                    let why = "this proxy has `tls.client_ca`, so connect with TLS and a client certificate";
                    return Err(Stop::Refuse(Message::fatal(INVALID_AUTHORIZATION, why)));
                }
                Some(Opening::Startup { length }) => return self.log_in(length).await,
                Some(_) => break,
                None => {
                    self.note_departure(has_declined_tls);
                    break;
                }
            }
        }
        // The session passes anything on, which must not be a way around TLS.
        if self.has_keys() || self.caller.is_tls() {
            return Err(Stop::Close);
        }
        Ok(Negotiated { startup: None })
    }

    /// `None` if the caller leaves or takes too long, the upstream speaks first, or the proxy stops.
    async fn read_opening(&mut self) -> Option<Opening> {
        let deadline = now() + self.proxy.policy().limits.head_timeout;
        let opening = poll_fn(|cx| {
            if let Poll::Ready(opening) = poll_parse(cx, self.caller, Opening::parse) {
                return Poll::Ready(opening);
            }
            let waits = self.upstream.is_quiet(cx, false) && self.proxy.phase() == Phase::Serving;
            if waits { Poll::Pending } else { Poll::Ready(None) }
        });
        until(deadline, opening).await.flatten()
    }

    async fn answer_gss_request(&mut self) -> Result<(), Stop> {
        self.caller.consume(GSS_REQUEST.len());
        if !self.has_keys() {
            match self.ask_upstream(GSS_REQUEST).await? {
                b'N' => self.upstream.consume(1),
                b'G' => return Err(Stop::Unfollowed(GSS_ENCRYPTED)),
                other => return Err(self.relay_unexpected(other)),
            }
        }
        self.tell_caller(b"N").await
    }

    async fn answer_ssl_request(&mut self) -> Result<(), Stop> {
        self.caller.consume(SSL_REQUEST.len());
        if let Some(acceptor) = &self.proxy.shared.acceptor {
            self.tell_caller(b"S").await?;
            return self.accept_tls(acceptor).await;
        }
        if self.has_keys() {
            return self.tell_caller(b"N").await;
        }
        match self.ask_upstream(SSL_REQUEST).await? {
            b'S' => {}
            b'N' => {
                self.upstream.consume(1);
                self.upstream_tls = UpstreamTls::Declined;
                return self.tell_caller(b"N").await;
            }
            other => return Err(self.relay_unexpected(other)),
        }
        if let Some(why) = self.reason_to_pass_through().await {
            return Err(Stop::Unfollowed(why));
        }
        if self.start_upstream_tls().await.is_err() {
            self.redial().await?;
            self.upstream.write(SSL_REQUEST);
            return Err(Stop::Unfollowed(NO_COMMON_TLS));
        }
        self.tell_caller(b"S").await?;
        self.accept_tls(&self.tls.self_signed).await
    }

    async fn answer_direct_tls(&mut self) -> Result<(), Stop> {
        if let Some(acceptor) = &self.proxy.shared.acceptor {
            return self.accept_tls(acceptor).await;
        }
        if self.has_keys() {
            self.note_departure(true);
            return Err(Stop::Close);
        }
        if let Some(why) = self.reason_to_pass_through().await {
            return Err(Stop::Unfollowed(why));
        }
        // The upstream may be a TLS terminator that knows no SSLRequest.
        if self.request_upstream_tls().await.is_err() || self.upstream_tls != UpstreamTls::On {
            self.redial().await?;
            return Err(Stop::Unfollowed(NO_COMMON_TLS));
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

    async fn accept_tls(&mut self, acceptor: &Acceptor) -> Result<(), Stop> {
        let deadline = now() + self.proxy.policy().limits.head_timeout;
        let error = match until(deadline, self.caller.start_tls(acceptor.session())).await {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) => error,
            None => return Err(Stop::Close),
        };
        if !self.has_keys() {
            self.note_refused_certificate();
        } else if let Some(why) = blame(&error) {
            self.proxy.note_trouble(&format_args!("a caller {why}"));
        }
        Err(Stop::Close)
    }

    /// The caller has sent no startup message.
    fn note_departure(&self, has_declined_tls: bool) {
        if has_declined_tls && self.has_keys() {
            self.proxy.note_trouble(&"a caller needs TLS, and the proxy has no `tls`");
        } else if self.caller.is_tls() && !self.has_keys() && self.caller_has_left() {
            // Some clients check the certificate only once the handshake is over.
            self.note_refused_certificate();
        }
    }

    fn caller_has_left(&self) -> bool {
        !self.caller.lacks_goodbye() || self.caller.socket().has_news()
    }

    fn note_refused_certificate(&self) {
        self.tls.refusals.note_refusal(now());
        self.proxy.note_trouble(
            &"a caller refused Brownout's self-signed certificate; give the proxy one that it trusts in `tls`, \
              or set tls_passthrough = true",
        );
    }

    /// Starts TLS with the upstream if the policy demands it, or if it `is_preferred` and the upstream has it.
    async fn secure_upstream(&mut self, is_preferred: bool) -> Result<(), Stop> {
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
        self.proxy.note_trouble(&why);
        self.proxy.count_upstream_refusal(Failure::Unreachable);
        Err(Stop::Refuse(Message::fatal(CONNECTION_FAILURE, &why)))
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
                Err(blame(&error).unwrap_or("hung up during the TLS handshake".into()))
            }
            None => Err("did not finish the TLS handshake within connect_timeout".into()),
        }
    }

    /// Returns the first byte of the answer, and leaves it in the upstream's input.
    async fn ask_upstream(&mut self, request: &[u8]) -> Result<u8, Stop> {
        self.upstream.write(request);
        self.read_upstream(|input| input.first().copied()).await
    }

    /// Waits for as long as the caller does.
    async fn read_upstream<T>(&mut self, parse: fn(&[u8]) -> Option<T>) -> Result<T, Stop> {
        poll_fn(|cx| {
            // An upstream that cannot be written to may still have said why.
            let _ = self.upstream.poll_flush(cx);
            if let Poll::Ready(parsed) = poll_parse(cx, self.upstream, parse) {
                return Poll::Ready(parsed.ok_or(Stop::UpstreamFailed(Failure::Unreachable)));
            }
            // Whatever the caller sends ahead stays in its input, so only its first piece is read.
            let has_left = match poll_parse(cx, self.caller, |input| input.first().copied()) {
                Poll::Ready(None) => true,
                Poll::Ready(Some(_)) => self.caller.poll_broken(cx).is_ready(),
                Poll::Pending => false,
            };
            if has_left { Poll::Ready(Err(Stop::Close)) } else { Poll::Pending }
        })
        .await
    }

    /// The upstream has answered a request for encryption with neither yes nor no.
    fn relay_unexpected(&self, first_byte: u8) -> Stop {
        if first_byte != b'E' {
            return Stop::Unfollowed(NOT_POSTGRES);
        }
        self.proxy.count_upstream_refusal(Failure::Status);
        Stop::Relay
    }

    async fn tell_caller(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        self.caller.write(bytes);
        poll_fn(|cx| self.caller.poll_flush(cx)).await.map_err(|_| Stop::Close)
    }

    async fn redial(&mut self) -> Result<(), Stop> {
        *self.upstream = tcp::connect(self.proxy).await.map_err(Stop::UpstreamFailed)?;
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
