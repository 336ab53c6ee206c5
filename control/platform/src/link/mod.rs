//! The platform's end of an agent's link: who the agent is, and what happens when it is lost.

mod news;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use brownout_model::{Announcement, FromAgent, HEARTBEAT_EVERY, ToAgent};
use tokio::sync::{Notify, mpsc};

use crate::accounts::LOCAL_ACCOUNT;
use crate::agents::{self, EXECUTOR};
use crate::error::{Error, Result};
use crate::store::{Connection, Tx, json};
use crate::{Platform, lock, secret};

/// While the store is slow, this many of an embedded agent's messages wait. Past that its link is lost.
const BACKLOG: usize = 1_024;
/// Another agent's wait in its socket, and so take none of our memory.
const REMOTE_BACKLOG: usize = 8;
const MAX_ANNOUNCEMENT_BYTES: usize = 256 << 10;

/// Closing either half ends the link, and the other half closes too.
pub struct Link {
    pub to_agent: mpsc::UnboundedReceiver<ToAgent>,
    pub from_agent: mpsc::Sender<FromAgent>,
}

#[derive(Clone)]
pub enum Identity {
    /// With its token.
    Enrolled(String),
    /// In this process and the local account. A name that is in use gets a number.
    Embedded(String),
    /// The same, and it takes runs from this process alone.
    Private(String),
}

#[derive(Default)]
pub(crate) struct Links(Mutex<HashMap<String, Entry>>);

struct Entry {
    sender: mpsc::WeakUnboundedSender<ToAgent>,
    close: Arc<Notify>,
    /// The store has it, so one that the store lacks was removed.
    is_stored: bool,
}

/// A link's place in `Links`.
struct Attachment {
    platform: Platform,
    link: String,
}

impl Links {
    fn holds(&self, link: &str) -> bool {
        lock(&self.0).contains_key(link)
    }

    pub fn close_all(&self) {
        lock(&self.0).drain().for_each(|(_, entry)| entry.close.notify_one());
    }

    pub fn send(&self, link: &str, message: ToAgent) {
        let _ = lock(&self.0)
            .get(link)
            .and_then(|entry| entry.sender.upgrade())
            .map(|sender| sender.send(message));
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        lock(&self.platform.0.links.0).remove(&self.link);
        self.platform.0.wake.notify_one();
    }
}

impl Platform {
    /// The link's first message is `Welcome`.
    pub async fn attach(&self, identity: &Identity, announcement: &Announcement) -> Result<Link> {
        if !self.footing().is_seated {
            return Err(Error::broken("this replica has lost its database"));
        }
        let backlog =
            if matches!(identity, Identity::Enrolled(_)) { REMOTE_BACKLOG } else { BACKLOG };
        let ((sender, to_agent), (from_agent, news)) =
            (mpsc::unbounded_channel(), mpsc::channel(backlog));
        let (attachment, close) = (
            Attachment { platform: self.clone(), link: secret::id("link")? },
            Arc::new(Notify::new()),
        );
        lock(&self.0.links.0).insert(
            attachment.link.clone(),
            Entry { sender: sender.downgrade(), close: close.clone(), is_stored: false },
        );
        let mut tx = self.begin().await?;
        let (agent, name) = tx.identify(identity, announcement).await?;
        // What waited too long must go before the agent counts as back.
        tx.expire().await?;
        tx.take_announcement(&agent, announcement).await?;
        execute!(
            tx,
            "UPDATE agents SET process = $2, link = $3, changed_at = $4 WHERE id = $1",
            &agent,
            &self.0.presence.id,
            &attachment.link,
            tx.now.ms()
        );
        let _ = sender.send(ToAgent::Welcome { name });
        tx.wake_chores();
        tx.commit().await?;
        lock(&self.0.links.0)
            .entry(attachment.link.clone())
            .and_modify(|entry| entry.is_stored = true);
        tokio::spawn(attachment.serve(agent, sender, news, close));
        Ok(Link { to_agent, from_agent })
    }

    /// Makes a new token for the platform's own executor, or with `false` retires it.
    pub async fn enrol_executor(&self, is_wanted: bool) -> Result<String> {
        let (token, id, mut tx) =
            (secret::bearer("agent")?, agents::id(None, EXECUTOR), self.begin().await?);
        tx.remove_agent(&id, is_wanted).await?;
        if is_wanted {
            execute!(
                tx,
                "INSERT INTO agents (id, name, token_hash, changed_at) VALUES ($1, $2, $3, $4)",
                &id,
                EXECUTOR,
                secret::digest(&token),
                tx.now.ms()
            );
        }
        tx.commit().await.map(|()| token)
    }

    /// Drops every link of this process, which ends its agents' faults, and records that.
    pub async fn close(&self) {
        self.0.links.close_all();
        // What cannot be written now is recovered by whoever opens the store next.
        let _ = self.recover().await;
    }

    /// Gives up on agents whose link or process is gone, and drops the links of agents that were removed.
    pub(crate) async fn recover(&self) -> Result<()> {
        let ours: Vec<_> = lock(&self.0.links.0)
            .iter()
            .filter(|(_, entry)| entry.is_stored)
            .map(|(link, entry)| (link.clone(), entry.close.clone()))
            .collect();
        let stored: Vec<(String, String)> =
            rows!("SELECT link, process FROM agents WHERE process IS NOT NULL")
                .fetch_all(self.reader())
                .await?;
        let stored: HashMap<_, _> = stored.into_iter().collect();
        ours.iter()
            .filter(|(link, _)| !stored.contains_key(link))
            .for_each(|(_, close)| close.notify_one());
        let (mut outcome, mut living) = (Ok(()), HashSet::new());
        for (link, process) in &stored {
            if self.0.links.holds(link) || living.contains(process) {
                continue;
            } else if self.is_up(link, process, &mut self.reader().acquire().await?).await? {
                living.insert(process);
                continue;
            }
            let why = if *process == self.0.presence.id {
                "the link to the agent was dropped"
            } else {
                "the process that held the agent's link ended"
            };
            // One that fails must not keep the others' runs open.
            outcome = outcome.and(self.lose(link, why).await);
        }
        outcome
    }

    async fn is_up(&self, link: &str, process: &str, db: &mut Connection) -> Result<bool> {
        if process == self.0.presence.id {
            Ok(self.0.links.holds(link))
        } else {
            self.is_alive(process, db).await
        }
    }

    async fn lose(&self, link: &str, why: &str) -> Result<()> {
        let mut tx = self.begin().await?;
        let agent: Option<String> =
            values!("SELECT id FROM agents WHERE link = $1", link).fetch_optional(tx.db()).await?;
        if let Some(agent) = agent {
            tx.lose(&agent, why).await?;
            // Only an enrolled agent is worth remembering, or one that has runs to come back for.
            execute!(
                tx,
                "DELETE FROM agents WHERE id = $1 AND token_hash IS NULL
                 AND (is_private OR id NOT IN (SELECT agent_id FROM open_runs))",
                &agent
            );
        }
        tx.commit().await
    }
}

impl Attachment {
    async fn serve(
        self,
        agent: String,
        sender: mpsc::UnboundedSender<ToAgent>,
        mut news: mpsc::Receiver<FromAgent>,
        close: Arc<Notify>,
    ) {
        let platform = &self.platform;
        let beat = async {
            loop {
                let _ = sender.send(ToAgent::Heartbeat);
                tokio::time::sleep(HEARTBEAT_EVERY).await;
            }
        };
        let failure = tokio::select! {
            () = beat => None,
            () = close.notified() => None,
            recorded = news::record(platform, &agent, &self.link, &mut news) => recorded.err(),
        };
        // The agent hears of it first: its faults must not wait for the store.
        drop((sender, news));
        failure.iter().for_each(|error| {
            platform
                .log(format!("error: {error}; dropping the link to {agent}, which ends its faults"))
        });
        let why = failure.map_or("the link to the agent was lost".into(), |error| {
            format!("{error}; the link to the agent was dropped")
        });
        // If this fails, the chores try again.
        let _ = platform.lose(&self.link, &why).await;
    }
}

impl Tx<'_> {
    async fn take_announcement(&mut self, agent: &str, announcement: &Announcement) -> Result<()> {
        let announced = json(announcement)?;
        if announced.len() > MAX_ANNOUNCEMENT_BYTES {
            return Err(Error::invalid(format!(
                "an agent announces at most {} KiB",
                MAX_ANNOUNCEMENT_BYTES >> 10
            )));
        }
        execute!(
            self,
            "UPDATE agents SET announcement = $2, max_jobs = $3 WHERE id = $1",
            agent,
            announced,
            i64::from(announcement.max_concurrent_jobs)
        );
        Ok(())
    }

    /// Returns the agent's id and name, once its last link is known to be over.
    async fn identify(
        &mut self,
        identity: &Identity,
        announcement: &Announcement,
    ) -> Result<(String, String)> {
        let wanted = match identity {
            Identity::Embedded(name) | Identity::Private(name) => name.to_ascii_lowercase(),
            Identity::Enrolled(token) => return self.identify_enrolled(token, announcement).await,
        };
        for number in 1.. {
            let name = if number == 1 { wanted.clone() } else { format!("{wanted}-{number}") };
            let id = agents::id(Some(LOCAL_ACCOUNT), &name);
            if name != EXECUTOR && self.is_free(&id).await? {
                execute!(
                    self,
                    "INSERT INTO agents (id, account, name, is_private, changed_at)
                     VALUES ($1, $2, $3, $4, 0) ON CONFLICT DO NOTHING",
                    &id,
                    LOCAL_ACCOUNT,
                    &name,
                    matches!(identity, Identity::Private(_))
                );
                return Ok((id, name));
            }
        }
        Err(Error::conflict("every name is in use"))
    }

    async fn identify_enrolled(
        &mut self,
        token: &str,
        announcement: &Announcement,
    ) -> Result<(String, String)> {
        let found: Option<(String, String)> =
            rows!("SELECT id, name FROM agents WHERE token_hash = $1", secret::digest(token))
                .fetch_optional(self.db())
                .await?;
        let (id, name) = found
            .ok_or_else(|| Error::unauthorized("this is not the token of an enrolled agent"))?;
        if announcement.name.as_ref().is_some_and(|own| !own.eq_ignore_ascii_case(&name)) {
            return Err(Error::conflict(format!(
                "this is the token of agent `{name}`, and the policy gives another name"
            )));
        }
        if !self.is_free(&id).await? {
            return Err(Error::conflict(format!(
                "agent `{name}` is already connected; each agent needs a token of its own"
            )));
        }
        Ok((id, name))
    }

    async fn is_free(&mut self, agent: &str) -> Result<bool> {
        let platform = self.platform;
        let held: Option<(String, String)> =
            rows!("SELECT link, process FROM agents WHERE id = $1 AND process IS NOT NULL", agent)
                .fetch_optional(self.db())
                .await?;
        match held {
            Some((link, process)) if platform.is_up(&link, &process, self.db()).await? => Ok(false),
            Some(_) => self.lose(agent, "the link to the agent was lost").await.map(|()| true),
            None => Ok(true),
        }
    }

    /// Its running runs end as errors. Those that are queued wait for it to come back.
    async fn lose(&mut self, agent: &str, why: &str) -> Result<()> {
        // If another process held the link, nobody saw when it was lost, so its last frame has to tell.
        let announced: Option<Option<String>> = values!(
            "UPDATE agents SET process = NULL, link = NULL, changed_at = CASE WHEN process = $3 THEN $2 ELSE COALESCE(
                 (SELECT MAX(f.at) FROM open_runs o JOIN frames f ON f.run = o.run WHERE o.agent_id = $1),
                 changed_at) END
             WHERE id = $1 RETURNING announcement", agent, self.now.ms(), &self.platform.0.presence.id).fetch_optional(self.db()).await?;
        let announced: Option<Announcement> =
            announced.flatten().and_then(|json| serde_json::from_str(&json).ok());
        let driver = announced.map(|announced| announced.driver).unwrap_or_default();
        let running: Vec<String> =
            values!("SELECT run FROM open_runs WHERE agent_id = $1 AND is_running", agent)
                .fetch_all(self.db())
                .await?;
        for run in running {
            self.give_up(&run, &driver, why).await?;
        }
        Ok(())
    }

    /// Says whether there was one. A confirmation must not pass to another agent of the same name, so
    /// queued runs go too, unless it `is_replaced` by its like.
    pub async fn remove_agent(&mut self, agent: &str, is_replaced: bool) -> Result<bool> {
        self.lose(agent, "the agent was removed").await?;
        let queued: Vec<String> =
            values!("SELECT run FROM open_runs WHERE agent_id = $1 AND NOT $2", agent, is_replaced)
                .fetch_all(self.db())
                .await?;
        for run in queued {
            if let Some(record) = self.record(&run).await? {
                self.cancel(record, "cancelled: its agent was removed").await?;
            }
        }
        self.wake_chores();
        Ok(execute!(self, "DELETE FROM agents WHERE id = $1", agent) == 1)
    }
}
