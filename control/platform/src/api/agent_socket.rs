//! The WebSocket that an enrolled agent connects to, which carries its link.

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::response::Response;
use brownout_model::{FromAgent, MAX_MESSAGE_BYTES, MAX_SILENCE, ToAgent};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::link::{AgentIdentity, Link, LinkServer};
use crate::state::AppState;
use crate::{agents, auth, secret};

/// Every agent has one, and most messages are heartbeats.
const READ_BUFFER_BYTES: usize = 8 << 10;

pub(super) async fn upgrade(
    State(state): State<AppState>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response> {
    let token = auth::bearer_token(&headers)?.to_owned();
    // An unknown token is refused before the upgrade, so that it costs no socket.
    agents::get_by_token(&mut state.store.reader(), &secret::digest(&token)).await?;
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).read_buffer_size(READ_BUFFER_BYTES);
    Ok(upgrade.on_upgrade(move |socket| relay_link_messages(state.link_server, token, socket)))
}

/// Relays messages between the socket and the link. The first error closes both.
async fn relay_link_messages(link_server: LinkServer, token: String, socket: WebSocket) {
    let (mut sink, mut source) = socket.split();
    let attached = match receive(&mut source).await {
        None => return,
        Some(Ok(FromAgent::Hello(announcement))) => {
            link_server.attach(&AgentIdentity::Enrolled(token), &announcement).await
        }
        Some(_) => Err(Error::invalid(
            "the platform cannot read this agent's greeting; are their versions far apart?",
        )),
    };
    let Link { mut to_agent, from_agent } = match attached {
        Ok(link) => link,
        Err(error) => {
            try_send(&mut sink, &ToAgent::Rejected { why: error.to_string() }).await;
            return;
        }
    };
    let outbound = async {
        while let Some(message) = to_agent.recv().await {
            if !try_send(&mut sink, &message).await {
                break;
            }
        }
    };
    let inbound = async {
        while let Some(Ok(message)) = receive(&mut source).await {
            if from_agent.send(message).await.is_err() {
                break;
            }
        }
    };
    tokio::select! {
        () = outbound => {}
        () = inbound => {}
    }
}

/// Returns whether the message was sent in time.
async fn try_send(sink: &mut SplitSink<WebSocket, Message>, message: &ToAgent) -> bool {
    let Ok(json) = serde_json::to_string(message) else { return false };
    matches!(timeout(MAX_SILENCE, sink.send(Message::text(json))).await, Ok(Ok(())))
}

/// Returns `None` once the socket has closed, failed or been silent for too long.
async fn receive(source: &mut SplitStream<WebSocket>) -> Option<serde_json::Result<FromAgent>> {
    while let Ok(Some(Ok(message))) = timeout(MAX_SILENCE, source.next()).await {
        match message {
            Message::Text(text) => return Some(serde_json::from_str(&text)),
            Message::Close(_) => break,
            _ => {}
        }
    }
    None
}
