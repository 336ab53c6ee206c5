//! The `people` table: an account's owners, admins and members, with their password hashes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::caller::{Caller, Permission, Role, audit_name_of_person};
use crate::error::{Error, Result};
use crate::store::{Connection, Store, Transaction};
use crate::validate::{ensure_below_quota, normalize_name};
use crate::{agent_lifecycle, agents, audit, secret, sessions, tokens};

const MAX_PEOPLE: i64 = 1_000;

#[derive(Serialize, ToSchema)]
pub(crate) struct Person {
    name: String,
    role: Role,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EnrolledAgentsChoice {
    Keep,
    Remove,
}

pub(crate) async fn list(db: &mut Connection, account: &str) -> Result<Vec<Person>> {
    let select = sql!("SELECT name, role FROM people WHERE account = $1 ORDER BY name", account);
    let rows: Vec<(String, String)> = select.rows(db).await?;
    Ok(rows.into_iter().map(|(name, role)| Person { name, role: Role::from_name(&role) }).collect())
}

pub(crate) async fn password_hash(
    db: &mut Connection,
    account: &str,
    name: &str,
) -> Result<Option<String>> {
    sql!("SELECT password_hash FROM people WHERE account = $1 AND name = $2", account, name)
        .optional_value(db)
        .await
}

pub(crate) async fn create(
    store: &Store,
    caller: &Caller,
    name: &str,
    role: Role,
    password: String,
) -> Result<Person> {
    caller.require(permission_to_manage(role))?;
    let name = normalize_name(name)?;
    let password_hash = secret::hash_password(password).await?;
    let mut tx = store.begin_in(&caller.account).await?;
    audit::record(&mut tx, caller, "person.add", Some(&name), role.name()).await?;
    let count = sql!("SELECT COUNT(*) FROM people WHERE account = $1", caller.account);
    ensure_below_quota(count.value(&mut tx).await?, MAX_PEOPLE, "people")?;
    let insert = sql!(
        "INSERT INTO people (account, name, role, password_hash) VALUES ($1, $2, $3, $4)
         ON CONFLICT DO NOTHING",
        caller.account,
        name,
        role.name(),
        password_hash
    );
    if insert.execute(&mut tx).await? == 0 {
        return Err(Error::conflict(format!("there is already a person `{name}`")));
    }
    tx.commit().await?;
    Ok(Person { name, role })
}

/// What is `None` stays as it is. A new password ends the person's sessions.
pub(crate) async fn update(
    store: &Store,
    caller: &Caller,
    name: &str,
    new_role: Option<Role>,
    new_password: Option<String>,
) -> Result<Person> {
    let name = name.to_ascii_lowercase();
    let new_hash = match new_password {
        Some(password) => Some(secret::hash_password(password).await?),
        None => None,
    };
    let mut tx = store.begin_in(&caller.account).await?;
    let old_role = role_of(&mut tx, &caller.account, &name).await?;
    let role = new_role.unwrap_or(old_role);
    let is_own_password = caller.is_person() && caller.name == name && new_role.is_none();
    if !is_own_password {
        caller.require(permission_to_manage(role.max(old_role)))?;
    }
    sql!(
        "UPDATE people SET role = $3, password_hash = COALESCE($4, password_hash)
         WHERE account = $1 AND name = $2",
        caller.account,
        name,
        role.name(),
        new_hash
    )
    .execute(&mut tx)
    .await?;
    if old_role == Role::Owner {
        ensure_an_owner_remains(&mut tx, &caller.account).await?;
    }
    let mut outcome = role.name().to_owned();
    if new_hash.is_some() {
        sessions::delete_all_of(&mut tx, &caller.account, &name).await?;
        outcome.push_str(", with a new password");
    }
    audit::record(&mut tx, caller, "person.change", Some(&name), &outcome).await?;
    tx.commit().await?;
    Ok(Person { name, role })
}

/// Also ends the person's sessions, and revokes the API tokens that they made.
pub(crate) async fn remove(
    tx: &mut Transaction,
    caller: &Caller,
    name: &str,
    agents_choice: Option<EnrolledAgentsChoice>,
) -> Result<()> {
    let name = name.to_ascii_lowercase();
    let role = role_of(tx, &caller.account, &name).await?;
    caller.require(permission_to_manage(role))?;
    sql!("DELETE FROM people WHERE account = $1 AND name = $2", caller.account, name)
        .execute(tx)
        .await?;
    if role == Role::Owner {
        ensure_an_owner_remains(tx, &caller.account).await?;
    }
    keep_or_remove_agents(tx, caller, &name, agents_choice).await?;
    tokens::revoke_all_made_by(tx, caller, &name).await?;
    audit::record(tx, caller, "person.delete", Some(&name), "deleted").await
}

/// The person has seen the tokens of the agents that they enrolled, but revoking such a token stops a
/// working agent. The caller therefore has to choose.
async fn keep_or_remove_agents(
    tx: &mut Transaction,
    caller: &Caller,
    person: &str,
    choice: Option<EnrolledAgentsChoice>,
) -> Result<()> {
    let names =
        agents::names_enrolled_by(tx, &caller.account, &audit_name_of_person(person)).await?;
    for name in &names {
        match choice {
            Some(EnrolledAgentsChoice::Remove) => {
                agent_lifecycle::remove(tx, caller, name, &format!("deleted with {person}"))
                    .await?;
            }
            Some(EnrolledAgentsChoice::Keep) => {
                // Whoever keeps the agent is responsible for it from now on.
                let agent_id = agents::id_in_account(&caller.account, name);
                agents::set_enrolled_by(tx, &agent_id, &caller.audit_name()).await?;
                let outcome = format!("kept without {person}");
                audit::record(tx, caller, "agent.keep", Some(name), &outcome).await?;
            }
            None => {
                return Err(Error::conflict(format!(
                    "`{person}` is not removed yet, because the tokens of the agents that they enrolled would go on \
                     working: {}. Choose with `brownout people remove {person} --agents remove` or `--agents keep` \
                     (in the API, ?agents=remove or ?agents=keep)",
                    names.join(", ")
)).with_agents(names.clone()));
            }
        }
    }
    Ok(())
}

/// Admins manage only members. An admin who could set another admin's password could confirm a run
/// in that person's name.
fn permission_to_manage(role: Role) -> Permission {
    if role == Role::Member { Permission::Admin } else { Permission::Owner }
}

async fn role_of(db: &mut Connection, account: &str, name: &str) -> Result<Role> {
    let select = sql!("SELECT role FROM people WHERE account = $1 AND name = $2", account, name);
    let role: Option<String> = select.optional_value(db).await?;
    Ok(Role::from_name(&role.ok_or_else(|| Error::not_found("person", name))?))
}

async fn ensure_an_owner_remains(db: &mut Connection, account: &str) -> Result<()> {
    let select = sql!("SELECT COUNT(*) FROM people WHERE account = $1 AND role = 'owner'", account);
    let owners: i64 = select.value(db).await?;
    if owners == 0 {
        return Err(Error::conflict("this is the account's last owner; add another first"));
    }
    Ok(())
}
