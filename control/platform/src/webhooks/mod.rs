//! The `webhooks` table: the endpoints to which an account's events are sent.

pub(crate) mod deliveries;
pub(crate) mod sender;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brownout_policy::address::HttpUrl;
use serde::Serialize;
use utoipa::ToSchema;

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::store::{Connection, Transaction};
use crate::validate::ensure_below_quota;
use crate::{audit, secret};

const MAX_WEBHOOKS: i64 = 16;
const SECRET_PREFIX: &str = "whsec_";

#[derive(Serialize, ToSchema)]
pub(crate) struct Webhook {
    id: String,
    url: String,
    /// It answered 410.
    disabled: bool,
    /// Events that it has yet to take.
    waiting: i64,
    /// What went wrong with the last attempt.
    #[serde(rename = "trouble")]
    last_error: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct WebhookSecret {
    id: String,
    /// Shown this once.
    secret: String,
}

/// Parses a new webhook's URL, and refuses one that the operator's settings do not allow.
pub(crate) fn parse_allowed_url(
    text: &str,
    settings: &Settings,
    caller: &Caller,
) -> Result<HttpUrl> {
    let url =
        HttpUrl::parse(text.trim()).map_err(|error| Error::invalid(format!("url: {error}")))?;
    if settings.allows_webhook(&url) {
        return Ok(url);
    }
    let allow_list = match caller.credential_hash {
        Some(_) => "the operator's webhook_targets",
        None => "the webhook_targets of the state folder's platform.toml",
    };
    Err(Error::invalid(format!("{allow_list} do not allow {}", url.without_query())))
}

pub(crate) async fn create(
    tx: &mut Transaction,
    caller: &Caller,
    url: &HttpUrl,
) -> Result<WebhookSecret> {
    let id = secret::new_id("whk")?;
    let key = BASE64_STANDARD.encode(secret::random_bytes::<33>()?);
    let secret = format!("{SECRET_PREFIX}{key}");
    audit::record(tx, caller, "webhook.add", Some(&id), "added").await?;
    let count =
        sql!("SELECT COUNT(*) FROM webhooks WHERE account = $1", caller.account).value(tx).await?;
    ensure_below_quota(count, MAX_WEBHOOKS, "webhooks")?;
    sql!(
        "INSERT INTO webhooks (id, account, url, secret) VALUES ($1, $2, $3, $4)",
        id,
        caller.account,
        url.to_string(),
        secret
    )
    .execute(tx)
    .await?;
    Ok(WebhookSecret { id, secret })
}

pub(crate) async fn list(db: &mut Connection, account: &str) -> Result<Vec<Webhook>> {
    let select = sql!(
        "SELECT id, url, is_disabled, (SELECT COUNT(*) FROM deliveries WHERE webhook = w.id), trouble
         FROM webhooks w WHERE account = $1 ORDER BY url",
        account
    );
    let mut webhooks = Vec::new();
    for (id, url, disabled, waiting, last_error) in select.rows(db).await? {
        webhooks.push(Webhook { id, url, disabled, waiting, last_error });
    }
    Ok(webhooks)
}

pub(crate) async fn delete(tx: &mut Transaction, caller: &Caller, id: &str) -> Result<()> {
    let id = id.to_ascii_lowercase();
    let delete = sql!("DELETE FROM webhooks WHERE account = $1 AND id = $2", caller.account, id);
    if delete.execute(tx).await? == 0 {
        return Err(Error::not_found("webhook", &id));
    }
    audit::record(tx, caller, "webhook.delete", Some(&id), "deleted").await
}

async fn record_last_attempt(
    tx: &mut Transaction,
    id: &str,
    error: Option<&str>,
    is_disabled: bool,
) -> Result<()> {
    sql!(
        "UPDATE webhooks SET trouble = $2, is_disabled = $3 WHERE id = $1",
        id,
        error,
        is_disabled
    )
    .execute(tx)
    .await?;
    Ok(())
}
