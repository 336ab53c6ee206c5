//! The `scenarios` table, keyed by id and version. It is the only place that keeps a request body
//! that a user wrote.

use brownout_model::{ScenarioRef, Timestamp};
use brownout_policy::scenario::Scenario;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::audit::AuditEntry;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::page::{Page, PageRequest};
use crate::store::{Connection, Store, Transaction, from_json, to_json};
use crate::validate::ensure_below_quota;
use crate::{accounts, audit};

const MAX_VERSIONS: i64 = 10_000;

/// The SQL condition that no open run and no schedule refers to a row of `scenarios`.
macro_rules! is_unused {
    () => {
        "NOT EXISTS (SELECT 1 FROM open_runs o WHERE o.account = scenarios.account
           AND o.scenario = scenarios.id AND o.version = scenarios.version)
         AND NOT EXISTS (SELECT 1 FROM schedules s WHERE s.account = scenarios.account
           AND s.scenario = scenarios.id AND s.version = scenarios.version)"
    };
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ScenarioVersion {
    id: String,
    version: String,
    stored_at: Timestamp,
    /// If not, it was only run, and goes 90 days later.
    kept: bool,
    /// The `id` alone means this version.
    current: bool,
}

/// How long a stored version stays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retention {
    /// A user stored it on purpose, so it stays until it is deleted.
    Permanent,
    /// It is stored only because it was run, so it may be evicted once nothing uses it.
    Temporary,
}

pub(crate) fn parse(json: &Value) -> Result<Scenario> {
    Scenario::from_json(json).map_err(|problem| Error::invalid(format!("scenario: {problem}")))
}

/// Takes the `scenario` of a request: the name of a stored one, or a new one, which is then stored.
pub(crate) async fn resolve(
    tx: &mut Transaction,
    account: &str,
    given: &Value,
) -> Result<Scenario> {
    if let Some(name) = given.as_str() {
        return get_by_name(tx, account, name).await;
    }
    let scenario = parse(given)?;
    save(tx, account, &scenario, Retention::Temporary).await?;
    Ok(scenario)
}

pub(crate) async fn get(db: &mut Connection, account: &str, key: &ScenarioRef) -> Result<Scenario> {
    let found = find(db, account, &key.id, Some(&key.version)).await?;
    found.ok_or_else(|| Error::not_found("scenario", &key.id))
}

/// `name` is an `id`, which means its current version, or `id@version`.
pub(crate) async fn get_by_name(
    db: &mut Connection,
    account: &str,
    name: &str,
) -> Result<Scenario> {
    let mut found = find(db, account, name, None).await?;
    if found.is_none()
        && let Some((id, version)) = name.rsplit_once('@')
    {
        found = find(db, account, id, Some(version)).await?;
    }
    found.ok_or_else(|| Error::not_found("scenario", name))
}

/// Makes it the current version of its name.
pub(crate) async fn store(
    store: &Store,
    caller: &Caller,
    scenario: &Scenario,
) -> Result<ScenarioRef> {
    let mut tx = store.begin_in(&caller.account).await?;
    save(&mut tx, &caller.account, scenario, Retention::Permanent).await?;
    let entry = AuditEntry::new(
        tx.now,
        &caller.audit_name(),
        "scenario.store",
        &format!("stored version {}", scenario.version()),
    );
    audit::insert(
        &mut tx,
        &caller.account,
        entry.with_subject(&scenario.name).with_scenario(scenario),
    )
    .await?;
    tx.commit().await?;
    Ok(scenario.into())
}

pub(crate) async fn save(
    tx: &mut Transaction,
    account: &str,
    scenario: &Scenario,
    retention: Retention,
) -> Result<()> {
    let version = scenario.version();
    // A version is short enough to forge, and a person confirms a run by its version.
    if let Some(stored) = find(tx, account, &scenario.name, Some(&version)).await?
        && stored.canonical_json() != scenario.canonical_json()
    {
        return Err(Error::conflict("another scenario of this name has the same version"));
    }
    let number = accounts::next_row_number(tx, account).await?;
    sql!(
        "INSERT INTO scenarios (account, id, version, number, stored_at, is_kept, body)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (account, id, version) DO UPDATE
           SET number = CASE WHEN scenarios.is_kept AND NOT $6 THEN scenarios.number ELSE $4 END,
               stored_at = CASE WHEN scenarios.is_kept AND NOT $6 THEN scenarios.stored_at ELSE $5 END,
               is_kept = scenarios.is_kept OR $6, body = $7",
        account,
        scenario.name,
        version,
        number,
        tx.now,
        retention == Retention::Permanent,
        to_json(scenario)?
    )
    .execute(tx)
    .await?;
    enforce_quota(tx, account, number).await
}

/// Newest first.
pub(crate) async fn list(
    db: &mut Connection,
    account: &str,
    page: PageRequest,
) -> Result<Page<ScenarioVersion>> {
    let select = sql!(
        "SELECT number, id, version, stored_at, is_kept,
                NOT EXISTS (SELECT 1 FROM scenarios later WHERE later.account = $1 AND later.id = scenarios.id
                            AND (later.is_kept, later.number) > (scenarios.is_kept, scenarios.number))
         FROM scenarios
         WHERE account = $1 AND number < $2 ORDER BY number DESC LIMIT $3",
        account,
        page.before(),
        page.rows_to_fetch()
    );
    let mut versions = Vec::new();
    for (number, id, version, stored_at, kept, current) in select.rows(db).await? {
        let stored_at = Timestamp::from_ms(stored_at);
        versions.push((number, ScenarioVersion { id, version, stored_at, kept, current }));
    }
    Ok(page.page(versions))
}

/// Deletes every version, or fails if one of them is in use.
pub(crate) async fn delete(tx: &mut Transaction, caller: &Caller, id: &str) -> Result<()> {
    let delete = sql!(
        concat!("DELETE FROM scenarios WHERE account = $1 AND id = $2 AND ", is_unused!()),
        caller.account,
        id
    );
    let deleted = delete.execute(tx).await?;
    if find(tx, &caller.account, id, None).await?.is_some() {
        return Err(Error::conflict(
            "a schedule, or a run that is queued or running, has this scenario",
        ));
    }
    if deleted == 0 {
        return Err(Error::not_found("scenario", id));
    }
    audit::record(tx, caller, "scenario.delete", Some(id), "deleted").await
}

pub(crate) async fn delete_old_unused(tx: &mut Transaction, cutoff: Timestamp) -> Result<u64> {
    sql!(
        concat!("DELETE FROM scenarios WHERE stored_at <= $1 AND NOT is_kept AND ", is_unused!()),
        cutoff
    )
    .execute(tx)
    .await
}

/// Without a version, finds the one that was last stored on purpose, or else the one that was last run.
async fn find(
    db: &mut Connection,
    account: &str,
    id: &str,
    version: Option<&str>,
) -> Result<Option<Scenario>> {
    let select = sql!(
        "SELECT body FROM scenarios WHERE account = $1 AND id = $2 AND ($3 IS NULL OR version = $3)
         ORDER BY is_kept DESC, number DESC LIMIT 1",
        account,
        id,
        version
    );
    select.optional_value(db).await?.map(from_json).transpose()
}

/// If the row `new_number` takes the account over its quota, evicts the oldest unused temporary version.
async fn enforce_quota(tx: &mut Transaction, account: &str, new_number: i64) -> Result<()> {
    let others: i64 =
        sql!("SELECT COUNT(*) - 1 FROM scenarios WHERE account = $1", account).value(tx).await?;
    if others < MAX_VERSIONS {
        return Ok(());
    }
    let evict = sql!(
        concat!(
            "DELETE FROM scenarios WHERE account = $1 AND number = (SELECT MIN(number) FROM scenarios
             WHERE account = $1 AND number < $2 AND NOT is_kept AND ",
            is_unused!(),
            ")"
        ),
        account,
        new_number
    );
    let evicted = evict.execute(tx).await? as i64;
    ensure_below_quota(others - evicted, MAX_VERSIONS, "versions of scenarios")
}
