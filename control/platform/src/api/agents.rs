//! Routes for agents, and the socket that they dial.

use axum::Json;
use axum::extract::ws::{Message, WebSocket};
use axum::extract::{Path, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use brownout_model::{FromAgent, MAX_MESSAGE_BYTES, MAX_SILENCE, ToAgent};
use futures_util::{SinkExt, Stream, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::ToSchema;

use super::State;
use super::guard::bearer;
use super::page::{Page, whole};
use crate::access::Caller;
use crate::accounts::{self, ensure_room};
use crate::agents::{self, Agent, EXECUTOR};
use crate::error::{Error, Result};
use crate::{Identity, Link, Platform, secret};

const MAX_AGENTS: i64 = 1_000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewAgent {
    name: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Issued {
    pub name: String,
    /// Shown this once.
    pub token: String,
}

/// List agents, with the bounds that they announced
#[utoipa::path(
    get, path = "/v1/reliability/agents",
    responses((status = 200, description = "Done", body = Page<Agent>)),
)]
pub(super) async fn list(platform: State, caller: Caller) -> Result<Json<Page<Agent>>> {
    agents::list(&mut platform.reader().acquire().await?, &caller.account, None).await.map(whole)
}

/// Enrol an agent
#[utoipa::path(
    post, path = "/v1/reliability/agents",
    responses((status = 201, description = "Created", body = Issued)),
)]
pub(super) async fn enrol(
    platform: State,
    caller: Caller,
    Json(new): Json<NewAgent>,
) -> Result<(StatusCode, Json<Issued>)> {
    let (name, token, mut tx) =
        (accounts::name(&new.name)?, secret::bearer("agent")?, platform.begin().await?);
    tx.ensure_still_signed_in(&caller).await?;
    tx.audit(&caller, "agent.enrol", Some(&name), "enrolled").await?;
    let count = values!("SELECT COUNT(*) FROM agents WHERE account = $1", &caller.account)
        .fetch_one(tx.db())
        .await?;
    ensure_room(count, MAX_AGENTS, "agents")?;
    let added = execute!(
        tx,
        "INSERT INTO agents (id, account, name, token_hash, changed_at, made_by)
         VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        agents::id(Some(&caller.account), &name),
        &caller.account,
        &name,
        secret::digest(&token),
        tx.now.ms(),
        caller.who()
    );
    if added == 0 || name == EXECUTOR {
        return Err(Error::conflict(format!("the name `{name}` is taken")));
    }
    tx.commit().await.map(|()| (StatusCode::CREATED, Json(Issued { name, token })))
}

/// Remove an agent
///
/// Its token stops working, its link is dropped and its runs end.
#[utoipa::path(
    delete, path = "/v1/reliability/agents/{name}",
    params(("name" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn remove(
    platform: State,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let (name, mut tx) = (name.to_ascii_lowercase(), platform.begin().await?);
    if !tx.remove_agent(&agents::id(Some(&caller.account), &name), false).await? {
        return Err(Error::missing("agent", &name));
    }
    tx.audit(&caller, "agent.delete", Some(&name), "deleted").await?;
    tx.commit().await.map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn link(
    axum::extract::State(platform): State,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Result<Response> {
    let token = bearer(&headers)?.to_owned();
    let known: i64 =
        values!("SELECT COUNT(*) FROM agents WHERE token_hash = $1", secret::digest(&token))
            .fetch_one(platform.reader())
            .await?;
    if known == 0 {
        return Err(Error::unauthorized("this is not the token of an enrolled agent"));
    }
    Ok(upgrade
        .max_message_size(MAX_MESSAGE_BYTES)
        .on_upgrade(async move |socket| _ = carry(&platform, token, socket).await))
}

/// Ends at the first thing that goes wrong, which closes the socket and the link.
async fn carry(platform: &Platform, token: String, socket: WebSocket) -> Option<()> {
    let (mut sink, mut source) = socket.split();
    let mut send = async |message: ToAgent| {
        timeout(MAX_SILENCE, sink.send(Message::text(serde_json::to_string(&message).ok()?)))
            .await
            .ok()?
            .ok()
    };
    let attached = match receive(&mut source).await? {
        Ok(FromAgent::Hello(announcement)) => {
            platform.attach(&Identity::Enrolled(token), &announcement).await
        }
        _ => Err(Error::invalid(
            "the platform cannot read this agent's greeting; are their versions far apart?",
        )),
    };
    let Link { mut to_agent, from_agent } = match attached {
        Ok(link) => link,
        Err(error) => return send(ToAgent::Rejected { why: error.to_string() }).await,
    };
    tokio::select! {
        ended = async { loop { send(to_agent.recv().await?).await?; } } => ended,
        ended = async { loop { from_agent.send(receive(&mut source).await?.ok()?).await.ok()?; } } => ended,
    }
}

async fn receive<E>(
    source: &mut (impl Stream<Item = std::result::Result<Message, E>> + Unpin),
) -> Option<serde_json::Result<FromAgent>> {
    loop {
        match timeout(MAX_SILENCE, source.next()).await.ok()??.ok()? {
            Message::Text(text) => return Some(serde_json::from_str(&text)),
            Message::Close(_) => return None,
            _ => {}
        }
    }
}
