//! The run's certificate authorities, and the mirrors of servers' certificates that they sign.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, SanType,
};
use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::sources::Bundle;

const DAY: Duration = Duration::from_secs(86_400);
const LIFETIME: Duration = Duration::from_secs(7 * 86_400);
/// The cache of mirrors is emptied at this size.
const MAX_MIRRORS: usize = 1_024;

type Chain = Vec<CertificateDer<'static>>;

pub(crate) struct Authorities {
    bundles: Vec<(Bundle, RootCertStore)>,
    /// Each bit of a position stands for one bundle. So the first is in no bundle.
    by_combination: Vec<CertifiedIssuer<'static, KeyPair>>,
    mirrors: Mutex<HashMap<Chain, Arc<CertifiedKey>>>,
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
            let mut params = parameters(&format!("Brownout capture CA {combination}"));
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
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
    pub fn mirror(&self, chain: &[CertificateDer<'static>]) -> Option<Arc<CertifiedKey>> {
        let mut mirrors = self.mirrors.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = mirrors.get(chain) {
            return Some(known.clone());
        }
        let real = Certificate::from_der(chain.first()?).ok()?;
        let is_trusted = |position: &usize| self.is_trusted(&real, chain, &self.bundles[*position]);
        let combination: usize =
            (0..self.bundles.len()).filter(is_trusted).map(|position| 1 << position).sum();
        let key = KeyPair::generate().ok()?;
        let certificate =
            mirror_parameters(&real).signed_by(&key, &self.by_combination[combination]).ok()?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mirror =
            Arc::new(CertifiedKey::from_der(vec![certificate.into()], key, &self.provider).ok()?);
        if mirrors.len() == MAX_MIRRORS {
            mirrors.clear();
        }
        mirrors.insert(chain.to_vec(), mirror.clone());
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

fn parameters(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + LIFETIME).into();
    params
}

fn mirror_parameters(real: &Certificate) -> CertificateParams {
    let mut attributes = real.tbs_certificate.subject.0.iter().flat_map(|name| name.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    let common_name =
        common_name.and_then(|attribute| str::from_utf8(attribute.value.value()).ok());
    let mut params = parameters(common_name.unwrap_or("Brownout capture"));
    let names = real.tbs_certificate.get::<SubjectAltName>().ok().flatten();
    for name in names.into_iter().flat_map(|(_, names)| names.0) {
        params.subject_alt_names.extend(match name {
            GeneralName::DnsName(name) => name.as_str().try_into().ok().map(SanType::DnsName),
            GeneralName::IpAddress(bytes) => parse_ip(bytes.as_bytes()).map(SanType::IpAddress),
            _ => None,
        });
    }
    // Python checks these since 3.13.
    params.use_authority_key_identifier_extension = true;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params
}

fn parse_ip(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

#[cfg(test)]
mod tests {
    use rustls::client::verify_server_name;

    use super::*;

    fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
        let mut params = parameters(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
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
                params.not_after = (SystemTime::now() - DAY).into();
            }
            let real = params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            let mirror = authorities.mirror(&[real.into()]).unwrap();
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
