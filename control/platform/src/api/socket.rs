//! Many runs' frames over one WebSocket.

use std::time::Duration;

use axum::extract::WebSocketUpgrade;
use axum::extract::ws::{Message, WebSocket};
use axum::response::Response;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio_stream::StreamMap;

use super::State;
use super::problem::Problem;
use crate::Platform;
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::feed::Feed;

const MAX_SUBSCRIPTIONS: usize = 256;
const PING_EVERY: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ask {
    subscribe: Option<String>,
    after: Option<u32>,
    unsubscribe: Option<String>,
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
    platform: State,
    caller: Caller,
    upgrade: WebSocketUpgrade,
) -> Result<Response> {
    let seat = platform.seat(&caller)?;
    Ok(upgrade
        .max_message_size(1_024)
        .on_upgrade(async move |socket| drop((serve(&platform, &caller, socket).await, seat))))
}

async fn serve(platform: &Platform, caller: &Caller, mut socket: WebSocket) -> Option<()> {
    let (mut feeds, mut pings) =
        (StreamMap::<String, Feed>::new(), tokio::time::interval(PING_EVERY));
    let problem = |run: Option<&str>, error: &Error| {
        Message::text(
            json!({ "run": run, "event": "problem", "data": Problem::from(error) }).to_string(),
        )
    };
    loop {
        let message = tokio::select! {
            Some((run, told)) = feeds.next() => match told {
                Ok(told) => Message::text(format!(r#"{{"run":{},"id":{},"event":{},"data":{}}}"#, json!(run), told.id, json!(told.event), told.data)),
                Err(error) => problem(Some(&run), &error),
            },
            _ = pings.tick() => {
                platform.recognise(caller.credential.clone()?).await.ok()?;
                Message::Ping(Default::default())
            }
            received = socket.recv() => {
                let Message::Text(text) = received?.ok()? else { continue };
                // The socket may have outlived its token.
                platform.recognise(caller.credential.clone()?).await.ok()?;
                let ask = serde_json::from_str(&text).map_err(Error::invalid);
                let run = ask.as_ref().ok().and_then(|ask: &Ask| ask.subscribe.clone());
                match obey(platform, caller, ask, &mut feeds).await {
                    Ok(()) => continue,
                    Err(error) => problem(run.as_deref(), &error),
                }
            }
        };
        socket.send(message).await.ok()?;
    }
}

async fn obey(
    platform: &Platform,
    caller: &Caller,
    ask: Result<Ask>,
    feeds: &mut StreamMap<String, Feed>,
) -> Result<()> {
    match ask? {
        Ask { subscribe: None, after: None, unsubscribe: Some(run) } => _ = feeds.remove(&run),
        _ if feeds.len() >= MAX_SUBSCRIPTIONS => {
            return Err(Error::too_many(format!(
                "a socket follows at most {MAX_SUBSCRIPTIONS} runs"
            )));
        }
        Ask { subscribe: Some(run), after, unsubscribe: None } => {
            if let Some(feed) = platform.follow_run(caller, &run, after.map(i64::from)).await? {
                feeds.insert(run, feed);
            }
        }
        _ => return Err(Error::invalid("send one of `subscribe` and `unsubscribe`")),
    }
    Ok(())
}
