//! Routes for the account itself: its budget, its console setting and its deletion.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::account_admin;
use crate::accounts::plan::Plan;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::ledger::AccountLedger;
use crate::store::Store;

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

impl Budget {
    fn new(account: String, ledger: AccountLedger) -> Self {
        Self {
            account,
            capacity: ledger.limits.capacity,
            refill_every_ms: ledger.limits.refill_ms,
            available: ledger.balance.available_tokens(),
            reserved: ledger.balance.held,
            units: ledger.balance.units,
            hold_by: ledger.hold_by,
            plan: ledger.plan,
        }
    }
}

/// Read the budget, the units and the plan
#[utoipa::path(
    get, path = "/v1/reliability/budget",
    responses((status = 200, description = "Done", body = Budget)),
)]
pub(super) async fn budget(State(store): State<Store>, caller: Caller) -> Result<Json<Budget>> {
    // Opening the ledger refills it. The transaction is never committed, so reading adds no entry.
    let mut tx = store.begin_in(&caller.account).await?;
    let ledger = AccountLedger::open(&mut tx, &caller.account).await?;
    Ok(Json(Budget::new(caller.account, ledger)))
}

/// Set the budget, within the plan
#[utoipa::path(
    patch, path = "/v1/reliability/budget",
    responses((status = 200, description = "Done", body = Budget)),
)]
pub(super) async fn set_budget(
    State(store): State<Store>,
    caller: Caller,
    Json(change): Json<BudgetChange>,
) -> Result<Json<Budget>> {
    let BudgetChange { capacity, refill_every_ms } = change;
    let mut tx = store.begin_in(&caller.account).await?;
    let ledger = account_admin::change_budget(&mut tx, &caller, capacity, refill_every_ms).await?;
    tx.commit().await?;
    Ok(Json(Budget::new(caller.account, ledger)))
}

/// Open the console to members, or close it
#[utoipa::path(
    patch, path = "/v1/console",
    responses((status = 200, description = "Done", body = ConsoleAccess)),
)]
pub(super) async fn set_console(
    State(store): State<Store>,
    caller: Caller,
    Json(access): Json<ConsoleAccess>,
) -> Result<Json<ConsoleAccess>> {
    let mut tx = store.begin_in(&caller.account).await?;
    account_admin::set_console_access(&mut tx, &caller, access.open_to_members).await?;
    tx.commit().await?;
    Ok(Json(access))
}

/// Delete the caller's own account, and everything in it
#[utoipa::path(
    delete, path = "/v1/accounts/{name}",
    params(("name" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn delete(
    State(store): State<Store>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    if !name.eq_ignore_ascii_case(&caller.account) {
        return Err(Error::not_found("account", &name));
    }
    account_admin::delete(&store, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
