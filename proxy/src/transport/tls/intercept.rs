//! TLS settings for standing between a captured client and the server that it dialled.
//!
//! The server's certificate is not judged here. The client is shown a certificate that it trusts
//! exactly if it trusts the server's, and so makes that decision itself.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::client::{ResolvesClientCert, Resumption};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::Acceptor;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig, SignatureScheme};

use super::files::crypto_provider;
use super::verify::CertificateVerifier;
use super::{TlsAcceptor, TlsConnector};

/// What a client asks for in its ClientHello.
pub(crate) struct ClientOffer {
    pub server_name: Option<String>,
    alpn_protocols: Vec<Vec<u8>>,
}

/// Notes that a server asked for a client certificate, which only the real client has.
#[derive(Debug, Default)]
pub(crate) struct CertificateRequest(AtomicBool);

impl ClientOffer {
    /// `Ok(None)` until the whole ClientHello is there.
    pub fn parse(mut input: &[u8]) -> Result<Option<Self>, rustls::Error> {
        let mut acceptor = Acceptor::default();
        while !input.is_empty() {
            acceptor
                .read_tls(&mut input)
                .map_err(|error| rustls::Error::General(error.to_string()))?;
            if let Some(accepted) = acceptor.accept().map_err(|(error, _)| error)? {
                let hello = accepted.client_hello();
                return Ok(Some(Self {
                    server_name: hello.server_name().map(String::from),
                    alpn_protocols: hello.alpn().into_iter().flatten().map(Vec::from).collect(),
                }));
            }
        }
        Ok(None)
    }

    /// A connector that asks the server for what the client did. With `pinned`, it accepts only that
    /// certificate.
    pub fn connector(
        &self,
        server: IpAddr,
        pinned: Option<CertificateDer<'static>>,
        certificate_request: Arc<CertificateRequest>,
    ) -> Result<TlsConnector, rustls::Error> {
        let mut config = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(CertificateVerifier::pinned(pinned)))
            .with_client_cert_resolver(certificate_request);
        config.alpn_protocols.clone_from(&self.alpn_protocols);
        config.resumption = Resumption::disabled();
        // An address makes rustls send no name.
        let name = self.server_name.clone().and_then(|name| ServerName::try_from(name).ok());
        Ok(TlsConnector { config: Arc::new(config), name: name.unwrap_or(server.into()) })
    }
}

impl TlsAcceptor {
    /// `alpn_protocol` is the one that the server chose.
    pub fn intercepting(
        identity: Arc<CertifiedKey>,
        alpn_protocol: Option<&[u8]>,
    ) -> Result<Self, rustls::Error> {
        let certificate = identity.end_entity_cert()?.clone().into_owned();
        let mut config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = Vec::from_iter(alpn_protocol.map(Vec::from));
        // Each connection has settings of its own, so no session could be resumed.
        config.send_tls13_tickets = 0;
        Ok(Self { config: Arc::new(config), certificate })
    }
}

impl CertificateRequest {
    pub fn was_made(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl ResolvesClientCert for CertificateRequest {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}
