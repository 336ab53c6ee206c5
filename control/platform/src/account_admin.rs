//! Changes to an account as a whole, which involve its ledger, its audit log or its runs.

use std::time::Duration;

use brownout_policy::show_duration;

use crate::accounts::budget::BudgetLimits;
use crate::accounts::plan::{MAX_REFILL_MS, Plan};
use crate::accounts::{self, LOCAL_ACCOUNT};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::ledger::AccountLedger;
use crate::runs::cancel::cancel_run;
use crate::runs::tables::{open_runs, runs};
use crate::store::{Store, Transaction};
use crate::validate::{ensure_in_range, normalize_name};
use crate::{agents, audit};

const DEFAULT_BUDGET: BudgetLimits = BudgetLimits { capacity: 60, refill_ms: 3_000 };
const EXECUTOR_DRAIN_ATTEMPTS: usize = 100;
const EXECUTOR_DRAIN_INTERVAL: Duration = Duration::from_millis(50);

/// Returns the name as it is stored.
pub(crate) async fn create(store: &Store, account: &str, plan: &Plan) -> Result<String> {
    plan.validate()?;
    let account = normalize_name(account)?;
    let limits = BudgetLimits {
        capacity: DEFAULT_BUDGET.capacity.min(plan.max_budget),
        refill_ms: DEFAULT_BUDGET.refill_ms.max(plan.min_refill_ms),
    };
    let mut tx = store.begin().await?;
    if !accounts::insert(&mut tx, &account, plan, limits).await? {
        return Err(Error::conflict(format!("there is already an account `{account}`")));
    }
    tx.commit().await?;
    Ok(account)
}

pub(crate) async fn ensure_local_account(store: &Store) -> Result<()> {
    if accounts::exists(&mut store.reader(), LOCAL_ACCOUNT).await == Ok(true) {
        return Ok(());
    }
    let plan = Plan::for_local_account();
    let limits = BudgetLimits { capacity: plan.max_budget, refill_ms: plan.min_refill_ms };
    let mut tx = store.begin().await?;
    accounts::insert(&mut tx, LOCAL_ACCOUNT, &plan, limits).await?;
    tx.commit().await
}

pub(crate) async fn change_plan(store: &Store, account: &str, plan: &Plan) -> Result<()> {
    plan.validate()?;
    let account = normalize_name(account)?;
    let mut tx = store.begin().await?;
    let mut ledger = AccountLedger::open(&mut tx, &account).await?;
    ledger.apply_plan(&mut tx, plan).await?;
    accounts::set_plan(&mut tx, &account, plan).await?;
    tx.wake_maintenance_on_commit();
    tx.commit().await
}

/// A limit that is `None` stays as it is.
pub(crate) async fn change_budget(
    tx: &mut Transaction,
    caller: &Caller,
    capacity: Option<u64>,
    refill_ms: Option<u64>,
) -> Result<AccountLedger> {
    let mut ledger = AccountLedger::open(tx, &caller.account).await?;
    let capacity = capacity.unwrap_or(ledger.limits.capacity);
    let refill_ms = refill_ms.unwrap_or(ledger.limits.refill_ms);
    ensure_in_range("on this plan, the capacity", capacity, 0..=ledger.plan.max_budget)?;
    ensure_in_range(
        "on this plan, the milliseconds to earn a token",
        refill_ms,
        ledger.plan.min_refill_ms..=MAX_REFILL_MS,
    )?;
    ledger.set_limits(tx, BudgetLimits { capacity, refill_ms }).await?;
    let refill = show_duration(Duration::from_millis(refill_ms));
    let outcome = format!("{capacity} tokens, one every {refill}");
    audit::record(tx, caller, "budget.change", None, &outcome).await?;
    Ok(ledger)
}

pub(crate) async fn set_console_access(
    tx: &mut Transaction,
    caller: &Caller,
    is_open_to_members: bool,
) -> Result<()> {
    accounts::set_console_open_to_members(tx, &caller.account, is_open_to_members).await?;
    let outcome = if is_open_to_members { "open to members" } else { "closed to members" };
    audit::record(tx, caller, "console.change", None, outcome).await
}

pub(crate) async fn release_fault_hold(tx: &mut Transaction, caller: &Caller) -> Result<()> {
    accounts::clear_fault_hold(tx, &caller.account).await?;
    audit::record(tx, caller, "faults.release", None, "released").await
}

/// Maintenance then drops the links of the account's agents, which ends their faults.
pub(crate) async fn delete(store: &Store, account: &str) -> Result<()> {
    let account = normalize_name(account)?;
    drain_executor(store, &account).await?;
    let mut tx = store.begin().await?;
    accounts::delete(&mut tx, &account).await?;
    tx.wake_maintenance_on_commit();
    tx.commit().await?;
    store.purge_deleted_data().await;
    Ok(())
}

/// Cancels the account's runs on the shared executor and waits for them to end. If their rows were
/// simply deleted, the executor would look free while it is still busy.
async fn drain_executor(store: &Store, account: &str) -> Result<()> {
    for _ in 0..EXECUTOR_DRAIN_ATTEMPTS {
        let mut tx = store.begin().await?;
        let run_ids =
            open_runs::of_account_on_agent(&mut tx, account, &agents::executor_id()).await?;
        if run_ids.is_empty() {
            break;
        }
        for run_id in run_ids {
            let stored = runs::get(&mut tx, account, &run_id).await?;
            cancel_run(&mut tx, stored, "cancelled: its account is being deleted").await?;
        }
        tx.commit().await?;
        tokio::time::sleep(EXECUTOR_DRAIN_INTERVAL).await;
    }
    Ok(())
}
