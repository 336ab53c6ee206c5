//! TLS with rustls: settings from the policy's files, and a session over any socket.

pub(crate) mod bad_certificate;
pub(crate) mod certificate;
pub(crate) mod error;
mod files;
pub(crate) mod intercept;
pub(crate) mod mysql_password;
pub(crate) mod negotiated;
pub(crate) mod session;
mod verify;

use std::sync::Arc;

use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Protocol;
use brownout_policy::tls::{ClientTls, ServerTls};
use error::TlsError;
use files::crypto_provider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};
use session::TlsSession;

/// PostgreSQL's name in ALPN, which a direct TLS connection must agree on.
pub(crate) const POSTGRES_ALPN: &[u8] = b"postgresql";

/// Starts TLS sessions with clients.
#[derive(Clone)]
pub(crate) struct TlsAcceptor {
    config: Arc<ServerConfig>,
    certificate: CertificateDer<'static>,
}

/// Starts TLS sessions with one server.
#[derive(Clone)]
pub(crate) struct TlsConnector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl TlsAcceptor {
    pub fn new(tls: &ServerTls, protocol: Protocol) -> Result<Self, TlsError> {
        let builder = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?;
        let builder = match &tls.client_ca {
            Some(path) => {
                let roots = files::root_store(path, files::read_certificates(path)?)?;
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots, crypto_provider()).build();
                builder.with_client_cert_verifier(
                    verifier.map_err(|error| files::file_error(path, error))?,
                )
            }
            None => builder.with_no_client_auth(),
        };
        files::with_identity(&tls.identity, |chain, key| {
            let certificate = chain[0].clone();
            Ok(Self::with_config(builder.with_single_cert(chain, key)?, certificate, protocol))
        })
    }

    /// An acceptor with a new self-signed certificate, whose key never leaves the process.
    pub fn self_signed(protocol: Protocol) -> Result<Self, TlsError> {
        let generated = rcgen::generate_simple_self_signed(["brownout.invalid".to_owned()])
            .map_err(|error| TlsError(format!("cannot make a certificate: {error}")))?;
        let key = PrivatePkcs8KeyDer::from(generated.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![generated.cert.der().clone()], key.into())?;
        Ok(Self::with_config(config, generated.cert.into(), protocol))
    }

    fn with_config(
        mut config: ServerConfig,
        certificate: CertificateDer<'static>,
        protocol: Protocol,
    ) -> Self {
        if protocol.is_http() {
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        } else if protocol == Protocol::Postgres {
            config.alpn_protocols = vec![POSTGRES_ALPN.into()];
        }
        Self { config: Arc::new(config), certificate }
    }

    /// The certificate that clients are shown, which is the first of the chain.
    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    pub fn session(&self) -> Result<TlsSession, rustls::Error> {
        Ok(TlsSession::new(ServerConnection::new(self.config.clone())?.into()))
    }
}

impl TlsConnector {
    pub fn new(tls: &ClientTls, endpoint: &Endpoint, protocol: Protocol) -> Result<Self, TlsError> {
        let name = tls.server_name.as_ref().unwrap_or(&endpoint.host);
        let name = ServerName::try_from(name.clone())
            .map_err(|_| TlsError(format!("{name:?} cannot be a TLS server name")))?;
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verify::CertificateVerifier::new(tls)?));
        let mut config = match &tls.identity {
            Some(identity) => files::with_identity(identity, |chain, key| {
                builder.with_client_auth_cert(chain, key)
            })?,
            None => builder.with_no_client_auth(),
        };
        if protocol.is_http() {
            config.alpn_protocols =
                vec![if protocol.is_http_2() { b"h2".into() } else { b"http/1.1".into() }];
        } else if protocol == Protocol::Postgres {
            config.alpn_protocols = vec![POSTGRES_ALPN.into()];
            // A resumed session shows the certificate of an earlier one, which channel binding
            // cannot use.
            config.resumption = rustls::client::Resumption::disabled();
        }
        Ok(Self { config: Arc::new(config), name })
    }

    /// The same connector, for a server that has to prove another name.
    pub fn for_host(&self, host: &str) -> Self {
        let name = ServerName::try_from(host.to_owned()).unwrap_or_else(|_| self.name.clone());
        Self { config: self.config.clone(), name }
    }

    /// A connector that accepts any certificate.
    pub fn unverified(endpoint: &Endpoint, protocol: Protocol) -> Result<Self, TlsError> {
        let mut tls = ClientTls::default();
        tls.skip_verification = true;
        // A host that resolves need not be a valid name in TLS. An address makes rustls send no
        // name.
        if ServerName::try_from(endpoint.host.as_str()).is_err() {
            tls.server_name = Some(std::net::Ipv4Addr::LOCALHOST.to_string());
        }
        Self::new(&tls, endpoint, protocol)
    }

    pub fn session(&self) -> Result<TlsSession, rustls::Error> {
        Ok(TlsSession::new(ClientConnection::new(self.config.clone(), self.name.clone())?.into()))
    }
}

/// TLS settings for an HTTP/1.1 client outside the data plane, which then trusts what a proxy
/// would.
pub fn client_config(tls: &ClientTls, endpoint: &Endpoint) -> Result<ClientConfig, String> {
    let connector =
        TlsConnector::new(tls, endpoint, Protocol::Http).map_err(|error| error.to_string())?;
    Ok((*connector.config).clone())
}
