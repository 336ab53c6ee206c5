//! Exit codes, and the errors that lead to them.

use std::fmt::Display;
use std::process::ExitCode;

use brownout_model::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Passed = 0,
    Failed = 1,
    Refused = 2,
    Undecided = 3,
}

/// Something that kept a command from reaching a result of its own.
#[derive(Debug)]
pub struct Error {
    pub status: Status,
    pub message: String,
}

impl Error {
    /// Bad input, or something that is not allowed.
    pub fn refused(message: impl Display) -> Self {
        Self { status: Status::Refused, message: message.to_string() }
    }

    /// Our own failure, or the machine's.
    pub fn broken(message: impl Display) -> Self {
        Self { status: Status::Error, message: message.to_string() }
    }
}

impl From<brownout_platform::Error> for Error {
    fn from(error: brownout_platform::Error) -> Self {
        if error.is_refusal() { Self::refused(error) } else { Self::broken(error) }
    }
}

impl From<brownout_campaign::Error> for Error {
    fn from(error: brownout_campaign::Error) -> Self {
        match error {
            brownout_campaign::Error::Refused(why) => Self::refused(why),
            brownout_campaign::Error::Broken(why) => Self::broken(why),
        }
    }
}

impl From<Error> for brownout_campaign::Error {
    fn from(Error { status, message }: Error) -> Self {
        if status == Status::Refused { Self::Refused(message) } else { Self::Broken(message) }
    }
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Passed => Self::Passed,
            Status::Failed => Self::Failed,
            Status::Refused => Self::Refused,
            Status::Error | Status::Cancelled | Status::Queued | Status::Running => Self::Undecided,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
