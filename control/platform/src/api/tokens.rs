//! Routes for API tokens.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use brownout_model::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::State;
use super::agents::Issued;
use super::page::{Page, whole};
use crate::access::Caller;
use crate::accounts::{self, ensure_room};
use crate::error::{Error, Result};
use crate::secret;

const MAX_TOKENS: i64 = 1_000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub(super) enum Scope {
    #[serde(rename = "reliability:run")]
    Run,
    #[serde(rename = "reliability:read")]
    Read,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    name: String,
    scopes: Vec<Scope>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Token {
    name: String,
    scopes: Vec<Scope>,
    created_at: Timestamp,
    /// As the audit log names them. Removing that person revokes the token.
    made_by: Option<String>,
}

/// List tokens
#[utoipa::path(
    get, path = "/v1/tokens",
    responses((status = 200, description = "Done", body = Page<Token>)),
)]
pub(super) async fn list(platform: State, caller: Caller) -> Result<Json<Page<Token>>> {
    let rows = rows!(
        "SELECT name, can_run, can_read, created_at, made_by FROM tokens
         WHERE account = $1 ORDER BY name",
        &caller.account
    )
    .fetch_all(platform.reader())
    .await?;
    let token = |(name, can_run, can_read, at, made_by): (String, bool, bool, i64, _)| Token {
        name,
        scopes: can_run
            .then_some(Scope::Run)
            .into_iter()
            .chain(can_read.then_some(Scope::Read))
            .collect(),
        created_at: Timestamp::from_ms(at),
        made_by,
    };
    Ok(whole(rows.into_iter().map(token)))
}

/// Make a token
#[utoipa::path(
    post, path = "/v1/tokens",
    responses((status = 201, description = "Created", body = Issued)),
)]
pub(super) async fn add(
    platform: State,
    caller: Caller,
    Json(new): Json<NewToken>,
) -> Result<(StatusCode, Json<Issued>)> {
    if new.scopes.is_empty() {
        return Err(Error::invalid("scopes: give reliability:run, reliability:read or both"));
    }
    let (name, token, mut tx) =
        (accounts::name(&new.name)?, secret::bearer("token")?, platform.begin().await?);
    tx.ensure_still_signed_in(&caller).await?;
    tx.audit(&caller, "token.add", Some(&name), "added").await?;
    let count = values!("SELECT COUNT(*) FROM tokens WHERE account = $1", &caller.account)
        .fetch_one(tx.db())
        .await?;
    ensure_room(count, MAX_TOKENS, "tokens")?;
    let added = execute!(
        tx,
        "INSERT INTO tokens (account, name, hash, can_run, can_read, created_at, made_by)
         VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
        &caller.account,
        &name,
        secret::digest(&token),
        new.scopes.contains(&Scope::Run),
        new.scopes.contains(&Scope::Read),
        tx.now.ms(),
        caller.who()
    );
    if added == 0 {
        return Err(Error::conflict(format!("there is already a token `{name}`")));
    }
    tx.commit().await.map(|()| (StatusCode::CREATED, Json(Issued { name, token })))
}

/// Revoke a token
#[utoipa::path(
    delete, path = "/v1/tokens/{name}",
    params(("name" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn revoke(
    platform: State,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    super::remove(
        &platform,
        &caller,
        "token",
        &name,
        "DELETE FROM tokens WHERE account = $1 AND name = $2",
    )
    .await
}
