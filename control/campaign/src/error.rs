//! The error that keeps a campaign or a trial from reaching a result.

use std::fmt::Display;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input is bad, or asks for something that is not allowed.
    #[error("{0}")]
    Refused(String),
    /// Brownout, the machine or the network has failed.
    #[error("{0}")]
    Internal(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn refused(message: impl Display) -> Self {
        Self::Refused(message.to_string())
    }

    pub(crate) fn internal(message: impl Display) -> Self {
        Self::Internal(message.to_string())
    }

    pub(crate) fn cannot_write(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::Internal(format!("cannot write {}: {error}", path.display()))
    }
}
