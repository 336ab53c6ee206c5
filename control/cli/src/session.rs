//! An agent inside this process, and the other end of its link: one run at a time, followed to
//! its last frame.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use brownout_agent::Agent;
use brownout_model::{CommandExit, Frame, FromAgent, Job, Phase, Run, StartedBy, Starter, ToAgent};
use brownout_policy::owner::Policy;
use brownout_policy::scenario::Scenario;
use crossbeam_channel::{never, select};

use crate::child::Child;
use crate::exit::Error;
use crate::output::Output;
use crate::progress::Progress;
use crate::signals::Signals;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const REDRAW_EVERY: Duration = Duration::from_millis(100);

pub struct Session<'a> {
    pub agent: Agent,
    pub signals: Signals,
    output: &'a Output,
}

impl<'a> Session<'a> {
    /// Starts the policy's proxies, and says where they listen.
    pub fn start(policy: Policy, output: &'a Output) -> Result<Self, Error> {
        if policy.platform.is_some() {
            return Err(Error::refused(
                "this policy has a [platform], and this command runs an agent by itself",
            ));
        }
        let signals = Signals::watch()?;
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let executor =
            format!("{}-{}", policy.agent.name.clone().unwrap_or_else(host), random_id(6));
        let agent = Agent::start(policy, executor, Arc::new(|name| std::env::var(name).ok()))
            .map_err(Error::refused)?;
        let site = agent.site();
        site.fallback
            .iter()
            .for_each(|why| output.note(format_args!("using epoll, because {why}")));
        for proxy in &site.proxies {
            let (name, protocol) = (&proxy.policy.name, proxy.policy.protocol.name());
            output.note(format_args!(
                "proxy {name}: {} -> {} ({protocol})",
                proxy.address, proxy.policy.upstream
            ));
        }
        if !site.proxies.is_empty() {
            let shards = if site.shards == 1 { "shard" } else { "shards" };
            output.note(format_args!("ready: {} {shards} on {}", site.shards, site.driver()));
        }
        Ok(Self { agent, signals, output })
    }

    /// Runs a scenario, and `command` under its faults unless that is empty.
    pub fn run(
        &self,
        scenario: Scenario,
        command: &[OsString],
        change: Option<String>,
    ) -> Result<Run, Error> {
        let (id, with_command) = (format!("run_{}", random_id(16)), !command.is_empty());
        let started_by = StartedBy { kind: Starter::Person, change };
        self.agent.send(ToAgent::Start(Box::new(Job {
            run: id.clone(),
            scenario,
            started_by,
            with_command,
        })));
        let mut child = None;
        // The heartbeat has a thread of its own, so that a blocked stderr does not end the run.
        let run = std::thread::scope(|scope| {
            let (_following, finished) = crossbeam_channel::bounded::<()>(0);
            scope.spawn(move || {
                while finished.recv_timeout(HEARTBEAT_EVERY).is_err_and(|error| error.is_timeout())
                {
                    self.agent.send(ToAgent::Heartbeat);
                }
            });
            self.follow(&id, command, &mut child)
        });
        if let Some(child) = child {
            child.stop(self.signals.was_ctrl_c());
        }
        run
    }

    fn follow(
        &self,
        id: &str,
        mut command: &[OsString],
        child: &mut Option<Child>,
    ) -> Result<Run, Error> {
        let mut progress = Progress::new(self.output, !command.is_empty());
        let (still_running, run) = (never(), || id.to_owned());
        loop {
            progress.redraw();
            let exited = child.as_ref().map_or(&still_running, |child| &child.exited).clone();
            let news = select! {
                recv(self.agent.news()) -> news => news.map_err(|_| Error::broken("the agent has stopped"))?,
                recv(self.signals.first) -> _ => {
                    self.agent.send(ToAgent::Cancel { run: run() });
                    progress.line("stopping: every fault ends now; signal again to leave without a report");
                    continue;
                }
                recv(exited) -> _ => {
                    if let Some(exit) = child.take().map(Child::reap).filter(|_| !self.signals.has_come()) {
                        self.agent.send(ToAgent::CommandExited { run: run(), exit });
                    }
                    continue;
                }
                default(REDRAW_EVERY) => continue,
            };
            let frame = match news {
                FromAgent::Frame { frame: Frame::Finished { run }, .. } => return Ok(*run),
                FromAgent::Frame { frame, .. } => frame,
                // There is no account here: the policy's own bucket is the whole budget.
                FromAgent::BudgetWanted { run, .. } => {
                    self.agent.send(ToAgent::BudgetGranted { run, refusal: None });
                    continue;
                }
                FromAgent::Tallies { .. } | FromAgent::Refund { .. } => continue,
            };
            progress.show(&frame);
            // The first fault is live or, in a run without any, the baseline is over.
            let is_cue =
                matches!(frame, Frame::Timeline { .. } | Frame::Phase { phase: Phase::Steady, .. });
            if is_cue && !command.is_empty() && !self.signals.has_come() {
                match Child::start(
                    std::mem::take(&mut command),
                    self.agent.site(),
                    self.output.is_json,
                ) {
                    Ok(started) => *child = Some(started),
                    Err(error) => {
                        self.agent.send(ToAgent::CommandExited {
                            run: run(),
                            exit: CommandExit::NotStarted(error.to_string()),
                        });
                    }
                }
            }
        }
    }
}

fn random_id(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}
