//! A write transaction, with the notifications that are sent once it commits.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use brownout_model::{Timestamp, ToAgent};

use super::connection::Connection;
use super::postgres_replicas;
use super::turns::Turn;
use crate::error::Result;
use crate::notify::feeds::{FeedEntry, Topic};
use crate::notify::{Notification, Notifier, replica_hints};

/// Nothing else writes to what it has locked, so what it reads stays true. Dropping it rolls it back.
pub(crate) struct Transaction {
    /// The time at which it began, which all of its records share.
    pub now: Timestamp,
    connection: Connection,
    _turn: Turn,
    process_id: Arc<str>,
    notifier: Arc<Notifier>,
    notifications: Vec<Notification>,
}

impl Transaction {
    pub(super) fn new(
        connection: Connection,
        turn: Turn,
        now: Timestamp,
        process_id: Arc<str>,
        notifier: Arc<Notifier>,
    ) -> Self {
        Self { now, connection, _turn: turn, process_id, notifier, notifications: Vec::new() }
    }

    pub fn process_id(&self) -> &str {
        &self.process_id
    }

    pub fn wake_maintenance_on_commit(&mut self) {
        self.notifications.push(Notification::WakeMaintenance);
    }

    pub fn publish_on_commit(&mut self, topic: Topic, entry: FeedEntry) {
        self.notifications.push(Notification::FeedEntry(topic, entry));
    }

    /// Reaches only a link that this process holds. For any other link, store an order instead.
    pub fn send_to_agent_on_commit(&mut self, link_id: &str, message: ToAgent) {
        self.notifications.push(Notification::AgentMessage { link_id: link_id.into(), message });
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.connection.is_postgres() {
            let hints = replica_hints(&self.notifications);
            postgres_replicas::send_hints(&mut self.connection, &self.process_id, &hints).await?;
        }
        self.connection.commit().await?;
        for notification in self.notifications {
            self.notifier.send(notification);
        }
        Ok(())
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
