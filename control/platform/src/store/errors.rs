//! Turns database errors into messages that an operator can act on.

use sqlx::error::DatabaseError;
use sqlx::sqlite::SqliteError;

use crate::error::Error;

pub(super) const LOCKED: &str = "the store is locked: another process has held it for too long";
const DISK_FULL: &str = "the store cannot be written: its disk is full";
const IO_FAILED: &str = "the store cannot be read or written; is its disk full?";

const SQLITE_BUSY: u32 = 5;
const SQLITE_IOERR: u32 = 10;
const SQLITE_FULL: u32 = 13;
const POSTGRES_LOCK_NOT_AVAILABLE: &str = "55P03";
const POSTGRES_DISK_FULL: &str = "53100";

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let Some(error) = error.as_database_error() else {
            return Self::unavailable(format!("the store cannot be used: {error}"));
        };
        match known_message(error) {
            Some(message) => Self::unavailable(message),
            None => Self::unavailable(format!("the store cannot be used: {}", error.message())),
        }
    }
}

fn known_message(error: &(dyn DatabaseError + 'static)) -> Option<&'static str> {
    let code = error.code()?;
    if error.try_downcast_ref::<SqliteError>().is_none() {
        return match &*code {
            POSTGRES_LOCK_NOT_AVAILABLE => Some(LOCKED),
            POSTGRES_DISK_FULL => Some(DISK_FULL),
            _ => None,
        };
    }
    // The low byte of an extended result code is the primary code.
    match code.parse::<u32>().ok()? & 0xff {
        SQLITE_BUSY => Some(LOCKED),
        SQLITE_IOERR => Some(IO_FAILED),
        SQLITE_FULL => Some(DISK_FULL),
        _ => None,
    }
}
