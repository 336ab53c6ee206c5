//! Which files hold the certificates and keys. The data plane reads them.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::file::{Node, Problem, Table};

/// A certificate chain and its private key, both PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// TLS towards callers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerTls {
    pub identity: Identity,
    /// If given, callers must show a certificate that it signed.
    pub client_ca: Option<PathBuf>,
}

/// TLS towards an upstream, or the load's target.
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
    pub fn read(table: &Table<'_>) -> Result<Self, Problem> {
        Ok(Self {
            cert: table.required("cert", Node::path)?,
            key: table.required("key", Node::path)?,
        })
    }
}

impl ServerTls {
    pub fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&["cert", "key", "client_ca"])?;
        Ok(Self {
            identity: Identity::read(&table)?,
            client_ca: table.optional("client_ca", Node::path)?,
        })
    }

    pub fn anchor(&mut self, folder: &Path) {
        anchor(folder, Some(&mut self.identity), &mut self.client_ca);
    }
}

impl ClientTls {
    pub fn names_files(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    pub fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&["ca", "server_name", "cert", "key", "verify"])?;
        let has_identity = table.get("cert").is_some() || table.get("key").is_some();
        let tls = Self {
            ca: table.optional("ca", Node::path)?,
            server_name: table.optional("server_name", Node::text)?.map(str::to_ascii_lowercase),
            identity: has_identity.then(|| Identity::read(&table)).transpose()?,
            skip_verification: table.optional("verify", Node::flag)? == Some(false),
        };
        if tls.skip_verification && tls.ca.is_some() {
            return Err(table.problem(
                "ca",
                "with verify = false this would never be used; keep one of the two",
            ));
        }
        Ok(tls)
    }

    pub fn anchor(&mut self, folder: &Path) {
        anchor(folder, self.identity.as_mut(), &mut self.ca);
    }

    pub fn to_json(&self) -> Value {
        json!({
            "ca": self.ca.as_ref().map(|ca| ca.to_string_lossy()),
            "server_name": self.server_name,
            "cert": self.identity.as_ref().map(|identity| identity.cert.to_string_lossy()),
            "key": self.identity.as_ref().map(|identity| identity.key.to_string_lossy()),
            "verify": self.skip_verification.then_some(false),
        })
    }
}

fn anchor(folder: &Path, identity: Option<&mut Identity>, ca: &mut Option<PathBuf>) {
    for path in
        identity.into_iter().flat_map(|identity| [&mut identity.cert, &mut identity.key]).chain(ca)
    {
        *path = folder.join(&*path);
    }
}
