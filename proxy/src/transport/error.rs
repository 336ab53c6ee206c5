//! What can go wrong while a message moves between two connections.

use std::io;

use h2::Reason;

use crate::codec::http::error::ReadError;

/// The peer can no longer be written to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PeerClosed;

#[derive(Clone, Debug)]
pub(crate) enum PumpError {
    Read(ReadError),
    Write,
    /// A fault cut the body short.
    Truncated,
}

impl From<PeerClosed> for PumpError {
    fn from(PeerClosed: PeerClosed) -> Self {
        Self::Write
    }
}

/// Describes the TLS failure behind an I/O error, if there is one. The text is to follow the peer's
/// name.
pub(crate) fn describe_tls_error(error: &io::Error) -> Option<String> {
    error.get_ref()?.downcast_ref().map(super::tls::error::describe)
}

impl From<&io::Error> for ReadError {
    fn from(error: &io::Error) -> Self {
        if let Some(description) = describe_tls_error(error) {
            return Self::Tls(description);
        }
        match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Reset,
        }
    }
}

impl From<h2::Error> for ReadError {
    fn from(error: h2::Error) -> Self {
        match (error.reason(), error.get_io()) {
            (_, Some(error)) => error.into(),
            (Some(Reason::REFUSED_STREAM), _) if error.is_remote() => {
                Self::NotStarted { is_going_away: false }
            }
            // Streams that the peer had begun survive its GOAWAY, unless that reports an error.
            (Some(Reason::NO_ERROR), _) if error.is_go_away() && error.is_remote() => {
                Self::NotStarted { is_going_away: true }
            }
            (Some(reason), _) if error.is_reset() && error.is_remote() => Self::StreamReset(reason),
            _ if error.is_remote() => Self::Closed,
            _ => Self::Http2Violation,
        }
    }
}
