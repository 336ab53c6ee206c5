//! Handles what a PostgreSQL client sends before its login: requests for encryption, or a cancel.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::measure::Failure;

use super::login::log_in;
use super::negotiation::{Negotiation, UpstreamTls};
use crate::codec::postgres::startup::{
    ClientOpening, GSS_REQUEST, INVALID_AUTHORIZATION, LoginMessage, SSL_REQUEST,
};
use crate::io::{now, sleep_until, until};
use crate::relay::capture_hooks::CaptureEvent;
use crate::relay::handshake::{Negotiated, NoSession, poll_parse};
use crate::relay::lifecycle::Phase;
use crate::transport::error::describe_tls_error;
use crate::transport::tls::negotiated::TlsHandling;
use crate::transport::tls::{POSTGRES_ALPN, TlsAcceptor};

const FALLBACK_POLL_INTERVAL: Duration = Duration::from_millis(5);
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

/// Handles the client's messages up to its login or cancel request.
pub(super) async fn handle_openings(
    negotiation: &mut Negotiation<'_>,
) -> Result<Negotiated, NoSession> {
    let mut has_declined_tls = false;
    for _ in 0..MAX_OPENINGS {
        let is_plain = !negotiation.client.is_tls();
        match read_opening(negotiation).await {
            Some(ClientOpening::GssRequest) if is_plain => handle_gss_request(negotiation).await?,
            Some(ClientOpening::SslRequest) if is_plain && !has_declined_tls => {
                handle_ssl_request(negotiation).await?;
                has_declined_tls = !negotiation.client.is_tls();
            }
            Some(ClientOpening::DirectTls) if is_plain && !has_declined_tls => {
                handle_direct_tls(negotiation).await?;
            }
            // Before version 17 libpq cancels without TLS, whatever its sslmode.
            Some(ClientOpening::Cancel) => {
                negotiation.secure_upstream(false).await?;
                return Ok(Negotiated::default());
            }
            Some(ClientOpening::Startup { .. })
                if is_plain && demands_client_certificate(negotiation) =>
            {
                let why =
                    "this proxy has `tls.client_ca`, so connect with TLS and a client certificate";
                return Err(NoSession::Refuse(
                    LoginMessage::fatal(INVALID_AUTHORIZATION, why).to_bytes(),
                ));
            }
            Some(ClientOpening::Startup { length }) => return log_in(negotiation, length).await,
            Some(_) => break,
            None => {
                diagnose_missing_startup_message(negotiation, has_declined_tls);
                break;
            }
        }
    }
    // A session forwards whatever it cannot decode, and that must not become a way around TLS.
    if negotiation.has_tls_settings() || negotiation.client.is_tls() {
        return Err(NoSession::Close);
    }
    Ok(Negotiated::default())
}

/// `None` if the client leaves or takes too long, the upstream speaks first, or the proxy stops.
async fn read_opening(negotiation: &mut Negotiation<'_>) -> Option<ClientOpening> {
    let deadline = now() + negotiation.proxy.policy().limits.head_timeout;
    let opening = poll_fn(|cx| {
        if let Poll::Ready(opening) = poll_parse(cx, negotiation.client, ClientOpening::parse) {
            return Poll::Ready(opening);
        }
        let keeps_waiting = negotiation.upstream.is_open_and_idle(cx, false)
            && negotiation.proxy.lifecycle.phase() == Phase::Serving;
        if keeps_waiting { Poll::Pending } else { Poll::Ready(None) }
    });
    until(deadline, opening).await.flatten()
}

async fn handle_gss_request(negotiation: &mut Negotiation<'_>) -> Result<(), NoSession> {
    negotiation.client.consume(GSS_REQUEST.len());
    if !negotiation.has_tls_settings() {
        match negotiation.request_encryption(GSS_REQUEST).await? {
            b'N' => negotiation.upstream.consume(1),
            b'G' => return Err(NoSession::PassThrough(GSS_ENCRYPTED)),
            other => return Err(handle_unexpected_response(negotiation, other)),
        }
    }
    negotiation.send_to_client(b"N").await
}

async fn handle_ssl_request(negotiation: &mut Negotiation<'_>) -> Result<(), NoSession> {
    negotiation.client.consume(SSL_REQUEST.len());
    if let Some(acceptor) = &negotiation.proxy.config.acceptor {
        negotiation.send_to_client(b"S").await?;
        return accept_tls(negotiation, acceptor).await;
    }
    if negotiation.has_tls_settings() {
        return negotiation.send_to_client(b"N").await;
    }
    match negotiation.request_encryption(SSL_REQUEST).await? {
        b'S' => {}
        b'N' => {
            negotiation.upstream.consume(1);
            negotiation.upstream_tls = UpstreamTls::Declined;
            return negotiation.send_to_client(b"N").await;
        }
        other => return Err(handle_unexpected_response(negotiation, other)),
    }
    if let Some(why) = reason_to_pass_through(negotiation).await {
        return Err(NoSession::PassThrough(why));
    }
    if negotiation.start_upstream_tls().await.is_err() {
        negotiation.reconnect_upstream().await?;
        negotiation.upstream.write(SSL_REQUEST);
        return Err(NoSession::PassThrough(NO_COMMON_TLS));
    }
    negotiation.send_to_client(b"S").await?;
    accept_tls(negotiation, &stand_in_acceptor(negotiation)).await
}

async fn handle_direct_tls(negotiation: &mut Negotiation<'_>) -> Result<(), NoSession> {
    if let Some(acceptor) = &negotiation.proxy.config.acceptor {
        return accept_tls(negotiation, acceptor).await;
    }
    if negotiation.has_tls_settings() {
        diagnose_missing_startup_message(negotiation, true);
        return Err(NoSession::Close);
    }
    if let Some(why) = reason_to_pass_through(negotiation).await {
        return Err(NoSession::PassThrough(why));
    }
    // The upstream may be a TLS terminator that knows no SSLRequest.
    if negotiation.request_upstream_tls().await.is_err()
        || negotiation.upstream_tls != UpstreamTls::On
    {
        negotiation.reconnect_upstream().await?;
        return Err(NoSession::PassThrough(NO_COMMON_TLS));
    }
    accept_tls(negotiation, &stand_in_acceptor(negotiation)).await
}

/// What a client is shown in place of the upstream's certificate, when the policy has no `tls`.
fn stand_in_acceptor(negotiation: &Negotiation<'_>) -> TlsAcceptor {
    let hooks = negotiation.proxy.capture_hooks.as_ref();
    let identity = hooks.and_then(|hooks| hooks.mirror(negotiation.upstream.peer_chain(), None));
    let mirrored =
        identity.map(|identity| TlsAcceptor::intercepting(identity, Some(POSTGRES_ALPN)));
    mirrored.and_then(Result::ok).unwrap_or_else(|| negotiation.tls.self_signed.clone())
}

async fn reason_to_pass_through(negotiation: &Negotiation<'_>) -> Option<&'static str> {
    if negotiation.proxy.policy().passes_tls_through() {
        return Some(PASSED_BY_POLICY);
    }
    loop {
        match negotiation.tls.login_history.handling(now()) {
            TlsHandling::Terminate => return None,
            TlsHandling::PassThrough => return Some(PASSED_AFTER_REFUSAL),
            TlsHandling::Undecided => sleep_until(now() + FALLBACK_POLL_INTERVAL).await,
        }
    }
}

async fn accept_tls(
    negotiation: &mut Negotiation<'_>,
    acceptor: &TlsAcceptor,
) -> Result<(), NoSession> {
    let deadline = now() + negotiation.proxy.policy().limits.head_timeout;
    let error = match until(deadline, negotiation.client.start_tls(acceptor.session())).await {
        Some(Ok(())) => return Ok(()),
        Some(Err(error)) => error,
        None => return Err(NoSession::Close),
    };
    if !negotiation.has_tls_settings() {
        note_refused_certificate(negotiation);
    } else if let Some(why) = describe_tls_error(&error) {
        negotiation.proxy.meters.report_problem(&format_args!("a caller {why}"));
    }
    Err(NoSession::Close)
}

/// Reports the likely reason why a client sent no startup message.
fn diagnose_missing_startup_message(negotiation: &Negotiation<'_>, has_declined_tls: bool) {
    if has_declined_tls && negotiation.has_tls_settings() {
        negotiation.proxy.meters.report_problem(&"a caller needs TLS, and the proxy has no `tls`");
    } else if negotiation.client.is_tls()
        && !negotiation.has_tls_settings()
        && client_has_left(negotiation)
    {
        // Some clients check the certificate only once the handshake is over.
        note_refused_certificate(negotiation);
    }
}

fn client_has_left(negotiation: &Negotiation<'_>) -> bool {
    !negotiation.client.lacks_close_notify() || negotiation.client.socket().has_unseen_events()
}

fn note_refused_certificate(negotiation: &Negotiation<'_>) {
    negotiation.tls.login_history.note_refusal(now());
    negotiation.proxy.note_capture_event(CaptureEvent::CertificateRefused);
    negotiation.proxy.meters.report_problem(
        &"a caller refused Brownout's self-signed certificate; give the proxy one that it trusts in `tls`, \
          or set tls_passthrough = true",
    );
}

/// Handles a response to a request for encryption that is neither yes nor no.
fn handle_unexpected_response(negotiation: &Negotiation<'_>, first_byte: u8) -> NoSession {
    if first_byte != b'E' {
        return NoSession::PassThrough(NOT_POSTGRES);
    }
    negotiation.proxy.meters.count_upstream_refusal(Failure::Status, now());
    NoSession::RelayRefusal
}

fn demands_client_certificate(negotiation: &Negotiation<'_>) -> bool {
    negotiation.proxy.policy().tls.as_ref().is_some_and(|tls| tls.client_ca.is_some())
}
