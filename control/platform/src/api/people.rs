//! Routes for people and their sessions.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use brownout_model::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::caller::{Caller, Role};
use crate::error::Result;
use crate::page::Page;
use crate::people::{self, EnrolledAgentsChoice, Person};
use crate::state::AppState;
use crate::store::Store;
use crate::{auth, secret};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SignIn {
    account: String,
    name: String,
    password: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Session {
    /// Sent as a bearer token.
    token: String,
    expires_at: Timestamp,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewPerson {
    name: String,
    role: Role,
    password: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PersonChange {
    role: Option<Role>,
    password: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct RemoveQuery {
    /// What becomes of the agents that the person enrolled. It is required if there are any.
    #[param(inline)]
    agents: Option<EnrolledAgentsChoice>,
}

/// Sign in with a password
#[utoipa::path(
    post, path = "/v1/sessions",
    responses((status = 201, description = "Created", body = Session)),
)]
pub(super) async fn sign_in(
    State(state): State<AppState>,
    Json(credentials): Json<SignIn>,
) -> Result<(StatusCode, Json<Session>)> {
    let SignIn { account, name, password } = credentials;
    let token = secret::new_token("session")?;
    let (throttle, session_hash) = (&state.sign_in_throttle, secret::digest(&token));
    let expires_at =
        auth::sign_in(&state.store, throttle, &account, &name, password, &session_hash).await?;
    Ok((StatusCode::CREATED, Json(Session { token, expires_at })))
}

/// Sign out
#[utoipa::path(
    delete, path = "/v1/sessions/current",
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn sign_out(State(store): State<Store>, caller: Caller) -> Result<StatusCode> {
    auth::sign_out(&store, &caller).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List people
#[utoipa::path(
    get, path = "/v1/people",
    responses((status = 200, description = "Done", body = Page<Person>)),
)]
pub(super) async fn list(State(store): State<Store>, caller: Caller) -> Result<Json<Page<Person>>> {
    Ok(Json(Page::complete(people::list(&mut store.reader(), &caller.account).await?)))
}

/// Add a person
///
/// An admin adds members. Whoever could confirm a run is added by an owner.
#[utoipa::path(
    post, path = "/v1/people",
    responses((status = 201, description = "Created", body = Person)),
)]
pub(super) async fn add(
    State(store): State<Store>,
    caller: Caller,
    Json(new): Json<NewPerson>,
) -> Result<(StatusCode, Json<Person>)> {
    let person = people::create(&store, &caller, &new.name, new.role, new.password).await?;
    Ok((StatusCode::CREATED, Json(person)))
}

/// Change a person's role or password
///
/// Anyone may change their own password, which ends their sessions. The rest is as for adding a person.
#[utoipa::path(
    patch, path = "/v1/people/{name}",
    params(("name" = String, Path)),
    responses((status = 200, description = "Done", body = Person)),
)]
pub(super) async fn change(
    State(store): State<Store>,
    caller: Caller,
    Path(name): Path<String>,
    Json(change): Json<PersonChange>,
) -> Result<Json<Person>> {
    Ok(Json(people::update(&store, &caller, &name, change.role, change.password).await?))
}

/// Remove a person
///
/// Their sessions end, and so do the API tokens that they made. If they enrolled agents, the answer is 409 with
/// those agents' names until `agents` says what becomes of them.
#[utoipa::path(
    delete, path = "/v1/people/{name}",
    params(("name" = String, Path), RemoveQuery),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn remove(
    State(store): State<Store>,
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<RemoveQuery>,
) -> Result<StatusCode> {
    let mut tx = store.begin_in(&caller.account).await?;
    people::remove(&mut tx, &caller, &name, query.agents).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
