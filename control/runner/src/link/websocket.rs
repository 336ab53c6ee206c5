//! An agent's link to a remote platform, which is a WebSocket of JSON messages.

use std::time::Duration;

use brownout_model::{
    Announcement, FromAgent, HEARTBEAT_INTERVAL, MAX_MESSAGE_BYTES, MAX_SILENCE, ToAgent,
};
use brownout_platform::{Link, root_cause};
use brownout_policy::policy_file::Platform;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

use crate::client::Client;
use crate::error::Error;
use crate::files;

/// When this many messages wait to be sent, the relay gives the link up.
const MAX_QUEUED_MESSAGES: usize = 1_024;
/// This is shorter than the API's timeout, because another replica may answer at once.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(6);

type Socket = WebSocketStream<reqwest::Upgraded>;

/// Checks that the token file and the CA of a policy's `[platform]` can be read.
pub fn check_settings(platform: &Platform) -> Result<(), Error> {
    replica_client(platform, 0).map(drop)
}

pub(super) async fn connect(
    platform: &Platform,
    attempt: usize,
    announcement: &Announcement,
) -> Result<Link, Error> {
    let (sink, stream) = handshake(&replica_client(platform, attempt)?).await?.split();
    let (incoming, to_agent) = mpsc::unbounded_channel();
    let (from_agent, outgoing) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let hello = FromAgent::Hello(announcement.clone().into());
    // When either direction ends, both channels close and the relay sees the link as lost.
    tokio::spawn(async {
        tokio::select! {
            () = send_messages(sink, hello, outgoing) => {}
            () = receive_messages(stream, incoming) => {}
        }
    });
    Ok(Link { to_agent, from_agent })
}

/// The token is read for each connection, so that it can be replaced without stopping the traffic.
fn replica_client(platform: &Platform, attempt: usize) -> Result<Client, Error> {
    let url = &platform.urls[attempt % platform.urls.len()];
    let token = files::read_token(&platform.token_file)?;
    Client::remote(url, platform.ca.as_deref(), Some(token))
}

async fn handshake(client: &Client) -> Result<Socket, Error> {
    let request = client
        .get("/link", &[])
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", &generate_key());
    let response = timeout(HANDSHAKE_TIMEOUT, request.send())
        .await
        .map_err(|_| Error::internal("the platform does not answer"))??;
    let connection = response.upgrade().await.map_err(|error| {
        Error::internal(format!("the platform takes no link: {}", root_cause(&error)))
    })?;
    let config = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
    Ok(WebSocketStream::from_raw_socket(connection, Role::Client, Some(config)).await)
}

/// Sends a heartbeat whenever the agent has had nothing to say for a while.
async fn send_messages(
    mut sink: SplitSink<Socket, Message>,
    hello: FromAgent,
    mut outgoing: mpsc::Receiver<FromAgent>,
) {
    let mut message = hello;
    loop {
        let Ok(text) = serde_json::to_string(&message) else { return };
        if sink.send(Message::text(text)).await.is_err() {
            return;
        }
        message = match timeout(HEARTBEAT_INTERVAL, outgoing.recv()).await {
            Ok(Some(message)) => message,
            Ok(None) => return,
            Err(_) => FromAgent::Heartbeat,
        };
    }
}

async fn receive_messages(
    mut stream: SplitStream<Socket>,
    incoming: mpsc::UnboundedSender<ToAgent>,
) {
    while let Ok(Some(Ok(message))) = timeout(MAX_SILENCE, stream.next()).await {
        let Message::Text(text) = message else { continue };
        // An unreadable message may have been a cancel, so the link ends and every fault with it.
        let Ok(message) = serde_json::from_str(&text) else { return };
        if incoming.send(message).is_err() {
            return;
        }
    }
}
