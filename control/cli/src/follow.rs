//! Following one run to its last frame, with the user's command under its faults.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use brownout_agent::Agent;
use brownout_model::{CommandExit, Frame, Phase, ProxyBounds, Run, ToAgent};
use crossbeam_channel::{never, select};
use rustix::process::Rlimit;
use serde_json::{Value, json};

use crate::child::{Child, Supervisor};
use crate::client::Client;
use crate::exit::Error;
use crate::output::Output;
use crate::progress::Progress;
use crate::reports::Format;
use crate::signals::Signals;

const ALIVE_EVERY: Duration = Duration::from_secs(3);
const QUIET_QUEUE: Duration = Duration::from_secs(2);
const REDRAW_EVERY: Duration = Duration::from_millis(100);

pub struct Follower<'a> {
    pub client: &'a Client,
    pub output: &'a Output,
    /// With these, a signal cancels the run.
    pub signals: Option<&'a Signals>,
    /// If it is in this process, it is told directly, so that ending a fault never waits for the store.
    pub agent: Option<&'a Agent>,
}

pub struct Command<'a> {
    pub words: &'a [OsString],
    pub proxies: Vec<ProxyBounds>,
    pub descriptor_limit: Rlimit,
}

impl Follower<'_> {
    pub fn follow(&self, run: Run, command: Option<Command<'_>>) -> Result<Run, Error> {
        if run.status.is_final() {
            return Ok(run);
        }
        if run.awaits_confirmation() {
            self.output.note(format_args!("this is production, so it waits for an owner or an admin: brownout runs confirm {} --as ACCOUNT/NAME", run.id));
        }
        let (id, command, mut child) =
            (&run.id, command.filter(|command| !command.words.is_empty()), None);
        let (signalled, vouches) = (
            self.signals.map_or(never(), |signals| signals.first.clone()),
            command.is_some() && self.agent.is_none(),
        );
        // These have a thread of their own, so that a blocked stderr neither ends nor prolongs a fault.
        let run = std::thread::scope(|scope| {
            let (_following, finished) = crossbeam_channel::bounded::<()>(0);
            scope.spawn(move || {
                loop {
                    select! {
                        recv(finished) -> _ => return,
                        recv(signalled) -> _ => self.cancel(id),
                        default(ALIVE_EVERY) => if vouches { self.tell_command(id, None) },
                    }
                }
            });
            self.show(id, command, &mut child)
        });
        if let Some(child) = child {
            child.stop(self.signals.is_some_and(Signals::was_ctrl_c));
        }
        run
    }

    fn show(
        &self,
        id: &str,
        command: Option<Command<'_>>,
        child: &mut Option<Child>,
    ) -> Result<Run, Error> {
        let (mut progress, frames) = (
            Progress::new(self.output, command.is_some()),
            self.client.listen("runs/{}/events", id, Some(0)),
        );
        let mut supervisor = command.map(|command| {
            let quiet_stdout = self.output.format != Format::Text;
            Supervisor::spawn(
                command.words,
                &command.proxies,
                quiet_stdout,
                command.descriptor_limit,
            )
        });
        let mut says_queued_at =
            Some(Instant::now() + QUIET_QUEUE).filter(|_| self.agent.is_none());
        let (mut is_stopping, has_signal) = (false, || self.signals.is_some_and(Signals::has_come));
        loop {
            if has_signal() && !std::mem::replace(&mut is_stopping, true) {
                progress.line("stopping: every fault ends now; signal again to leave at once");
            }
            self.output.notes.lines.try_iter().for_each(|(line, _)| progress.line(&line));
            progress.redraw();
            if says_queued_at.take_if(|at| Instant::now() >= *at).is_some() {
                progress.line("queued: it waits for other runs, or for a person; `brownout runs list` shows them");
            }
            let exited = child.as_ref().map_or(never(), |child| child.exited.clone());
            let (_, data) = select! {
                recv(frames) -> heard => heard.map_err(|_| Error::broken("the run's stream ended before the run did"))??,
                recv(exited) -> _ => {
                    child.as_mut().map(Child::reap).into_iter().filter(|_| !has_signal()).for_each(|exit| self.tell_command(id, Some(exit)));
                    continue;
                }
                default(REDRAW_EVERY) => continue,
            };
            says_queued_at = None;
            let is_last = data["event"] == "finished";
            let frame = match serde_json::from_value(data) {
                Ok(Frame::Finished { run }) => return Ok(*run),
                Ok(frame) => frame,
                Err(error) if is_last => {
                    return Err(Error::broken(format!("the run's report cannot be read: {error}")));
                }
                // A later platform may have more to tell.
                Err(_) => continue,
            };
            progress.show(&frame);
            // The first fault is live or, in a run without any, the baseline is over.
            let is_cue =
                matches!(frame, Frame::Timeline { .. } | Frame::Phase { phase: Phase::Steady, .. });
            if let Some(supervisor) = supervisor.take_if(|_| is_cue && !has_signal()) {
                match supervisor.and_then(Supervisor::start_command) {
                    Ok(started) => *child = Some(started),
                    Err(error) => {
                        self.tell_command(id, Some(CommandExit::NotStarted(error.to_string())))
                    }
                }
            }
        }
    }

    fn cancel(&self, id: &str) {
        self.agent.iter().for_each(|agent| agent.send(ToAgent::Cancel { run: id.into() }));
        if let (Err(error), None) =
            (self.client.post("runs/{}/cancel", &[id], &json!({})).wait::<Value>(), self.agent)
        {
            self.output.notes.add(format!("warning: the run is not cancelled: {}", error.message));
        }
    }

    /// If this does not get through, the platform cancels the run.
    fn tell_command(&self, id: &str, exit: Option<CommandExit>) {
        match (self.agent, exit) {
            (Some(agent), Some(exit)) => {
                agent.send(ToAgent::CommandExited { run: id.into(), exit })
            }
            (_, exit) => {
                _ = self
                    .client
                    .post("runs/{}/command", &[id], &json!({ "exit": exit }))
                    .wait::<Value>()
            }
        }
    }
}
