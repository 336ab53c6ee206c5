//! The user's command, run under the faults.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use brownout_model::{CommandExit, ProxyBounds};
use crossbeam_channel::Receiver;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, kill_process, prlimit, waitid,
};

use crate::exit::Error;

/// A terminal sends Ctrl-C to the command as well, which then needs no second signal.
const AFTER_CTRL_C: Duration = Duration::from_secs(1);
const BEFORE_KILL: Duration = Duration::from_secs(5);

pub struct Child {
    process: std::process::Child,
    /// Closes when the command has exited. It is reaped only later, so its id stays ours to signal.
    pub exited: Receiver<()>,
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

impl Child {
    /// With `quiet_stdout`, the command's output goes to stderr.
    pub fn start(
        words: &[OsString],
        proxies: &[ProxyBounds],
        quiet_stdout: bool,
        descriptor_limit: Rlimit,
    ) -> std::io::Result<Self> {
        let (program, arguments) = words.split_first().ok_or(std::io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).envs(proxies.iter().filter_map(ProxyBounds::setting));
        if quiet_stdout {
            command.stdout(std::io::stderr());
        }
        let process = command.spawn()?;
        let (pid, (running, exited)) =
            (Pid::from_child(&process), crossbeam_channel::bounded::<()>(0));
        // Some programs close every descriptor up to the limit. One that has already exited needs none.
        let _ = prlimit(Some(pid), Resource::Nofile, descriptor_limit);
        std::thread::Builder::new().name("command".into()).spawn(move || {
            let _ = rustix::io::retry_on_intr(|| {
                waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
            });
            drop(running);
        })?;
        Ok(Self { process, exited })
    }

    pub fn reap(mut self) -> CommandExit {
        match self.process.wait() {
            Ok(status) => status.code().map_or(
                CommandExit::Signal(status.signal().unwrap_or_default()),
                CommandExit::Code,
            ),
            Err(error) => CommandExit::NotStarted(error.to_string()),
        }
    }

    /// Ends a command that outlived its run: politely first.
    pub fn stop(self, had_ctrl_c: bool) {
        let grace = if had_ctrl_c { AFTER_CTRL_C } else { Duration::ZERO };
        for (wait, signal) in [(grace, Signal::TERM), (BEFORE_KILL, Signal::KILL)] {
            if self.exited.recv_timeout(wait).is_err_and(|error| error.is_timeout()) {
                let _ = kill_process(Pid::from_child(&self.process), signal);
            }
        }
        self.reap();
    }
}
