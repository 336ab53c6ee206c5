//! Reads certificates and keys, with errors that name the file.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::tls::Identity;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use x509_cert::der::Decode;
use x509_cert::time::Validity;

use super::error::TlsError;

const MAX_PEM_BYTES: u64 = 4 << 20;

type Chain = Vec<CertificateDer<'static>>;

pub(super) fn file_error(path: &Path, why: impl Display) -> TlsError {
    TlsError(format!("{}: {why}", path.display()))
}

pub(super) fn read_certificates(path: &Path) -> Result<Chain, TlsError> {
    let chain: Result<Chain, _> = CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    let chain = chain.map_err(|error| file_error(path, format_args!("not valid PEM: {error}")))?;
    if chain.is_empty() { Err(file_error(path, "holds no PEM certificate")) } else { Ok(chain) }
}

pub(super) fn root_store(path: &Path, certificates: Chain) -> Result<Arc<RootCertStore>, TlsError> {
    let mut root_store = RootCertStore::empty();
    match root_store.add_parsable_certificates(certificates) {
        (0, _) => Err(file_error(path, "holds no usable CA certificate")),
        _ => Ok(Arc::new(root_store)),
    }
}

/// Reads a certificate chain and its key, checks that the chain is valid today, and passes both to
/// `build`.
pub(super) fn with_identity<T>(
    Identity { cert, key }: &Identity,
    build: impl FnOnce(Chain, PrivateKeyDer<'static>) -> Result<T, rustls::Error>,
) -> Result<T, TlsError> {
    let chain = read_certificates(cert)?;
    let now = Duration::from_secs(UnixTime::now().as_secs());
    match validity(&chain[0]) {
        Some(valid) if now > valid.not_after.to_unix_duration() => {
            return Err(file_error(
                cert,
                format_args!("the certificate expired at {}", valid.not_after),
            ));
        }
        Some(valid) if now < valid.not_before.to_unix_duration() => {
            return Err(file_error(
                cert,
                format_args!("the certificate is not valid until {}", valid.not_before),
            ));
        }
        // If it does not parse, rustls says so below.
        _ => {}
    }
    let secret = PrivateKeyDer::from_pem_slice(&read_pem(key)?)
        .map_err(|_| file_error(key, "holds no unencrypted PEM private key"))?;
    build(chain, secret).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => file_error(
            key,
            format_args!("this is not the key of the certificate in {}", cert.display()),
        ),
        rustls::Error::InvalidCertificate(why) => {
            file_error(cert, format_args!("not a usable X.509 v3 certificate: {why}"))
        }
        other => file_error(key, other),
    })
}

pub(super) fn validity(certificate: &[u8]) -> Option<Validity> {
    x509_cert::Certificate::from_der(certificate)
        .ok()
        .map(|certificate| certificate.tbs_certificate.validity)
}

/// Reads a PEM file, without the byte-order mark and the indentation that editors and pasting add.
fn read_pem(path: &Path) -> Result<Vec<u8>, TlsError> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path);
    file.and_then(|file| file.take(MAX_PEM_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| file_error(path, error))?;
    if bytes.len() as u64 > MAX_PEM_BYTES {
        return Err(file_error(
            path,
            format_args!("larger than the limit of {} MiB", MAX_PEM_BYTES >> 20),
        ));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect::<String>().into_bytes())
}

pub(super) fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
