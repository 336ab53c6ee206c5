//! Routes for the account itself: its budget, its console, and its end.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::State;
use crate::Plan;
use crate::access::Caller;
use crate::accounts::within;
use crate::error::{Error, Result};
use crate::ledger::Books;

#[derive(Serialize, ToSchema)]
pub(super) struct Budget {
    account: String,
    capacity: u64,
    refill_every_ms: u64,
    available: i64,
    /// Tokens that runs have set aside for faults still to come.
    reserved: i64,
    /// Left this month, after what open runs have reserved.
    units: i64,
    /// Who put faults on hold, if anyone did.
    hold_by: Option<String>,
    plan: Plan,
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BudgetChange {
    capacity: Option<u64>,
    refill_every_ms: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ConsoleAccess {
    open_to_members: bool,
}

/// Read the budget, the units and the plan
#[utoipa::path(
    get, path = "/v1/reliability/budget",
    responses((status = 200, description = "Done", body = Budget)),
)]
pub(super) async fn budget(platform: State, caller: Caller) -> Result<Json<Budget>> {
    // The refill is never committed, so looking adds nothing to the ledger.
    let books = Books::open(&mut platform.begin().await?, &caller.account).await?;
    Ok(show(caller.account, books))
}

/// Set the budget, within the plan
#[utoipa::path(
    patch, path = "/v1/reliability/budget",
    responses((status = 200, description = "Done", body = Budget)),
)]
pub(super) async fn set_budget(
    platform: State,
    caller: Caller,
    Json(change): Json<BudgetChange>,
) -> Result<Json<Budget>> {
    let mut tx = platform.begin().await?;
    let mut books = Books::open(&mut tx, &caller.account).await?;
    let (capacity, refill_ms) = (
        change.capacity.unwrap_or(books.capacity),
        change.refill_every_ms.unwrap_or(books.refill_ms),
    );
    within("on this plan, the capacity", capacity, 0..=books.plan.max_budget)?;
    within(
        "on this plan, the milliseconds to earn a token",
        refill_ms,
        books.plan.min_refill_ms..=86_400_000,
    )?;
    books.set_budget(&mut tx, capacity, refill_ms).await?;
    let outcome = format!(
        "{capacity} tokens, one every {}",
        brownout_policy::show_duration(Duration::from_millis(refill_ms))
    );
    tx.audit(&caller, "budget.change", None, &outcome).await?;
    tx.commit().await.map(|()| show(caller.account, books))
}

fn show(
    account: String,
    Books { plan, capacity, refill_ms, balance, hold_by, .. }: Books,
) -> Json<Budget> {
    Json(Budget {
        account,
        capacity,
        refill_every_ms: refill_ms,
        available: balance.tokens - balance.held,
        reserved: balance.held,
        units: balance.units,
        hold_by,
        plan,
    })
}

/// Open the console to members, or close it
#[utoipa::path(
    patch, path = "/v1/console",
    responses((status = 200, description = "Done", body = ConsoleAccess)),
)]
pub(super) async fn set_console(
    platform: State,
    caller: Caller,
    Json(access): Json<ConsoleAccess>,
) -> Result<Json<ConsoleAccess>> {
    let (mut tx, is_open) = (platform.begin().await?, access.open_to_members);
    execute!(
        tx,
        "UPDATE accounts SET console_for_members = $2 WHERE name = $1",
        &caller.account,
        is_open
    );
    let outcome = if is_open { "open to members" } else { "closed to members" };
    tx.audit(&caller, "console.change", None, outcome).await?;
    tx.commit().await.map(|()| Json(access))
}

/// Delete the caller's own account, and everything in it
#[utoipa::path(
    delete, path = "/v1/accounts/{name}",
    params(("name" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn delete(
    platform: State,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    if !name.eq_ignore_ascii_case(&caller.account) {
        return Err(Error::missing("account", &name));
    }
    platform.delete_account(&name).await.map(|()| StatusCode::NO_CONTENT)
}
