//! Keeps a server to one exploration at a time, and decides which one a call refers to.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use brownout_runner::Error;

use crate::explore_process::ExploreProcess;

/// An exploration gives its command and its service five seconds each before it kills them.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A server that is given one of these can run commands.
#[derive(Clone)]
pub struct Explorer {
    program: PathBuf,
    latest: Arc<Mutex<Option<LatestExploration>>>,
}

struct LatestExploration {
    process: Arc<ExploreProcess>,
    /// A call has returned its outcome, so the same arguments now ask for a new exploration.
    is_reported: bool,
}

impl Explorer {
    /// `program` is the `brownout` executable.
    pub fn new(program: PathBuf) -> Self {
        Self { program, latest: Arc::default() }
    }

    /// Ends the exploration, if one is running, and waits until it has cleaned up.
    pub fn stop(&self) {
        let Ok(process) = self.latest() else { return };
        process.request_stop();
        let deadline = Instant::now() + STOP_TIMEOUT;
        while !process.has_exited() && Instant::now() < deadline {
            std::thread::sleep(STOP_POLL_INTERVAL);
        }
    }

    /// A client that repeats its call joins the exploration that the first call started.
    pub(crate) fn start_or_join(
        &self,
        arguments: Vec<String>,
    ) -> Result<Arc<ExploreProcess>, Error> {
        let mut latest = self.lock();
        if let Some(LatestExploration { process, is_reported: false }) = &*latest {
            if process.arguments() == arguments {
                return Ok(process.clone());
            }
            if !process.has_exited() {
                return Err(Error::refused(
                    "another exploration is running; call with no arguments to wait for it, or with `cancel` to end it",
                ));
            }
        }
        let process = ExploreProcess::start(&self.program, arguments)
            .map_err(|error| Error::internal(format!("cannot start explore: {error}")))?;
        let process = Arc::new(process);
        *latest = Some(LatestExploration { process: process.clone(), is_reported: false });
        Ok(process)
    }

    pub(crate) fn latest(&self) -> Result<Arc<ExploreProcess>, Error> {
        match &*self.lock() {
            Some(latest) => Ok(latest.process.clone()),
            None => Err(Error::refused("no exploration has been started; give a `command`")),
        }
    }

    pub(crate) fn mark_reported(&self, process: &Arc<ExploreProcess>) {
        if let Some(latest) = &mut *self.lock()
            && Arc::ptr_eq(&latest.process, process)
        {
            latest.is_reported = true;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<LatestExploration>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
