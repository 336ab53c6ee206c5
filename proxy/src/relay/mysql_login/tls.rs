//! Starts TLS on each side of a MySQL login.

use brownout_policy::measure::Failure;

use super::peers::{NOT_MYSQL, Peers};
use crate::codec::mysql::login::LoginRequest;
use crate::io::{now, until};
use crate::relay::capture_hooks::CaptureEvent;
use crate::relay::handshake::NoSession;
use crate::relay::proxy::Proxy;
use crate::transport::error::describe_tls_error;
use crate::transport::tls::TlsAcceptor;
use crate::transport::tls::negotiated::{NegotiatedTls, TlsHandling};

const CERTIFICATE_REFUSED: &str =
    "a caller refused Brownout's certificate; give the proxy `tls`, or set tls_passthrough = true";

pub(super) struct LoginTls<'a> {
    pub proxy: &'a Proxy,
    pub tls: &'a NegotiatedTls,
}

impl LoginTls<'_> {
    /// Why the client's TLS goes to the server untouched, if it does.
    pub fn why_passed_through(&self) -> Option<&'static str> {
        let policy = self.proxy.policy();
        if policy.tls.is_some() || policy.upstream.tls.is_some() {
            None
        } else if policy.passes_tls_through() {
            Some("it is encrypted end to end; set tls_passthrough = false, or give the proxy `tls`")
        } else {
            let was_refused = self.tls.login_history.handling(now()) == TlsHandling::PassThrough;
            was_refused.then_some(
                "TLS could not be followed before; give the proxy `tls` and `upstream_tls`",
            )
        }
    }

    /// On failure, returns what the client is to be told.
    pub async fn secure_upstream(
        &self,
        peers: &mut Peers<'_>,
        request: &LoginRequest,
    ) -> Result<(), String> {
        peers.upstream.send(&request.tls_request());
        let deadline = now() + self.proxy.policy().limits.connect_timeout;
        let why =
            match until(deadline, peers.upstream.transport.start_tls(self.tls.connector.session()))
                .await
            {
                Some(Ok(())) => return Ok(()),
                Some(Err(error)) => {
                    let why = describe_tls_error(&error);
                    if why.is_some() {
                        // The server may have only versions or ciphers that we lack.
                        self.tls.login_history.note_unfollowable();
                    }
                    why.unwrap_or("hung up during the TLS handshake".into())
                }
                None => "did not finish the TLS handshake within connect_timeout".into(),
            };
        Err(self.report_upstream(&why))
    }

    /// Counts a connection that the upstream cannot serve. `why` is to follow "the upstream".
    pub fn report_upstream(&self, why: &str) -> String {
        let why = format!("the upstream {why}");
        self.proxy.meters.report_problem(&why);
        self.proxy.meters.count_upstream_refusal(Failure::Unreachable, now());
        why
    }

    /// Starts TLS with the client, and returns the login request that it then sends.
    pub async fn accept_client(
        &self,
        peers: &mut Peers<'_>,
        is_upstream_usable: bool,
    ) -> Result<LoginRequest, NoSession> {
        let (proxy, history) = (self.proxy, &self.tls.login_history);
        proxy.note_capture_event(CaptureEvent::TlsRequested { server_name: None });
        let mirrored = proxy.capture_hooks.as_ref().and_then(|hooks| {
            TlsAcceptor::intercepting(
                hooks.mirror(peers.upstream.transport.peer_chain(), None)?,
                None,
            )
            .ok()
        });
        let acceptor =
            mirrored.as_ref().or(proxy.config.acceptor.as_ref()).unwrap_or(&self.tls.self_signed);
        // Under capture, each program's refusals are remembered apart from the others'.
        let learns = proxy.capture_hooks.is_none() && proxy.config.acceptor.is_none();
        let deadline = now() + proxy.policy().limits.head_timeout;
        let handshake = until(deadline, peers.client.transport.start_tls(acceptor.session())).await;
        if let Err(error) = handshake.ok_or(NoSession::Close)? {
            proxy.note_capture_event(CaptureEvent::CertificateRefused);
            match describe_tls_error(&error) {
                Some(_) if learns => {
                    history.note_unfollowable();
                    proxy.meters.report_problem(&CERTIFICATE_REFUSED);
                }
                Some(what_it_did) => {
                    proxy.meters.report_problem(&format_args!("a caller {what_it_did}"))
                }
                None if learns => history.note_abandoned_offer(),
                None => {}
            }
            return Err(NoSession::Close);
        }
        let payload = if is_upstream_usable {
            peers.read_client().await
        } else {
            peers.read_client_alone().await
        };
        match &payload {
            Ok(_) => {
                history.note_accepted_offer();
                proxy.note_capture_event(CaptureEvent::Detected(proxy.policy().protocol));
            }
            // Some clients check the certificate's name only after the handshake.
            Err(NoSession::Close) if learns => history.note_abandoned_offer(),
            Err(NoSession::Close) => proxy.note_capture_event(CaptureEvent::LeftAfterHandshake),
            Err(_) => {}
        }
        LoginRequest::parse(&payload?).ok_or(NOT_MYSQL)
    }
}
