//! A small process that runs the user's command, and ends all that the command started when the run ends.
//!
//! It is a subreaper, so a descendant that leaves its process group or loses its parent stays below it. Its
//! stdin is a socket to Brownout, which closes even when Brownout gets SIGKILL. Over that socket it
//! receives the real stdin, and reports how the command ended.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use brownout_model::CommandExit;
use crossbeam_channel::{Receiver, Sender, select};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, setpgid, wait,
};

/// The name under which Brownout starts itself as a supervisor.
pub const NAME: &str = "brownout-supervisor";

const BEFORE_KILL: Duration = Duration::from_secs(5);
/// A process of another user cannot be killed, and is given up after this long.
const KILL_PATIENCE: Duration = Duration::from_secs(2);
const KILL_EVERY: Duration = Duration::from_millis(20);

/// Lets the supervisor at the other end start the command.
pub fn send_stdin(lifeline: &UnixStream) -> io::Result<()> {
    let stdin = io::stdin();
    let descriptors = [stdin.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    retry_on_intr(|| sendmsg(lifeline, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

pub fn run(words: impl Iterator<Item = OsString>) -> ExitCode {
    let Ok(lifeline) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        return ExitCode::FAILURE;
    };
    let (tell_stop, stop) = crossbeam_channel::bounded(1);
    let command = match watch_for_sigterm(tell_stop.clone()).and_then(|()| start(words, &lifeline))
    {
        Ok(command) => command,
        Err(error) => {
            report(&lifeline, &CommandExit::NotStarted(error.to_string()));
            return ExitCode::FAILURE;
        }
    };
    let (reaping, all_gone) = crossbeam_channel::bounded::<()>(0);
    std::thread::spawn(move || {
        reap_all(command, &lifeline);
        drop(reaping);
    });
    std::thread::spawn(move || {
        let _ = io::stdin().read_exact(&mut [0]);
        tell_stop.send(())
    });
    select! {
        recv(all_gone) -> _ => {}
        recv(stop) -> _ => end_descendants(&all_gone),
    }
    ExitCode::SUCCESS
}

/// A service manager sends SIGTERM to every process of a unit, and ours must outlast the others.
fn watch_for_sigterm(tell_stop: Sender<()>) -> io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM])?;
    let watch = move || signals.forever().for_each(|_| _ = tell_stop.try_send(()));
    std::thread::Builder::new().spawn(watch).map(drop)
}

fn start(mut words: impl Iterator<Item = OsString>, lifeline: &UnixStream) -> io::Result<Pid> {
    let stdin = receive_stdin(lifeline)?;
    set_child_subreaper(Some(getpid()))?;
    let program = words.next().ok_or(io::ErrorKind::InvalidInput)?;
    let command = Pid::from_child(&Command::new(program).args(words).stdin(stdin).spawn()?);
    // The command stays in Brownout's process group, where it can read the terminal and gets its Ctrl-C.
    // We leave, so that a signal to that whole group spares us.
    let _ = setpgid(None, None);
    Ok(command)
}

fn receive_stdin(lifeline: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| {
        recvmsg(lifeline, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let stdin = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    stdin.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

/// Returns once no descendant is left.
fn reap_all(command: Pid, lifeline: &UnixStream) {
    while let Ok(Some((pid, status))) = retry_on_intr(|| wait(WaitOptions::empty())) {
        if pid == command {
            let exit = match status.exit_status() {
                Some(code) => CommandExit::Code(code),
                None => CommandExit::Signal(status.terminating_signal().unwrap_or_default()),
            };
            report(lifeline, &exit);
        }
    }
}

/// Brownout may be gone, and then nobody needs to know.
fn report(mut lifeline: &UnixStream, exit: &CommandExit) {
    let _ = lifeline.write_all(format!("{}\n", serde_json::json!(exit)).as_bytes());
}

fn end_descendants(all_gone: &Receiver<()>) {
    let outlast = |span| all_gone.recv_timeout(span).is_err_and(|error| error.is_timeout());
    // SIGTERM is sent once, so that what a handler starts in order to tidy up is left to finish.
    // A stopped process acts on it only when it is continued.
    signal_descendants(&[Signal::TERM, Signal::CONT]);
    if !outlast(BEFORE_KILL) {
        return;
    }
    // A process may fork between our look and our signal, so this repeats.
    let began = Instant::now();
    while began.elapsed() < KILL_PATIENCE {
        signal_descendants(&[Signal::KILL]);
        if !outlast(KILL_EVERY) {
            return;
        }
    }
}

fn signal_descendants(signals: &[Signal]) {
    let mut children = children_by_parent();
    let mut parents = vec![getpid()];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            signals.iter().for_each(|signal| _ = kill_process(child, *signal));
            parents.push(child);
        }
    }
}

fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(parse_pid) else { continue };
        let stat = std::fs::read(entry.path().join("stat")).unwrap_or_default();
        if let Some(parent) = parent_in(&String::from_utf8_lossy(&stat)) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

/// The program's name comes before the state and the parent, and may hold anything.
fn parent_in(stat: &str) -> Option<Pid> {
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
        assert_eq!(parent_in("12 (a) S 1 (b) R 34 12 12"), Pid::from_raw(34));
        assert_eq!(parent_in("1 (init) S 0 1 1"), None);
    }
}
