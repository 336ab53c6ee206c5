//! Cancels runs that have waited too long for a person or an agent, or whose command has gone silent.

use std::time::Duration;

use brownout_model::Timestamp;

use super::cancel::cancel_run;
use super::tables::open_runs::{self, OverdueCause, OverdueRun};
use super::tables::runs::{self, StoredRun};
use crate::audit::{self, AuditEntry};
use crate::error::Result;
use crate::store::{Connection, Store, Transaction};

/// Long enough for an agent to restart, or to notice that the platform has restarted.
const AGENT_RECONNECT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const COMMAND_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);

/// Takes the store's write lock only if a run is overdue.
pub(crate) async fn cancel_overdue_if_any(store: &Store) -> Result<()> {
    if find_overdue(&mut store.reader(), store.now()).await?.is_empty() {
        return Ok(());
    }
    let mut tx = store.begin().await?;
    cancel_overdue(&mut tx).await?;
    tx.commit().await
}

pub(crate) async fn cancel_overdue(tx: &mut Transaction) -> Result<()> {
    let now = tx.now;
    for OverdueRun { run_id, cause } in find_overdue(tx, now).await? {
        // A running run stays open until its agent reports, and must not be overdue again meanwhile.
        open_runs::set_command_seen_at(tx, &run_id, None).await?;
        let reason = match cause {
            OverdueCause::MissedStartDeadline => "lapsed: it had to start within 15 minutes",
            OverdueCause::CommandSilent => "cancelled: the command that it waited for is gone",
            OverdueCause::AgentAbsent => "cancelled: its agent did not come back",
        };
        // Cancelling a fleet run earlier in this loop may already have ended this run.
        if let Some(stored) = runs::find(tx, &run_id).await?
            && !stored.run.status.is_final()
        {
            if stored.run.confirmation.is_some()
                && matches!(cause, OverdueCause::MissedStartDeadline)
            {
                audit_lapse(tx, &stored).await?;
            }
            cancel_run(tx, stored, reason).await?;
        }
    }
    Ok(())
}

async fn find_overdue(db: &mut Connection, now: Timestamp) -> Result<Vec<OverdueRun>> {
    open_runs::list_overdue(db, now, now - AGENT_RECONNECT_TIMEOUT, now - COMMAND_HEARTBEAT_TIMEOUT)
        .await
}

async fn audit_lapse(tx: &mut Transaction, stored: &StoredRun) -> Result<()> {
    let outcome = if stored.run.awaits_confirmation() {
        "nobody confirmed it in time"
    } else {
        "it was confirmed, and did not start in time"
    };
    let entry = AuditEntry::new(tx.now, "platform", "run.lapse", outcome)
        .with_run(&stored.run, &stored.load_scenario(tx).await?);
    audit::insert(tx, &stored.account, entry).await
}
