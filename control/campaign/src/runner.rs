//! The trait through which a campaign starts runs and reaches the outside world.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use brownout_model::{Announcement, Run};
use brownout_policy::address::HttpUrl;
use brownout_policy::scenario::Scenario;

use crate::error::Error;

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The commands of one captured run. Each is a program and its arguments.
pub struct CapturedCommands {
    pub command: Vec<OsString>,
    pub start: Option<Vec<OsString>>,
    pub ready: Option<HttpUrl>,
    pub reset: Option<Vec<OsString>>,
}

pub trait Runner {
    /// The current policy of the agent that takes the runs.
    fn agent(&self) -> Result<Announcement, Error>;
    /// Makes one ordinary run, with `command` under its faults unless that is empty.
    fn run(&self, scenario: &Scenario, command: &[OsString]) -> Result<Run, Error>;
    /// Starts the service, makes one run as `run --capture` does, and stops the service. The inner
    /// error says why there was no run.
    fn run_captured(
        &self,
        _: &Scenario,
        _: CapturedCommands,
    ) -> Result<Result<Run, String>, Error> {
        Err(Error::internal("this runner does not capture"))
    }
    /// Returns the body of a successful `GET`.
    fn fetch(&self, url: &HttpUrl, headers: &[(String, String)]) -> Result<Vec<u8>, String>;
    /// Whether the user has asked the process to stop.
    fn is_stopping(&self) -> bool;
    fn log(&self, line: &str);
}

pub(crate) fn sleep_unless_stopping(runner: &dyn Runner, duration: Duration) {
    let started_at = Instant::now();
    while !runner.is_stopping() {
        let Some(remaining) = duration.checked_sub(started_at.elapsed()) else { return };
        std::thread::sleep(remaining.min(POLL_INTERVAL));
    }
}
