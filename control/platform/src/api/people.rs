//! Routes for people and their sessions.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use brownout_model::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::page::{Page, whole};
use crate::access::{Caller, Need, Rank, Role, person_in_audit};
use crate::accounts::{self, ensure_room};
use crate::error::{Error, Result};
use crate::store::Tx;
use crate::{agents, secret};

const MAX_PEOPLE: i64 = 1_000;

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

#[derive(Serialize, ToSchema)]
pub(super) struct Person {
    name: String,
    role: Role,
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
pub(super) struct Removal {
    /// What becomes of the agents that the person enrolled. It is required if there are any.
    #[param(inline)]
    agents: Option<EnrolledAgents>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum EnrolledAgents {
    Keep,
    Remove,
}

/// Sign in with a password
#[utoipa::path(
    post, path = "/v1/sessions",
    responses((status = 201, description = "Created", body = Session)),
)]
pub(super) async fn sign_in(
    platform: State,
    Json(given): Json<SignIn>,
) -> Result<(StatusCode, Json<Session>)> {
    let token = secret::bearer("session")?;
    let hash = secret::digest(&token);
    let expires_at = platform.sign_in(&given.account, &given.name, given.password, &hash).await?;
    Ok((StatusCode::CREATED, Json(Session { token, expires_at })))
}

/// Sign out
#[utoipa::path(
    delete, path = "/v1/sessions/current",
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn sign_out(platform: State, caller: Caller) -> Result<StatusCode> {
    platform.sign_out(caller.credential.as_deref()).await.map(|()| StatusCode::NO_CONTENT)
}

/// List people
#[utoipa::path(
    get, path = "/v1/people",
    responses((status = 200, description = "Done", body = Page<Person>)),
)]
pub(super) async fn list(platform: State, caller: Caller) -> Result<Json<Page<Person>>> {
    let rows: Vec<(String, String)> =
        rows!("SELECT name, role FROM people WHERE account = $1 ORDER BY name", &caller.account)
            .fetch_all(platform.reader())
            .await?;
    Ok(whole(rows.into_iter().map(|(name, role)| Person { name, role: Role::named(&role) })))
}

/// Add a person
///
/// An admin adds members. Whoever could confirm a run is added by an owner.
#[utoipa::path(
    post, path = "/v1/people",
    responses((status = 201, description = "Created", body = Person)),
)]
pub(super) async fn add(
    platform: State,
    caller: Caller,
    Json(new): Json<NewPerson>,
) -> Result<(StatusCode, Json<Person>)> {
    caller.require(need_to_manage(new.role))?;
    let (name, hash) = (accounts::name(&new.name)?, secret::hash_password(new.password).await?);
    let mut tx = platform.begin().await?;
    tx.audit(&caller, "person.add", Some(&name), new.role.name()).await?;
    let count = values!("SELECT COUNT(*) FROM people WHERE account = $1", &caller.account)
        .fetch_one(tx.db())
        .await?;
    ensure_room(count, MAX_PEOPLE, "people")?;
    if execute!(
        tx,
        "INSERT INTO people (account, name, role, password_hash) VALUES ($1, $2, $3, $4)
         ON CONFLICT DO NOTHING",
        &caller.account,
        &name,
        new.role.name(),
        hash
    ) == 0
    {
        return Err(Error::conflict(format!("there is already a person `{name}`")));
    }
    tx.commit().await.map(|()| (StatusCode::CREATED, Json(Person { name, role: new.role })))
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
    platform: State,
    caller: Caller,
    Path(name): Path<String>,
    Json(change): Json<PersonChange>,
) -> Result<Json<Person>> {
    let name = name.to_ascii_lowercase();
    let is_own_password =
        matches!(caller.rank, Rank::Person(_)) && caller.name == name && change.role.is_none();
    let hash = match change.password {
        Some(password) => Some(secret::hash_password(password).await?),
        None => None,
    };
    let mut tx = platform.begin().await?;
    let old = role_of(&mut tx, &caller, &name).await?;
    let role = change.role.unwrap_or(old);
    if !is_own_password {
        caller.require(need_to_manage(role.max(old)))?;
    }
    execute!(
        tx,
        "UPDATE people SET role = $3, password_hash = COALESCE($4, password_hash) WHERE account = $1
         AND name = $2",
        &caller.account,
        &name,
        role.name(),
        &hash
    );
    execute!(
        tx,
        "DELETE FROM sessions WHERE account = $1 AND person = $2 AND $3",
        &caller.account,
        &name,
        hash.is_some()
    );
    ensure_an_owner_stays(&mut tx, &caller, old).await?;
    tx.audit(
        &caller,
        "person.change",
        Some(&name),
        &format!("{}{}", role.name(), hash.map_or("", |_| ", with a new password")),
    )
    .await?;
    tx.commit().await.map(|()| Json(Person { name, role }))
}

/// Remove a person
///
/// Their sessions end, and so do the API tokens that they made. If they enrolled agents, the answer is 409 with
/// those agents' names until `agents` says what becomes of them.
#[utoipa::path(
    delete, path = "/v1/people/{name}",
    params(("name" = String, Path), Removal),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn remove(
    platform: State,
    caller: Caller,
    Path(name): Path<String>,
    Query(removal): Query<Removal>,
) -> Result<StatusCode> {
    let (name, mut tx) = (name.to_ascii_lowercase(), platform.begin().await?);
    let role = role_of(&mut tx, &caller, &name).await?;
    caller.require(need_to_manage(role))?;
    execute!(tx, "DELETE FROM people WHERE account = $1 AND name = $2", &caller.account, &name);
    ensure_an_owner_stays(&mut tx, &caller, role).await?;
    settle_agents_of(&mut tx, &caller, &name, removal.agents).await?;
    revoke_tokens_of(&mut tx, &caller, &name).await?;
    tx.audit(&caller, "person.delete", Some(&name), "deleted").await?;
    tx.commit().await.map(|()| StatusCode::NO_CONTENT)
}

async fn revoke_tokens_of(tx: &mut Tx<'_>, caller: &Caller, person: &str) -> Result<()> {
    let revoked: Vec<String> = values!(
        "DELETE FROM tokens WHERE account = $1 AND made_by = $2 RETURNING name",
        &caller.account,
        person_in_audit(person)
    )
    .fetch_all(tx.db())
    .await?;
    for token in revoked {
        tx.audit(caller, "token.delete", Some(&token), &format!("deleted with {person}")).await?;
    }
    Ok(())
}

/// The person has seen these agents' tokens, but revoking one stops a working agent. So the caller decides.
async fn settle_agents_of(
    tx: &mut Tx<'_>,
    caller: &Caller,
    person: &str,
    choice: Option<EnrolledAgents>,
) -> Result<()> {
    let enrolled: Vec<String> = values!(
        "SELECT name FROM agents WHERE account = $1 AND made_by = $2 ORDER BY name",
        &caller.account,
        person_in_audit(person)
    )
    .fetch_all(tx.db())
    .await?;
    for agent in &enrolled {
        let id = agents::id(Some(&caller.account), agent);
        match choice {
            Some(EnrolledAgents::Remove) => {
                tx.remove_agent(&id, false).await?;
                let outcome = format!("deleted with {person}");
                tx.audit(caller, "agent.delete", Some(agent), &outcome).await?;
            }
            Some(EnrolledAgents::Keep) => {
                // Whoever keeps it answers for it from now on.
                execute!(tx, "UPDATE agents SET made_by = $2 WHERE id = $1", &id, caller.who());
                tx.audit(caller, "agent.keep", Some(agent), &format!("kept without {person}"))
                    .await?;
            }
            None => {
                return Err(Error::conflict(format!(
                    "`{person}` is not removed yet, because the tokens of the agents that they enrolled would go on \
                     working: {}. Choose with `brownout people remove {person} --agents remove` or `--agents keep` \
                     (in the API, ?agents=remove or ?agents=keep)",
                    enrolled.join(", ")
                )));
            }
        }
    }
    Ok(())
}

/// An admin who could set another's password could confirm a run in that name.
fn need_to_manage(role: Role) -> Need {
    if role == Role::Member { Need::Admin } else { Need::Owner }
}

async fn role_of(tx: &mut Tx<'_>, caller: &Caller, name: &str) -> Result<Role> {
    let role: Option<String> =
        values!("SELECT role FROM people WHERE account = $1 AND name = $2", &caller.account, name)
            .fetch_optional(tx.db())
            .await?;
    role.map(|role| Role::named(&role)).ok_or_else(|| Error::missing("person", name))
}

async fn ensure_an_owner_stays(tx: &mut Tx<'_>, caller: &Caller, changed: Role) -> Result<()> {
    let owners: i64 = values!(
        "SELECT COUNT(*) FROM people WHERE account = $1 AND role = 'owner'",
        &caller.account
    )
    .fetch_one(tx.db())
    .await?;
    if changed == Role::Owner && owners == 0 {
        Err(Error::conflict("this is the account's last owner; add another first"))
    } else {
        Ok(())
    }
}
