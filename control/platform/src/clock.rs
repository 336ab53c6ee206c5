//! The wall clock for records, schedules, budgets and retention. Links use monotonic time instead.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use brownout_model::Timestamp;

use crate::error::{Error, Result};
use crate::sync::lock;

/// The system's clock by default.
#[derive(Default)]
pub struct Clock(Option<ClockFile>);

struct ClockFile {
    path: PathBuf,
    /// Used whenever the file cannot be read.
    last_read: Mutex<Timestamp>,
}

impl Clock {
    /// A clock for tests, which shows whatever time the file holds.
    pub fn in_file(path: PathBuf) -> Result<Self> {
        let Some(time) = read_time(&path) else {
            return Err(Error::invalid(format!("{} does not hold a time", path.display())));
        };
        Ok(Self(Some(ClockFile { path, last_read: Mutex::new(time) })))
    }

    pub(crate) fn is_real(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn now(&self) -> Timestamp {
        let Some(file) = &self.0 else { return SystemTime::now().into() };
        let mut last_read = lock(&file.last_read);
        if let Some(time) = read_time(&file.path) {
            *last_read = time;
        }
        *last_read
    }
}

fn read_time(path: &Path) -> Option<Timestamp> {
    std::fs::read_to_string(path).ok()?.parse().ok()
}
