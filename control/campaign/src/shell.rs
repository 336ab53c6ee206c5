//! The user's commands. Each has a process group of its own, and none outlives us by accident.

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
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::processes::members;
use crate::runner::POLL;

const BEFORE_KILL: Duration = Duration::from_secs(5);
const TAIL_BYTES: u64 = 4 << 10;
const MAX_LOG_BYTES: u64 = 64 << 20;
const END_GROUP: &str = r#"kill -s TERM -- "-$1"; n=0
while [ $n -lt 5 ] && sleep 1 && kill -s 0 -- "-$1"; do n=$((n + 1)); done
[ $n -lt 5 ] || kill -s KILL -- "-$1""#;

#[derive(Clone)]
pub(crate) struct Shell {
    pub directory: PathBuf,
    pub variables: Vec<(String, OsString)>,
    /// A command that is given each command as further arguments.
    pub wrap: Option<String>,
    pub timeout: Duration,
}

/// A command that did not succeed. Its output is for the terminal, and never for evidence.
pub(crate) struct Mishap {
    pub why: String,
    pub output: String,
}

/// A command, and whatever it has started.
pub(crate) struct Group {
    leader: Child,
    log: File,
    safeguard: Option<Safeguard>,
}

/// A process that runs a command if ours dies before dismissing it.
pub(crate) struct Safeguard(Child);

impl Shell {
    pub fn new(directory: PathBuf, agent: &Announcement, timeout: Duration) -> Self {
        let proxies = agent.proxies.iter().filter_map(|proxy| proxy.setting());
        let variables = proxies.map(|(name, url)| (name.into(), url.into())).collect();
        Self { directory, variables, wrap: None, timeout }
    }

    /// A program and its arguments that run `line` in the right place, wherever they are started.
    pub fn words(&self, line: &str) -> Vec<OsString> {
        let script = format!(
            "cd -- \"$1\" && shift && {} \"$@\"",
            self.wrap.as_deref().map_or("exec", str::trim)
        );
        let mut words: Vec<OsString> =
            ["env", "-u", "BROWNOUT_TOKEN", "-u", "BROWNOUT_DATABASE"].map(Into::into).into();
        words.extend(
            self.variables
                .iter()
                .map(|(name, value)| [name.as_ref(), value.as_os_str()].join("=".as_ref())),
        );
        words.extend([
            "sh".into(),
            "-c".into(),
            script.into(),
            "sh".into(),
            self.directory.clone().into(),
        ]);
        words.extend(["sh", "-c", line].map(Into::into));
        words
    }

    pub fn start(&self, line: &str) -> io::Result<Group> {
        self.start_with(line, Stdio::null(), None)
    }

    fn start_with(&self, line: &str, input: Stdio, stdout: Option<File>) -> io::Result<Group> {
        let log = tempfile::Builder::new().append(true).tempfile()?.into_file();
        let stdout = stdout.map_or_else(|| log.try_clone(), Ok)?;
        let leader = detached(&self.words(line))
            .stdin(input)
            .stdout(stdout)
            .stderr(log.try_clone()?)
            .spawn()?;
        let mut group = Group { leader, log, safeguard: None };
        let end = ["sh", "-c", END_GROUP, "sh", &group.id().to_string()].map(Into::into);
        group.safeguard = Some(Safeguard::arm(&end)?);
        Ok(group)
    }

    /// What it has started in the background lasts until the group is dropped, or for good if that is released.
    pub fn run(&self, line: &str, is_stopping: &dyn Fn() -> bool) -> Result<Group, Mishap> {
        self.finish(self.start(line), is_stopping)
    }

    /// Nothing that it starts stays.
    pub fn run_contained(
        &self,
        line: &str,
        input: Stdio,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<(), Mishap> {
        self.finish(self.start_with(line, input, None), is_stopping).map(drop)
    }

    /// The end of what it prints on stdout.
    pub fn read(&self, line: &str, is_stopping: &dyn Fn() -> bool) -> Result<String, Mishap> {
        let printed = tempfile::tempfile()?;
        self.finish(self.start_with(line, Stdio::null(), Some(printed.try_clone()?)), is_stopping)?;
        Ok(tail(&printed))
    }

    fn finish(
        &self,
        started: io::Result<Group>,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<Group, Mishap> {
        let (group, began) = (started?, Instant::now());
        let why = loop {
            match group.ending() {
                Some(Ok(())) => return Ok(group),
                Some(Err(why)) => break why,
                None if is_stopping() => break "was interrupted".into(),
                None if began.elapsed() > self.timeout => {
                    break format!("took over {}", show_duration(self.timeout));
                }
                None => std::thread::sleep(POLL),
            }
            group.trim_log();
        };
        Err(Mishap { why, output: group.output() })
    }
}

impl From<io::Error> for Mishap {
    fn from(error: io::Error) -> Self {
        Self { why: format!("could not be started: {error}"), output: String::new() }
    }
}

/// Out of reach of the terminal's Ctrl-C, so that we decide the order in which things end.
fn detached(words: &[OsString]) -> Command {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    command.args(words.iter().skip(1)).process_group(0);
    command
}

fn tail(file: &File) -> String {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = vec![0; length.min(TAIL_BYTES) as usize];
    let read = file.read_at(&mut bytes, length.saturating_sub(TAIL_BYTES)).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..read]).trim_end().into()
}

impl Group {
    pub fn id(&self) -> u32 {
        self.leader.id()
    }

    /// `None` while the command itself runs. It is not reaped, so that its id stays ours to signal.
    pub fn ending(&self) -> Option<Result<(), String>> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.leader)), options).ok()??;
        Some(match status.exit_status() {
            Some(0) => Ok(()),
            Some(code) => Err(format!("exited with {code}")),
            None => Err(format!(
                "was ended by signal {}",
                status.terminating_signal().unwrap_or_default()
            )),
        })
    }

    pub fn output(&self) -> String {
        tail(&self.log)
    }

    pub fn trim_log(&self) {
        if self.log.metadata().is_ok_and(|metadata| metadata.len() > MAX_LOG_BYTES) {
            let _ = self.log.set_len(0);
        }
    }

    pub fn release(mut self) {
        let _ = self.leader.wait();
        self.safeguard = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // A released group's leader is reaped, and its id may be anyone's.
        let pid = Pid::from_child(&self.leader);
        if waitid(
            WaitId::Pid(pid),
            WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG,
        )
        .is_err()
        {
            return;
        }
        for signal in [Signal::TERM, Signal::KILL] {
            let (_, began) = (kill_process_group(pid, signal), Instant::now());
            while !members(self.id()).is_empty() && began.elapsed() < BEFORE_KILL {
                std::thread::sleep(POLL);
            }
        }
        let _ = self.leader.wait();
    }
}

impl Safeguard {
    /// It waits for a line on a pipe, which closes without one if we are killed.
    pub fn arm(words: &[OsString]) -> io::Result<Self> {
        let waiting = ["sh", "-c", "read -r _ || exec \"$@\"", "sh"].map(OsString::from);
        let mut command = detached(&[&waiting, words].concat());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Safeguard {
    fn drop(&mut self) {
        // After a panic the command is still wanted.
        if let Some(mut pipe) = self.0.stdin.take().filter(|_| !std::thread::panicking()) {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.0.wait();
    }
}
