//! What a campaign needs from the program around it.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use brownout_model::{Announcement, Run};
use brownout_policy::address::HttpUrl;
use brownout_policy::scenario::Scenario;

use crate::Error;

pub(crate) const POLL: Duration = Duration::from_millis(20);

pub trait Runner {
    /// The agent that takes the runs, as it is now.
    fn agent(&self) -> Result<Announcement, Error>;
    /// One ordinary run, with `command` under its faults unless that is empty.
    fn run(&self, scenario: &Scenario, command: &[OsString]) -> Result<Run, Error>;
    /// The body of a successful `GET`.
    fn fetch(&self, url: &HttpUrl, headers: &[(String, String)]) -> Result<Vec<u8>, String>;
    fn is_stopping(&self) -> bool;
    fn note(&self, line: &str);
}

/// Ends early if the runner is stopping.
pub(crate) fn pause(runner: &dyn Runner, span: Duration) {
    let began = Instant::now();
    while let Some(left) = span.checked_sub(began.elapsed()).filter(|_| !runner.is_stopping()) {
        std::thread::sleep(left.min(POLL));
    }
}
