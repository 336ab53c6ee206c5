//! Writes the bundles that the child is given. They hold certificates, and no key.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::PermissionsExt;

use rustls::pki_types::CertificateDer;
use tempfile::TempDir;

use super::authorities::Authorities;
use super::sources::{JAVA_VARIABLE, TrustSources};

pub(crate) struct TrustFiles {
    pub variables: Vec<(OsString, OsString)>,
    _folder: TempDir,
}

impl TrustFiles {
    pub fn write(sources: &TrustSources, authorities: &Authorities) -> io::Result<Self> {
        // A service may change to another user before it reads its bundle.
        let readable = std::fs::Permissions::from_mode(0o755);
        let folder =
            tempfile::Builder::new().prefix("brownout-trust-").permissions(readable).tempdir()?;
        let mut variables = Vec::new();
        for (name, position) in &sources.variables {
            let certificates = Vec::from_iter(
                sources.bundles[*position].iter().chain(authorities.trusted_by(*position)),
            );
            let value = if name == JAVA_VARIABLE {
                let path = folder.path().join("java.jks");
                std::fs::write(&path, encode_java_store(&certificates))?;
                // Of two options with one name, Java takes the later. With no password it checks no digest.
                let mut options = std::env::var_os(JAVA_VARIABLE).unwrap_or_default();
                options.push(
                    " -Djavax.net.ssl.trustStoreType=JKS -Djavax.net.ssl.trustStorePassword=",
                );
                options.push(format!(" -Djavax.net.ssl.trustStore=\"{}\"", path.display()));
                options
            } else {
                let path = folder.path().join(format!("{position}.pem"));
                let blocks =
                    certificates.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec()));
                if !path.exists() {
                    std::fs::write(&path, pem::encode_many(&Vec::from_iter(blocks)))?;
                }
                path.into()
            };
            variables.push((name.into(), value));
        }
        Ok(Self { variables, _folder: folder })
    }
}

/// A JKS file of trusted certificates, which every version of Java reads.
fn encode_java_store(certificates: &[&CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC: u32 = 0xFEED_FEED;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    const UNCHECKED_DIGEST: [u8; 20] = [0; 20];
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (alias, certificate) in certificates.iter().enumerate() {
        let created_ms = 0_u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&alias.to_string()));
        store.extend(created_ms.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate.iter());
    }
    store.extend(UNCHECKED_DIGEST);
    store
}
