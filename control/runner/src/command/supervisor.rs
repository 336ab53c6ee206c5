//! A small process that runs the user's command, and ends everything that the command started when
//! the run ends.
//!
//! It is a subreaper, so a descendant that leaves its process group or loses its parent stays below
//! it. Its stdin is a control socket to Brownout, which closes even when Brownout gets SIGKILL. Over
//! that socket it receives the real stdin, and reports how the command ended.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use brownout_model::CommandExit;
use crossbeam_channel::{Receiver, Sender, select};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, setpgid, wait,
};

use super::descriptors;

/// The name under which Brownout starts itself as a supervisor.
pub const PROGRAM_NAME: &str = "brownout-supervisor";

const TERM_GRACE: Duration = Duration::from_secs(5);
/// Another user's process cannot be killed, so we stop trying after this long.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
const KILL_INTERVAL: Duration = Duration::from_millis(20);

/// The byte that comes with the command's stdin, as the cue to start it.
pub(super) const START: u8 = 0;
/// After this cue, the supervisor first replies with one byte, and with the seccomp listener unless
/// it could not be made.
pub(super) const START_CAPTURED: u8 = 1;

/// The supervisor's `main`.
pub fn run(argv: impl Iterator<Item = OsString>) -> ExitCode {
    let Ok(control_socket) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        return ExitCode::FAILURE;
    };
    let (stop_sender, stop) = crossbeam_channel::bounded(1);
    let started =
        watch_for_sigterm(stop_sender.clone()).and_then(|()| start_command(argv, &control_socket));
    let command = match started {
        Ok(command) => command,
        Err(error) => {
            report_exit(&control_socket, &CommandExit::NotStarted(error.to_string()));
            return ExitCode::FAILURE;
        }
    };
    let (closes_when_reaped, all_exited) = crossbeam_channel::bounded::<()>(0);
    std::thread::spawn(move || {
        reap_all(command, &control_socket);
        drop(closes_when_reaped);
    });
    std::thread::spawn(move || {
        let _ = io::stdin().read_exact(&mut [0]);
        stop_sender.send(())
    });
    select! {
        recv(all_exited) -> _ => {}
        recv(stop) -> _ => terminate_descendants(&all_exited),
    }
    ExitCode::SUCCESS
}

/// A service manager sends SIGTERM to every process of a unit, and the supervisor must outlive
/// the others in order to clean up after them.
fn watch_for_sigterm(stop_sender: Sender<()>) -> io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM])?;
    let watch = move || signals.forever().for_each(|_| _ = stop_sender.try_send(()));
    std::thread::Builder::new().spawn(watch).map(drop)
}

fn start_command(
    mut argv: impl Iterator<Item = OsString>,
    control_socket: &UnixStream,
) -> io::Result<Pid> {
    let (cue, stdin) = descriptors::receive(control_socket)?;
    let stdin = stdin.ok_or(io::ErrorKind::UnexpectedEof)?;
    if cue == START_CAPTURED {
        let listener = brownout_capture::install_filter();
        descriptors::send(control_socket, cue, listener.as_ref().ok().map(AsFd::as_fd))?;
        listener?;
    }
    set_child_subreaper(Some(getpid()))?;
    let program = argv.next().ok_or(io::ErrorKind::InvalidInput)?;
    let command = Pid::from_child(&Command::new(program).args(argv).stdin(stdin).spawn()?);
    // The command stays in Brownout's process group, where it can read the terminal and gets Ctrl-C.
    // The supervisor leaves that group, so that a signal to the whole group does not kill it.
    let _ = setpgid(None, None);
    Ok(command)
}

/// Returns once no descendant is left.
fn reap_all(command: Pid, control_socket: &UnixStream) {
    while let Ok(Some((pid, status))) = retry_on_intr(|| wait(WaitOptions::empty())) {
        if pid == command {
            let exit = match status.exit_status() {
                Some(code) => CommandExit::Code(code),
                None => CommandExit::Signal(status.terminating_signal().unwrap_or_default()),
            };
            report_exit(control_socket, &exit);
        }
    }
}

/// A write error means that Brownout has gone, so it is ignored.
fn report_exit(mut control_socket: &UnixStream, exit: &CommandExit) {
    let _ = control_socket.write_all(format!("{}\n", serde_json::json!(exit)).as_bytes());
}

fn terminate_descendants(all_exited: &Receiver<()>) {
    let any_survive_for =
        |duration| all_exited.recv_timeout(duration).is_err_and(|error| error.is_timeout());
    // SIGTERM is sent only once, so that processes which a handler starts for cleanup can finish.
    // SIGCONT follows, because a stopped process does not act on SIGTERM.
    signal_descendants(&[Signal::TERM, Signal::CONT]);
    if !any_survive_for(TERM_GRACE) {
        return;
    }
    // A process may fork between being listed and being killed, so this repeats.
    let started_at = Instant::now();
    while started_at.elapsed() < KILL_TIMEOUT {
        signal_descendants(&[Signal::KILL]);
        if !any_survive_for(KILL_INTERVAL) {
            return;
        }
    }
}

fn signal_descendants(signals: &[Signal]) {
    let mut children = children_by_parent();
    let mut parents = vec![getpid()];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            for signal in signals {
                let _ = kill_process(child, *signal);
            }
            parents.push(child);
        }
    }
}

fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(parse_pid) else { continue };
        let stat = std::fs::read(entry.path().join("stat")).unwrap_or_default();
        if let Some(parent) = parse_parent_pid(&String::from_utf8_lossy(&stat)) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

/// In `/proc/PID/stat` the parent follows the program's name, which may itself contain ") ".
fn parse_parent_pid(stat: &str) -> Option<Pid> {
    let (_, fields) = stat.rsplit_once(") ")?;
    parse_pid(fields.split(' ').nth(1)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok().filter(|pid| *pid > 0)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_name_cannot_pass_for_its_parent() {
        assert_eq!(parse_parent_pid("12 (a) S 1 (b) R 34 12 12"), Pid::from_raw(34));
        assert_eq!(parse_parent_pid("1 (init) S 0 1 1"), None);
    }
}
