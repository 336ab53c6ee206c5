//! In-memory channels by which a committed transaction reaches this process's agents, streams and
//! maintenance task.

pub(crate) mod feeds;
pub(crate) mod links;

use brownout_model::ToAgent;
use feeds::{FeedChannels, FeedEntry, Topic};
use links::LinkRegistry;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Notifier {
    /// Wakes the maintenance task before its next tick.
    pub maintenance: Notify,
    pub links: LinkRegistry,
    pub feeds: FeedChannels,
}

/// Something that must be sent only if its transaction commits.
pub(crate) enum Notification {
    WakeMaintenance,
    FeedEntry(Topic, FeedEntry),
    AgentMessage { link_id: String, message: ToAgent },
}

/// Tells the other replicas to read the store now. They also poll it, so a lost hint only delays them.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ReplicaHint {
    WakeMaintenance,
    NewEntries { topic: Topic, first_id: i64 },
}

impl Notifier {
    pub fn send(&self, notification: Notification) {
        match notification {
            Notification::WakeMaintenance => self.maintenance.notify_one(),
            Notification::FeedEntry(topic, entry) => self.feeds.broadcast(&topic, entry.into()),
            Notification::AgentMessage { link_id, message } => self.links.send(&link_id, message),
        }
    }
}

/// The hints for one transaction: at most one wake-up, and at most one for each topic.
pub(crate) fn replica_hints(notifications: &[Notification]) -> Vec<ReplicaHint> {
    let mut hints = Vec::new();
    let mut hinted_topics = Vec::new();
    for notification in notifications {
        match notification {
            Notification::WakeMaintenance if !hints.contains(&ReplicaHint::WakeMaintenance) => {
                hints.push(ReplicaHint::WakeMaintenance);
            }
            Notification::FeedEntry(topic, entry) if !hinted_topics.contains(&topic) => {
                hinted_topics.push(topic);
                hints.push(ReplicaHint::NewEntries { topic: topic.clone(), first_id: entry.id });
            }
            _ => {}
        }
    }
    hints
}
