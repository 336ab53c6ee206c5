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
use rustix::process::{Resource, Rlimit, getrlimit};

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
    /// As it was before the agent raised it. A command gets it back.
    descriptor_limit: Rlimit,
}

impl<'a> Session<'a> {
    /// Starts the policy's proxies, and says where they listen.
    pub fn start(policy: Policy, output: &'a Output) -> Result<Self, Error> {
        if policy.platform.is_some() {
            return Err(Error::refused(
                "this policy has a [platform], and this command runs an agent by itself",
            ));
        }
        let (signals, descriptor_limit) = (Signals::watch()?, getrlimit(Resource::Nofile));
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
            let sides = [
                ("TLS in", proxy.policy.tls.is_some()),
                ("TLS out", proxy.policy.upstream_tls.is_some()),
            ];
            let tls: String = sides
                .iter()
                .filter(|(_, is_on)| *is_on)
                .map(|(side, _)| format!(", {side}"))
                .collect();
            let (name, protocol) = (&proxy.policy.name, proxy.policy.protocol.name());
            output.note(format_args!(
                "proxy {name}: {} -> {} ({protocol}{tls})",
                proxy.address, proxy.policy.upstream
            ));
        }
        if !site.proxies.is_empty() {
            let shards = if site.shards == 1 { "shard" } else { "shards" };
            output.note(format_args!("ready: {} {shards} on {}", site.shards, site.driver()));
        }
        Ok(Self { agent, signals, output, descriptor_limit })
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
        // These have a thread of their own, so that a blocked stderr neither ends nor prolongs a fault.
        let run = std::thread::scope(|scope| {
            let ((_following, finished), run) = (crossbeam_channel::bounded::<()>(0), &id);
            scope.spawn(move || {
                loop {
                    select! {
                        recv(finished) -> _ => return,
                        recv(self.signals.first) -> _ => self.agent.send(ToAgent::Cancel { run: run.clone() }),
                        default(HEARTBEAT_EVERY) => self.agent.send(ToAgent::Heartbeat),
                    }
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
        let mut is_stopping = false;
        loop {
            if self.signals.has_come() && !std::mem::replace(&mut is_stopping, true) {
                progress.line("stopping: every fault ends now; signal again to leave at once");
            }
            progress.redraw();
            let exited = child.as_ref().map_or(&still_running, |child| &child.exited).clone();
            let news = select! {
                recv(self.agent.news()) -> news => news.map_err(|_| Error::broken("the agent has stopped"))?,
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
                FromAgent::Trouble { proxy, what } => {
                    progress.line(&format!("warning: proxy {proxy}: {what}"));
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
                    self.descriptor_limit,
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
