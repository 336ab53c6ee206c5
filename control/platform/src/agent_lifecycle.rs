//! Enrols, disconnects and removes agents, and ends the runs that this affects.

use crate::agents::{self, EXECUTOR_NAME};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::runs::cancel::cancel_run;
use crate::runs::finish::fail_with_partial_result;
use crate::runs::tables::{open_runs, runs};
use crate::store::{Store, Transaction};
use crate::tokens::IssuedToken;
use crate::validate::{ensure_below_quota, normalize_name};
use crate::{audit, secret, sessions};

const MAX_AGENTS: i64 = 1_000;
const REMOVED: &str = "the agent was removed";

pub(crate) async fn enrol(store: &Store, caller: &Caller, name: &str) -> Result<IssuedToken> {
    let name = normalize_name(name)?;
    let token = secret::new_token("agent")?;
    let mut tx = store.begin_in(&caller.account).await?;
    sessions::ensure_still_signed_in(&mut tx, caller).await?;
    audit::record(&mut tx, caller, "agent.enrol", Some(&name), "enrolled").await?;
    ensure_below_quota(agents::count(&mut tx, &caller.account).await?, MAX_AGENTS, "agents")?;
    let (token_hash, enrolled_by) = (secret::digest(&token), caller.audit_name());
    let is_new =
        agents::insert_enrolled(&mut tx, &caller.account, &name, &token_hash, &enrolled_by).await?;
    if !is_new || name == EXECUTOR_NAME {
        return Err(Error::conflict(format!("the name `{name}` is taken")));
    }
    tx.commit().await?;
    Ok(IssuedToken { name, token })
}

/// Removes one of the caller's agents, and records `outcome` in the audit log.
pub(crate) async fn remove(
    tx: &mut Transaction,
    caller: &Caller,
    name: &str,
    outcome: &str,
) -> Result<()> {
    let name = name.to_ascii_lowercase();
    let agent_id = agents::id_in_account(&caller.account, &name);
    disconnect(tx, &agent_id, REMOVED).await?;
    cancel_queued_runs(tx, &agent_id).await?;
    if !agents::delete(tx, &agent_id).await? {
        return Err(Error::not_found("agent", &name));
    }
    tx.wake_maintenance_on_commit();
    audit::record(tx, caller, "agent.delete", Some(&name), outcome).await
}

/// Removes the platform's executor. If one `is_wanted`, enrols a new one, which takes over the queued
/// runs, and returns its token.
pub(crate) async fn replace_executor(store: &Store, is_wanted: bool) -> Result<String> {
    let token = secret::new_token("agent")?;
    let agent_id = agents::executor_id();
    let mut tx = store.begin().await?;
    disconnect(&mut tx, &agent_id, REMOVED).await?;
    if !is_wanted {
        cancel_queued_runs(&mut tx, &agent_id).await?;
    }
    agents::delete(&mut tx, &agent_id).await?;
    if is_wanted {
        agents::insert_executor(&mut tx, &secret::digest(&token)).await?;
    }
    tx.wake_maintenance_on_commit();
    tx.commit().await?;
    Ok(token)
}

/// The agent's running runs end as errors. Its queued runs wait for it to come back.
pub(crate) async fn disconnect(tx: &mut Transaction, agent_id: &str, reason: &str) -> Result<()> {
    let announcement = agents::clear_link(tx, agent_id).await?;
    let driver = announcement.map(|announcement| announcement.driver).unwrap_or_default();
    for run_id in open_runs::running_on_agent(tx, agent_id).await? {
        fail_with_partial_result(tx, &run_id, &driver, reason).await?;
    }
    Ok(())
}

/// Otherwise a confirmed run could pass to a later agent that is enrolled under the same name.
async fn cancel_queued_runs(tx: &mut Transaction, agent_id: &str) -> Result<()> {
    for run_id in open_runs::on_agent(tx, agent_id).await? {
        if let Some(stored) = runs::find(tx, &run_id).await? {
            cancel_run(tx, stored, "cancelled: its agent was removed").await?;
        }
    }
    Ok(())
}
