//! The WebSocket on which a client follows the frames of many runs at once.

use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::response::Response;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio_stream::StreamMap;

use super::problem::Problem;
use crate::auth;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::feed::{self, Feed};
use crate::notify::feeds::FeedEntry;
use crate::store::Store;

const MAX_SUBSCRIPTIONS: usize = 256;
const MAX_REQUEST_BYTES: usize = 1_024;
const PING_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SubscriptionRequest {
    subscribe: Option<String>,
    after: Option<u32>,
    unsubscribe: Option<String>,
}

/// One socket's subscriptions.
struct Watcher {
    store: Store,
    caller: Caller,
    feeds_by_run: StreamMap<String, Feed>,
}

/// Follow many runs over a WebSocket
///
/// Send `{"subscribe": RUN, "after": ID}` or `{"unsubscribe": RUN}`. Frames come as
/// `{"run", "id", "event", "data"}`, and errors with the event `problem`.
#[utoipa::path(
    get, path = "/v1/reliability/socket",
    responses((status = 101, description = "The socket is open")),
)]
pub(super) async fn watch(
    State(store): State<Store>,
    caller: Caller,
    upgrade: WebSocketUpgrade,
) -> Result<Response> {
    let permit = store.notifier().feeds.acquire_stream_permit(&caller.account)?;
    let watcher = Watcher { store, caller, feeds_by_run: StreamMap::new() };
    Ok(upgrade.max_message_size(MAX_REQUEST_BYTES).on_upgrade(async move |socket| {
        watcher.serve(socket).await;
        drop(permit);
    }))
}

impl Watcher {
    /// Returns when the socket closes, or when the caller's token stops being valid.
    async fn serve(mut self, mut socket: WebSocket) {
        let mut pings = tokio::time::interval(PING_INTERVAL);
        loop {
            let outgoing = tokio::select! {
                Some((run_id, entry)) = self.feeds_by_run.next() => match entry {
                    Ok(entry) => frame_message(&run_id, &entry),
                    Err(error) => problem_message(Some(&run_id), &error),
                },
                _ = pings.tick() => {
                    if !is_still_authenticated(&self.store, &self.caller).await {
                        return;
                    }
                    Message::Ping(Default::default())
                }
                incoming = socket.recv() => {
                    let Some(Ok(incoming)) = incoming else { return };
                    let Message::Text(text) = incoming else { continue };
                    if !is_still_authenticated(&self.store, &self.caller).await {
                        return;
                    }
                    let Some(problem) = self.handle_request(&text).await else { continue };
                    problem
                }
            };
            if socket.send(outgoing).await.is_err() {
                return;
            }
        }
    }

    /// Returns the problem to send, if the request fails.
    async fn handle_request(&mut self, text: &str) -> Option<Message> {
        let request = match serde_json::from_str(text) {
            Ok(request) => request,
            Err(error) => return Some(problem_message(None, &Error::invalid(error))),
        };
        let error = self.update_subscriptions(&request).await.err()?;
        Some(problem_message(request.subscribe.as_deref(), &error))
    }

    async fn update_subscriptions(&mut self, request: &SubscriptionRequest) -> Result<()> {
        if let SubscriptionRequest { subscribe: None, after: None, unsubscribe: Some(run_id) } =
            request
        {
            self.feeds_by_run.remove(run_id);
            return Ok(());
        }
        if self.feeds_by_run.len() >= MAX_SUBSCRIPTIONS {
            return Err(Error::too_many_requests(format!(
                "a socket follows at most {MAX_SUBSCRIPTIONS} runs"
            )));
        }
        let SubscriptionRequest { subscribe: Some(run_id), after, unsubscribe: None } = request
        else {
            return Err(Error::invalid("send one of `subscribe` and `unsubscribe`"));
        };
        let after = after.map(i64::from);
        if let Some(feed) = feed::subscribe_to_run(&self.store, &self.caller, run_id, after).await?
        {
            self.feeds_by_run.insert(run_id.clone(), feed);
        }
        Ok(())
    }
}

async fn is_still_authenticated(store: &Store, caller: &Caller) -> bool {
    let Some(hash) = &caller.credential_hash else { return false };
    auth::authenticate(store, hash).await.is_ok()
}

/// Formats the JSON directly, so that the frame's own JSON does not have to be parsed.
fn frame_message(run_id: &str, entry: &FeedEntry) -> Message {
    let (run, id, event, data) = (json!(run_id), entry.id, json!(entry.event), &entry.json);
    Message::text(format!(r#"{{"run":{run},"id":{id},"event":{event},"data":{data}}}"#))
}

fn problem_message(run_id: Option<&str>, error: &Error) -> Message {
    let message = json!({ "run": run_id, "event": "problem", "data": Problem::from(error) });
    Message::text(message.to_string())
}
