//! Streams a run's frames, or an account's events, to a subscriber.
//!
//! Each subscriber keeps its own position in the store and uses broadcasts only as a shortcut. A slow
//! subscriber therefore delays nobody and misses nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, broadcast};
use tokio::time::{Instant, timeout};

use crate::caller::Caller;
use crate::error::Result;
use crate::notify::feeds::{FeedEntry, Topic};
use crate::runs::tables::{frames, runs};
use crate::store::Store;
use crate::{accounts, auth, events};

/// The longest time before a subscriber sees what another process has written.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The longest time before the streams of a revoked token end.
const REAUTHENTICATE_INTERVAL: Duration = Duration::from_secs(2);
const ENTRIES_PER_READ: i64 = 200;

/// Ends after a run's `finished` frame, or after an error.
pub(crate) type Feed = BoxStream<'static, Result<Arc<FeedEntry>>>;

struct Subscriber {
    store: Store,
    caller: Caller,
    topic: Topic,
    last_delivered_id: i64,
    broadcasts: broadcast::Receiver<Arc<FeedEntry>>,
    buffered: VecDeque<Arc<FeedEntry>>,
    /// The store may have entries that come before the next broadcast.
    is_behind: bool,
    authenticated_at: Instant,
    _stream_permit: OwnedSemaphorePermit,
}

/// Without `after`, a live run is streamed from its start, and a finished run gives only its last
/// frame. Returns `None` if the subscriber has already had that last frame.
pub(crate) async fn subscribe_to_run(
    store: &Store,
    caller: &Caller,
    run_id: &str,
    after: Option<i64>,
) -> Result<Option<Feed>> {
    let (is_finished, last_id) =
        runs::frame_position(&mut store.reader(), &caller.account, run_id).await?;
    let after = match after {
        Some(after) if is_finished && after >= last_id => return Ok(None),
        Some(after) => after.min(last_id),
        None if is_finished => last_id - 1,
        None => 0,
    };
    subscribe(store, caller, Topic::RunFrames { run_id: run_id.into() }, after).map(Some)
}

/// Without `after`, streams only the events that happen from now on.
pub(crate) async fn subscribe_to_events(
    store: &Store,
    caller: &Caller,
    after: Option<i64>,
) -> Result<Feed> {
    let last_id = accounts::last_event_number(&mut store.reader(), &caller.account).await?;
    let topic = Topic::AccountEvents { account: caller.account.clone() };
    subscribe(store, caller, topic, after.unwrap_or(last_id).min(last_id))
}

/// Hands this process's subscribers the entries that another process has written.
pub(crate) async fn broadcast_stored_entries(
    store: &Store,
    topic: &Topic,
    first_id: i64,
) -> Result<()> {
    let channels = &store.notifier().feeds;
    if channels.has_subscribers(topic) {
        for entry in read_entries(store, topic, first_id.saturating_sub(1)).await? {
            channels.broadcast(topic, entry.into());
        }
    }
    Ok(())
}

async fn read_entries(store: &Store, topic: &Topic, after: i64) -> Result<Vec<FeedEntry>> {
    let mut reader = store.reader();
    match topic {
        Topic::RunFrames { run_id } => {
            frames::list_after(&mut reader, run_id, after, ENTRIES_PER_READ).await
        }
        Topic::AccountEvents { account } => {
            events::list_after(&mut reader, account, after, ENTRIES_PER_READ).await
        }
    }
}

fn subscribe(store: &Store, caller: &Caller, topic: Topic, after: i64) -> Result<Feed> {
    let channels = &store.notifier().feeds;
    let subscriber = Subscriber {
        _stream_permit: channels.acquire_stream_permit(&caller.account)?,
        broadcasts: channels.subscribe(&topic),
        store: store.clone(),
        caller: caller.clone(),
        topic,
        last_delivered_id: after,
        buffered: VecDeque::new(),
        is_behind: true,
        authenticated_at: Instant::now(),
    };
    let feed = stream::unfold(Some(subscriber), |subscriber| async move {
        let mut subscriber = subscriber?;
        match subscriber.next_entry().await {
            Ok(entry) if entry.event != "finished" => Some((Ok(entry), Some(subscriber))),
            last => Some((last, None)),
        }
    });
    Ok(feed.boxed())
}

impl Subscriber {
    async fn next_entry(&mut self) -> Result<Arc<FeedEntry>> {
        loop {
            if self.authenticated_at.elapsed() >= REAUTHENTICATE_INTERVAL {
                self.reauthenticate().await?;
                // Another subscriber may have read entries from the store without broadcasting them.
                self.is_behind |= self.buffered.is_empty();
            }
            if let Some(entry) = self.buffered.pop_front() {
                self.last_delivered_id = entry.id;
                return Ok(entry);
            }
            if self.is_behind {
                self.read_from_store().await?;
                continue;
            }
            match timeout(POLL_INTERVAL, self.broadcasts.recv()).await {
                Ok(Ok(entry)) if entry.id <= self.last_delivered_id => {}
                Ok(Ok(entry)) if entry.id == self.last_delivered_id + 1 => {
                    self.buffered.push_back(entry);
                }
                Ok(_gap_or_overflow) => self.is_behind = true,
                Err(_timeout) => self.poll_for_all_subscribers().await?,
            }
        }
    }

    /// Reads the store and broadcasts what is new, unless another subscriber has just done so.
    async fn poll_for_all_subscribers(&mut self) -> Result<()> {
        if !self.store.notifier().feeds.claim_poll(&self.topic, POLL_INTERVAL / 2) {
            return self.store.health();
        }
        self.read_from_store().await?;
        for entry in &self.buffered {
            self.store.notifier().feeds.broadcast(&self.topic, entry.clone());
        }
        Ok(())
    }

    async fn read_from_store(&mut self) -> Result<()> {
        let entries = read_entries(&self.store, &self.topic, self.last_delivered_id).await?;
        self.is_behind = entries.len() == ENTRIES_PER_READ as usize;
        self.buffered.extend(entries.into_iter().map(Arc::new));
        if self.buffered.is_empty() {
            // Nothing more will be written while the store is failing, so waiting would be a hang.
            self.store.health()?;
        }
        Ok(())
    }

    async fn reauthenticate(&mut self) -> Result<()> {
        self.authenticated_at = Instant::now();
        if let Some(hash) = &self.caller.credential_hash {
            auth::authenticate(&self.store, hash).await?;
        } else {
            // A caller in this process has no token to lose, but its account can be deleted.
            accounts::plan_of(&mut self.store.reader(), &self.caller.account).await?;
        }
        Ok(())
    }
}
