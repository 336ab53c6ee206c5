//! Faults that a user adds one at a time, without a scenario. Those on the same traffic share one run.

use std::time::Duration;

use brownout_model::{AddFaultOutcome, Run, Status, ToAgent};
use brownout_policy::scenario::{MAX_FAULTS, Scenario};
use brownout_policy::show_duration;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;

use super::side_by_side::AgentRuns;
use super::start::{RunRequest, refusal_reason, start_run};
use super::tables::open_runs;
use super::tables::orders::{self, AddFaultReply};
use super::tables::runs::{self, StoredRun};
use crate::agents::{self, Agent};
use crate::audit;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::ledger::AccountLedger;
use crate::scenarios::{self, Retention};
use crate::store::{Store, Transaction};

const AGENT_REPLY_TIMEOUT: Duration = Duration::from_secs(20);
const REPLY_POLL_INTERVAL: Duration = Duration::from_millis(10);
const RETRY_DELAY: Duration = Duration::from_millis(100);
const REPEATED: &str = "this fault is already live or waiting";

#[derive(Serialize, ToSchema)]
#[schema(as = Quote)]
pub(crate) struct FaultQuote {
    description: String,
    tokens: u64,
    needs_confirmation: bool,
    /// Why it would be refused on its own. Faults that are live can be a further reason.
    refusal: Option<String>,
    /// The scenario of a run that it would be queued behind.
    waits_for: Option<String>,
    /// It is to be `unique`, and the same fault is already live or queued.
    repeated: bool,
}

pub(crate) struct ManualFault<'a> {
    pub agent_name: Option<&'a str>,
    /// It has one fault.
    pub scenario: Scenario,
    /// Refuse it if the same fault is already live or queued.
    pub is_unique: bool,
}

enum FaultPlacement {
    /// The fault is part of a run that has not started yet.
    InQueuedRun(Box<Run>),
    /// The run is running, so its agent has been ordered to add the fault.
    SentToAgent { run_id: String, order_id: i64 },
}

/// Says what a fault would cost and whether it would be refused. Nothing is stored.
pub(crate) async fn quote(
    store: &Store,
    caller: &Caller,
    new: &ManualFault<'_>,
) -> Result<FaultQuote> {
    let (account, scenario, agent_name) = (&caller.account, &new.scenario, new.agent_name);

    // Opening the ledger refills it, which needs a transaction. This one is never committed.
    let mut tx = store.begin_in(account).await?;
    let agent = agents::select::choose_agent(&mut tx, account, agent_name, scenario).await?;
    let ledger = AccountLedger::open(&mut tx, account).await?;
    let mut description = String::new();
    for fault in &scenario.faults {
        description += &format!("{fault} on {} for {}", fault.proxy, show_duration(fault.ttl));
    }
    if !scenario.baseline(false).is_zero() {
        description +=
            &format!(", after a baseline of {}", show_duration(scenario.baseline(false)));
    }
    let (mut waits_for, mut repeated) = (None, false);
    if let Some(open) = AgentRuns::load(&mut tx, &agent).await? {
        repeated = is_repeat(&mut tx, account, &open, new).await?;
        let in_the_way = open.run_in_the_way(scenario);
        let joined = open.into_run_to_join(scenario, &caller.as_started_by(None));
        let starts_now = scenario.objective.is_none()
            && joined.is_some_and(|joined| joined.run.status == Status::Running);
        waits_for = in_the_way.filter(|_| !starts_now);
    }
    Ok(FaultQuote {
        description,
        waits_for,
        tokens: scenario.cost(),
        needs_confirmation: agent.is_production(),
        refusal: refusal_reason(scenario, &agent, &ledger, store.process_id())
            .or(repeated.then(|| REPEATED.into())),
        repeated,
    })
}

async fn is_repeat(
    tx: &mut Transaction,
    account: &str,
    open: &AgentRuns<'_>,
    new: &ManualFault<'_>,
) -> Result<bool> {
    match new.scenario.faults.first().filter(|_| new.is_unique) {
        Some(fault) => open.has_same_fault(tx, account, fault).await,
        None => Ok(false),
    }
}

/// If the scenario has an objective, the fault gets a run of its own.
pub(crate) async fn add(store: &Store, caller: &Caller, new: &ManualFault<'_>) -> Result<Run> {
    let deadline = Instant::now() + AGENT_REPLY_TIMEOUT;
    while Instant::now() < deadline {
        let mut tx = store.begin_in(&caller.account).await?;
        let placement = place_fault(&mut tx, caller, new).await?;
        tx.commit().await?;
        let (run_id, order_id) = match placement {
            FaultPlacement::InQueuedRun(run) => return Ok(*run),
            FaultPlacement::SentToAgent { run_id, order_id } => (run_id, order_id),
        };
        if wait_until_live(store, order_id, deadline).await? {
            let mut tx = store.begin_in(&caller.account).await?;
            return Ok(runs::get(&mut tx, &caller.account, &run_id).await?.run);
        }
        // The run was about to begin or to end, so the next attempt finds it running or gone.
        sleep(RETRY_DELAY).await;
    }
    Err(Error::unavailable(
        "the agent did not answer in time; the list of faults shows whether this one is live",
    ))
}

/// Ends one live fault. If its run has ended or is being cancelled, this changes nothing.
pub(crate) async fn end(
    tx: &mut Transaction,
    caller: &Caller,
    run_id: &str,
    index: usize,
) -> Result<()> {
    let stored = runs::get(tx, &caller.account, run_id).await?;
    if stored.run.status.is_final() || stored.run.reason.is_some() {
        return Ok(());
    }
    if !open_runs::is_running_manual_faults(tx, run_id).await? {
        return Err(Error::conflict(
            "only a live fault that was added by hand ends alone; cancel the run instead",
        ));
    }
    let mut scenario = stored.load_scenario(tx).await?;
    let Some(fault) = scenario.faults.get(index).cloned() else {
        return Err(Error::not_found("fault", &index.to_string()));
    };
    // The audit entry names only the fault that ends.
    scenario.faults = vec![fault];
    audit::record_for_run(tx, caller, "fault.end", &stored.run, &scenario, "sent to the agent")
        .await?;
    orders::enqueue(tx, run_id, &ToAgent::EndFault { run: run_id.into(), index }).await
}

/// Stores the agent's reply to an order to add a fault.
pub(crate) async fn record_agent_reply(
    tx: &mut Transaction,
    mut stored: StoredRun,
    order_id: i64,
    addition: AddFaultOutcome,
) -> Result<()> {
    let is_first_reply = orders::set_reply(tx, order_id, &stored.run.id, &addition).await?;
    let AddFaultOutcome::Live(scenario) = addition else {
        let mut ledger = AccountLedger::open(tx, &stored.account).await?;
        return ledger.release_tokens(tx, &stored.run.id, order_id).await;
    };
    // Comparing the names keeps an agent from storing a version of any other scenario.
    if is_first_reply && scenario.name == stored.run.scenario.id {
        replace_scenario(tx, &mut stored, &scenario).await?;
    }
    Ok(())
}

async fn place_fault(
    tx: &mut Transaction,
    caller: &Caller,
    new: &ManualFault<'_>,
) -> Result<FaultPlacement> {
    let (account, scenario, agent_name) = (&caller.account, &new.scenario, new.agent_name);
    let agent = agents::select::choose_agent(tx, account, agent_name, scenario).await?;
    let open = AgentRuns::load(tx, &agent).await?;
    if let Some(open) = &open
        && is_repeat(tx, account, open, new).await?
    {
        return Err(Error::conflict(REPEATED));
    }
    let can_share_a_run = scenario.objective.is_none();
    if can_share_a_run
        && let Some(stored) =
            open.and_then(|open| open.into_run_to_join(scenario, &caller.as_started_by(None)))
    {
        return match stored.run.status {
            Status::Queued => add_to_queued_run(tx, caller, &agent, stored, scenario).await,
            _ => add_to_running_run(tx, caller, &agent, stored.run, scenario).await,
        };
    }
    scenarios::save(tx, account, scenario, Retention::Temporary).await?;
    let request = RunRequest {
        account,
        audit_name: caller.audit_name(),
        started_by: caller.as_started_by(None),
        agent: &agent,
        scenario,
        with_command: false,
        accepts_manual_faults: can_share_a_run,
        replay_of: None,
    };
    Ok(FaultPlacement::InQueuedRun(start_run(tx, request).await?.into()))
}

async fn add_to_queued_run(
    tx: &mut Transaction,
    caller: &Caller,
    agent: &Agent,
    mut stored: StoredRun,
    added: &Scenario,
) -> Result<FaultPlacement> {
    let ledger = AccountLedger::open(tx, &caller.account).await?;
    let mut combined = stored.load_scenario(tx).await?;
    combined.faults.extend_from_slice(&added.faults);
    if combined.faults.len() > MAX_FAULTS {
        return Err(Error::conflict(format!("a run has at most {MAX_FAULTS} faults")));
    }
    if let Some(reason) = refusal_reason(&combined, agent, &ledger, tx.process_id()) {
        return Err(Error::conflict(reason));
    }
    replace_scenario(tx, &mut stored, &combined).await?;
    audit::record_for_run(tx, caller, "fault.add", &stored.run, added, "queued").await?;
    Ok(FaultPlacement::InQueuedRun(stored.run.into()))
}

async fn add_to_running_run(
    tx: &mut Transaction,
    caller: &Caller,
    agent: &Agent,
    run: Run,
    added: &Scenario,
) -> Result<FaultPlacement> {
    let mut ledger = AccountLedger::open(tx, &caller.account).await?;
    if let Some(reason) = refusal_reason(added, agent, &ledger, tx.process_id()) {
        return Err(Error::conflict(reason));
    }
    let order_id = orders::insert_placeholder(tx, &run.id).await?;
    let cost = if agent.private { 0 } else { added.cost() };
    if let Some(shortfall) = ledger.reserve_tokens(tx, &run.id, order_id, cost).await? {
        return Err(Error::conflict(shortfall));
    }
    let message =
        ToAgent::AddFault { run: run.id.clone(), order: order_id, scenario: added.clone().into() };
    orders::set_message(tx, order_id, &message).await?;
    audit::record_for_run(tx, caller, "fault.add", &run, added, "sent to the agent").await?;
    Ok(FaultPlacement::SentToAgent { run_id: run.id, order_id })
}

/// Polls the store for the agent's reply, because another process may be the one that receives it.
async fn wait_until_live(store: &Store, order_id: i64, deadline: Instant) -> Result<bool> {
    while Instant::now() < deadline {
        match orders::load_reply(&mut store.reader(), order_id).await? {
            AddFaultReply::Pending => sleep(REPLY_POLL_INTERVAL).await,
            AddFaultReply::Live => return Ok(true),
            AddFaultReply::NotAdded => return Ok(false),
            AddFaultReply::Refused(reason) => return Err(Error::conflict(reason)),
        }
    }
    // Withdraw the order, so that the fault cannot start after its caller was told that it failed.
    let mut tx = store.begin().await?;
    orders::clear_message(&mut tx, order_id).await?;
    tx.commit().await?;
    Ok(false)
}

async fn replace_scenario(
    tx: &mut Transaction,
    stored: &mut StoredRun,
    scenario: &Scenario,
) -> Result<()> {
    scenarios::save(tx, &stored.account, scenario, Retention::Temporary).await?;
    stored.run.scenario = scenario.into();
    runs::save(tx, &stored.run).await
}
