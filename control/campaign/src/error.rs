//! What keeps a campaign or a trial from reaching a result.

use std::fmt::Display;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Bad input, or something that is not allowed.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Broken(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn refused(message: impl Display) -> Self {
        Self::Refused(message.to_string())
    }

    pub(crate) fn broken(message: impl Display) -> Self {
        Self::Broken(message.to_string())
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |error| Self::Broken(format!("cannot write {}: {error}", path.display()))
    }
}
