//! The `accounts` table: each account's plan, switches and counters.

pub(crate) mod budget;
pub(crate) mod plan;

use budget::BudgetLimits;
use plan::Plan;

use crate::error::{Error, Result};
use crate::store::{Connection, Transaction, from_json, to_json};

/// The account of an embedded platform, and of `run --policy`.
pub const LOCAL_ACCOUNT: &str = "local";

/// An account with events that have not been published to the MQTT broker yet.
pub(crate) struct UnpublishedEvents {
    pub account: String,
    pub last_published: i64,
    pub last_recorded: i64,
}

/// Returns false if the account already exists.
pub(crate) async fn insert(
    tx: &mut Transaction,
    account: &str,
    plan: &Plan,
    limits: BudgetLimits,
) -> Result<bool> {
    let insert = sql!(
        "INSERT INTO accounts (name, plan, concurrent_runs, budget_capacity, budget_refill_ms, refilled_at)
         VALUES ($1, $2, $3, $4, $5, 0) ON CONFLICT DO NOTHING",
        account,
        to_json(plan)?,
        plan.concurrent_runs as i64,
        limits.capacity as i64,
        limits.refill_ms as i64
    );
    Ok(insert.execute(tx).await? == 1)
}

/// The database deletes everything in the account along with it.
pub(crate) async fn delete(tx: &mut Transaction, account: &str) -> Result<()> {
    match sql!("DELETE FROM accounts WHERE name = $1", account).execute(tx).await? {
        0 => Err(Error::not_found("account", account)),
        _ => Ok(()),
    }
}

pub(crate) async fn exists(db: &mut Connection, account: &str) -> Result<bool> {
    sql!("SELECT EXISTS (SELECT 1 FROM accounts WHERE name = $1)", account).value(db).await
}

pub(crate) async fn list_with_plans(db: &mut Connection) -> Result<Vec<(String, Plan)>> {
    let rows: Vec<(String, String)> =
        sql!("SELECT name, plan FROM accounts ORDER BY name").rows(db).await?;
    rows.into_iter().map(|(name, plan)| Ok((name, from_json(plan)?))).collect()
}

pub(crate) async fn plan_of(db: &mut Connection, account: &str) -> Result<Plan> {
    let plan =
        sql!("SELECT plan FROM accounts WHERE name = $1", account).optional_value(db).await?;
    from_json(plan.ok_or_else(|| Error::not_found("account", account))?)
}

pub(crate) async fn set_plan(tx: &mut Transaction, account: &str, plan: &Plan) -> Result<()> {
    sql!(
        "UPDATE accounts SET plan = $2, concurrent_runs = $3 WHERE name = $1",
        account,
        to_json(plan)?,
        plan.concurrent_runs as i64
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// The number for a new row, by which lists are sorted and paged. Each account counts by itself, so
/// that a cursor reveals nothing about other accounts.
pub(crate) async fn next_row_number(tx: &mut Transaction, account: &str) -> Result<i64> {
    let increment = sql!(
        "UPDATE accounts SET last_number = last_number + 1 WHERE name = $1 RETURNING last_number",
        account
    );
    increment.optional_value(tx).await?.ok_or_else(|| Error::not_found("account", account))
}

pub(crate) async fn next_event_number(tx: &mut Transaction, account: &str) -> Result<i64> {
    sql!(
        "UPDATE accounts SET last_event = last_event + 1 WHERE name = $1 RETURNING last_event",
        account
    )
    .value(tx)
    .await
}

pub(crate) async fn last_event_number(db: &mut Connection, account: &str) -> Result<i64> {
    sql!("SELECT last_event FROM accounts WHERE name = $1", account).value(db).await
}

pub(crate) async fn with_unpublished_events(db: &mut Connection) -> Result<Vec<UnpublishedEvents>> {
    let select = sql!(
        "SELECT name, published_event, last_event FROM accounts WHERE published_event < last_event"
    );
    let mut accounts = Vec::new();
    for (account, last_published, last_recorded) in select.rows(db).await? {
        accounts.push(UnpublishedEvents { account, last_published, last_recorded });
    }
    Ok(accounts)
}

pub(crate) async fn mark_events_published(
    tx: &mut Transaction,
    account: &str,
    up_to: i64,
) -> Result<()> {
    sql!(
        "UPDATE accounts SET published_event = $2 WHERE name = $1 AND published_event < $2",
        account,
        up_to
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Who put the account's faults on hold, if anyone did.
pub(crate) async fn fault_hold(db: &mut Connection, account: &str) -> Result<Option<String>> {
    sql!("SELECT hold_by FROM accounts WHERE name = $1", account).value(db).await
}

/// A hold that is already in place keeps the name of whoever placed it.
pub(crate) async fn place_fault_hold(tx: &mut Transaction, account: &str, by: &str) -> Result<()> {
    sql!("UPDATE accounts SET hold_by = COALESCE(hold_by, $2) WHERE name = $1", account, by)
        .execute(tx)
        .await?;
    Ok(())
}

pub(crate) async fn clear_fault_hold(tx: &mut Transaction, account: &str) -> Result<()> {
    sql!("UPDATE accounts SET hold_by = NULL WHERE name = $1", account).execute(tx).await?;
    Ok(())
}

pub(crate) async fn is_console_open_to_members(db: &mut Connection, account: &str) -> Result<bool> {
    let select = sql!("SELECT console_for_members FROM accounts WHERE name = $1", account);
    Ok(select.optional_value(db).await?.unwrap_or(false))
}

pub(crate) async fn set_console_open_to_members(
    tx: &mut Transaction,
    account: &str,
    is_open: bool,
) -> Result<()> {
    sql!("UPDATE accounts SET console_for_members = $2 WHERE name = $1", account, is_open)
        .execute(tx)
        .await?;
    Ok(())
}

/// Accounts take turns on the shared executor. This puts the account last in line.
pub(crate) async fn record_executor_turn(tx: &mut Transaction, account: &str) -> Result<()> {
    sql!(
        "UPDATE accounts SET executor_turn = (SELECT MAX(executor_turn) + 1 FROM accounts)
         WHERE name = $1",
        account
    )
    .execute(tx)
    .await?;
    Ok(())
}
