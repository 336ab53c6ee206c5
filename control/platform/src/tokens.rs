//! The `tokens` table: an account's API tokens, stored as hashes.

use std::path::Path;

use brownout_model::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::accounts::LOCAL_ACCOUNT;
use crate::caller::{Caller, CallerKind, audit_name_of_person};
use crate::error::{Error, Result};
use crate::state_folder::write_private;
use crate::store::{Connection, Store, Transaction};
use crate::validate::{ensure_below_quota, normalize_name};
use crate::{audit, secret, sessions};

const MAX_TOKENS: i64 = 1_000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub(crate) enum Scope {
    #[serde(rename = "reliability:run")]
    Run,
    #[serde(rename = "reliability:read")]
    Read,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Token {
    name: String,
    scopes: Vec<Scope>,
    created_at: Timestamp,
    /// As the audit log names them. Removing that person revokes the token.
    made_by: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Issued)]
pub(crate) struct IssuedToken {
    pub name: String,
    /// Shown this once.
    pub token: String,
}

pub(crate) async fn create(
    store: &Store,
    caller: &Caller,
    name: &str,
    scopes: &[Scope],
) -> Result<IssuedToken> {
    if scopes.is_empty() {
        return Err(Error::invalid("scopes: give reliability:run, reliability:read or both"));
    }
    let name = normalize_name(name)?;
    let token = secret::new_token("token")?;
    let mut tx = store.begin_in(&caller.account).await?;
    sessions::ensure_still_signed_in(&mut tx, caller).await?;
    audit::record(&mut tx, caller, "token.add", Some(&name), "added").await?;
    let count = sql!("SELECT COUNT(*) FROM tokens WHERE account = $1", caller.account);
    ensure_below_quota(count.value(&mut tx).await?, MAX_TOKENS, "tokens")?;
    let insert = sql!(
        "INSERT INTO tokens (account, name, hash, can_run, can_read, created_at, made_by)
         VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
        caller.account,
        name,
        secret::digest(&token),
        scopes.contains(&Scope::Run),
        scopes.contains(&Scope::Read),
        tx.now,
        caller.audit_name()
    );
    if insert.execute(&mut tx).await? == 0 {
        return Err(Error::conflict(format!("there is already a token `{name}`")));
    }
    tx.commit().await?;
    Ok(IssuedToken { name, token })
}

/// Makes sure that the file holds a token of the local account, replacing one that was revoked.
pub(crate) async fn ensure_local_token(store: &Store, file: &Path) -> Result<()> {
    let mut tx = store.begin().await?;
    let bytes = std::fs::read(file).unwrap_or_default();
    let (saved_token, _, _) = encoding_rs::UTF_8.decode(&bytes);
    if find_caller(&mut tx, &secret::digest(saved_token.trim())).await?.is_none() {
        let token = secret::new_token("token")?;
        sql!(
            "INSERT INTO tokens (account, name, hash, can_run, can_read, created_at)
             VALUES ($1, 'first', $2, TRUE, TRUE, $3)
             ON CONFLICT (account, name) DO UPDATE SET hash = $2, created_at = $3, made_by = NULL",
            LOCAL_ACCOUNT,
            secret::digest(&token),
            tx.now
        )
        .execute(&mut tx)
        .await?;
        write_private(file, &format!("{token}\n")).map_err(|error| {
            Error::unavailable(format!("cannot write {}: {error}", file.display()))
        })?;
    }
    tx.commit().await
}

pub(crate) async fn find_caller(db: &mut Connection, hash: &str) -> Result<Option<Caller>> {
    let select = sql!("SELECT account, name, can_run, can_read FROM tokens WHERE hash = $1", hash);
    let Some((account, name, can_run, can_read)) = select.optional_row(db).await? else {
        return Ok(None);
    };
    let kind = CallerKind::Token { can_run, can_read };
    Ok(Some(Caller { account, name, kind, credential_hash: Some(hash.into()) }))
}

pub(crate) async fn list(db: &mut Connection, account: &str) -> Result<Vec<Token>> {
    let select = sql!(
        "SELECT name, can_run, can_read, created_at, made_by FROM tokens
         WHERE account = $1 ORDER BY name",
        account
    );
    let mut tokens = Vec::new();
    for (name, can_run, can_read, created_at, made_by) in select.rows(db).await? {
        let mut scopes = Vec::new();
        if can_run {
            scopes.push(Scope::Run);
        }
        if can_read {
            scopes.push(Scope::Read);
        }
        tokens.push(Token { name, scopes, created_at: Timestamp::from_ms(created_at), made_by });
    }
    Ok(tokens)
}

pub(crate) async fn revoke(tx: &mut Transaction, caller: &Caller, name: &str) -> Result<()> {
    let name = name.to_ascii_lowercase();
    let delete = sql!("DELETE FROM tokens WHERE account = $1 AND name = $2", caller.account, name);
    if delete.execute(tx).await? == 0 {
        return Err(Error::not_found("token", &name));
    }
    audit::record(tx, caller, "token.delete", Some(&name), "deleted").await
}

pub(crate) async fn revoke_all_made_by(
    tx: &mut Transaction,
    caller: &Caller,
    person: &str,
) -> Result<()> {
    let revoked: Vec<String> = sql!(
        "DELETE FROM tokens WHERE account = $1 AND made_by = $2 RETURNING name",
        caller.account,
        audit_name_of_person(person)
    )
    .values(tx)
    .await?;
    let outcome = format!("deleted with {person}");
    for name in revoked {
        audit::record(tx, caller, "token.delete", Some(&name), &outcome).await?;
    }
    Ok(())
}
