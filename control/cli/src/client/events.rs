//! Reading a stream of server-sent events, across lost connections.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{Client, READ_TIMEOUT};
use crate::exit::Error;
use crate::state::runtime;

/// Time for a platform to restart.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(30);

/// An event's id and data.
type Heard = Result<(u32, Value), Error>;

impl Client {
    /// Ends after `finished`, after an error, or when the receiver is dropped and an event comes.
    pub fn listen(&self, path: &'static str, id: &str, after: Option<u32>) -> Receiver<Heard> {
        let (client, id, (sender, heard)) =
            (self.clone(), id.to_owned(), crossbeam_channel::unbounded());
        runtime().spawn(async move {
            if let Err(error) = client.keep_listening(path, &id, after, &sender).await {
                let _ = sender.send(Err(error));
            }
        });
        heard
    }

    async fn keep_listening(
        &self,
        path: &str,
        id: &str,
        mut after: Option<u32>,
        sender: &Sender<Heard>,
    ) -> Result<(), Error> {
        let mut give_up_at = Instant::now();
        loop {
            let response =
                match self.get(path, &[id]).query(&json!({ "after": after })).open().await {
                    Ok(response) if response.status() == 204 => return Ok(()),
                    Ok(response) => response,
                    Err(error)
                        if error.status == brownout_model::Status::Refused
                            || Instant::now() >= give_up_at =>
                    {
                        return Err(error);
                    }
                    Err(_) => {
                        sleep(Duration::from_millis(250)).await;
                        continue;
                    }
                };
            // The platform sends a comment every few seconds, so a long silence is a dead connection.
            let bytes = futures_util::stream::unfold(response, |mut response| async {
                Some((
                    Ok::<_, std::convert::Infallible>(
                        timeout(READ_TIMEOUT, response.chunk()).await.ok()?.ok()??,
                    ),
                    response,
                ))
            });
            let mut events = std::pin::pin!(bytes.eventsource());
            while let Some(Ok(event)) = events.next().await {
                let data: Value = serde_json::from_str(&event.data).map_err(Error::broken)?;
                if event.event == "problem" {
                    return Err(Error::broken(data["detail"].as_str().unwrap_or_default()));
                }
                after = event.id.parse().ok();
                if sender.send(Ok((after.unwrap_or(0), data))).is_err() || event.event == "finished"
                {
                    return Ok(());
                }
            }
            give_up_at = Instant::now() + RECONNECT_PATIENCE;
            sleep(Duration::from_millis(100)).await;
        }
    }
}
