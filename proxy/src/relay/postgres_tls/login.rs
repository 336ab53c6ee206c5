//! The startup message, and the choice of a SCRAM mechanism.
//!
//! A server on TLS offers SCRAM-SHA-256-PLUS, which binds the login to its certificate. That works
//! through a proxy only if the proxy shows the same certificate, so otherwise the offer is removed.
//! What follows depends on the flag with which the client then answers:
//!
//! | Client's leg | Flag | Server's leg |
//! | --- | --- | --- |
//! | plain, or TLS with no support for binding | `n` | either |
//! | TLS | `y` | plain only, since a server on TLS takes `y` for a downgrade |

use std::future::poll_fn;

use brownout_policy::measure::Failure;

use super::{Negotiated, Negotiation, NoSession, UpstreamTls, poll_parse};
use crate::codec::postgres::startup::{INVALID_AUTHORIZATION, StartupMessage, is_readiness_probe};
use crate::io::{now, until};

const CANNOT_BIND: &str = "a SCRAM login cannot be bound to the server's certificate through this proxy; \
     connect with channel_binding=disable, or give the proxy the server's own certificate in `tls`";
const LEFT_AT_OFFER: &str = "a caller left when asked for its password; if it has channel_binding=require, \
     give the proxy the server's own certificate in `tls`";

impl Negotiation<'_> {
    /// The client's input starts with a startup message of this length.
    pub(super) async fn log_in(&mut self, length: usize) -> Result<Negotiated, NoSession> {
        // A client without TLS may be one that we turned away from it, and the server may insist on TLS.
        let prefers_tls = self.client.is_tls() || self.tls.refusals.has_happened();
        self.secure_upstream(prefers_tls).await?;
        if !prefers_tls && !self.upstream.is_tls() {
            return Ok(Negotiated { startup: None });
        }
        let startup = self.client.input()[..length].to_vec();
        self.client.consume(length);
        let (mut preamble, mut reply) = self.send_startup(&startup).await?;
        if reply.as_ref().is_some_and(StartupMessage::denies_access) && self.may_retry_in_plain() {
            // The server may have only a `hostnossl` line for this login.
            let denial = reply;
            self.redial().await?;
            (preamble, reply) = self.send_startup(&startup).await?;
            if let (Some(denial), Some(true)) =
                (denial, reply.as_ref().map(StartupMessage::is_error))
            {
                self.proxy.meters.count_upstream_refusal(Failure::Status, now());
                return Err(NoSession::Refuse(denial));
            }
        }
        self.tell_client(&preamble).await?;
        if let Some(reply) = reply {
            self.note_demand_for_certificate(&reply);
            // A client on `sslmode=prefer` now tries without TLS, so this is not yet a failure.
            if reply.denies_access() && self.client.is_tls() && !self.has_keys() {
                return Err(NoSession::Refuse(reply));
            }
            self.pass_first_reply(&reply, &startup).await?;
        }
        self.note_plain_leg();
        Ok(Negotiated { startup: Some(startup) })
    }

    /// Returns the notices before the first reply, and that reply, which stays in the upstream's input.
    async fn send_startup(
        &mut self,
        startup: &[u8],
    ) -> Result<(Vec<u8>, Option<StartupMessage>), NoSession> {
        const MAX_PREAMBLE_BYTES: usize = 64 << 10;
        self.upstream.write(startup);
        let mut preamble = Vec::new();
        loop {
            match self.read_upstream(StartupMessage::parse).await? {
                Some(message) if message.is_preamble() && preamble.len() < MAX_PREAMBLE_BYTES => {
                    self.upstream.consume(message.length());
                    preamble.extend(message.to_bytes());
                }
                reply => return Ok((preamble, reply)),
            }
        }
    }

    fn note_demand_for_certificate(&self, reply: &StartupMessage) {
        if reply.demands_certificate() {
            self.tls.refusals.note_refusal(now());
            self.proxy.meters.report_problem(
                &"the upstream asks for a client certificate; give `cert` and `key` in `upstream_tls`, \
                  or set tls_passthrough = true",
            );
        }
    }

    async fn pass_first_reply(
        &mut self,
        reply: &StartupMessage,
        startup: &[u8],
    ) -> Result<(), NoSession> {
        if !reply.is_error() && !self.client.is_tls() {
            self.tls.refusals.note_fallback();
        }
        let Some(offer) = reply.without_channel_binding() else { return Ok(()) };
        if self.shows_the_upstreams_certificate() {
            return Ok(());
        }
        self.upstream.consume(reply.length());
        self.tell_client(&offer.to_bytes()).await?;
        if !self.client.is_tls() {
            return Ok(());
        }
        let deadline = now() + self.proxy.policy().limits.head_timeout;
        let response = poll_fn(|cx| poll_parse(cx, self.client, StartupMessage::parse));
        let Some(response) = until(deadline, response).await.flatten().flatten() else {
            if !is_readiness_probe(startup) {
                self.tls.refusals.note_abandoned_offer();
                self.proxy.meters.report_problem(&LEFT_AT_OFFER);
            }
            return Err(NoSession::Close);
        };
        self.tls.refusals.note_accepted_offer();
        if response.expected_channel_binding() && !self.resume_in_plain(startup).await? {
            return Err(self.turn_away());
        }
        Ok(())
    }

    /// Brings a plain connection to the upstream as far as the encrypted one had come, if that is allowed and works.
    async fn resume_in_plain(&mut self, startup: &[u8]) -> Result<bool, NoSession> {
        let policy = self.proxy.policy();
        // `tls` without `upstream_tls` is the owner's word that the upstream needs no TLS.
        let is_allowed = policy.upstream_tls.is_none()
            && (policy.upstream.is_loopback() || policy.tls.is_some());
        if !is_allowed {
            return Ok(false);
        }
        self.redial().await?;
        let (_, reply) = self.send_startup(startup).await?;
        let Some(offer) = reply.filter(StartupMessage::offers_scram) else { return Ok(false) };
        self.upstream.consume(offer.length());
        Ok(true)
    }

    /// A client on `sslmode=prefer` comes straight back without TLS, and its user never sees this error.
    fn turn_away(&self) -> NoSession {
        self.tls.refusals.note_refusal(now());
        if !self.proxy.policy().listen.ip().is_loopback() {
            self.proxy.meters.report_problem(&format_args!(
                "callers on sslmode=prefer go on without TLS, because {CANNOT_BIND}"
            ));
        } else if self.has_keys() {
            self.proxy.meters.report_problem(&CANNOT_BIND);
        }
        NoSession::Refuse(StartupMessage::fatal(INVALID_AUTHORIZATION, CANNOT_BIND))
    }

    /// Whether TLS towards the upstream was only our own idea.
    fn may_retry_in_plain(&self) -> bool {
        let policy = self.proxy.policy();
        self.upstream_tls == UpstreamTls::On
            && policy.upstream_tls.is_none()
            && (!self.client.is_tls() || policy.tls.is_some())
    }

    fn shows_the_upstreams_certificate(&self) -> bool {
        let Some(acceptor) = &self.proxy.config.acceptor else { return false };
        self.client.is_tls() && self.upstream.peer_certificate() == Some(acceptor.certificate())
    }

    fn note_plain_leg(&self) {
        let leaves_the_machine = !self.proxy.policy().upstream.is_loopback();
        if self.client.is_tls() && !self.upstream.is_tls() && leaves_the_machine {
            self.proxy.meters.report_problem(
                &"what a caller encrypted goes on to the upstream without TLS; `upstream_tls` forbids that",
            );
        }
    }
}
