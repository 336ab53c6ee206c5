//! Reads the platform's server-sent events, and reconnects when the connection is lost.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Bytes;
use crossbeam_channel::{Receiver, Sender};
use futures_util::{Stream, StreamExt};
use reqwest::{Response, StatusCode};
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::time::{Instant, sleep, timeout};

use crate::client::{Client, READ_TIMEOUT};
use crate::error::Error;
use crate::runtime::runtime;

/// This leaves a platform enough time to restart.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const RECONNECT_DELAY: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct ServerEvent {
    pub id: u32,
    pub data: Value,
}

/// The events end after a `finished` event or an error. If the receiver is dropped, the connection
/// closes at the next event.
pub type EventReceiver = Receiver<Result<ServerEvent, Error>>;

/// Subscribes to a run's frames, from its first one.
pub fn subscribe_to_run(client: &Client, run_id: &str) -> EventReceiver {
    subscribe(client, "runs/{}/events", run_id, Some(0))
}

/// Subscribes to the account's events after the given id, or from now on.
pub fn subscribe_to_account(client: &Client, after: Option<u32>) -> EventReceiver {
    subscribe(client, "events", "", after)
}

fn subscribe(client: &Client, path: &'static str, id: &str, after: Option<u32>) -> EventReceiver {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let mut subscription =
        Subscription { client: client.clone(), path, id: id.into(), last_event_id: after, sender };
    runtime().spawn(async move {
        if let Err(error) = subscription.run().await {
            let _ = subscription.sender.send(Err(error));
        }
    });
    receiver
}

struct Subscription {
    client: Client,
    path: &'static str,
    id: String,
    last_event_id: Option<u32>,
    sender: Sender<Result<ServerEvent, Error>>,
}

enum StreamEnd {
    Finished,
    Disconnected,
}

impl Subscription {
    async fn run(&mut self) -> Result<(), Error> {
        // The first connection gets no retries.
        let mut retry_deadline = Instant::now();
        loop {
            let query = json!({ "after": self.last_event_id });
            match self.client.get(self.path, &[&self.id]).query(&query).send().await {
                Ok(response) if response.status() == StatusCode::NO_CONTENT => return Ok(()),
                Ok(response) => {
                    if let StreamEnd::Finished = self.forward_events(response).await? {
                        return Ok(());
                    }
                    retry_deadline = Instant::now() + RECONNECT_TIMEOUT;
                    sleep(RECONNECT_DELAY).await;
                }
                Err(error) if error.is_refusal() || Instant::now() >= retry_deadline => {
                    return Err(error);
                }
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    async fn forward_events(&mut self, response: Response) -> Result<StreamEnd, Error> {
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(body_chunks(response)));
        while let Some(Ok(event)) = events.next().await {
            let Some(data) = event.data else { continue };
            let data: Value = serde_json::from_str(&data).map_err(Error::internal)?;
            let name = event.event.unwrap_or_default();
            if name == "problem" {
                return Err(Error::internal(data["detail"].as_str().unwrap_or_default()));
            }
            if let Some(id) = event.id {
                self.last_event_id = id.parse().ok();
            }
            let sent =
                self.sender.send(Ok(ServerEvent { id: self.last_event_id.unwrap_or(0), data }));
            if sent.is_err() || name == "finished" {
                return Ok(StreamEnd::Finished);
            }
        }
        Ok(StreamEnd::Disconnected)
    }
}

/// The platform sends a comment every few seconds, so a long silence means a dead connection and
/// ends the stream.
fn body_chunks(response: Response) -> impl Stream<Item = Result<Bytes, Infallible>> {
    futures_util::stream::unfold(response, |mut response| async {
        match timeout(READ_TIMEOUT, response.chunk()).await {
            Ok(Ok(Some(chunk))) => Some((Ok(chunk), response)),
            _ => None,
        }
    })
}
