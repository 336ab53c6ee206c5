//! Queues this process's writers by account, so that one that waits for its account's lock holds no connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::connection::BUSY_TIMEOUT;
use super::errors::LOCKED;
use crate::error::{Error, Result};
use crate::sync::lock;

pub(super) type Turn = OwnedMutexGuard<()>;

#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<Option<String>, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    pub async fn wait(&self, account: Option<&str>) -> Result<Turn> {
        let turn = timeout(2 * BUSY_TIMEOUT, self.queue_of(account).lock_owned()).await;
        turn.map_err(|_| Error::unavailable(LOCKED))
    }

    fn queue_of(&self, account: Option<&str>) -> Arc<tokio::sync::Mutex<()>> {
        let mut queues = lock(&self.0);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let entry = queues.entry(account.map(Into::into)).or_default();
        let queue = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&queue);
        queue
    }
}
