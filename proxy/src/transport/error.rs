//! What can go wrong while a message moves between two connections.

use std::io;

use crate::codec::http::error::ReadError;

/// The peer can no longer be written to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PeerClosed;

#[derive(Clone, Debug)]
pub(crate) enum PumpError {
    Read(ReadError),
    Write,
    Truncated,
}

impl From<PeerClosed> for PumpError {
    fn from(PeerClosed: PeerClosed) -> Self {
        Self::Write
    }
}

/// What a peer did to cause an I/O error, as words that follow its name.
pub(crate) fn describe_tls_error(error: &io::Error) -> Option<String> {
    error.get_ref()?.downcast_ref().map(super::tls::error::describe)
}

impl From<&std::io::Error> for ReadError {
    fn from(error: &std::io::Error) -> Self {
        let closed = matches!(
            error.kind(),
            std::io::ErrorKind::BrokenPipe | std::io::ErrorKind::UnexpectedEof
        );
        describe_tls_error(error).map_or(if closed { Self::Closed } else { Self::Reset }, Self::Tls)
    }
}
