//! MongoDB's error codes, and what each tells a driver to do.

use super::refuse_unknown;

/// The errors that a scenario can name. Any other is given by its number.
const ERRORS: [ServerError; 18] = [
    ServerError::new(10107, "NotWritablePrimary", ErrorClass::Failover),
    ServerError::new(13435, "NotPrimaryNoSecondaryOk", ErrorClass::Failover),
    ServerError::new(13436, "NotPrimaryOrSecondary", ErrorClass::Failover),
    ServerError::new(189, "PrimarySteppedDown", ErrorClass::Failover),
    ServerError::new(11602, "InterruptedDueToReplStateChange", ErrorClass::Failover),
    ServerError::new(91, "ShutdownInProgress", ErrorClass::Failover),
    ServerError::new(11600, "InterruptedAtShutdown", ErrorClass::Failover),
    ServerError::new(6, "HostUnreachable", ErrorClass::Failover),
    ServerError::new(89, "NetworkTimeout", ErrorClass::Failover),
    ServerError::new(262, "ExceededTimeLimit", ErrorClass::Failover),
    ServerError::new(112, "WriteConflict", ErrorClass::Conflict),
    ServerError::new(24, "LockTimeout", ErrorClass::Conflict),
    ServerError::new(251, "NoSuchTransaction", ErrorClass::Conflict),
    ServerError::new(50, "MaxTimeMSExpired", ErrorClass::Other),
    ServerError::new(13, "Unauthorized", ErrorClass::Other),
    ServerError::new(43, "CursorNotFound", ErrorClass::Other),
    ServerError::new(11000, "DuplicateKey", ErrorClass::Other),
    ServerError::new(11601, "Interrupted", ErrorClass::Other),
];

#[derive(Clone, Copy)]
pub struct ServerError {
    pub number: i32,
    /// It is empty for a number that we do not know.
    pub name: &'static str,
    pub class: ErrorClass,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// The same command may succeed at another server, or later.
    Failover,
    /// The transaction may succeed if it is run again from its start.
    Conflict,
    Other,
}

impl ServerError {
    pub const DEFAULT: Self = ERRORS[0];

    pub fn with_number(number: i32) -> Self {
        let known = ERRORS.into_iter().find(|error| error.number == number);
        known.unwrap_or(Self::new(number, "", ErrorClass::Other))
    }

    /// The error that a scenario's `code` gives by its number or its name.
    pub fn parse(code: &str) -> Option<Self> {
        match code.parse() {
            Ok(number @ 1..) => Some(Self::with_number(number)),
            _ => ERRORS.into_iter().find(|error| error.name.eq_ignore_ascii_case(code)),
        }
    }

    const fn new(number: i32, name: &'static str, class: ErrorClass) -> Self {
        Self { number, name, class }
    }
}

pub(crate) fn check_error_code(code: &str) -> Result<(), String> {
    if ServerError::parse(code).is_some() {
        return Ok(());
    }
    let names = ERRORS.iter().map(|error| error.name);
    Err(refuse_unknown("a number, or a MongoDB error that we know by name", code, names))
}
