//! The wall clock for records, schedules, budgets and retention. Links use monotonic time instead.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use brownout_model::Timestamp;

use crate::error::{Error, Result};
use crate::sync::lock;

/// The system's clock by default.
#[derive(Default)]
pub struct Clock {
    file: Option<ClockFile>,
    highest_ms: AtomicI64,
}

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
        Ok(Self { file: Some(ClockFile { path, last_read: Mutex::new(time) }), ..Self::default() })
    }

    pub(crate) fn is_real(&self) -> bool {
        self.file.is_none()
    }

    pub(crate) fn now(&self) -> Timestamp {
        let now = self.read();
        self.highest_ms.fetch_max(now.ms(), Ordering::Relaxed);
        now
    }

    /// The highest time that `now` has given since the last call, and so may have been stored.
    pub(crate) fn take_highest(&self) -> Timestamp {
        Timestamp::from_ms(self.highest_ms.swap(0, Ordering::Relaxed))
    }

    fn read(&self) -> Timestamp {
        let Some(file) = &self.file else { return SystemTime::now().into() };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_was_shown_only_for_a_moment_is_reported_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let set = |time: &str| std::fs::write(&file, time).unwrap();
        set("2031-01-01T00:00:00Z");
        let clock = Clock::in_file(file.path().into()).unwrap();
        let ahead = clock.now();
        set("2030-01-01T00:00:00Z");
        let back = clock.now();
        assert!(back < ahead);
        assert_eq!(clock.take_highest(), ahead);
        clock.now();
        assert_eq!(clock.take_highest(), back);
    }
}
