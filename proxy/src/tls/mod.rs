//! TLS with rustls: settings from the policy's files, and a session over any socket.

mod files;
mod postgres;
mod session;
mod verify;

use std::sync::Arc;

use brownout_policy::address::Endpoint;
use brownout_policy::policy_file::Protocol;
use brownout_policy::tls::{ClientTls, ServerTls};
pub(crate) use postgres::{PostgresTls, TlsHandling};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, ServerConfig,
    ServerConnection,
};
pub(crate) use session::Session;

/// PostgreSQL's name in ALPN, which a direct TLS connection must agree on.
const POSTGRES_ALPN: &[u8] = b"postgresql";

/// A certificate or key that cannot be used. The message names its file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

/// Starts sessions with callers.
#[derive(Clone)]
pub(crate) struct Acceptor {
    config: Arc<ServerConfig>,
    certificate: CertificateDer<'static>,
}

/// Starts sessions with one server.
#[derive(Clone)]
pub(crate) struct Connector {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Acceptor {
    pub fn new(tls: &ServerTls, protocol: Protocol) -> Result<Self, TlsError> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let builder = match &tls.client_ca {
            Some(path) => {
                let roots = files::roots(path, files::certificates(path)?)?;
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots, provider()).build();
                builder
                    .with_client_cert_verifier(verifier.map_err(|error| files::bad(path, error))?)
            }
            None => builder.with_no_client_auth(),
        };
        files::with_identity(&tls.identity, |chain, key| {
            let certificate = chain[0].clone();
            Ok(Self::with_config(builder.with_single_cert(chain, key)?, certificate, protocol))
        })
    }

    /// With a new key that never leaves the process, and a certificate that nobody has reason to trust.
    pub fn self_signed(protocol: Protocol) -> Result<Self, TlsError> {
        let made = rcgen::generate_simple_self_signed(["brownout.invalid".to_owned()])
            .map_err(|error| TlsError(format!("cannot make a certificate: {error}")))?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())?;
        Ok(Self::with_config(config, made.cert.into(), protocol))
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

    /// The first of its chain.
    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    pub fn session(&self) -> Result<Session, rustls::Error> {
        Ok(Session::new(ServerConnection::new(self.config.clone())?.into()))
    }
}

impl Connector {
    pub fn new(tls: &ClientTls, endpoint: &Endpoint, protocol: Protocol) -> Result<Self, TlsError> {
        let name = tls.server_name.as_ref().unwrap_or(&endpoint.host);
        let name = ServerName::try_from(name.clone())
            .map_err(|_| TlsError(format!("{name:?} cannot be a TLS server name")))?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verify::Verifier::new(tls)?));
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
            // A resumed session shows the certificate of an earlier one, which channel binding cannot use.
            config.resumption = rustls::client::Resumption::disabled();
        }
        Ok(Self { config: Arc::new(config), name })
    }

    /// Accepts any certificate.
    pub fn unverified(endpoint: &Endpoint, protocol: Protocol) -> Result<Self, TlsError> {
        let mut tls = ClientTls::default();
        tls.skip_verification = true;
        // A host that resolves need not be a valid name in TLS. An address makes rustls send no name.
        if ServerName::try_from(endpoint.host.as_str()).is_err() {
            tls.server_name = Some(std::net::Ipv4Addr::LOCALHOST.to_string());
        }
        Self::new(&tls, endpoint, protocol)
    }

    pub fn session(&self) -> Result<Session, rustls::Error> {
        Ok(Session::new(ClientConnection::new(self.config.clone(), self.name.clone())?.into()))
    }
}

/// For an HTTP/1.1 client outside the data plane, which is to trust what a proxy would.
pub fn client_config(tls: &ClientTls, endpoint: &Endpoint) -> Result<ClientConfig, String> {
    Connector::new(tls, endpoint, Protocol::Http)
        .map(|connector| (*connector.config).clone())
        .map_err(|error| error.to_string())
}

/// What the peer did wrong, as words that follow "the upstream" or "a caller".
pub(crate) fn describe(error: &rustls::Error) -> String {
    use AlertDescription as Alert;
    use CertificateError as Bad;
    match error {
        rustls::Error::InvalidCertificate(bad) => match bad {
            Bad::Expired | Bad::ExpiredContext { .. } => "showed a certificate that has expired".into(),
            Bad::NotValidYet | Bad::NotValidYetContext { .. } => "showed a certificate that is not valid yet".into(),
            Bad::UnknownIssuer => "showed a certificate from an unknown issuer; name its CA's file in `ca` or `client_ca`".into(),
            Bad::NotValidForName | Bad::NotValidForNameContext { .. } => {
                format!("showed a certificate for another name ({}); `server_name` sets the one expected", bad.to_string().escape_debug())
            }
            Bad::Other(other) if other.to_string().contains("CaUsedAsEndEntity") => {
                "showed a self-signed certificate that is not in the `ca` file of the TLS settings".into()
            }
            _ => format!("showed a bad certificate: {bad}"),
        },
        rustls::Error::NoCertificatesPresented => "showed no certificate, and `client_ca` asks for one".into(),
        rustls::Error::AlertReceived(Alert::CertificateRequired) => "asks for a client certificate; give `cert` and `key`".into(),
        rustls::Error::AlertReceived(
            alert @ (Alert::BadCertificate | Alert::CertificateExpired | Alert::CertificateUnknown | Alert::UnknownCA | Alert::UnsupportedCertificate),
        ) => format!("refused our certificate ({alert:?})"),
        rustls::Error::AlertReceived(Alert::NoApplicationProtocol) => "does not offer the HTTP version that `protocol` names".into(),
        rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType) => "does not speak TLS".into(),
        other => format!("failed at TLS: {other}"),
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        Self(error.to_string())
    }
}
