//! An agent's link to a platform on the network: a WebSocket of JSON messages.

use std::time::Duration;

use brownout_model::{
    Announcement, FromAgent, HEARTBEAT_EVERY, MAX_MESSAGE_BYTES, MAX_SILENCE, ToAgent,
};
use brownout_platform::{Link, root_cause};
use brownout_policy::policy_file::Platform;
use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use crate::client::Client;
use crate::exit::Error;
use crate::files;

const BACKLOG: usize = 1_024;
/// Another replica may be well.
const DIAL_PATIENCE: Duration = Duration::from_secs(6);

/// The token is read anew each time, so that it can be replaced without stopping the traffic.
pub fn client(platform: &Platform) -> Result<Client, Error> {
    replica(platform, 0)
}

fn replica(platform: &Platform, turn: usize) -> Result<Client, Error> {
    Client::remote(
        &platform.urls[turn % platform.urls.len()],
        platform.ca.as_deref(),
        Some(files::token(&platform.token_file)?),
    )
}

pub async fn dial(
    platform: &Platform,
    turn: usize,
    announcement: &Announcement,
) -> Result<Link, Error> {
    let key =
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, fastrand::u128(..).to_le_bytes());
    let upgrade = [
        ("connection", "upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", &key),
    ];
    let client = replica(platform, turn)?;
    let call = client.get("/link", &[]).with(|request| {
        upgrade.into_iter().fold(request, |request, (name, value)| request.header(name, value))
    });
    let answer = timeout(DIAL_PATIENCE, call.open())
        .await
        .map_err(|_| Error::broken("the platform does not answer"))??;
    let stream = answer.upgrade().await.map_err(|error| {
        Error::broken(format!("the platform takes no link: {}", root_cause(&error)))
    })?;
    let config = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
    let (mut sink, mut source) =
        WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await.split();
    let ((orders, to_agent), (from_agent, mut news)) =
        (mpsc::unbounded_channel(), mpsc::channel(BACKLOG));
    let mut next = FromAgent::Hello(announcement.clone().into());
    let speak = async move {
        loop {
            sink.send(Message::text(serde_json::to_string(&next).ok()?)).await.ok()?;
            next = timeout(HEARTBEAT_EVERY, news.recv())
                .await
                .unwrap_or(Some(FromAgent::Heartbeat))?;
        }
    };
    let hear = async move {
        loop {
            if let Message::Text(text) = timeout(MAX_SILENCE, source.next()).await.ok()??.ok()? {
                // What cannot be read may have been a cancel, so the link ends and every fault with it.
                orders.send(serde_json::from_str::<ToAgent>(&text).ok()?).ok()?;
            }
        }
    };
    tokio::spawn(async {
        let _: Option<()> = tokio::select! { ended = speak => ended, ended = hear => ended };
    });
    Ok(Link { to_agent, from_agent })
}
