//! The user's command, run under the faults. A [`supervisor`] stands between it and this process.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use brownout_model::{CommandExit, ProxyBounds};
use crossbeam_channel::Receiver;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::exit::Error;
use crate::supervisor;

/// A terminal sends Ctrl-C to the command as well, which then needs no second signal.
const AFTER_CTRL_C: Duration = Duration::from_secs(1);

/// It is spawned before the faults start, so that the command then starts promptly and needs none of our
/// descriptors. Dropping it ends the command and all that it started, and waits until they are gone.
pub struct Supervisor {
    process: std::process::Child,
    /// The supervisor ends everything when this closes, which it also does if we are killed.
    lifeline: Arc<UnixStream>,
}

pub struct Child {
    supervisor: Supervisor,
    /// Closes when the command has exited.
    pub exited: Receiver<()>,
    exit: Receiver<CommandExit>,
    is_reaped: bool,
}

/// Refuses a command that cannot be found, before any fault is paid for.
pub fn ensure_runnable(program: &OsString) -> Result<(), Error> {
    let is_runnable = |path: &Path| {
        path.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
    };
    let found = match std::env::var_os("PATH") {
        _ if program.as_encoded_bytes().contains(&b'/') => is_runnable(Path::new(program)),
        Some(path) => std::env::split_paths(&path).any(|folder| is_runnable(&folder.join(program))),
        None => true,
    };
    found.then_some(()).ok_or_else(|| {
        Error::refused(format!("the command {program:?} is not found, or not executable"))
    })
}

impl Supervisor {
    /// With `quiet_stdout`, the command's output goes to stderr.
    pub fn spawn(
        words: &[OsString],
        proxies: &[ProxyBounds],
        quiet_stdout: bool,
        descriptor_limit: Rlimit,
    ) -> io::Result<Self> {
        let (lifeline, far_end) = UnixStream::pair()?;
        // This still names the program if its file has been replaced since.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(supervisor::NAME).args(words).stdin(OwnedFd::from(far_end));
        command.envs(proxies.iter().filter_map(ProxyBounds::setting));
        if quiet_stdout {
            command.stdout(io::stderr());
        }
        let process = command.spawn()?;
        // Some programs close every descriptor up to the limit. The command inherits the supervisor's.
        let _ = prlimit(Some(Pid::from_child(&process)), Resource::Nofile, descriptor_limit);
        Ok(Self { process, lifeline: Arc::new(lifeline) })
    }

    pub fn start_command(self) -> io::Result<Child> {
        let (running, exited) = crossbeam_channel::bounded::<()>(0);
        let (tell_exit, exit) = crossbeam_channel::bounded(1);
        supervisor::send_stdin(&self.lifeline)?;
        let lifeline = self.lifeline.clone();
        std::thread::Builder::new().name("command".into()).spawn(move || {
            let mut line = String::new();
            let _ = BufReader::new(&*lifeline).read_line(&mut line);
            if let Ok(exit) = serde_json::from_str(&line) {
                let _ = tell_exit.send(exit);
            }
            drop(running);
        })?;
        Ok(Child { supervisor: self, exited, exit, is_reaped: false })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.lifeline.shutdown(Shutdown::Write);
        let _ = self.process.wait();
    }
}

impl Child {
    /// How the command ended, once `exited` has closed. What it left running goes on until [`Self::stop`].
    pub fn reap(&mut self) -> CommandExit {
        (self.exited, self.is_reaped) = (crossbeam_channel::never(), true);
        let lost = || CommandExit::NotStarted("its supervising process was killed".into());
        self.exit.try_recv().unwrap_or_else(|_| lost())
    }

    /// Ends the command and all that it started, and waits until they are gone.
    pub fn stop(self, had_ctrl_c: bool) {
        if had_ctrl_c && !self.is_reaped {
            let _ = self.exited.recv_timeout(AFTER_CTRL_C);
        }
        drop(self.supervisor);
    }
}
