//! The run's certificate authorities, and the mirrors of servers' certificates that they sign.

use std::collections::HashMap;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use brownout_policy::fault::CertificateProblem;
use brownout_proxy::{authority_parameters, mirror_parameters};
use rcgen::{CertifiedIssuer, KeyPair};
use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::sources::Bundle;

/// The cache of mirrors is emptied at this size.
const MAX_MIRRORS: usize = 1_024;

/// The server's chain, and what is to be wrong with its mirror.
type MirrorKey = (Vec<CertificateDer<'static>>, Option<CertificateProblem>);

pub(crate) struct Authorities {
    bundles: Vec<(Bundle, RootCertStore)>,
    /// Each bit of a position stands for one bundle. So the first is in no bundle.
    by_combination: Vec<CertifiedIssuer<'static, KeyPair>>,
    mirrors: Mutex<HashMap<MirrorKey, Arc<CertifiedKey>>>,
    provider: CryptoProvider,
}

impl Authorities {
    pub fn new(bundles: &[Bundle]) -> Result<Self, rcgen::Error> {
        let with_store = |bundle: &Bundle| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(bundle.iter().cloned());
            (bundle.clone(), store)
        };
        let new_authority = |combination: usize| {
            let params = authority_parameters(&format!("Brownout capture CA {combination}"));
            CertifiedIssuer::self_signed(params, KeyPair::generate()?)
        };
        Ok(Self {
            bundles: bundles.iter().map(with_store).collect(),
            by_combination: (0..1 << bundles.len()).map(new_authority).collect::<Result<_, _>>()?,
            mirrors: Mutex::default(),
            provider: aws_lc_rs::default_provider(),
        })
    }

    /// The certificates to add to the bundle at this position.
    pub fn trusted_by(&self, bundle: usize) -> impl Iterator<Item = &CertificateDer<'static>> {
        let including =
            self.by_combination.iter().enumerate().filter(move |(bits, _)| bits >> bundle & 1 == 1);
        including.map(|(_, authority)| authority.der())
    }

    /// A certificate with the names of the server's own, so that the client checks those itself.
    pub fn mirror(
        &self,
        chain: &[CertificateDer<'static>],
        problem: Option<CertificateProblem>,
    ) -> Option<Arc<CertifiedKey>> {
        let mut mirrors = self.mirrors.lock().unwrap_or_else(PoisonError::into_inner);
        let cache_key = (chain.to_vec(), problem);
        if let Some(known) = mirrors.get(&cache_key) {
            return Some(known.clone());
        }
        let real = Certificate::from_der(chain.first()?).ok()?;
        let is_trusted = |position: &usize| {
            problem != Some(CertificateProblem::Untrusted)
                && self.is_trusted(&real, chain, &self.bundles[*position])
        };
        let combination: usize =
            (0..self.bundles.len()).filter(is_trusted).map(|position| 1 << position).sum();
        let key = KeyPair::generate().ok()?;
        let certificate = mirror_parameters(&real, problem)
            .signed_by(&key, &self.by_combination[combination])
            .ok()?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mirror =
            Arc::new(CertifiedKey::from_der(vec![certificate.into()], key, &self.provider).ok()?);
        if mirrors.len() == MAX_MIRRORS {
            mirrors.clear();
        }
        mirrors.insert(cache_key, mirror.clone());
        Some(mirror)
    }

    fn is_trusted(
        &self,
        real: &Certificate,
        chain: &[CertificateDer<'static>],
        (bundle, store): &(Bundle, RootCertStore),
    ) -> bool {
        let Some((leaf, intermediates)) = chain.split_first() else { return false };
        // A self-signed certificate is often trusted as it is, and the usual checks refuse it for being a CA.
        if bundle.contains(leaf) {
            let validity = real.tbs_certificate.validity;
            return (validity.not_before.to_system_time()..=validity.not_after.to_system_time())
                .contains(&SystemTime::now());
        }
        let algorithms = self.provider.signature_verification_algorithms.all;
        ParsedCertificate::try_from(leaf).is_ok_and(|leaf| {
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                store,
                intermediates,
                UnixTime::now(),
                algorithms,
            )
            .is_ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::CertificateParams;
    use rustls::client::verify_server_name;

    use super::*;

    fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
        CertifiedIssuer::self_signed(authority_parameters(name), KeyPair::generate().unwrap())
            .unwrap()
    }

    #[test]
    fn a_mirror_is_trusted_by_just_the_bundles_that_trust_the_server() {
        let (one, other, unknown) = (authority("one"), authority("other"), authority("unknown"));
        let bundles = [vec![one.der().clone()], vec![one.der().clone(), other.der().clone()]];
        let authorities = Authorities::new(&bundles).unwrap();
        for (issuer, is_expired, expected) in [
            (&one, false, [true, true]),
            (&other, false, [false, true]),
            (&unknown, false, [false, false]),
            (&one, true, [false, false]),
        ] {
            let mut params =
                CertificateParams::new(["pay.test".into(), "127.0.0.1".into()]).unwrap();
            if is_expired {
                params.not_after = (SystemTime::now() - Duration::from_secs(60)).into();
            }
            let real = params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            let mirror = authorities.mirror(&[real.into()], None).unwrap();
            let leaf = ParsedCertificate::try_from(&mirror.cert[0]).unwrap();
            let is_trusted = [0, 1].map(|position| {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(authorities.trusted_by(position).cloned());
                let algorithms = authorities.provider.signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(
                    &leaf,
                    &store,
                    &[],
                    UnixTime::now(),
                    algorithms,
                )
                .is_ok()
            });
            assert_eq!(is_trusted, expected);
            let has_name =
                |name: &'static str| verify_server_name(&leaf, &name.try_into().unwrap()).is_ok();
            assert_eq!(["pay.test", "127.0.0.1", "other.test"].map(has_name), [true, true, false]);
        }
    }
}
