//! Forwards a client's startup message, and settles which SCRAM mechanism its login uses.
//!
//! A server on TLS offers SCRAM-SHA-256-PLUS, which binds the login to its certificate. That works
//! through a proxy only if the proxy shows the same certificate, so otherwise the offer is removed.
//! What follows depends on the flag with which the client then responds:
//!
//! | Client's connection | Flag | Upstream connection |
//! | --- | --- | --- |
//! | plain, or TLS with no support for binding | `n` | either |
//! | TLS | `y` | plain only, since a server on TLS takes `y` for a downgrade |

use std::future::poll_fn;

use brownout_policy::measure::Failure;

use super::negotiation::{Negotiation, UpstreamTls};
use crate::codec::postgres::startup::{INVALID_AUTHORIZATION, LoginMessage, is_readiness_probe};
use crate::io::{now, until};
use crate::relay::capture_hooks::CaptureEvent;
use crate::relay::handshake::{Negotiated, NoSession, poll_parse};

const CHANNEL_BINDING_FAILED: &str = "a SCRAM login cannot be bound to the server's certificate through this proxy; \
     connect with channel_binding=disable, or give the proxy the server's own certificate in `tls`";
const LEFT_AT_PASSWORD_PROMPT: &str = "a caller left when asked for its password; if it has channel_binding=require, \
     give the proxy the server's own certificate in `tls`";

/// Sends the client's startup message upstream, and handles the first reply. The message is the
/// first `length` bytes of the client's input.
pub(super) async fn log_in(
    negotiation: &mut Negotiation<'_>,
    length: usize,
) -> Result<Negotiated, NoSession> {
    // A client without TLS may be retrying after we refused its TLS login, and the server may
    // require TLS.
    let prefers_tls =
        negotiation.client.is_tls() || negotiation.tls.login_history.has_had_refusal();
    negotiation.secure_upstream(prefers_tls).await?;
    if !prefers_tls && !negotiation.upstream.is_tls() {
        return Ok(Negotiated::default());
    }
    let startup = negotiation.client.input()[..length].to_vec();
    negotiation.client.consume(length);
    let (mut preamble, mut reply) = send_startup(negotiation, &startup).await?;
    if reply.as_ref().is_some_and(LoginMessage::denies_access) && may_retry_without_tls(negotiation)
    {
        // The server may have only a `hostnossl` line for this login.
        let denial = reply;
        negotiation.reconnect_upstream().await?;
        (preamble, reply) = send_startup(negotiation, &startup).await?;
        if let Some(denial) = denial
            && reply.as_ref().is_some_and(LoginMessage::is_error)
        {
            negotiation.proxy.meters.count_upstream_refusal(Failure::Status, now());
            return Err(NoSession::Refuse(denial.to_bytes()));
        }
    }
    negotiation.send_to_client(&preamble).await?;
    if let Some(reply) = reply {
        report_certificate_demand(negotiation, &reply);
        // A client on `sslmode=prefer` now tries without TLS, so this is not yet a failure.
        if reply.denies_access() && negotiation.client.is_tls() && !negotiation.has_tls_settings() {
            return Err(NoSession::Refuse(reply.to_bytes()));
        }
        forward_first_reply(negotiation, &reply, &startup).await?;
    }
    warn_if_upstream_is_plain(negotiation);
    Ok(Negotiated { login: Some(startup), response: None })
}

/// Returns the notices before the first reply, and that reply, which stays in the upstream's input.
async fn send_startup(
    negotiation: &mut Negotiation<'_>,
    startup: &[u8],
) -> Result<(Vec<u8>, Option<LoginMessage>), NoSession> {
    const MAX_PREAMBLE_BYTES: usize = 64 << 10;
    negotiation.upstream.write(startup);
    let mut preamble = Vec::new();
    loop {
        match negotiation.read_upstream(LoginMessage::parse).await? {
            Some(message) if message.is_preamble() && preamble.len() < MAX_PREAMBLE_BYTES => {
                negotiation.upstream.consume(message.length());
                preamble.extend(message.to_bytes());
            }
            reply => return Ok((preamble, reply)),
        }
    }
}

fn report_certificate_demand(negotiation: &Negotiation<'_>, reply: &LoginMessage) {
    if reply.demands_certificate() {
        negotiation.tls.login_history.note_refusal(now());
        negotiation.proxy.note_capture_event(CaptureEvent::CertificateRefused);
        negotiation.proxy.meters.report_problem(
            &"the upstream asks for a client certificate; give `cert` and `key` in `upstream_tls`, \
              or set tls_passthrough = true",
        );
    }
}

async fn forward_first_reply(
    negotiation: &mut Negotiation<'_>,
    reply: &LoginMessage,
    startup: &[u8],
) -> Result<(), NoSession> {
    if !reply.is_error() && !negotiation.client.is_tls() {
        negotiation.tls.login_history.note_fallback();
    }
    let Some(offer) = reply.without_channel_binding() else { return Ok(()) };
    if uses_upstream_certificate(negotiation) {
        return Ok(());
    }
    negotiation.upstream.consume(reply.length());
    negotiation.send_to_client(&offer.to_bytes()).await?;
    if !negotiation.client.is_tls() {
        return Ok(());
    }
    let deadline = now() + negotiation.proxy.policy().limits.head_timeout;
    let response = poll_fn(|cx| poll_parse(cx, negotiation.client, LoginMessage::parse));
    let Some(response) = until(deadline, response).await.flatten().flatten() else {
        if !is_readiness_probe(startup) {
            negotiation.tls.login_history.note_abandoned_offer();
            negotiation.proxy.meters.report_problem(&LEFT_AT_PASSWORD_PROMPT);
        }
        return Err(NoSession::Close);
    };
    negotiation.tls.login_history.note_accepted_offer();
    if response.expected_channel_binding()
        && !restart_login_without_tls(negotiation, startup).await?
    {
        return Err(refuse_channel_binding(negotiation));
    }
    Ok(())
}

/// Repeats the startup on a new connection without TLS, up to the server's SCRAM offer. Returns
/// whether that was allowed and worked.
async fn restart_login_without_tls(
    negotiation: &mut Negotiation<'_>,
    startup: &[u8],
) -> Result<bool, NoSession> {
    let policy = negotiation.proxy.policy();
    // A policy with `tls` but no `upstream_tls` says that the upstream needs no TLS.
    let is_allowed = policy.upstream.tls.is_none()
        && (negotiation.replica.endpoint().is_loopback() || policy.tls.is_some());
    if !is_allowed {
        return Ok(false);
    }
    negotiation.reconnect_upstream().await?;
    let (_, reply) = send_startup(negotiation, startup).await?;
    let Some(offer) = reply.filter(LoginMessage::offers_scram) else { return Ok(false) };
    negotiation.upstream.consume(offer.length());
    Ok(true)
}

/// Refuses a login that needs channel binding. A client on `sslmode=prefer` reconnects at once
/// without TLS, so its user never sees this error.
fn refuse_channel_binding(negotiation: &Negotiation<'_>) -> NoSession {
    negotiation.tls.login_history.note_refusal(now());
    if !negotiation.proxy.policy().listen.ip().is_loopback() {
        negotiation.proxy.meters.report_problem(&format_args!(
            "callers on sslmode=prefer go on without TLS, because {CHANNEL_BINDING_FAILED}"
        ));
    } else if negotiation.has_tls_settings() {
        negotiation.proxy.meters.report_problem(&CHANNEL_BINDING_FAILED);
    }
    NoSession::Refuse(LoginMessage::fatal(INVALID_AUTHORIZATION, CHANNEL_BINDING_FAILED).to_bytes())
}

/// Whether the upstream connection uses TLS although neither the client nor the policy needs it to.
fn may_retry_without_tls(negotiation: &Negotiation<'_>) -> bool {
    let policy = negotiation.proxy.policy();
    negotiation.upstream_tls == UpstreamTls::On
        && policy.upstream.tls.is_none()
        && (!negotiation.client.is_tls() || policy.tls.is_some())
}

fn uses_upstream_certificate(negotiation: &Negotiation<'_>) -> bool {
    let Some(acceptor) = &negotiation.proxy.config.acceptor else { return false };
    negotiation.client.is_tls()
        && negotiation.upstream.peer_certificate() == Some(acceptor.certificate())
}

fn warn_if_upstream_is_plain(negotiation: &Negotiation<'_>) {
    let leaves_the_machine = !negotiation.replica.endpoint().is_loopback();
    if negotiation.client.is_tls() && !negotiation.upstream.is_tls() && leaves_the_machine {
        negotiation.proxy.meters.report_problem(
            &"what a caller encrypted goes on to the upstream without TLS; `upstream_tls` forbids that",
        );
    }
}
