//! Runs that last until a command on the client's machine has exited.

use brownout_model::{CommandExit, Status, ToAgent};

use super::tables::{open_runs, orders, runs};
use crate::error::{Error, Result};
use crate::store::Transaction;

/// Records that the run's command has exited, or without an `exit` that it is still going.
pub(crate) async fn record_command_status(
    tx: &mut Transaction,
    account: &str,
    run_id: &str,
    exit: Option<CommandExit>,
) -> Result<()> {
    let not_waiting = || Error::conflict(format!("{run_id} is not waiting for a command"));
    let stored = runs::get(tx, account, run_id).await?;
    if exit.is_some() && stored.run.status == Status::Queued {
        return Err(not_waiting());
    }
    let seen_at = if exit.is_none() { Some(tx.now) } else { None };
    if !open_runs::set_command_seen_at(tx, run_id, seen_at).await? {
        return Err(not_waiting());
    }
    if let Some(exit) = exit {
        orders::enqueue(tx, run_id, &ToAgent::CommandExited { run: run_id.into(), exit }).await?;
    }
    Ok(())
}
