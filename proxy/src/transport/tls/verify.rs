//! Decides whether to trust a server's certificate.

use std::path::Path;
use std::sync::Arc;

use brownout_policy::tls::ClientTls;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::error::TlsError;
use super::files;
use super::files::crypto_provider;

/// Makes the usual checks, but also trusts a certificate that is itself in the `ca` file. `openssl
/// req -x509` makes such certificates, and the usual checks refuse them for being a CA.
#[derive(Debug)]
pub(super) struct CertificateVerifier {
    /// `None` with `verify = false`, or if one certificate is pinned.
    roots: Option<Arc<RootCertStore>>,
    ca_certificates: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl CertificateVerifier {
    pub fn new(tls: &ClientTls) -> Result<Self, TlsError> {
        let ca_certificates =
            tls.ca.as_deref().map(files::read_certificates).transpose()?.unwrap_or_default();
        let roots = match &tls.ca {
            _ if tls.skip_verification => None,
            Some(path) => Some(files::root_store(path, ca_certificates.clone())?),
            None => Some(files::root_store(
                Path::new("the system's store"),
                rustls_native_certs::load_native_certs().certs,
            )?),
        };
        Ok(Self {
            roots,
            ca_certificates,
            algorithms: crypto_provider().signature_verification_algorithms,
        })
    }

    /// Accepts only `pinned`, or any certificate without it.
    pub fn pinned(pinned: Option<CertificateDer<'static>>) -> Self {
        let algorithms = crypto_provider().signature_verification_algorithms;
        Self { roots: None, ca_certificates: Vec::from_iter(pinned), algorithms }
    }

    /// rustls cannot take the key from an X.509 v1 certificate, which `openssl x509 -req` long made
    /// by default. Where any certificate is accepted, a signature by its key proves nothing anyway.
    fn skips_signature(&self, certificate: &CertificateDer<'_>) -> bool {
        self.roots.is_none() && ParsedCertificate::try_from(certificate).is_err()
    }
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else {
            return match self.ca_certificates.first() {
                Some(pinned) if pinned != certificate => {
                    Err(CertificateError::UnknownIssuer.into())
                }
                _ => Ok(ServerCertVerified::assertion()),
            };
        };
        let parsed = ParsedCertificate::try_from(certificate)?;
        if self.ca_certificates.iter().any(|trusted| trusted == certificate) {
            let valid = files::validity(certificate).ok_or(CertificateError::BadEncoding)?;
            if now.as_secs() > valid.not_after.to_unix_duration().as_secs() {
                return Err(CertificateError::Expired.into());
            }
            if now.as_secs() < valid.not_before.to_unix_duration().as_secs() {
                return Err(CertificateError::NotValidYet.into());
            }
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skips_signature(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skips_signature(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
