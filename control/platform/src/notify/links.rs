//! The agent links that this process holds, by link id.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use brownout_model::ToAgent;
use tokio::sync::{Notify, mpsc};

use crate::sync::lock;

#[derive(Default)]
pub(crate) struct LinkRegistry(Mutex<HashMap<String, RegisteredLink>>);

struct RegisteredLink {
    /// Weak, so that the agent sees its link close as soon as the link's task drops the sender.
    sender: mpsc::WeakUnboundedSender<ToAgent>,
    close_signal: Arc<Notify>,
    is_stored: bool,
}

impl LinkRegistry {
    /// Returns the signal that tells the link's task to close the link.
    pub fn register(&self, link_id: &str, sender: &mpsc::UnboundedSender<ToAgent>) -> Arc<Notify> {
        let close_signal = Arc::new(Notify::new());
        let link = RegisteredLink {
            sender: sender.downgrade(),
            close_signal: close_signal.clone(),
            is_stored: false,
        };
        lock(&self.0).insert(link_id.into(), link);
        close_signal
    }

    pub fn unregister(&self, link_id: &str) {
        lock(&self.0).remove(link_id);
    }

    /// Notes that the link is in the store. If the store later lacks it, its agent was removed.
    pub fn mark_stored(&self, link_id: &str) {
        if let Some(link) = lock(&self.0).get_mut(link_id) {
            link.is_stored = true;
        }
    }

    pub fn stored_ids(&self) -> Vec<String> {
        let links = lock(&self.0);
        links.iter().filter(|(_, link)| link.is_stored).map(|(id, _)| id.clone()).collect()
    }

    pub fn contains(&self, link_id: &str) -> bool {
        lock(&self.0).contains_key(link_id)
    }

    /// Does nothing if this process does not hold the link.
    pub fn send(&self, link_id: &str, message: ToAgent) {
        if let Some(link) = lock(&self.0).get(link_id)
            && let Some(sender) = link.sender.upgrade()
        {
            let _ = sender.send(message);
        }
    }

    pub fn close(&self, link_id: &str) {
        if let Some(link) = lock(&self.0).get(link_id) {
            link.close_signal.notify_one();
        }
    }

    pub fn close_all(&self) {
        for (_, link) in lock(&self.0).drain() {
            link.close_signal.notify_one();
        }
    }
}
