//! TLS failures, in words that tell the user what to change.

use rustls::{AlertDescription, CertificateError};

/// A certificate or key that cannot be used. The message names its file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(pub String);

/// What the peer did wrong, as words that follow "the upstream" or "a client".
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

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        Self(error.to_string())
    }
}
