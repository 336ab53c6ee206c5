//! The error that keeps a command from reaching a result.

use std::fmt::Display;

use brownout_model::Status;

/// The exit code of a process that has to end at once, without a verdict.
pub const EXIT_INCONCLUSIVE: u8 = 3;

#[derive(Debug)]
pub struct Error {
    /// Either `Refused` or `Error`.
    pub status: Status,
    pub message: String,
}

impl Error {
    /// The input is bad, or asks for something that is not allowed.
    pub fn refused(message: impl Display) -> Self {
        Self { status: Status::Refused, message: message.to_string() }
    }

    /// Brownout, the machine or the network has failed.
    pub fn internal(message: impl Display) -> Self {
        Self { status: Status::Error, message: message.to_string() }
    }

    pub fn is_refusal(&self) -> bool {
        self.status == Status::Refused
    }
}

impl From<brownout_platform::Error> for Error {
    fn from(error: brownout_platform::Error) -> Self {
        if error.is_refusal() { Self::refused(error) } else { Self::internal(error) }
    }
}

impl From<brownout_campaign::Error> for Error {
    fn from(error: brownout_campaign::Error) -> Self {
        match error {
            brownout_campaign::Error::Refused(message) => Self::refused(message),
            brownout_campaign::Error::Internal(message) => Self::internal(message),
        }
    }
}

impl From<Error> for brownout_campaign::Error {
    fn from(error: Error) -> Self {
        if error.is_refusal() {
            Self::Refused(error.message)
        } else {
            Self::Internal(error.message)
        }
    }
}
