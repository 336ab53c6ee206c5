//! Follows one run to its last frame, and runs the user's command under its faults.

use std::io;
use std::time::{Duration, Instant};

use brownout_agent::Agent;
use brownout_model::{CommandExit, Frame, Phase, Run, ToAgent};
use crossbeam_channel::{Receiver, never, select};
use serde_json::{Value, json};

use crate::client::Client;
use crate::command::{CommandStreams, RunningCommand, SupervisorProcess, UserCommand};
use crate::error::Error;
use crate::events::subscribe_to_run;
use crate::reporter::Reporter;
use crate::signals::Signals;

/// While a command runs, the platform must hear from us this often, or it cancels the run.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
const QUEUED_NOTICE_DELAY: Duration = Duration::from_secs(2);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

pub struct RunFollower<'a> {
    pub client: &'a Client,
    pub reporter: &'a dyn Reporter,
    /// If these are given, a signal cancels the run.
    pub signals: Option<&'a Signals>,
    /// An agent in this process is told directly, so that ending a fault never waits for the store.
    pub local_agent: Option<&'a Agent>,
}

impl RunFollower<'_> {
    /// Returns the finished run.
    pub fn follow(&self, run: Run, command: Option<UserCommand<'_>>) -> Result<Run, Error> {
        if run.status.is_final() {
            return Ok(run);
        }
        let id = &run.id;
        if run.awaits_confirmation() {
            let notice = format!(
                "this is production, so it waits for an owner or an admin: brownout runs confirm {id} --as ACCOUNT/NAME"
            );
            self.reporter.write_log(notice.into());
        }
        let command = command.filter(|command| !command.argv.is_empty());
        let sends_heartbeats = command.is_some() && self.local_agent.is_none();
        let mut running_command = None;
        // Signals and heartbeats get their own thread, so that a blocked stderr can neither end nor
        // prolong a fault.
        let outcome = std::thread::scope(|scope| {
            let (_closes_when_done, done) = crossbeam_channel::bounded(0);
            scope.spawn(move || self.watch_signals(id, sends_heartbeats, &done));
            self.show_frames(id, command, &mut running_command, &|_| {})
        });
        if let Some(command) = running_command {
            command.stop(self.signals.is_some_and(Signals::was_ctrl_c));
        }
        outcome
    }

    /// Follows a run whose command is `drive`. That runs on a thread of its own, and is given the
    /// run's id and a channel that closes if the run ends first. With `starts_early`, it does not wait
    /// for a fault's `at`.
    pub fn follow_driven(
        &self,
        run: Run,
        starts_early: bool,
        drive: impl FnOnce(&str, &Receiver<()>) -> CommandExit + Send,
    ) -> Result<Run, Error> {
        if run.status.is_final() {
            return Ok(run);
        }
        let id = &run.id;
        std::thread::scope(|scope| {
            let (_closes_when_done, done) = crossbeam_channel::bounded(0);
            let (start, started) = crossbeam_channel::bounded(1);
            let done_for_signals = done.clone();
            scope.spawn(move || self.watch_signals(id, false, &done_for_signals));
            scope.spawn(move || {
                if started.recv().is_ok() {
                    let exit = drive(id, &done);
                    if !self.is_stop_requested() {
                        self.report_command_exit(id, exit);
                    }
                }
            });
            self.show_frames(id, None, &mut None, &|frame| {
                let is_past_baseline = matches!(frame, Frame::Phase { phase: Phase::Faults, .. });
                if starts_command(frame) || (starts_early && is_past_baseline) {
                    let _ = start.try_send(());
                }
            })
        })
    }

    fn watch_signals(&self, id: &str, sends_heartbeats: bool, done: &Receiver<()>) {
        let stop = self.signals.map_or(never(), |signals| signals.stop.clone());
        // The one message may have gone to an earlier run.
        if self.is_stop_requested() {
            self.cancel(id);
        }
        loop {
            select! {
                recv(done) -> _ => return,
                recv(stop) -> _ => self.cancel(id),
                default(HEARTBEAT_INTERVAL) => if sends_heartbeats {
                    self.post_command_status(id, None);
                },
            }
        }
    }

    fn show_frames(
        &self,
        id: &str,
        command: Option<UserCommand<'_>>,
        running_command: &mut Option<RunningCommand>,
        on_frame: &dyn Fn(&Frame),
    ) -> Result<Run, Error> {
        let is_captured =
            self.local_agent.is_some_and(|agent| agent.served_policy().policy.captures);
        let mut progress = self.reporter.show_progress(command.is_some() || is_captured);
        let events = subscribe_to_run(self.client, id);
        let streams = CommandStreams::Shared { stdout_to_stderr: self.reporter.reserves_stdout() };
        let mut supervisor = command.map(|command| SupervisorProcess::spawn(&command, streams));
        let mut queued_notice_at =
            self.local_agent.is_none().then(|| Instant::now() + QUEUED_NOTICE_DELAY);
        let mut has_announced_stop = false;
        loop {
            if self.is_stop_requested() && !has_announced_stop {
                has_announced_stop = true;
                progress.show_line("stopping: every fault ends now; signal again to leave at once");
            }
            for line in self.reporter.log_queue().receiver.try_iter() {
                progress.show_line(&line.text);
            }
            progress.redraw();
            if queued_notice_at.take_if(|at| Instant::now() >= *at).is_some() {
                progress.show_line(
                    "queued: it waits for other runs, or for a person; `brownout runs list` shows them",
                );
            }
            let exited = running_command.as_ref().map_or(never(), |command| command.exited.clone());
            let received = select! {
                recv(events) -> received => received,
                recv(exited) -> _ => {
                    self.handle_command_exit(id, running_command);
                    continue;
                }
                default(REDRAW_INTERVAL) => continue,
            };
            let event = received
                .map_err(|_| Error::internal("the run's stream ended before the run did"))??;
            queued_notice_at = None;
            let frame = match parse_frame(event.data)? {
                Some(Frame::Finished { run }) => return Ok(*run),
                Some(frame) => frame,
                None => continue,
            };
            progress.show_frame(&frame);
            on_frame(&frame);
            if starts_command(&frame)
                && !self.is_stop_requested()
                && let Some(supervisor) = supervisor.take()
            {
                *running_command = self.start_command(id, supervisor);
            }
        }
    }

    fn is_stop_requested(&self) -> bool {
        self.signals.is_some_and(Signals::is_stop_requested)
    }

    fn start_command(
        &self,
        id: &str,
        supervisor: io::Result<SupervisorProcess>,
    ) -> Option<RunningCommand> {
        match supervisor.and_then(SupervisorProcess::start_command) {
            Ok(command) => Some(command),
            Err(error) => {
                self.report_command_exit(id, CommandExit::NotStarted(error.to_string()));
                None
            }
        }
    }

    fn handle_command_exit(&self, id: &str, command: &mut Option<RunningCommand>) {
        let Some(command) = command else { return };
        let exit = command.take_exit();
        // A command that died of our own stop signal must not fail the run, which is cancelled.
        if !self.is_stop_requested() {
            self.report_command_exit(id, exit);
        }
    }

    fn report_command_exit(&self, id: &str, exit: CommandExit) {
        match self.local_agent {
            Some(agent) => agent.send(ToAgent::CommandExited { run: id.into(), exit }),
            None => self.post_command_status(id, Some(exit)),
        }
    }

    /// Without an exit, this is a heartbeat. Errors are ignored, because the platform cancels a run
    /// whose command it no longer hears from.
    fn post_command_status(&self, id: &str, exit: Option<CommandExit>) {
        let request = self.client.post("runs/{}/command", &[id], &json!({ "exit": exit }));
        let _ = request.fetch_blocking::<Value>();
    }

    fn cancel(&self, id: &str) {
        if let Some(agent) = self.local_agent {
            agent.send(ToAgent::Cancel { run: id.into() });
        }
        if let Err(error) = self.client.cancel_run(id).fetch_blocking::<Value>()
            && self.local_agent.is_none()
        {
            let warning = format!("warning: the run is not cancelled: {}", error.message);
            self.reporter.log_queue().push(warning);
        }
    }
}

/// A frame that cannot be parsed is skipped, since only the last one decides the result.
fn parse_frame(data: Value) -> Result<Option<Frame>, Error> {
    let is_last = data["event"] == "finished";
    match serde_json::from_value(data) {
        Ok(frame) => Ok(Some(frame)),
        Err(error) if is_last => {
            Err(Error::internal(format!("the run's report cannot be read: {error}")))
        }
        Err(_) => Ok(None),
    }
}

/// The command starts when the first fault is live or, in a run without faults, after the baseline.
fn starts_command(frame: &Frame) -> bool {
    matches!(frame, Frame::Timeline { .. } | Frame::Phase { phase: Phase::Steady, .. })
}
