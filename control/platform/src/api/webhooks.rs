//! Routes for webhooks.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brownout_policy::address::HttpUrl;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::State;
use super::page::{Page, whole};
use crate::access::Caller;
use crate::accounts::ensure_room;
use crate::error::{Error, Result};
use crate::secret;

const MAX_WEBHOOKS: i64 = 16;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewWebhook {
    url: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct WebhookSecret {
    id: String,
    /// Shown this once.
    secret: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Webhook {
    id: String,
    url: String,
    /// It answered 410.
    disabled: bool,
    /// Events that it has yet to take.
    waiting: i64,
    /// What went wrong with the last attempt.
    trouble: Option<String>,
}

/// List webhooks
#[utoipa::path(
    get, path = "/v1/reliability/webhooks",
    responses((status = 200, description = "Done", body = Page<Webhook>)),
)]
pub(super) async fn list(platform: State, caller: Caller) -> Result<Json<Page<Webhook>>> {
    let rows = rows!(
        "SELECT id, url, is_disabled, (SELECT COUNT(*) FROM deliveries WHERE webhook = w.id), trouble
         FROM webhooks w WHERE account = $1 ORDER BY url",
        &caller.account).fetch_all(platform.reader()).await?;
    Ok(whole(rows.into_iter().map(|(id, url, disabled, waiting, trouble)| Webhook {
        id,
        url,
        disabled,
        waiting,
        trouble,
    })))
}

/// Add a webhook
#[utoipa::path(
    post, path = "/v1/reliability/webhooks",
    responses((status = 201, description = "Created", body = WebhookSecret)),
)]
pub(super) async fn add(
    platform: State,
    caller: Caller,
    Json(new): Json<NewWebhook>,
) -> Result<(StatusCode, Json<WebhookSecret>)> {
    let url =
        HttpUrl::parse(new.url.trim()).map_err(|why| Error::invalid(format!("url: {why}")))?;
    if !platform.0.0.settings.allows_webhook(&url) {
        let whose = if caller.credential.is_some() {
            "the operator's webhook_targets"
        } else {
            "the webhook_targets of the state folder's platform.toml"
        };
        return Err(Error::invalid(format!("{whose} do not allow {}", url.without_query())));
    }
    let (id, mut tx) = (secret::id("whk")?, platform.begin().await?);
    let secret = format!("whsec_{}", BASE64_STANDARD.encode(secret::random::<33>()?));
    tx.audit(&caller, "webhook.add", Some(&id), "added").await?;
    let count = values!("SELECT COUNT(*) FROM webhooks WHERE account = $1", &caller.account)
        .fetch_one(tx.db())
        .await?;
    ensure_room(count, MAX_WEBHOOKS, "webhooks")?;
    execute!(
        tx,
        "INSERT INTO webhooks (id, account, url, secret) VALUES ($1, $2, $3, $4)",
        &id,
        &caller.account,
        url.to_string(),
        &secret
    );
    tx.commit().await.map(|()| (StatusCode::CREATED, Json(WebhookSecret { id, secret })))
}

/// Delete a webhook
#[utoipa::path(
    delete, path = "/v1/reliability/webhooks/{id}",
    params(("id" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn delete(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    super::remove(
        &platform,
        &caller,
        "webhook",
        &id,
        "DELETE FROM webhooks WHERE account = $1 AND id = $2",
    )
    .await
}
