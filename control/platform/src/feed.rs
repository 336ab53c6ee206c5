//! Following a run's frames, or an account's events. Each viewer has its own place in the store, and
//! is handed what is new only as a shortcut, so a slow one holds up nobody and misses nothing.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, broadcast};
use tokio::time::{Instant, timeout};

use crate::access::Caller;
use crate::error::{Error, Result};
use crate::store::{News, Tx};
use crate::{Platform, lock};

/// How soon a viewer learns of what another process wrote.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// How soon a revoked token's streams end.
const CHECK_EVERY: Duration = Duration::from_secs(2);
const PAGE: i64 = 200;
const MAX_VIEWERS: usize = 2_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Topic {
    Run(String),
    /// Of this account.
    Events(String),
}

pub(crate) struct Told {
    pub id: i64,
    pub event: String,
    /// JSON.
    pub data: String,
}

/// It ends after `finished`, or after an error.
pub(crate) type Feed = BoxStream<'static, Result<Arc<Told>>>;

#[derive(Default)]
pub(crate) struct Feeds {
    channels: Mutex<HashMap<Topic, Channel>>,
    /// By account.
    seats: Mutex<HashMap<String, Arc<Semaphore>>>,
}

struct Channel {
    sender: broadcast::Sender<Arc<Told>>,
    /// One viewer looks at the store on behalf of all.
    next_look: Instant,
}

struct Viewer {
    platform: Platform,
    caller: Caller,
    topic: Topic,
    after: i64,
    news: broadcast::Receiver<Arc<Told>>,
    ready: VecDeque<Arc<Told>>,
    is_behind: bool,
    checked_at: Instant,
    _seat: OwnedSemaphorePermit,
}

impl Tx<'_> {
    pub fn tell(&mut self, topic: Topic, told: Told) {
        self.spread(News::Told(topic.clone(), told.id));
        self.afterwards(move |platform| platform.0.feeds.send(&topic, told.into()));
    }
}

impl Feeds {
    fn send(&self, topic: &Topic, told: Arc<Told>) {
        let _ = lock(&self.channels).get(topic).map(|channel| channel.sender.send(told));
    }

    fn is_my_turn(&self, topic: &Topic) -> bool {
        let (now, mut channels) = (Instant::now(), lock(&self.channels));
        channels
            .get_mut(topic)
            .filter(|channel| now >= channel.next_look)
            .map(|channel| channel.next_look = now + LOOK_EVERY / 2)
            .is_some()
    }

    pub fn forget_unwatched(&self) {
        lock(&self.channels).retain(|_, channel| channel.sender.receiver_count() > 0);
        lock(&self.seats).retain(|_, seats| Arc::strong_count(seats) > 1);
    }
}

impl Platform {
    /// With no `after`, a live run is told from its start, and a finished one by its last frame alone.
    /// `None` if the viewer has already had that.
    pub(crate) async fn follow_run(
        &self,
        caller: &Caller,
        id: &str,
        after: Option<i64>,
    ) -> Result<Option<Feed>> {
        let found: Option<(bool, i64)> = rows!(
            "SELECT finished_at IS NOT NULL, (SELECT COALESCE(MAX(id), 0) FROM frames WHERE run = $1)
             FROM runs WHERE id = $1 AND account = $2",
            id, &caller.account).fetch_optional(self.reader()).await?;
        let after = match (found.ok_or_else(|| Error::missing("run", id))?, after) {
            ((true, last), Some(after)) if after >= last => return Ok(None),
            ((true, last), None) => last - 1,
            ((_, last), after) => after.unwrap_or(0).min(last),
        };
        self.follow(caller, Topic::Run(id.into()), after).map(Some)
    }

    /// With no `after`, only what happens from now on.
    pub(crate) async fn follow_events(&self, caller: &Caller, after: Option<i64>) -> Result<Feed> {
        let last: i64 = values!("SELECT last_event FROM accounts WHERE name = $1", &caller.account)
            .fetch_one(self.reader())
            .await?;
        self.follow(caller, Topic::Events(caller.account.clone()), after.unwrap_or(last).min(last))
    }

    pub(crate) async fn history(&self, topic: &Topic, after: i64, limit: i64) -> Result<Vec<Told>> {
        let query = match topic {
            Topic::Run(run) => rows!(
                r#"SELECT id, event, COALESCE(body, '{"event":"finished","run":' || (SELECT body FROM runs WHERE id = $1) || '}')
                   FROM frames WHERE run = $1 AND id > $2 ORDER BY id LIMIT $3"#,
                run
            ),
            Topic::Events(account) => rows!(
                "SELECT number, type, body FROM events WHERE account = $1 AND number > $2
                 ORDER BY number LIMIT $3",
                account
            ),
        };
        let rows = query.bind(after).bind(limit).fetch_all(self.reader()).await?;
        Ok(rows.into_iter().map(|(id, event, data)| Told { id, event, data }).collect())
    }

    /// Hands this process's viewers what another has written, from `first` on.
    pub(crate) async fn pass_on(&self, topic: &Topic, first: i64) -> Result<()> {
        if lock(&self.0.feeds.channels).contains_key(topic) {
            let page = self.history(topic, first.saturating_sub(1), PAGE).await?;
            page.into_iter().for_each(|told| self.0.feeds.send(topic, told.into()));
        }
        Ok(())
    }

    /// One of the account's open streams.
    pub(crate) fn seat(&self, caller: &Caller) -> Result<OwnedSemaphorePermit> {
        let seats = lock(&self.0.feeds.seats)
            .entry(caller.account.clone())
            .or_insert_with(|| Semaphore::new(MAX_VIEWERS).into())
            .clone();
        seats.try_acquire_owned().map_err(|_| {
            Error::too_many(format!("an account has at most {MAX_VIEWERS} streams open"))
        })
    }

    fn follow(&self, caller: &Caller, topic: Topic, after: i64) -> Result<Feed> {
        let (feeds, _seat) = (&self.0.feeds, self.seat(caller)?);
        let channel = || Channel { sender: broadcast::Sender::new(64), next_look: Instant::now() };
        let news =
            lock(&feeds.channels).entry(topic.clone()).or_insert_with(channel).sender.subscribe();
        let viewer = Viewer {
            platform: self.clone(),
            caller: caller.clone(),
            topic,
            after,
            news,
            ready: VecDeque::new(),
            is_behind: true,
            checked_at: Instant::now(),
            _seat,
        };
        let step = |viewer: Option<Viewer>| async move {
            let mut viewer = viewer?;
            let told = viewer.next().await;
            let goes_on = told.as_ref().is_ok_and(|told| told.event != "finished");
            Some((told, goes_on.then_some(viewer)))
        };
        Ok(stream::unfold(Some(viewer), step).boxed())
    }
}

impl Viewer {
    async fn next(&mut self) -> Result<Arc<Told>> {
        loop {
            if self.checked_at.elapsed() >= CHECK_EVERY {
                self.check().await?;
            }
            if let Some(told) = self.ready.pop_front() {
                self.after = told.id;
                return Ok(told);
            }
            if self.is_behind {
                self.look().await?;
                continue;
            }
            match timeout(LOOK_EVERY, self.news.recv()).await {
                Ok(Ok(told)) if told.id <= self.after => {}
                Ok(Ok(told)) if told.id == self.after + 1 => self.ready.push_back(told),
                Ok(_) => self.is_behind = true,
                Err(_) if self.platform.0.feeds.is_my_turn(&self.topic) => {
                    self.look().await?;
                    self.ready
                        .iter()
                        .for_each(|told| self.platform.0.feeds.send(&self.topic, told.clone()));
                }
                Err(_) => lock(&self.platform.0.trouble).clone().map_or(Ok(()), Err)?,
            }
        }
    }

    async fn look(&mut self) -> Result<()> {
        let page = self.platform.history(&self.topic, self.after, PAGE).await?;
        self.is_behind = page.len() == PAGE as usize;
        self.ready.extend(page.into_iter().map(Arc::new));
        // Nothing more will be written while the store fails, so waiting on would be a hang.
        lock(&self.platform.0.trouble).clone().filter(|_| self.ready.is_empty()).map_or(Ok(()), Err)
    }

    async fn check(&mut self) -> Result<()> {
        self.checked_at = Instant::now();
        // Otherwise it could miss what the viewer whose turn it is had already read for itself.
        self.is_behind |= self.ready.is_empty();
        match &self.caller.credential {
            Some(hash) => self.platform.recognise(hash.clone()).await.map(drop),
            None => self.platform.plan(&self.caller.account).await.map(drop),
        }
    }
}
