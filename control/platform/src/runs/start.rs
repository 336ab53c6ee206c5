//! Starts a run on one agent. The run is queued or refused, and is recorded either way.

use brownout_model::{ReplaySource, Run, RunKind, StartedBy, Status};
use brownout_policy::scenario::Scenario;

use super::confirm::{START_DEADLINE, confirmation_request};
use super::finish::finish_run;
use super::tables::open_runs::{self, QueueEntry};
use super::tables::runs::{self, StoredRun};
use crate::agents::{self, Agent};
use crate::audit::{self, AuditEntry};
use crate::error::{Error, Result};
use crate::ledger::AccountLedger;
use crate::secret;
use crate::store::Transaction;

const MAX_OPEN_RUNS: i64 = 1_000;
/// A refused run costs no units, so without this limit an account could fill the store with them.
const MAX_STARTS_PER_MINUTE: i64 = 1_200;

pub(crate) struct RunRequest<'a> {
    pub account: &'a str,
    /// The name by which the audit log refers to whoever starts the run.
    pub audit_name: String,
    pub started_by: StartedBy,
    pub agent: &'a Agent,
    /// It must already be stored.
    pub scenario: &'a Scenario,
    pub with_command: bool,
    pub accepts_manual_faults: bool,
    pub replay_of: Option<ReplaySource>,
}

/// If this returns a client error, it has written nothing, so the transaction can go on.
pub(crate) async fn start_run(tx: &mut Transaction, request: RunRequest<'_>) -> Result<Run> {
    let RunRequest { account, agent, scenario, with_command, accepts_manual_faults, .. } = request;
    ensure_within_start_limits(tx, account).await?;
    let mut run = new_run(tx, scenario, agent.environment(), &agent.name, &request.started_by)?;
    if request.replay_of.is_some() {
        run.kind = RunKind::Replay;
        run.replay_of = request.replay_of.clone();
    }
    let number = runs::insert(tx, account, &agent.id, &run).await?;
    let entry = AuditEntry::new(tx.now, &request.audit_name, audit::RUN_START, run.status.name());
    audit::insert(tx, account, entry.with_run(&run, scenario)).await?;

    if let Some(reason) = admit(tx, &request, &mut run).await? {
        let stored = StoredRun {
            account: account.into(),
            agent_id: agent.id.clone(),
            has_private_agent: agent.private,
            run,
        };
        return finish_run(tx, stored, Status::Refused, Some(reason)).await;
    }
    if agent.is_production() && !agent.private && !scenario.faults.is_empty() {
        run.confirmation = Some(confirmation_request(scenario, with_command, tx.now));
    }
    let entry = QueueEntry {
        account,
        number,
        agent_id: &agent.id,
        accepts_manual_faults,
        with_command,
        needs_command_heartbeat: with_command && !agent.private,
        ..QueueEntry::default()
    };
    enqueue(tx, &run, scenario, entry).await?;
    Ok(run)
}

/// Reserves the run's units, or returns the reason for refusing the run.
async fn admit(
    tx: &mut Transaction,
    request: &RunRequest<'_>,
    run: &mut Run,
) -> Result<Option<String>> {
    let mut ledger = AccountLedger::open(tx, request.account).await?;
    if request.agent.shared && request.with_command {
        return Ok(Some("the platform's own executor has no proxies for a command to use".into()));
    }
    if let Some(reason) = refusal_reason(request.scenario, request.agent, &ledger, tx.process_id())
    {
        return Ok(Some(reason));
    }
    let units = request.scenario.longest_minutes(request.with_command);
    if !ledger.reserve_units(tx, &run.id, units).await? {
        return Ok(Some(too_few_units(units, &ledger)));
    }
    run.units.reserved = units;
    Ok(None)
}

pub(super) fn new_run(
    tx: &Transaction,
    scenario: &Scenario,
    environment: String,
    executor: &str,
    started_by: &StartedBy,
) -> Result<Run> {
    let id = secret::new_id("run")?;
    let mut run = Run::queued(id, scenario, environment, executor.into(), started_by.clone());
    run.created_at = Some(tx.now);
    Ok(run)
}

/// Saves the run and puts it in the queue, filling in the parts of `entry` that follow from the run.
pub(super) async fn enqueue(
    tx: &mut Transaction,
    run: &Run,
    scenario: &Scenario,
    mut entry: QueueEntry<'_>,
) -> Result<()> {
    entry.is_exclusive = scenario.is_exclusive();
    if run.confirmation.is_some() || entry.accepts_manual_faults {
        entry.start_deadline = Some(tx.now + START_DEADLINE);
    }
    runs::save(tx, run).await?;
    open_runs::insert(tx, run, entry).await?;
    tx.wake_maintenance_on_commit();
    Ok(())
}

pub(super) async fn ensure_within_start_limits(tx: &mut Transaction, account: &str) -> Result<()> {
    if open_runs::count(tx, account).await? >= MAX_OPEN_RUNS
        || runs::count_created_in_last_minute(tx, account).await? >= MAX_STARTS_PER_MINUTE
    {
        return Err(Error::too_many_requests(format!(
            "an account has at most {MAX_OPEN_RUNS} runs queued or running, and starts at most {MAX_STARTS_PER_MINUTE} a minute"
        )));
    }
    Ok(())
}

/// A reason to refuse that is known without asking the agent, which checks the run in full later.
pub(super) fn refusal_reason(
    scenario: &Scenario,
    agent: &Agent,
    ledger: &AccountLedger,
    process_id: &str,
) -> Option<String> {
    if let Some(holder) = &ledger.hold_by
        && !scenario.faults.is_empty()
    {
        return Some(format!(
            "faults are on hold, as {holder} asked; an owner or an admin can release them"
        ));
    }
    if !agent.connected {
        return Some(format!("agent `{}` is not connected", agent.name));
    }
    // The command that started a private agent is bound only by that agent's own policy.
    if agent.private && agent.process_id.as_deref() == Some(process_id) {
        return None;
    }
    if let Some(reason) = agents::select::refusal_reason(agent, scenario) {
        return Some(reason);
    }
    let (cost, capacity) = (scenario.cost(), ledger.limits.capacity);
    if cost > capacity {
        return Some(format!(
            "the faults cost {cost} tokens, which never fits the account's budget of {capacity}"
        ));
    }
    None
}

pub(super) fn too_few_units(units: u64, ledger: &AccountLedger) -> String {
    let left = ledger.units_left();
    format!("the run may take {units} units, and the account has {left} left this month")
}
