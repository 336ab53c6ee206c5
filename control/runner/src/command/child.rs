//! Starts the supervisor, and through it starts and stops the user's command.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use brownout_model::{CommandExit, ProxyBounds};
use crossbeam_channel::Receiver;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::{descriptors, supervisor};
use crate::error::Error;

/// A terminal sends Ctrl-C to the command too, so it gets this long to exit before we signal it.
const CTRL_C_GRACE: Duration = Duration::from_secs(1);

/// The command after `--`.
pub struct UserCommand<'a> {
    pub(crate) argv: &'a [OsString],
    /// These are added to its environment.
    pub variables: Vec<(OsString, OsString)>,
    pub(crate) descriptor_limit: Rlimit,
}

impl<'a> UserCommand<'a> {
    /// The command gets an environment variable with the address of each proxy.
    pub fn new(argv: &'a [OsString], proxies: &[ProxyBounds]) -> Self {
        let settings = proxies.iter().filter_map(ProxyBounds::setting);
        let variables = settings.map(|(name, url)| (name.into(), url.into())).collect();
        Self { argv, variables, descriptor_limit: getrlimit(Resource::Nofile) }
    }
}

/// What a command reads and writes.
pub enum CommandStreams {
    /// It has our own streams.
    Shared { stdout_to_stderr: bool },
    /// It reads nothing, writes to this, and has a process group of its own.
    Detached(OwnedFd),
}

/// Refuses a command that cannot be found, before any budget is spent on its run.
pub fn ensure_runnable(argv: &[OsString]) -> Result<(), Error> {
    match argv.first() {
        Some(program) if !can_find(program) => {
            Err(Error::refused(format!("the command {program:?} is not found, or not executable")))
        }
        _ => Ok(()),
    }
}

fn can_find(program: &OsStr) -> bool {
    if program.as_encoded_bytes().contains(&b'/') {
        return is_executable(Path::new(program));
    }
    // Without PATH the system searches its own defaults, which we cannot see.
    let Some(path) = std::env::var_os("PATH") else { return true };
    std::env::split_paths(&path).any(|folder| is_executable(&folder.join(program)))
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The supervisor is spawned before the faults start, so that the command then starts promptly and
/// needs none of our descriptors. Dropping this ends the command and its descendants, and waits
/// until they are gone.
pub struct SupervisorProcess {
    process: Child,
    is_detached: bool,
    /// The supervisor ends everything when this closes, which also happens if we are killed.
    control_socket: Arc<UnixStream>,
}

impl SupervisorProcess {
    pub fn spawn(user_command: &UserCommand<'_>, streams: CommandStreams) -> io::Result<Self> {
        let (control_socket, supervisor_end) = UnixStream::pair()?;
        // This path still names the running program if its file has been replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(supervisor::PROGRAM_NAME).args(user_command.argv);
        command.stdin(OwnedFd::from(supervisor_end));
        command.envs(user_command.variables.iter().cloned());
        let is_detached = matches!(streams, CommandStreams::Detached(_));
        match streams {
            CommandStreams::Shared { stdout_to_stderr: false } => {}
            CommandStreams::Shared { stdout_to_stderr: true } => _ = command.stdout(io::stderr()),
            CommandStreams::Detached(output) => {
                command.stdout(output.try_clone()?).stderr(output).process_group(0);
            }
        }
        let process = command.spawn()?;
        // Some programs close every descriptor up to the limit, so the command must not inherit
        // the high limit that an agent sets for itself.
        let pid = Pid::from_child(&process);
        let _ = prlimit(Some(pid), Resource::Nofile, user_command.descriptor_limit);
        Ok(Self { process, is_detached, control_socket: Arc::new(control_socket) })
    }

    pub fn start_command(self) -> io::Result<RunningCommand> {
        self.send_cue(supervisor::START)?;
        self.watch_for_exit()
    }

    /// Also returns the seccomp listener. The command waits in its first `connect` until that is served.
    pub fn start_captured_command(self) -> io::Result<(RunningCommand, OwnedFd)> {
        self.send_cue(supervisor::START_CAPTURED)?;
        let (_, listener) = descriptors::receive(&self.control_socket)?;
        let mut command = self.watch_for_exit()?;
        if let Some(listener) = listener {
            return Ok((command, listener));
        }
        let _ = command.exited.recv();
        Err(io::Error::other(match command.take_exit() {
            CommandExit::NotStarted(why) => why,
            other => format!("its supervising process reported {other:?}"),
        }))
    }

    fn send_cue(&self, cue: u8) -> io::Result<()> {
        let stdin: OwnedFd = match self.is_detached {
            true => File::open("/dev/null")?.into(),
            false => io::stdin().as_fd().try_clone_to_owned()?,
        };
        descriptors::send(&self.control_socket, cue, Some(stdin.as_fd()))
    }

    fn watch_for_exit(self) -> io::Result<RunningCommand> {
        let (closes_on_exit, exited) = crossbeam_channel::bounded::<()>(0);
        let (exit_sender, exit) = crossbeam_channel::bounded(1);
        let control_socket = self.control_socket.clone();
        std::thread::Builder::new().name("command".into()).spawn(move || {
            let mut line = String::new();
            let _ = BufReader::new(&*control_socket).read_line(&mut line);
            if let Ok(exit) = serde_json::from_str(&line) {
                let _ = exit_sender.send(exit);
            }
            drop(closes_on_exit);
        })?;
        Ok(RunningCommand { supervisor: self, exited, exit, is_exit_taken: false })
    }
}

impl Drop for SupervisorProcess {
    fn drop(&mut self) {
        let _ = self.control_socket.shutdown(Shutdown::Write);
        let _ = self.process.wait();
    }
}

pub struct RunningCommand {
    supervisor: SupervisorProcess,
    /// Closes when the command has exited.
    pub exited: Receiver<()>,
    exit: Receiver<CommandExit>,
    is_exit_taken: bool,
}

impl RunningCommand {
    /// Returns how the command ended, once `exited` has closed. Whatever it left in the background
    /// keeps running until [`Self::stop`].
    pub fn take_exit(&mut self) -> CommandExit {
        self.exited = crossbeam_channel::never();
        self.is_exit_taken = true;
        self.exit.try_recv().unwrap_or_else(|_| {
            CommandExit::NotStarted("its supervising process was killed".into())
        })
    }

    /// Ends the command and its descendants, and waits until they are gone.
    pub fn stop(self, had_ctrl_c: bool) {
        if had_ctrl_c && !self.is_exit_taken {
            let _ = self.exited.recv_timeout(CTRL_C_GRACE);
        }
        drop(self.supervisor);
    }
}
