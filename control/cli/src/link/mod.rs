//! The agent's end of its link, embedded or not. When the link is lost every fault ends, and it is
//! made again with backoff. Only the runs' last frames are carried over.

mod dial;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use brownout_agent::Agent;
use brownout_model::{Frame, FromAgent, ToAgent};
use brownout_platform::{Identity, Link, Platform};
use brownout_policy::policy_file;
pub use dial::client;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::exit::Error;
use crate::output::Notes;
use crate::progress::fault_news;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const MAX_UNSTORED: usize = 64;
/// How long a stopping agent waits for its runs' reports to be stored.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub enum Peer {
    Embedded(Platform, Identity),
    Remote(policy_file::Platform),
}

pub struct Relay {
    agent: Arc<Agent>,
    news: mpsc::UnboundedReceiver<FromAgent>,
    notes: Notes,
    /// Whether to log runs, which a command that follows its own has no need of.
    narrates: bool,
    active: BTreeSet<String>,
    unstored: VecDeque<FromAgent>,
}

/// The control thread has ended.
struct Stopped;

impl Peer {
    /// Returns the link, and the name that the platform knows the agent by. Each `turn` tries the next replica.
    pub async fn connect(&self, agent: &Agent, turn: usize) -> Result<(Link, String), Error> {
        let announcement = agent.site().announcement();
        let mut link = match self {
            Self::Embedded(platform, identity) => platform.attach(identity, &announcement).await?,
            Self::Remote(platform) => dial::dial(platform, turn, &announcement).await?,
        };
        match link.to_agent.recv().await {
            Some(ToAgent::Welcome { name }) => {
                agent.send(ToAgent::Welcome { name: name.clone() });
                Ok((link, name))
            }
            Some(ToAgent::Rejected { why }) => Err(Error::refused(why)),
            _ => Err(Error::broken("the platform did not answer the agent's greeting")),
        }
    }
}

impl Relay {
    pub fn new(agent: Arc<Agent>, notes: Notes, narrates: bool) -> std::io::Result<Self> {
        let (from_control, (sender, news)) = (agent.news().clone(), mpsc::unbounded_channel());
        std::thread::Builder::new()
            .name("news".into())
            .spawn(move || from_control.iter().try_for_each(|news| sender.send(news).ok()))?;
        Ok(Self {
            agent,
            news,
            notes,
            narrates,
            active: BTreeSet::new(),
            unstored: VecDeque::new(),
        })
    }

    /// Runs until `stop` changes, or the agent has stopped.
    pub async fn serve(
        mut self,
        peer: Peer,
        mut link: Option<Link>,
        mut stop: watch::Receiver<()>,
    ) {
        tokio::select! {
            _ = self.stay_linked(&peer, &mut link) => return,
            _ = stop.changed() => {}
        }
        self.active.iter().for_each(|run| self.agent.send(ToAgent::Cancel { run: run.clone() }));
        if let Some(link) = &mut link {
            let _ = timeout(LAST_WORDS, self.carry(link, true)).await;
        }
    }

    async fn stay_linked(&mut self, peer: &Peer, link: &mut Option<Link>) -> Result<(), Stopped> {
        let (agent, mut pause, mut complaint) = (self.agent.clone(), FIRST_PAUSE, String::new());
        let mut turns = 0..;
        loop {
            if let Some(up) = link {
                let since = Instant::now();
                self.carry(up, false).await?;
                agent.send(ToAgent::LinkLost);
                *link = None;
                self.notes.add("warning: the link to the platform is lost, so every fault ends; traffic keeps flowing".into());
                // A link that is made and lost over and over backs off too.
                pause = if since.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
                // A job that came now would find the last one still ending.
                while !self.active.is_empty() {
                    self.next_news().await?;
                }
            } else {
                match self.unlinked(peer.connect(&agent, turns.next().unwrap_or(0))).await? {
                    Ok((up, name)) => {
                        self.notes.add(format!("linked to the platform as `{name}`"));
                        // The policy may have been reloaded while the link was being made.
                        let _ = up
                            .from_agent
                            .try_send(FromAgent::Hello(agent.site().announcement().into()));
                        self.unstored
                            .iter()
                            .for_each(|report| _ = up.from_agent.try_send(report.clone()));
                        (*link, complaint) = (Some(up), String::new());
                        continue;
                    }
                    Err(Error { message, .. }) if message != complaint => {
                        self.notes.add(format!("warning: no link, and trying again: {message}"));
                        complaint = message;
                    }
                    Err(_) => {}
                }
            }
            self.unlinked(sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0))).await?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Returns when the link is lost or, if the agent `is_stopping`, when all is reported.
    async fn carry(&mut self, link: &mut Link, is_stopping: bool) -> Result<(), Stopped> {
        let (mut looks, mut told) = (tokio::time::interval(brownout_model::HEARTBEAT_EVERY), None);
        while !is_stopping || !self.active.is_empty() || !self.unstored.is_empty() {
            tokio::select! {
                _ = looks.tick(), if self.narrates => {
                    let tokens = self.agent.monitor().tokens();
                    if told.replace(tokens) != Some(tokens) {
                        let _ = link.from_agent.try_send(FromAgent::Bucket { tokens });
                    }
                }
                order = link.to_agent.recv() => match order {
                    None => break,
                    Some(ToAgent::Stored { run }) => self.unstored.retain(|report| report.run() != Some(&run)),
                    Some(ToAgent::Start(job)) if is_stopping || !self.active.insert(job.run.clone()) => {}
                    Some(order) => self.agent.send(order),
                },
                // A link that has fallen this far behind is as good as lost.
                news = self.next_news() => {
                    if news?.is_some_and(|news| link.from_agent.try_send(news).is_err()) {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    async fn unlinked<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stopped> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                news = self.next_news() => drop(news?),
            }
        }
    }

    /// `None` for what is not the platform's to hear.
    async fn next_news(&mut self) -> Result<Option<FromAgent>, Stopped> {
        let news = self.news.recv().await.ok_or(Stopped)?;
        let (line, fields) = match &news {
            FromAgent::Trouble { proxy, what } => {
                self.notes.add_with(
                    format!("warning: proxy {proxy}: {what}"),
                    json!({ "event": "trouble", "proxy": proxy }),
                );
                return Ok(None);
            }
            FromAgent::Frame { run, frame: Frame::Finished { run: report } } => {
                self.active.remove(run);
                self.unstored.drain(..self.unstored.len().saturating_sub(MAX_UNSTORED - 1));
                self.unstored.push_back(news.clone());
                let line = format!(
                    "{run}: {}{}",
                    report.status.name(),
                    report
                        .reason
                        .as_ref()
                        .filter(|why| *why != report.status.name())
                        .map(|why| format!(": {why}"))
                        .unwrap_or_default()
                );
                (line, json!({ "event": "run_finished", "run": run, "status": report.status }))
            }
            FromAgent::Frame { run, frame: Frame::Started { .. } } => {
                (format!("{run}: started"), json!({ "event": "run_started", "run": run }))
            }
            FromAgent::Frame { run, frame: Frame::Timeline { fault, .. } } => {
                let event = if fault.ended_by.is_some() { "fault_ended" } else { "fault_started" };
                (
                    format!("{run}: {}", fault_news(fault)),
                    json!({ "event": event, "run": run, "proxy": fault.proxy, "kind": fault.kind, "ended_by": fault.ended_by }),
                )
            }
            _ => return Ok(Some(news)),
        };
        if self.narrates {
            self.notes.add_with(line, fields);
        }
        Ok(Some(news))
    }
}
