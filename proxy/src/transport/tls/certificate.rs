//! Describes certificates that stand in for a real one, with or without something wrong.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use brownout_policy::fault::CertificateProblem;
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose,
    SanType,
};
use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

const DAY: Duration = Duration::from_secs(86_400);
const LIFETIME: Duration = Duration::from_secs(7 * 86_400);
const WRONG_NAME: &str = "wrong-name.brownout.invalid";

/// A certificate that has been valid since yesterday, and is for a week.
fn certificate_parameters(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + LIFETIME).into();
    params
}

/// A server's certificate with the names of `real`. Whether it is trusted depends on who signs it.
pub fn mirror_parameters(
    real: &Certificate,
    problem: Option<CertificateProblem>,
) -> CertificateParams {
    let mut attributes = real.tbs_certificate.subject.0.iter().flat_map(|name| name.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    let common_name =
        common_name.and_then(|attribute| str::from_utf8(attribute.value.value()).ok());
    let mut params = certificate_parameters(common_name.unwrap_or("Brownout"));
    let names = real.tbs_certificate.get::<SubjectAltName>().ok().flatten();
    for name in names.into_iter().flat_map(|(_, names)| names.0) {
        params.subject_alt_names.extend(match name {
            GeneralName::DnsName(name) => name.as_str().try_into().ok().map(SanType::DnsName),
            GeneralName::IpAddress(bytes) => parse_ip(bytes.as_bytes()).map(SanType::IpAddress),
            _ => None,
        });
    }
    match problem {
        Some(CertificateProblem::Expired) => {
            params.not_before = (SystemTime::now() - LIFETIME).into();
            params.not_after = (SystemTime::now() - DAY).into();
        }
        Some(CertificateProblem::WrongName) => {
            params = certificate_parameters(WRONG_NAME);
            params.subject_alt_names.extend(WRONG_NAME.try_into().map(SanType::DnsName));
        }
        Some(CertificateProblem::Untrusted) | None => {}
    }
    // With the subject of a self-signed issuer, it would look self-signed itself.
    params.distinguished_name.push(DnType::OrganizationName, "Brownout");
    // Python checks these since 3.13.
    params.use_authority_key_identifier_extension = true;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params
}

/// A CA that signs only servers' certificates.
pub fn authority_parameters(common_name: &str) -> CertificateParams {
    let mut params = certificate_parameters(common_name);
    params.is_ca = IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn parse_ip(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
