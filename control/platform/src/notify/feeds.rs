//! Broadcast channels that hand new frames and events to this process's open streams.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, broadcast};
use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::sync::lock;

const MAX_STREAMS_PER_ACCOUNT: usize = 2_000;
/// A subscriber that falls further behind than this catches up from the store.
const CHANNEL_CAPACITY: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Topic {
    RunFrames { run_id: String },
    AccountEvents { account: String },
}

/// One frame of a run, or one event of an account.
pub(crate) struct FeedEntry {
    /// Counts up from 1 within the topic.
    pub id: i64,
    pub event: String,
    pub json: String,
}

#[derive(Default)]
pub(crate) struct FeedChannels {
    channels: Mutex<HashMap<Topic, Channel>>,
    permits_by_account: Mutex<HashMap<String, Arc<Semaphore>>>,
}

struct Channel {
    sender: broadcast::Sender<Arc<FeedEntry>>,
    next_poll_at: Instant,
}

impl FeedChannels {
    pub fn subscribe(&self, topic: &Topic) -> broadcast::Receiver<Arc<FeedEntry>> {
        let mut channels = lock(&self.channels);
        let channel = channels.entry(topic.clone()).or_insert_with(|| Channel {
            sender: broadcast::Sender::new(CHANNEL_CAPACITY),
            next_poll_at: Instant::now(),
        });
        channel.sender.subscribe()
    }

    pub fn has_subscribers(&self, topic: &Topic) -> bool {
        lock(&self.channels).contains_key(topic)
    }

    pub fn broadcast(&self, topic: &Topic, entry: Arc<FeedEntry>) {
        if let Some(channel) = lock(&self.channels).get(topic) {
            let _ = channel.sender.send(entry);
        }
    }

    /// Returns true at most once in each `interval`, so that one subscriber polls the store for all.
    pub fn claim_poll(&self, topic: &Topic, interval: Duration) -> bool {
        let now = Instant::now();
        match lock(&self.channels).get_mut(topic) {
            Some(channel) if now >= channel.next_poll_at => {
                channel.next_poll_at = now + interval;
                true
            }
            _ => false,
        }
    }

    /// Counts one open stream against the account's limit, until the permit is dropped.
    pub fn acquire_stream_permit(&self, account: &str) -> Result<OwnedSemaphorePermit> {
        let permits = lock(&self.permits_by_account)
            .entry(account.into())
            .or_insert_with(|| Semaphore::new(MAX_STREAMS_PER_ACCOUNT).into())
            .clone();
        permits.try_acquire_owned().map_err(|_| {
            Error::too_many_requests(format!(
                "an account has at most {MAX_STREAMS_PER_ACCOUNT} streams open"
            ))
        })
    }

    pub fn remove_unused(&self) {
        lock(&self.channels).retain(|_, channel| channel.sender.receiver_count() > 0);
        lock(&self.permits_by_account).retain(|_, permits| Arc::strong_count(permits) > 1);
    }
}
