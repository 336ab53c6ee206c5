//! One captured command with all that it starts, and the end of what it has printed.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use brownout_capture::ProcessTree;
use brownout_model::CommandExit;
use brownout_runner::command::{CommandStreams, RunningCommand, SupervisorProcess};
use crossbeam_channel::Receiver;

use crate::session::Session;

const TAIL_BYTES: usize = 4 << 10;
const TAIL_LINES: usize = 30;
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Dropping it ends the command and its descendants.
pub(crate) struct CapturedChild {
    command: RunningCommand,
    exit: Option<CommandExit>,
    /// It runs for as long as any of the processes does.
    supervisor: JoinHandle<()>,
    pub output: OutputTail,
}

/// Output may hold secrets, so it stays in memory, and is shown only to explain a failure.
#[derive(Clone, Default)]
pub(crate) struct OutputTail {
    bytes: Arc<Mutex<VecDeque<u8>>>,
    /// Closes when the last writer has gone.
    ended: Option<Receiver<()>>,
}

impl CapturedChild {
    /// With `shares_streams`, the command reads and writes Brownout's own streams.
    pub fn start(
        session: &Session<'_>,
        argv: &[OsString],
        tree: ProcessTree,
        shares_streams: bool,
    ) -> io::Result<Self> {
        let mut command = session.local.command(argv);
        command.variables.extend_from_slice(session.capture.variables());
        let (output, streams) = if shares_streams {
            let stdout_to_stderr = session.reporter.reserves_stdout();
            (OutputTail::default(), CommandStreams::Shared { stdout_to_stderr })
        } else {
            let (reader, writer) = io::pipe()?;
            (OutputTail::follow(reader)?, CommandStreams::Detached(writer.into()))
        };
        let (command, listener) =
            SupervisorProcess::spawn(&command, streams)?.start_captured_command()?;
        Ok(Self {
            command,
            exit: None,
            supervisor: session.capture.supervise(listener, tree)?,
            output,
        })
    }

    /// How the command's first process has ended, if it does so within `timeout`.
    pub fn exit_within(&mut self, timeout: Duration) -> Option<CommandExit> {
        let has_exited = |error: crossbeam_channel::RecvTimeoutError| error.is_disconnected();
        if self.exit.is_none() && self.command.exited.recv_timeout(timeout).is_err_and(has_exited) {
            self.exit = Some(self.command.take_exit());
        }
        self.exit.clone()
    }

    /// `None` if the command still runs at the deadline, or once `is_interrupted`.
    pub fn wait_until(
        &mut self,
        deadline: Instant,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Option<CommandExit> {
        while Instant::now() < deadline && !is_interrupted() {
            if let Some(exit) = self.exit_within(POLL_INTERVAL) {
                return Some(exit);
            }
        }
        None
    }

    pub fn has_processes_left(&self) -> bool {
        !self.supervisor.is_finished()
    }

    /// With `had_ctrl_c`, the command first gets a moment to act on that signal.
    pub fn stop(self, had_ctrl_c: bool) -> OutputTail {
        self.command.stop(had_ctrl_c);
        self.output
    }
}

impl OutputTail {
    pub fn follow(mut reader: PipeReader) -> io::Result<Self> {
        let (closes_when_ended, ended) = crossbeam_channel::bounded::<()>(0);
        let bytes = Arc::<Mutex<VecDeque<u8>>>::default();
        let kept = bytes.clone();
        std::thread::Builder::new().name("output".into()).spawn(move || {
            let mut buffer = [0; TAIL_BYTES];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&buffer[..count]);
                let excess = kept.len().saturating_sub(TAIL_BYTES);
                kept.drain(..excess);
            }
            drop(closes_when_ended);
        })?;
        Ok(Self { bytes, ended: Some(ended) })
    }

    /// Logs the last lines under a heading, if there are any.
    pub fn show(&self, session: &Session<'_>, what: &str) {
        if let Some(ended) = &self.ended {
            let _ = ended.recv_timeout(5 * POLL_INTERVAL);
        }
        let bytes = Vec::from_iter(
            self.bytes.lock().unwrap_or_else(PoisonError::into_inner).iter().copied(),
        );
        let text = String::from_utf8_lossy(&bytes).replace('\t', "    ");
        let lines: Vec<&str> = text.trim_end().lines().collect();
        if !lines.is_empty() {
            let last_lines = &lines[lines.len().saturating_sub(TAIL_LINES)..];
            session.log(format_args!("{what} printed:\n    {}", last_lines.join("\n    ")));
        }
    }
}

/// Completes a sentence about a command.
pub(crate) fn describe_exit(exit: Option<&CommandExit>) -> String {
    match exit {
        Some(CommandExit::Code(code)) => format!("exited with code {code}"),
        Some(CommandExit::Signal(signal)) => format!("was killed by signal {signal}"),
        Some(CommandExit::NotStarted(why)) => format!("could not be started: {why}"),
        None => "did not end in time".into(),
    }
}
