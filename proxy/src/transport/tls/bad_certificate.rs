//! Makes the certificates that a listener shows under the `bad_certificate` fault.

use std::sync::{Arc, OnceLock};

use brownout_policy::fault::CertificateProblem;
use brownout_policy::tls::ServerTls;
use rcgen::{Issuer, KeyPair};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::BasicConstraints;

use super::TlsAcceptor;
use super::certificate::{authority_parameters, mirror_parameters};
use super::error::TlsError;
use super::files::{self, crypto_provider};

/// Each certificate is made when it is first shown.
#[derive(Default)]
pub(crate) struct BadCertificates {
    /// A CA that clients trust, and its chain.
    issuer: Option<(Issuer<'static, KeyPair>, Vec<CertificateDer<'static>>)>,
    /// By the problem's position in its enum.
    acceptors: [OnceLock<Option<TlsAcceptor>>; 3],
}

impl BadCertificates {
    /// The issuer is `tls.issuer`, or else the listener's own certificate if that is a CA's.
    pub fn new(tls: &ServerTls) -> Result<Self, TlsError> {
        let identity = tls.issuer.as_ref().unwrap_or(&tls.identity);
        let issuer = files::with_identity(identity, |chain, key| {
            let key = KeyPair::try_from(&key).ok().filter(|_| is_authority(&chain[0]));
            let issuer = key.and_then(|key| Issuer::from_ca_cert_der(&chain[0], key).ok());
            Ok(issuer.map(|issuer| (issuer, chain)))
        })?;
        if issuer.is_none() && tls.issuer.is_some() {
            return Err(files::file_error(
                &identity.cert,
                "this is not a CA that can sign certificates",
            ));
        }
        Ok(Self { issuer, ..Self::default() })
    }

    /// Without a trusted issuer, a certificate is untrusted whatever else is wrong with it.
    pub fn can_show_only(&self, problem: CertificateProblem) -> bool {
        self.issuer.is_some() || problem == CertificateProblem::Untrusted
    }

    /// An acceptor like `real`, but for its certificate.
    pub fn acceptor(
        &self,
        real: &TlsAcceptor,
        problem: CertificateProblem,
    ) -> Option<&TlsAcceptor> {
        self.acceptors[problem as usize].get_or_init(|| self.make_acceptor(real, problem)).as_ref()
    }

    fn make_acceptor(
        &self,
        real: &TlsAcceptor,
        problem: CertificateProblem,
    ) -> Option<TlsAcceptor> {
        let params =
            mirror_parameters(&Certificate::from_der(&real.certificate).ok()?, Some(problem));
        let key = KeyPair::generate().ok()?;
        let chain = match self.issuer.as_ref().filter(|_| problem != CertificateProblem::Untrusted)
        {
            Some((issuer, chain)) => {
                [&[params.signed_by(&key, issuer).ok()?.into()], &chain[..]].concat()
            }
            None => {
                let unknown = Issuer::new(
                    authority_parameters("Brownout untrusted CA"),
                    KeyPair::generate().ok()?,
                );
                vec![params.signed_by(&key, &unknown).ok()?.into()]
            }
        };
        let (certificate, key) = (chain[0].clone(), PrivatePkcs8KeyDer::from(key.serialize_der()));
        let identity = CertifiedKey::from_der(chain, key.into(), &crypto_provider()).ok()?;
        let mut config = (*real.config).clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        // A resumed session would show no certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        Some(TlsAcceptor { config: Arc::new(config), certificate })
    }
}

fn is_authority(certificate: &[u8]) -> bool {
    let constraints = Certificate::from_der(certificate)
        .and_then(|parsed| parsed.tbs_certificate.get::<BasicConstraints>());
    matches!(constraints, Ok(Some((_, BasicConstraints { ca: true, .. }))))
}
