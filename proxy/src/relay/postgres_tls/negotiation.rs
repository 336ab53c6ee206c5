//! The two connections of a PostgreSQL negotiation, and the reads and writes that its steps share.

use std::future::poll_fn;
use std::task::Poll;

use brownout_policy::measure::Failure;

use crate::codec::postgres::startup::{CONNECTION_FAILURE, LoginMessage, SSL_REQUEST};
use crate::io::{now, until};
use crate::relay::handshake::{NoSession, poll_parse};
use crate::relay::proxy::Proxy;
use crate::transport::connection::Transport;
use crate::transport::error::describe_tls_error;
use crate::transport::tls::negotiated::NegotiatedTls;
use crate::upstream::lease::ReplicaLease;

/// The upstream's response to our SSLRequest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UpstreamTls {
    NotRequested,
    Declined,
    On,
}

pub(super) struct Negotiation<'a> {
    pub proxy: &'a Proxy,
    pub replica: &'a ReplicaLease,
    pub tls: &'a NegotiatedTls,
    pub client: &'a mut Transport,
    pub upstream: &'a mut Transport,
    pub upstream_tls: UpstreamTls,
}

impl Negotiation<'_> {
    /// Starts TLS with the upstream if the policy demands it, or if it `is_preferred` and the
    /// upstream has it.
    pub async fn secure_upstream(&mut self, is_preferred: bool) -> Result<(), NoSession> {
        let is_required = self.proxy.policy().upstream.tls.is_some();
        if self.upstream_tls != UpstreamTls::NotRequested || !(is_required || is_preferred) {
            return Ok(());
        }
        let why = match self.request_upstream_tls().await {
            Ok(()) if self.upstream_tls == UpstreamTls::On || !is_required => return Ok(()),
            Ok(()) => "has TLS turned off, and `upstream_tls` asks for it".into(),
            Err(_) if !is_required => return self.reconnect_upstream().await,
            Err(why) => why,
        };
        let why = format!("the upstream {why}");
        self.proxy.meters.report_problem(&why);
        self.proxy.meters.count_upstream_refusal(Failure::Unreachable, now());
        Err(NoSession::Refuse(LoginMessage::fatal(CONNECTION_FAILURE, &why).to_bytes()))
    }

    /// Sends an SSLRequest, and starts TLS if the upstream agrees. An error's text is to follow
    /// "the upstream".
    pub async fn request_upstream_tls(&mut self) -> Result<(), String> {
        let deadline = now() + self.proxy.policy().limits.connect_timeout;
        match until(deadline, self.request_encryption(SSL_REQUEST)).await {
            Some(Ok(b'S')) => self.start_upstream_tls().await,
            Some(Ok(b'N')) => {
                self.upstream.consume(1);
                self.upstream_tls = UpstreamTls::Declined;
                Ok(())
            }
            _ => Err("did not answer the request for TLS".into()),
        }
    }

    /// Starts TLS after the upstream has agreed. Its `S` must still be in its input.
    pub async fn start_upstream_tls(&mut self) -> Result<(), String> {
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

    /// Sends a request, and returns the first byte of the response without consuming it.
    pub async fn request_encryption(&mut self, request: &[u8]) -> Result<u8, NoSession> {
        self.upstream.write(request);
        self.read_upstream(|input| input.first().copied()).await
    }

    /// Reads from the upstream until `parse` has enough. There is no timeout, but it stops if the
    /// client leaves.
    pub async fn read_upstream<T>(
        &mut self,
        parse: fn(&[u8]) -> Option<T>,
    ) -> Result<T, NoSession> {
        poll_fn(|cx| {
            // A failed write is ignored, since the upstream may have sent an error that explains
            // it.
            let _ = self.upstream.poll_flush(cx);
            if let Poll::Ready(parsed) = poll_parse(cx, self.upstream, parse) {
                return Poll::Ready(parsed.ok_or(NoSession::UpstreamFailed(Failure::Unreachable)));
            }
            // Bytes that the client sends early stay in its input, so we read from it only once.
            let has_left = match poll_parse(cx, self.client, |input| input.first().copied()) {
                Poll::Ready(None) => true,
                Poll::Ready(Some(_)) => self.client.poll_broken(cx).is_ready(),
                Poll::Pending => false,
            };
            if has_left { Poll::Ready(Err(NoSession::Close)) } else { Poll::Pending }
        })
        .await
    }

    pub async fn send_to_client(&mut self, bytes: &[u8]) -> Result<(), NoSession> {
        self.client.write(bytes);
        poll_fn(|cx| self.client.poll_flush(cx)).await.map_err(|_| NoSession::Close)
    }

    pub async fn reconnect_upstream(&mut self) -> Result<(), NoSession> {
        *self.upstream =
            self.proxy.dial_replica(self.replica).await.map_err(NoSession::UpstreamFailed)?;
        self.upstream_tls = UpstreamTls::NotRequested;
        Ok(())
    }

    /// Whether the policy sets `tls` or `upstream_tls`.
    pub fn has_tls_settings(&self) -> bool {
        self.proxy.policy().tls.is_some() || self.proxy.policy().upstream.tls.is_some()
    }
}
