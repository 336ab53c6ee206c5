//! Carries messages between the agent's control thread and the link, and reconnects with backoff.
//!
//! When the link is lost, every fault ends. Of the messages that could not be delivered, only the
//! runs' final reports are sent again.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brownout_agent::Agent;
use brownout_model::{Frame, FromAgent, HEARTBEAT_INTERVAL, Run, ToAgent};
use brownout_platform::Link;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, interval, sleep, timeout};

use super::run_log;
use super::target::LinkTarget;
use crate::reporter::{LogLine, LogQueue};

const MIN_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// Beyond this many, the oldest report is dropped.
const MAX_UNACKNOWLEDGED_REPORTS: usize = 64;
/// How long a stopping agent waits for its runs' reports to be stored.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct LinkRelay {
    agent: Arc<Agent>,
    agent_messages: mpsc::UnboundedReceiver<FromAgent>,
    log_queue: LogQueue,
    /// A long-running agent logs its runs and reports its budget. A command that follows its own
    /// run needs neither.
    is_long_running: bool,
    active_runs: BTreeSet<String>,
    /// Final reports that the platform has not confirmed as stored.
    unacknowledged_reports: VecDeque<FromAgent>,
    /// For a command whose store fails before it has the report of its run.
    latest_report: watch::Sender<Option<Box<Run>>>,
}

/// The agent's control thread has ended.
struct AgentStopped;

impl LinkRelay {
    pub fn new(
        agent: Arc<Agent>,
        log_queue: LogQueue,
        is_long_running: bool,
    ) -> std::io::Result<Self> {
        // The control thread's channel blocks, so a thread copies it to one that can be awaited.
        let blocking_messages = agent.outbox().clone();
        let (sender, agent_messages) = mpsc::unbounded_channel();
        let forward = move || {
            for message in blocking_messages {
                if sender.send(message).is_err() {
                    return;
                }
            }
        };
        std::thread::Builder::new().name("agent-messages".into()).spawn(forward)?;
        Ok(Self {
            agent,
            agent_messages,
            log_queue,
            is_long_running,
            active_runs: BTreeSet::new(),
            unacknowledged_reports: VecDeque::new(),
            latest_report: watch::Sender::default(),
        })
    }

    pub fn latest_report(&self) -> watch::Receiver<Option<Box<Run>>> {
        self.latest_report.subscribe()
    }

    /// Runs until `stop` changes, or until the agent has stopped.
    pub async fn run(
        mut self,
        target: LinkTarget,
        mut link: Option<Link>,
        mut stop: watch::Receiver<()>,
    ) {
        tokio::select! {
            _ = self.stay_connected(&target, &mut link) => return,
            _ = stop.changed() => {}
        }
        for run in &self.active_runs {
            self.agent.send(ToAgent::Cancel { run: run.clone() });
        }
        if let Some(link) = &mut link {
            let _ = timeout(SHUTDOWN_TIMEOUT, self.forward_messages(link, true)).await;
        }
    }

    async fn stay_connected(
        &mut self,
        target: &LinkTarget,
        current_link: &mut Option<Link>,
    ) -> Result<(), AgentStopped> {
        let agent = self.agent.clone();
        let mut backoff = MIN_BACKOFF;
        let mut last_error = String::new();
        let mut attempt = 0;
        loop {
            if current_link.is_none() {
                match self.while_disconnected(target.connect(&agent, attempt)).await? {
                    Ok((link, name)) => {
                        self.log_queue.push(format!("linked to the platform as `{name}`"));
                        self.resend_state(&link);
                        *current_link = Some(link);
                        last_error.clear();
                    }
                    Err(error) if error.message != last_error => {
                        last_error = error.message;
                        self.log_queue
                            .push(format!("warning: no link, and trying again: {last_error}"));
                    }
                    Err(_) => {}
                }
                attempt += 1;
            }
            if let Some(link) = current_link {
                let connected_at = Instant::now();
                self.forward_messages(link, false).await?;
                agent.send(ToAgent::LinkLost);
                *current_link = None;
                // Only a link that lasted resets the backoff, so a flapping link backs off too.
                if connected_at.elapsed() > MAX_BACKOFF {
                    backoff = MIN_BACKOFF;
                }
                self.log_queue.push(
                    "warning: the link to the platform is lost, so every fault ends; traffic keeps flowing",
                );
                // Reconnecting sooner could bring a new job while the last one is still ending.
                while !self.active_runs.is_empty() {
                    self.next_agent_message().await?;
                }
            }
            let jittered = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            self.while_disconnected(sleep(jittered)).await?;
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    fn resend_state(&self, link: &Link) {
        // The policy may have been reloaded while the link was being made.
        let _ = link
            .from_agent
            .try_send(FromAgent::Hello(self.agent.served_policy().announcement().into()));
        for report in &self.unacknowledged_reports {
            let _ = link.from_agent.try_send(report.clone());
        }
    }

    /// Returns when the link is lost or, if the agent `is_stopping`, when every report is stored.
    async fn forward_messages(
        &mut self,
        link: &mut Link,
        is_stopping: bool,
    ) -> Result<(), AgentStopped> {
        let mut budget_timer = interval(HEARTBEAT_INTERVAL);
        let mut reported_tokens = None;
        while !is_stopping || self.has_unfinished_runs() {
            tokio::select! {
                _ = budget_timer.tick(), if self.is_long_running => {
                    let tokens = self.agent.monitor().tokens();
                    if reported_tokens.replace(tokens) != Some(tokens) {
                        let _ = link.from_agent.try_send(FromAgent::Bucket { tokens });
                    }
                }
                message = link.to_agent.recv() => {
                    let Some(message) = message else { break };
                    self.handle_platform_message(message, is_stopping);
                }
                message = self.next_agent_message() => {
                    let Some(message) = message? else { continue };
                    // A link whose queue is full has fallen so far behind that it counts as lost.
                    if link.from_agent.try_send(message).is_err() {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn has_unfinished_runs(&self) -> bool {
        !self.active_runs.is_empty() || !self.unacknowledged_reports.is_empty()
    }

    fn handle_platform_message(&mut self, message: ToAgent, is_stopping: bool) {
        match message {
            ToAgent::Stored { run } => {
                self.unacknowledged_reports.retain(|report| report.run() != Some(&run));
            }
            ToAgent::Start(job) => {
                if !is_stopping && self.active_runs.insert(job.run.clone()) {
                    self.agent.send(ToAgent::Start(job));
                }
            }
            message => self.agent.send(message),
        }
    }

    /// Awaits `future`, and meanwhile drains the agent's messages so that they do not pile up.
    async fn while_disconnected<T>(
        &mut self,
        future: impl Future<Output = T>,
    ) -> Result<T, AgentStopped> {
        let mut future = std::pin::pin!(future);
        loop {
            tokio::select! {
                output = &mut future => return Ok(output),
                message = self.next_agent_message() => drop(message?),
            }
        }
    }

    /// Returns `None` for a message that is only for the local log.
    async fn next_agent_message(&mut self) -> Result<Option<FromAgent>, AgentStopped> {
        let message = self.agent_messages.recv().await.ok_or(AgentStopped)?;
        match &message {
            FromAgent::Trouble { proxy, what } => {
                self.log_queue.push(LogLine {
                    text: format!("warning: proxy {proxy}: {what}"),
                    fields: json!({ "event": "trouble", "proxy": proxy }),
                });
                return Ok(None);
            }
            FromAgent::Frame { run, frame } => {
                if let Frame::Finished { run: report } = frame {
                    self.latest_report.send_replace(Some(report.clone()));
                    self.active_runs.remove(run);
                    self.keep_until_acknowledged(message.clone());
                }
                if self.is_long_running
                    && let Some(line) = run_log::line_for(run, frame)
                {
                    self.log_queue.push(line);
                }
            }
            _ => {}
        }
        Ok(Some(message))
    }

    fn keep_until_acknowledged(&mut self, report: FromAgent) {
        if self.unacknowledged_reports.len() == MAX_UNACKNOWLEDGED_REPORTS {
            self.unacknowledged_reports.pop_front();
        }
        self.unacknowledged_reports.push_back(report);
    }
}
