//! Runs the user's shell commands. Each gets its own process group, which is ended even if this
//! process is killed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use brownout_model::Announcement;
use brownout_policy::show_duration;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process_group, waitid,
};

use crate::processes::running_members;
use crate::runner::POLL_INTERVAL;

const SIGNAL_GRACE: Duration = Duration::from_secs(5);
const TAIL_BYTES: u64 = 4 << 10;
const MAX_LOG_BYTES: u64 = 64 << 20;
const KILL_GROUP_SCRIPT: &str = r#"kill -s TERM -- "-$1"; n=0
while [ $n -lt 5 ] && sleep 1 && kill -s 0 -- "-$1"; do n=$((n + 1)); done
[ $n -lt 5 ] || kill -s KILL -- "-$1""#;

#[derive(Clone)]
pub(crate) struct Shell {
    pub directory: PathBuf,
    pub variables: Vec<(String, OsString)>,
    /// If this is set, each command is passed to it as further arguments.
    pub sandbox_command: Option<String>,
    pub timeout: Duration,
}

/// A command that did not succeed. Its output may hold secrets, so it is logged and never stored.
pub(crate) struct CommandFailure {
    pub reason: String,
    pub output_tail: String,
}

/// A command and the processes that it has started. Dropping this ends them all.
pub(crate) struct ProcessGroup {
    leader: Child,
    log: File,
    cleanup_guard: Option<CleanupGuard>,
}

/// A watcher process that runs a cleanup command if this process dies without dropping the guard.
pub(crate) struct CleanupGuard(Child);

impl Shell {
    pub fn new(directory: PathBuf, agent: &Announcement, timeout: Duration) -> Self {
        let proxies = agent.proxies.iter().filter_map(|proxy| proxy.setting());
        let variables = proxies.map(|(name, url)| (name.into(), url.into())).collect();
        Self { directory, variables, sandbox_command: None, timeout }
    }

    /// A command line that runs `script` with this shell's folder and variables, wherever it is started.
    /// Brownout's own credentials are removed from the environment.
    pub fn argv(&self, script: &str) -> Vec<OsString> {
        let launcher = format!(
            "cd -- \"$1\" && shift && {} \"$@\"",
            self.sandbox_command.as_deref().map_or("exec", str::trim)
        );
        let mut argv: Vec<OsString> =
            ["env", "-u", "BROWNOUT_TOKEN", "-u", "BROWNOUT_DATABASE"].map(Into::into).into();
        for (name, value) in &self.variables {
            argv.push([name.as_ref(), value.as_os_str()].join("=".as_ref()));
        }
        argv.extend([
            "sh".into(),
            "-c".into(),
            launcher.into(),
            "sh".into(),
            self.directory.clone().into(),
        ]);
        argv.extend(["sh", "-c", script].map(Into::into));
        argv
    }

    pub fn start(&self, script: &str) -> io::Result<ProcessGroup> {
        self.start_with(script, Stdio::null(), None)
    }

    fn start_with(
        &self,
        script: &str,
        input: Stdio,
        stdout: Option<File>,
    ) -> io::Result<ProcessGroup> {
        let log = tempfile::Builder::new().append(true).tempfile()?.into_file();
        let stdout = match stdout {
            Some(file) => file,
            None => log.try_clone()?,
        };
        let leader = in_own_group(&self.argv(script))
            .stdin(input)
            .stdout(stdout)
            .stderr(log.try_clone()?)
            .spawn()?;
        let mut group = ProcessGroup { leader, log, cleanup_guard: None };
        let kill_group =
            ["sh", "-c", KILL_GROUP_SCRIPT, "sh", &group.id().to_string()].map(Into::into);
        group.cleanup_guard = Some(CleanupGuard::arm(&kill_group)?);
        Ok(group)
    }

    /// Waits for the command. Its background processes last until the returned group is dropped, or
    /// indefinitely if the group is detached.
    pub fn run(
        &self,
        script: &str,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<ProcessGroup, CommandFailure> {
        self.wait_for(self.start(script), is_stopping)
    }

    /// Waits for the command, and then ends any background processes that it started.
    pub fn run_contained(
        &self,
        script: &str,
        input: Stdio,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<(), CommandFailure> {
        self.wait_for(self.start_with(script, input, None), is_stopping).map(drop)
    }

    /// Waits for the command, and returns the end of its stdout.
    pub fn capture_stdout(
        &self,
        script: &str,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<String, CommandFailure> {
        let stdout = tempfile::tempfile()?;
        self.wait_for(
            self.start_with(script, Stdio::null(), Some(stdout.try_clone()?)),
            is_stopping,
        )?;
        Ok(read_tail(&stdout))
    }

    fn wait_for(
        &self,
        started: io::Result<ProcessGroup>,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<ProcessGroup, CommandFailure> {
        let group = started?;
        let started_at = Instant::now();
        let reason = loop {
            match group.exit_status() {
                Some(Ok(())) => return Ok(group),
                Some(Err(reason)) => break reason,
                None if is_stopping() => break "was interrupted".into(),
                None if started_at.elapsed() > self.timeout => {
                    break format!("took over {}", show_duration(self.timeout));
                }
                None => std::thread::sleep(POLL_INTERVAL),
            }
            group.trim_log();
        };
        Err(CommandFailure { reason, output_tail: group.output_tail() })
    }
}

impl From<io::Error> for CommandFailure {
    fn from(error: io::Error) -> Self {
        Self { reason: format!("could not be started: {error}"), output_tail: String::new() }
    }
}

/// A separate group does not get the terminal's Ctrl-C, so we decide the order in which things end.
fn in_own_group(argv: &[OsString]) -> Command {
    let mut command = Command::new(argv.first().cloned().unwrap_or_default());
    command.args(argv.iter().skip(1)).process_group(0);
    command
}

fn read_tail(file: &File) -> String {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = vec![0; length.min(TAIL_BYTES) as usize];
    let read = file.read_at(&mut bytes, length.saturating_sub(TAIL_BYTES)).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..read]).trim_end().into()
}

impl ProcessGroup {
    pub fn id(&self) -> u32 {
        self.leader.id()
    }

    /// Returns `None` while the command is running. The leader is not reaped, so that the group's id
    /// cannot be reused while we may still signal it.
    pub fn exit_status(&self) -> Option<Result<(), String>> {
        let status = self.peek_leader().ok()??;
        Some(match status.exit_status() {
            Some(0) => Ok(()),
            Some(code) => Err(format!("exited with {code}")),
            None => Err(format!(
                "was ended by signal {}",
                status.terminating_signal().unwrap_or_default()
            )),
        })
    }

    pub fn output_tail(&self) -> String {
        read_tail(&self.log)
    }

    pub fn trim_log(&self) {
        if self.log.metadata().is_ok_and(|metadata| metadata.len() > MAX_LOG_BYTES) {
            let _ = self.log.set_len(0);
        }
    }

    fn peek_leader(&self) -> rustix::io::Result<Option<WaitIdStatus>> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        waitid(WaitId::Pid(Pid::from_child(&self.leader)), options)
    }

    /// Leaves the group's background processes running for good.
    pub fn detach(mut self) {
        let _ = self.leader.wait();
        self.cleanup_guard = None;
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // A detached group's leader has been reaped, so its id may now belong to someone else.
        if self.peek_leader().is_err() {
            return;
        }
        for signal in [Signal::TERM, Signal::KILL] {
            let _ = kill_process_group(Pid::from_child(&self.leader), signal);
            let started_at = Instant::now();
            while !running_members(self.id()).is_empty() && started_at.elapsed() < SIGNAL_GRACE {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        let _ = self.leader.wait();
    }
}

impl CleanupGuard {
    /// The watcher waits for a line on a pipe. If we are killed, the pipe closes without one.
    pub fn arm(argv: &[OsString]) -> io::Result<Self> {
        let watcher = ["sh", "-c", "read -r _ || exec \"$@\"", "sh"].map(OsString::from);
        let mut command = in_own_group(&[&watcher, argv].concat());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        // During a panic the line is not sent, so that the cleanup command runs.
        if let Some(mut pipe) = self.0.stdin.take()
            && !std::thread::panicking()
        {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}
