//! Routes for webhooks.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::caller::Caller;
use crate::error::Result;
use crate::page::Page;
use crate::state::AppState;
use crate::store::Store;
use crate::webhooks::{self, Webhook, WebhookSecret};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewWebhook {
    url: String,
}

/// List webhooks
#[utoipa::path(
    get, path = "/v1/reliability/webhooks",
    responses((status = 200, description = "Done", body = Page<Webhook>)),
)]
pub(super) async fn list(
    State(store): State<Store>,
    caller: Caller,
) -> Result<Json<Page<Webhook>>> {
    Ok(Json(Page::complete(webhooks::list(&mut store.reader(), &caller.account).await?)))
}

/// Add a webhook
#[utoipa::path(
    post, path = "/v1/reliability/webhooks",
    responses((status = 201, description = "Created", body = WebhookSecret)),
)]
pub(super) async fn add(
    State(state): State<AppState>,
    caller: Caller,
    Json(new): Json<NewWebhook>,
) -> Result<(StatusCode, Json<WebhookSecret>)> {
    let url = webhooks::parse_allowed_url(&new.url, &state.settings, &caller)?;
    let mut tx = state.store.begin_in(&caller.account).await?;
    let created = webhooks::create(&mut tx, &caller, &url).await?;
    tx.commit().await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// Delete a webhook
#[utoipa::path(
    delete, path = "/v1/reliability/webhooks/{id}",
    params(("id" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn delete(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    let mut tx = store.begin_in(&caller.account).await?;
    webhooks::delete(&mut tx, &caller, &id).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
