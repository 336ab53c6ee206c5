//! The exit codes.

use std::process::ExitCode;

use brownout_model::Status;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Passed = 0,
    Failed = 1,
    Refused = 2,
    Inconclusive = brownout_runner::EXIT_INCONCLUSIVE,
}

impl From<Status> for Exit {
    fn from(status: Status) -> Self {
        match status {
            Status::Passed => Self::Passed,
            Status::Failed => Self::Failed,
            Status::Refused => Self::Refused,
            Status::Error | Status::Cancelled | Status::Queued | Status::Running => {
                Self::Inconclusive
            }
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
