//! The time that records, schedules, budgets and retention go by. Links keep their own, monotonic.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use brownout_model::Timestamp;

use crate::{Error, lock};

#[derive(Default)]
pub struct Clock(Option<(PathBuf, Mutex<Timestamp>)>);

impl Clock {
    /// A clock that shows whatever time the file holds, for tests.
    pub fn in_file(path: PathBuf) -> Result<Self, Error> {
        let first = read(&path)
            .ok_or_else(|| Error::invalid(format!("{} does not hold a time", path.display())))?;
        Ok(Self(Some((path, first.into()))))
    }

    pub(crate) fn now(&self) -> Timestamp {
        let Some((path, last)) = &self.0 else { return SystemTime::now().into() };
        let mut last = lock(last);
        *last = read(path).unwrap_or(*last);
        *last
    }
}

fn read(path: &PathBuf) -> Option<Timestamp> {
    std::fs::read_to_string(path).ok()?.parse().ok()
}
