//! Which files hold the certificates and keys. The data plane reads them.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::file::{FilePath, KeyError, OptionalWrapper};

/// A certificate chain and its private key, both PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// TLS towards clients.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerTls {
    pub identity: Identity,
    /// If this is set, clients must show a certificate that this CA signed.
    pub client_ca: Option<PathBuf>,
    /// A CA that clients trust, which signs the certificates of the `bad_certificate` fault.
    pub issuer: Option<Identity>,
}

/// TLS towards an upstream, or towards the target of the load.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientTls {
    /// `None` stands for the system's roots.
    pub ca: Option<PathBuf>,
    /// `None` stands for the host that is dialled.
    pub server_name: Option<String>,
    pub identity: Option<Identity>,
    pub skip_verification: bool,
}

impl Identity {
    /// Makes relative paths start at `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        self.cert = folder.join(&self.cert);
        self.key = folder.join(&self.key);
    }
}

impl ServerTls {
    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        self.identity.resolve_paths(folder);
        if let Some(issuer) = &mut self.issuer {
            issuer.resolve_paths(folder);
        }
        if let Some(ca) = &mut self.client_ca {
            *ca = folder.join(&*ca);
        }
    }
}

impl ClientTls {
    pub fn names_files(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        if let Some(identity) = &mut self.identity {
            identity.resolve_paths(folder);
        }
        if let Some(ca) = &mut self.ca {
            *ca = folder.join(&*ca);
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct RawServerTls {
    /// The certificate chain
    cert: FilePath,
    /// Its private key
    key: FilePath,
    /// Callers must show a certificate that this CA signed
    client_ca: Option<FilePath>,
    /// A CA that callers trust, to sign the bad_certificate fault's certificates
    issuer: Option<RawIssuer>,
}

#[derive(Deserialize, JsonSchema)]
struct RawIssuer {
    /// The CA's certificate
    cert: FilePath,
    /// Its private key
    key: FilePath,
}

impl From<RawServerTls> for ServerTls {
    fn from(raw: RawServerTls) -> Self {
        let identity = Identity { cert: raw.cert.0, key: raw.key.0 };
        let issuer = raw.issuer.map(|issuer| Identity { cert: issuer.cert.0, key: issuer.key.0 });
        Self { identity, client_ca: raw.client_ca.inner(), issuer }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct RawClientTls {
    /// Trust this CA instead of the system's roots
    ca: Option<FilePath>,
    /// The name for SNI and verification
    server_name: Option<String>,
    /// A client certificate
    cert: Option<FilePath>,
    /// Its private key
    key: Option<FilePath>,
    /// false accepts any certificate
    verify: Option<bool>,
}

impl RawClientTls {
    pub fn validate(self) -> Result<ClientTls, KeyError> {
        let identity = match (self.cert.inner(), self.key.inner()) {
            (Some(cert), Some(key)) => Some(Identity { cert, key }),
            (Some(_), None) => return Err(KeyError::missing("key")),
            (None, Some(_)) => return Err(KeyError::missing("cert")),
            (None, None) => None,
        };
        let skip_verification = self.verify == Some(false);
        if skip_verification && self.ca.is_some() {
            let message = "with verify = false this would never be used; keep one of the two";
            return Err(KeyError::at("ca", message));
        }
        Ok(ClientTls {
            ca: self.ca.inner(),
            server_name: self.server_name.map(|name| name.to_ascii_lowercase()),
            identity,
            skip_verification,
        })
    }
}

impl From<&ClientTls> for RawClientTls {
    fn from(tls: &ClientTls) -> Self {
        let identity = tls.identity.as_ref();
        Self {
            ca: tls.ca.clone().map(FilePath),
            server_name: tls.server_name.clone(),
            cert: identity.map(|identity| FilePath(identity.cert.clone())),
            key: identity.map(|identity| FilePath(identity.key.clone())),
            verify: tls.skip_verification.then_some(false),
        }
    }
}
