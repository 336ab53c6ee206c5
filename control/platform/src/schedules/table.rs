//! The `schedules` table.

use brownout_model::{ScenarioRef, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::accounts;
use crate::error::{Error, Result};
use crate::store::{Connection, Transaction, from_json, to_json};

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Schedule {
    pub id: String,
    pub cron: String,
    /// It keeps to this version, whatever is stored later.
    pub scenario: ScenarioRef,
    pub agent: String,
    /// A schedule that is paused has no next fire, and misses none.
    #[serde(default)]
    pub paused: bool,
    pub next_at: Option<Timestamp>,
    pub last_run: Option<String>,
    pub fired: u64,
    /// Fires that fell due while the last run was queued or running, or that could not start.
    pub skipped: u64,
    /// Fires that fell due while the platform was down.
    pub missed: u64,
    /// Why the last fire started no run.
    pub note: Option<String>,
    pub last_fired_at: Option<Timestamp>,
}

pub(super) async fn find(db: &mut Connection, account: &str, id: &str) -> Result<Option<Schedule>> {
    let select = sql!("SELECT body FROM schedules WHERE account = $1 AND id = $2", account, id);
    select.optional_value(db).await?.map(from_json).transpose()
}

pub(crate) async fn get(db: &mut Connection, account: &str, id: &str) -> Result<Schedule> {
    find(db, account, id).await?.ok_or_else(|| Error::not_found("schedule", id))
}

/// Oldest first, as they are stored.
pub(crate) async fn list_raw(db: &mut Connection, account: &str) -> Result<Vec<Box<RawValue>>> {
    let select = sql!("SELECT body FROM schedules WHERE account = $1 ORDER BY number", account);
    let bodies: Vec<String> = select.values(db).await?;
    bodies.into_iter().map(|body| Ok(RawValue::from_string(body)?)).collect()
}

pub(super) async fn count(db: &mut Connection, account: &str) -> Result<i64> {
    sql!("SELECT COUNT(*) FROM schedules WHERE account = $1", account).value(db).await
}

/// The account and the id of each schedule that is due.
pub(super) async fn due(db: &mut Connection, now: Timestamp) -> Result<Vec<(String, String)>> {
    sql!("SELECT account, id FROM schedules WHERE next_at <= $1 ORDER BY next_at, number", now)
        .rows(db)
        .await
}

pub(super) async fn save(tx: &mut Transaction, account: &str, schedule: &Schedule) -> Result<()> {
    let number = accounts::next_row_number(tx, account).await?;
    sql!(
        "INSERT INTO schedules (id, account, number, scenario, version, next_at, body)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (id) DO UPDATE SET scenario = $4, version = $5, next_at = $6, body = $7",
        schedule.id,
        account,
        number,
        schedule.scenario.id,
        schedule.scenario.version,
        schedule.next_at,
        to_json(schedule)?
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub(super) async fn delete(tx: &mut Transaction, account: &str, id: &str) -> Result<()> {
    let delete = sql!("DELETE FROM schedules WHERE account = $1 AND id = $2", account, id);
    match delete.execute(tx).await? {
        0 => Err(Error::not_found("schedule", id)),
        _ => Ok(()),
    }
}
