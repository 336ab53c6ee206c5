//! Routes for listing, enrolling and removing agents.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::agent_lifecycle;
use crate::agents::{self, Agent};
use crate::caller::Caller;
use crate::error::Result;
use crate::page::Page;
use crate::store::Store;
use crate::tokens::IssuedToken;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewAgent {
    name: String,
}

/// List agents, with the bounds that they announced
#[utoipa::path(
    get, path = "/v1/reliability/agents",
    responses((status = 200, description = "Done", body = Page<Agent>)),
)]
pub(super) async fn list(State(store): State<Store>, caller: Caller) -> Result<Json<Page<Agent>>> {
    Ok(Json(Page::complete(agents::list(&mut store.reader(), &caller.account).await?)))
}

/// Enrol an agent
#[utoipa::path(
    post, path = "/v1/reliability/agents",
    responses((status = 201, description = "Created", body = IssuedToken)),
)]
pub(super) async fn enrol(
    State(store): State<Store>,
    caller: Caller,
    Json(new): Json<NewAgent>,
) -> Result<(StatusCode, Json<IssuedToken>)> {
    Ok((StatusCode::CREATED, Json(agent_lifecycle::enrol(&store, &caller, &new.name).await?)))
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
    State(store): State<Store>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let mut tx = store.begin_in(&caller.account).await?;
    agent_lifecycle::remove(&mut tx, &caller, &name, "deleted").await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
