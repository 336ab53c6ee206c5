//! Routes for API tokens.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::caller::Caller;
use crate::error::Result;
use crate::page::Page;
use crate::store::Store;
use crate::tokens::{self, IssuedToken, Scope, Token};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    name: String,
    scopes: Vec<Scope>,
}

/// List tokens
#[utoipa::path(
    get, path = "/v1/tokens",
    responses((status = 200, description = "Done", body = Page<Token>)),
)]
pub(super) async fn list(State(store): State<Store>, caller: Caller) -> Result<Json<Page<Token>>> {
    Ok(Json(Page::complete(tokens::list(&mut store.reader(), &caller.account).await?)))
}

/// Make a token
#[utoipa::path(
    post, path = "/v1/tokens",
    responses((status = 201, description = "Created", body = IssuedToken)),
)]
pub(super) async fn add(
    State(store): State<Store>,
    caller: Caller,
    Json(new): Json<NewToken>,
) -> Result<(StatusCode, Json<IssuedToken>)> {
    Ok((StatusCode::CREATED, Json(tokens::create(&store, &caller, &new.name, &new.scopes).await?)))
}

/// Revoke a token
#[utoipa::path(
    delete, path = "/v1/tokens/{name}",
    params(("name" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn revoke(
    State(store): State<Store>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    let mut tx = store.begin_in(&caller.account).await?;
    tokens::revoke(&mut tx, &caller, &name).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
