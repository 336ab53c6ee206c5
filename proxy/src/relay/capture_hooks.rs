//! What a captured connection asks of, and tells, whoever captured it.

use std::sync::Arc;

use brownout_policy::fault::CertificateProblem;
use brownout_policy::policy_file::Protocol;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

/// There is one for each connection. Its methods run on a shard, so they must not block.
pub trait CaptureHooks: Send {
    /// Whether to stand in the middle of this connection's TLS, if it has any.
    fn follows_tls(&self) -> bool;

    /// A certificate and its key, which the client trusts exactly if it trusts the server's `chain`.
    /// With a `problem`, the client should refuse it.
    fn mirror(
        &self,
        chain: &[CertificateDer<'static>],
        problem: Option<CertificateProblem>,
    ) -> Option<Arc<CertifiedKey>>;

    fn note(&self, event: CaptureEvent);
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CaptureEvent {
    /// The client has started TLS, and sent this name.
    TlsRequested { server_name: Option<String> },
    /// The first bytes, inside any TLS that is followed, showed this protocol.
    Detected(Protocol),
    /// TLS passes as bytes.
    TlsPassedThrough,
    /// The client ended the handshake, so it does not trust the mirrored certificate.
    CertificateRefused,
    /// The client left right after the handshake. Some clients check the certificate only then.
    LeftAfterHandshake,
    /// The server wants a client certificate, or the handshake with it failed.
    ServerUnfollowable,
}
