//! Cancels runs, at a caller's request or for the platform's own reasons.

use std::pin::pin;
use std::time::Duration;

use brownout_model::{Run, Status, ToAgent};
use tokio::time::timeout;

use super::finish::cancel_single_run;
use super::fleet_reconcile::reconcile;
use super::tables::open_runs;
use super::tables::runs::{self, StoredRun};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::store::{Store, Transaction};
use crate::{accounts, audit};

/// If a cancellation has not been stored after this long, the agents are told without waiting for it.
const MAX_WAIT_FOR_STORE: Duration = Duration::from_millis(50);

/// A running run ends only when its agents have reported.
pub(crate) async fn cancel_run(
    tx: &mut Transaction,
    mut stored: StoredRun,
    reason: &str,
) -> Result<Run> {
    if stored.run.parts.is_empty() {
        return cancel_single_run(tx, stored, reason).await;
    }
    stored.run.reason.get_or_insert(reason.into());
    reconcile(tx, stored).await
}

pub(crate) async fn cancel_in_all_accounts(tx: &mut Transaction, reason: &str) -> Result<()> {
    for run_id in open_runs::of_all_accounts(tx).await? {
        if let Some(stored) = runs::find(tx, &run_id).await? {
            cancel_run(tx, stored, reason).await?;
        }
    }
    Ok(())
}

/// Cancels one of the caller's runs.
pub(crate) async fn cancel_for_caller(store: &Store, caller: &Caller, run_id: &str) -> Result<Run> {
    let links =
        open_runs::connected_link_ids(&mut store.reader(), &caller.account, Some(run_id)).await?;
    let write = async {
        let mut tx = store.begin_in(&caller.account).await?;
        audit_if_declined(&mut tx, caller, run_id).await?;
        let run = cancel_and_audit(&mut tx, caller, run_id).await?;
        tx.commit().await?;
        Ok(run)
    };
    tell_agents_promptly(store, &links, write).await
}

/// Cancels every open run of the caller's account. With `hold`, also refuses new faults from now on.
pub(crate) async fn stop_all(store: &Store, caller: &Caller, hold: bool) -> Result<Vec<Run>> {
    let links = open_runs::connected_link_ids(&mut store.reader(), &caller.account, None).await?;
    let write = async {
        let mut tx = store.begin_in(&caller.account).await?;
        let mut cancelled = Vec::new();
        for run_id in open_runs::of_account(&mut tx, &caller.account).await? {
            cancelled.push(cancel_and_audit(&mut tx, caller, &run_id).await?);
        }
        if hold {
            accounts::place_fault_hold(&mut tx, &caller.account, &caller.audit_name()).await?;
        }
        let outcome = if hold { "stopped and held" } else { "stopped" };
        audit::record(&mut tx, caller, "faults.stop", None, outcome).await?;
        tx.commit().await?;
        Ok(cancelled)
    };
    tell_agents_promptly(store, &links, write).await
}

/// Awaits `write`, and sends `Cancel` on each link even if the write is slow or fails, because faults
/// must end promptly. The write gets a head start, so that the run's reason names who cancelled it.
async fn tell_agents_promptly<T>(
    store: &Store,
    links_by_run: &[(String, String)],
    write: impl Future<Output = Result<T>>,
) -> Result<T> {
    let send_cancels = || {
        for (run_id, link_id) in links_by_run {
            store.notifier().links.send(link_id, ToAgent::Cancel { run: run_id.clone() });
        }
    };
    let mut write = pin!(write);
    let outcome = match timeout(MAX_WAIT_FOR_STORE, &mut write).await {
        Ok(outcome) => outcome,
        Err(_) => {
            send_cancels();
            write.await
        }
    };
    send_cancels();
    outcome
}

async fn cancel_and_audit(tx: &mut Transaction, caller: &Caller, run_id: &str) -> Result<Run> {
    let stored = runs::get(tx, &caller.account, run_id).await?;
    let status = stored.run.status;
    if status == Status::Cancelled {
        return Ok(stored.run);
    }
    if status.is_final() {
        return Err(Error::conflict(format!("{run_id} has already finished: {}", status.name())));
    }
    let scenario = stored.load_scenario(tx).await?;
    audit::record_for_run(tx, caller, "run.cancel", &stored.run, &scenario, "cancelled").await?;
    cancel_run(tx, stored, &format!("cancelled by {}", caller.audit_name())).await
}

/// A token that withdraws a run declines nothing, since it could not have confirmed it.
async fn audit_if_declined(tx: &mut Transaction, caller: &Caller, run_id: &str) -> Result<()> {
    let stored = runs::get(tx, &caller.account, run_id).await?;
    if !stored.run.awaits_confirmation() || !caller.is_person() {
        return Ok(());
    }
    let scenario = stored.load_scenario(tx).await?;
    audit::record_for_run(tx, caller, "run.decline", &stored.run, &scenario, "declined").await
}
