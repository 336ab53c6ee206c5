//! The `sessions` table, for people who gave a password, and the `link_sessions` table, for one-time
//! sign-in links and the sessions that they open.

use std::time::Duration;

use brownout_model::Timestamp;

use crate::caller::{Caller, CallerKind, Role};
use crate::error::{Error, Result};
use crate::store::{Connection, Transaction};

pub(crate) const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3_600);
const LINK_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// Returns the time at which the session expires.
pub(crate) async fn insert(
    tx: &mut Transaction,
    hash: &str,
    account: &str,
    person: &str,
) -> Result<Timestamp> {
    let expires_at = tx.now + SESSION_LIFETIME;
    sql!(
        "INSERT INTO sessions (hash, account, person, expires_at) VALUES ($1, $2, $3, $4)",
        hash,
        account,
        person,
        expires_at
    )
    .execute(tx)
    .await?;
    Ok(expires_at)
}

pub(crate) async fn insert_link(tx: &mut Transaction, hash: &str, account: &str) -> Result<()> {
    sql!(
        "INSERT INTO link_sessions (hash, account, expires_at) VALUES ($1, $2, $3)",
        hash,
        account,
        tx.now + LINK_LIFETIME
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Turns a sign-in link into a session. Returns false if the link has already been used.
pub(crate) async fn redeem_link(
    tx: &mut Transaction,
    link_hash: &str,
    session_hash: &str,
) -> Result<bool> {
    let update = sql!(
        "UPDATE link_sessions SET hash = $2, expires_at = $3 WHERE hash = $1",
        link_hash,
        session_hash,
        tx.now + SESSION_LIFETIME
    );
    Ok(update.execute(tx).await? == 1)
}

/// Looks in both tables, and ignores what has expired.
pub(crate) async fn find_caller(
    db: &mut Connection,
    hash: &str,
    now: Timestamp,
) -> Result<Option<Caller>> {
    let found: Option<(String, String, Option<String>)> = sql!(
        "SELECT p.account, p.name, p.role FROM sessions s
         JOIN people p ON p.account = s.account AND p.name = s.person
         WHERE s.hash = $1 AND s.expires_at > $2
         UNION ALL
         SELECT account, 'sign-in link', NULL FROM link_sessions WHERE hash = $1 AND expires_at > $2",
        hash,
        now
    )
    .optional_row(db)
    .await?;
    let Some((account, name, role)) = found else { return Ok(None) };
    let kind = match role {
        Some(role) => CallerKind::Person(Role::from_name(&role)),
        None => CallerKind::SignInLink,
    };
    Ok(Some(Caller { account, name, kind, credential_hash: Some(hash.into()) }))
}

/// A person may be removed between the start of their request and its transaction. Call this before
/// issuing a token, which would otherwise outlive them.
pub(crate) async fn ensure_still_signed_in(tx: &mut Transaction, caller: &Caller) -> Result<()> {
    if !caller.is_person() {
        return Ok(());
    }
    let select =
        sql!("SELECT EXISTS (SELECT 1 FROM sessions WHERE hash = $1)", caller.credential_hash);
    let is_signed_in: bool = select.value(tx).await?;
    if !is_signed_in {
        return Err(Error::unauthorized("the session has ended"));
    }
    Ok(())
}

pub(crate) async fn delete(tx: &mut Transaction, hash: &str) -> Result<()> {
    sql!("DELETE FROM sessions WHERE hash = $1", hash).execute(tx).await?;
    sql!("DELETE FROM link_sessions WHERE hash = $1", hash).execute(tx).await?;
    Ok(())
}

pub(crate) async fn delete_all_of(tx: &mut Transaction, account: &str, person: &str) -> Result<()> {
    sql!("DELETE FROM sessions WHERE account = $1 AND person = $2", account, person)
        .execute(tx)
        .await?;
    Ok(())
}

pub(crate) async fn delete_expired(tx: &mut Transaction, now: Timestamp) -> Result<u64> {
    sql!("DELETE FROM sessions WHERE expires_at <= $1", now).execute(tx).await
}

pub(crate) async fn delete_expired_links(tx: &mut Transaction, now: Timestamp) -> Result<u64> {
    sql!("DELETE FROM link_sessions WHERE expires_at <= $1", now).execute(tx).await
}
