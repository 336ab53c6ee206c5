//! The platform's end of the agents' links: opens them, serves them, and notices when they are lost.

mod group_commit;
mod inbound;

use std::collections::HashSet;
use std::sync::Arc;

use brownout_model::{Announcement, FromAgent, HEARTBEAT_INTERVAL, ToAgent};
use group_commit::GroupCommit;
use tokio::sync::{Notify, mpsc};

use crate::accounts::LOCAL_ACCOUNT;
use crate::agents::{self, EXECUTOR_NAME, StoredLink};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::notify::links::LinkRegistry;
use crate::replica::Replica;
use crate::store::{Connection, Store, Transaction};
use crate::{agent_lifecycle, runs, secret};

/// How many of an embedded agent's messages can wait for a slow store. Beyond that, its link is lost.
const EMBEDDED_BACKLOG: usize = 1_024;
/// A remote agent needs fewer, because its other messages can wait in its socket.
const REMOTE_BACKLOG: usize = 8;
const LINK_LOST: &str = "the link to the agent was lost";

/// The agent's end of a link. Closing either channel ends the link and closes the other one.
pub struct Link {
    pub to_agent: mpsc::UnboundedReceiver<ToAgent>,
    pub from_agent: mpsc::Sender<FromAgent>,
}

/// How an agent that opens a link says who it is.
#[derive(Clone)]
pub enum AgentIdentity {
    /// The token of an enrolled agent.
    Enrolled(String),
    /// The name of an agent in this process, in the local account. A name in use gets a number added.
    Embedded(String),
    /// Like `Embedded`, but the agent takes runs only from this process.
    Private(String),
}

#[derive(Clone)]
pub(crate) struct LinkServer {
    store: Store,
    replica: Arc<Replica>,
    group_commit: GroupCommit,
    log: Log,
}

/// Keeps a link in this process's registry until it is dropped.
struct Registration {
    store: Store,
    link_id: String,
    close_signal: Arc<Notify>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let notifier = self.store.notifier();
        notifier.links.unregister(&self.link_id);
        notifier.maintenance.notify_one();
    }
}

impl LinkServer {
    pub fn new(store: Store, replica: Arc<Replica>, log: Log) -> Self {
        Self { store, replica, group_commit: GroupCommit::default(), log }
    }

    /// Opens a link. The first message to the agent is `Welcome`.
    pub async fn attach(
        &self,
        identity: &AgentIdentity,
        announcement: &Announcement,
    ) -> Result<Link> {
        if !self.replica.is_connected() {
            return Err(Error::unavailable("this replica has lost its database"));
        }
        let (outbound, to_agent) = mpsc::unbounded_channel();
        let (from_agent, inbound) = mpsc::channel(match identity {
            AgentIdentity::Enrolled(_) => REMOTE_BACKLOG,
            AgentIdentity::Embedded(_) | AgentIdentity::Private(_) => EMBEDDED_BACKLOG,
        });
        let link_id = secret::new_id("link")?;
        let close_signal = self.registry().register(&link_id, &outbound);
        let registration = Registration { store: self.store.clone(), link_id, close_signal };

        let mut tx = self.store.begin().await?;
        let (agent_id, name) = match identity {
            AgentIdentity::Enrolled(token) => {
                self.admit_enrolled(&mut tx, token, announcement).await?
            }
            AgentIdentity::Embedded(name) => self.admit_embedded(&mut tx, name, false).await?,
            AgentIdentity::Private(name) => self.admit_embedded(&mut tx, name, true).await?,
        };
        // Runs that have waited too long for this agent must be cancelled before it counts as back.
        runs::expiry::cancel_overdue(&mut tx).await?;
        agents::set_announcement(&mut tx, &agent_id, announcement).await?;
        agents::set_link(&mut tx, &agent_id, &registration.link_id).await?;
        // This is queued before the commit, so that no job can be sent ahead of it.
        let _ = outbound.send(ToAgent::Welcome { name });
        tx.wake_maintenance_on_commit();
        tx.commit().await?;

        self.registry().mark_stored(&registration.link_id);
        tokio::spawn(self.clone().serve(registration, agent_id, outbound, inbound));
        Ok(Link { to_agent, from_agent })
    }

    /// Drops every link of this process, which ends its agents' faults, and records that.
    pub async fn close_all(&self) {
        self.registry().close_all();
        // If this cannot be written now, the next process to open the store records it.
        let _ = self.recover_lost_links().await;
    }

    /// Disconnects the agents whose link or process is gone, and drops the links of removed agents.
    pub async fn recover_lost_links(&self) -> Result<()> {
        // The registry is read first, so that a link that is stored meanwhile is not taken as removed.
        let own_link_ids = self.registry().stored_ids();
        let mut reader = self.store.reader();
        let stored_links = agents::all_links(&mut reader).await?;
        let stored_ids: HashSet<_> = stored_links.iter().map(|link| &link.link_id).collect();
        for link_id in own_link_ids {
            if !stored_ids.contains(&link_id) {
                self.registry().close(&link_id);
            }
        }

        let mut live_processes = HashSet::new();
        let mut outcome = Ok(());
        for link in &stored_links {
            if live_processes.contains(&link.process_id) {
                continue;
            }
            let is_own = link.process_id == self.store.process_id();
            if self.is_link_alive(&mut reader, link).await? {
                if !is_own {
                    live_processes.insert(&link.process_id);
                }
                continue;
            }
            let reason = if is_own {
                "the link to the agent was dropped"
            } else {
                "the process that held the agent's link ended"
            };
            // A failure for one agent must not leave the runs of the others open.
            outcome = outcome.and(self.record_link_loss(&link.link_id, reason).await);
        }
        outcome
    }

    async fn serve(
        self,
        registration: Registration,
        agent_id: String,
        outbound: mpsc::UnboundedSender<ToAgent>,
        mut inbound: mpsc::Receiver<FromAgent>,
    ) {
        let link_id = &registration.link_id;
        let send_heartbeats = async {
            loop {
                let _ = outbound.send(ToAgent::Heartbeat);
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            }
        };
        let store_error = tokio::select! {
            () = send_heartbeats => None,
            () = registration.close_signal.notified() => None,
            stored = inbound::store_messages(&self.store, &self.group_commit, &agent_id, link_id, &mut inbound) => stored.err(),
        };
        // The channels close first, because ending the agent's faults must not wait for the store.
        drop((outbound, inbound));
        let reason = match store_error {
            Some(error) => {
                (self.log)(format!(
                    "error: {error}; dropping the link to {agent_id}, which ends its faults"
                ));
                format!("{error}; the link to the agent was dropped")
            }
            None => LINK_LOST.into(),
        };
        // If this fails, maintenance tries again.
        let _ = self.record_link_loss(link_id, &reason).await;
    }

    async fn record_link_loss(&self, link_id: &str, reason: &str) -> Result<()> {
        let Some(agent_id) = agents::id_by_link(&mut self.store.reader(), link_id).await? else {
            return Ok(());
        };
        let mut tx = self.store.begin_within(agents::account_of(&agent_id)).await?;
        if agents::id_by_link(&mut tx, link_id).await?.is_some() {
            agent_lifecycle::disconnect(&mut tx, &agent_id, reason).await?;
            agents::delete_if_transient(&mut tx, &agent_id).await?;
        }
        tx.commit().await
    }

    /// Returns the agent's id and name.
    async fn admit_enrolled(
        &self,
        tx: &mut Transaction,
        token: &str,
        announcement: &Announcement,
    ) -> Result<(String, String)> {
        let (agent_id, name) = agents::get_by_token(tx, &secret::digest(token)).await?;
        if let Some(announced_name) = &announcement.name
            && !announced_name.eq_ignore_ascii_case(&name)
        {
            return Err(Error::conflict(format!(
                "this is the token of agent `{name}`, and the policy gives another name"
            )));
        }
        if !self.try_claim_agent(tx, &agent_id).await? {
            return Err(Error::conflict(format!(
                "agent `{name}` is already connected; each agent needs a token of its own"
            )));
        }
        Ok((agent_id, name))
    }

    /// Returns the agent's id and name. The name is the first free one of `name`, `name-2` and so on.
    async fn admit_embedded(
        &self,
        tx: &mut Transaction,
        preferred_name: &str,
        is_private: bool,
    ) -> Result<(String, String)> {
        let preferred_name = preferred_name.to_ascii_lowercase();
        let mut name = preferred_name.clone();
        let mut suffix = 1;
        loop {
            let agent_id = agents::id_in_account(LOCAL_ACCOUNT, &name);
            if name != EXECUTOR_NAME && self.try_claim_agent(tx, &agent_id).await? {
                agents::insert_embedded(tx, LOCAL_ACCOUNT, &name, is_private).await?;
                return Ok((agent_id, name));
            }
            suffix += 1;
            name = format!("{preferred_name}-{suffix}");
        }
    }

    /// Returns false if the agent has a live link. A dead link that is still stored is cleared.
    async fn try_claim_agent(&self, tx: &mut Transaction, agent_id: &str) -> Result<bool> {
        let Some(link) = agents::link_of(tx, agent_id).await? else { return Ok(true) };
        if self.is_link_alive(tx, &link).await? {
            return Ok(false);
        }
        agent_lifecycle::disconnect(tx, agent_id, LINK_LOST).await?;
        Ok(true)
    }

    async fn is_link_alive(&self, db: &mut Connection, link: &StoredLink) -> Result<bool> {
        if link.process_id == self.store.process_id() {
            return Ok(self.registry().contains(&link.link_id));
        }
        self.replica.is_other_process_alive(db, &link.process_id).await
    }

    fn registry(&self) -> &LinkRegistry {
        &self.store.notifier().links
    }
}
