//! Sends queued runs and stored orders to their agents.
//!
//! There is no global queue: a run waits only for its own account and its own agent. Each function
//! reads before it begins a transaction, so that an idle process never takes the store's write lock.

use std::collections::BTreeMap;

use brownout_model::{Job, JobConfirmation, Run, Status, ToAgent};
use brownout_policy::scenario::Scenario;

use super::finish::finish_run;
use super::side_by_side;
use super::tables::open_runs::{self, ReadyRun};
use super::tables::{orders, runs};
use crate::accounts;
use crate::agents::{self, EXECUTOR_NAME};
use crate::error::{Error, Result};
use crate::store::{Store, Transaction};

/// A round is bounded, so that a long queue does not hold up the orders that end faults.
const MAX_STARTS_PER_ROUND: i64 = 100;

/// Starts runs that are ready on agents whose links this process holds.
pub(crate) async fn dispatch_single_runs(store: &Store) -> Result<()> {
    let process_id = store.process_id();
    let candidates =
        open_runs::list_ready(&mut store.reader(), process_id, store.now(), MAX_STARTS_PER_ROUND)
            .await?;
    let mut by_account = BTreeMap::<_, Vec<_>>::new();
    for candidate in &candidates {
        by_account
            .entry(agents::account_of(&candidate.agent_id))
            .or_default()
            .push(&candidate.run_id);
    }
    for (account, mut run_ids) in by_account {
        // Each start on the executor changes whose turn is next.
        if account.is_none() {
            run_ids.truncate(1);
        }
        let mut tx = store.begin_within(account).await?;
        let now = tx.now;
        for run_id in run_ids {
            if let Some(ready) =
                open_runs::find_ready(&mut tx, process_id, now, run_id, false).await?
            {
                send_to_agent(&mut tx, ready).await?;
            }
        }
        tx.commit().await?;
    }
    dispatch_beside_others(store).await
}

/// Starts every fleet run that is ready. Any process can, because the parts are started by orders.
pub(crate) async fn dispatch_fleet_runs(store: &Store) -> Result<()> {
    while open_runs::next_ready_fleet(&mut store.reader(), store.now()).await?.is_some() {
        let mut tx = store.begin().await?;
        let now = tx.now;
        if let Some(parent_id) = open_runs::next_ready_fleet(&mut tx, now).await? {
            start_all_parts(&mut tx, &parent_id).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}

/// An order is marked as sent before it is sent, so that no fault is ever added twice.
pub(crate) async fn deliver_orders(store: &Store) -> Result<()> {
    let unsent = orders::list_unsent(&mut store.reader(), store.process_id()).await?;
    if unsent.is_empty() {
        return Ok(());
    }
    // One transaction covers them all, so that the parts of a fleet run get their orders together.
    let mut tx = store.begin().await?;
    for order in unsent {
        if orders::clear_message(&mut tx, order.id).await? {
            tx.send_to_agent_on_commit(&order.link_id, order.message);
        }
    }
    tx.commit().await
}

async fn dispatch_beside_others(store: &Store) -> Result<()> {
    let process_id = store.process_id();
    let Some(candidate) =
        side_by_side::next_ready(&mut store.reader(), process_id, store.now()).await?
    else {
        return Ok(());
    };
    let mut tx = store.begin_within(agents::account_of(&candidate.agent_id)).await?;
    let now = tx.now;
    if let Some(ready) = side_by_side::next_ready(&mut tx, process_id, now).await?
        && ready.run_id == candidate.run_id
    {
        send_to_agent(&mut tx, ready).await?;
    }
    tx.commit().await
}

async fn send_to_agent(tx: &mut Transaction, ready: ReadyRun) -> Result<()> {
    // The next round starts at once, since more may be ready.
    tx.wake_maintenance_on_commit();
    let Some(mut stored) = runs::find(tx, &ready.run_id).await? else { return Ok(()) };
    let scenario = match stored.load_scenario(tx).await {
        Ok(scenario) => scenario,
        // One run whose scenario cannot be read must not block the queue.
        Err(error) => {
            finish_run(tx, stored, Status::Error, Some(error.to_string())).await?;
            return Ok(());
        }
    };
    mark_running(tx, &mut stored.run).await?;
    if stored.run.executor == EXECUTOR_NAME {
        accounts::record_executor_turn(tx, &stored.account).await?;
    }
    let mut job = new_job(&stored.run, scenario, confirmed_by(&stored.run));
    job.with_command = ready.with_command;
    job.is_open = ready.accepts_manual_faults;
    tx.send_to_agent_on_commit(&ready.link_id, ToAgent::Start(job.into()));
    Ok(())
}

async fn start_all_parts(tx: &mut Transaction, parent_id: &str) -> Result<()> {
    let Some(mut parent) = runs::find(tx, parent_id).await? else { return Ok(()) };
    let scenario = parent.load_scenario(tx).await?;
    let part_count = parent.run.parts.len();
    let mut share = scenario.shared_among(part_count).map_err(Error::unavailable)?;
    let confirmed_by = confirmed_by(&parent.run);
    for (index, summary) in (0..).zip(&mut parent.run.parts) {
        let Some(mut part) = runs::find(tx, &summary.run).await? else { continue };
        // With the same seed, every agent would make the same random choices.
        share.seed = scenario.seed.map(|seed| seed.wrapping_add(index));
        mark_running(tx, &mut part.run).await?;
        let mut job = new_job(&part.run, share.clone(), confirmed_by.clone());
        job.one_of = Some(part_count as u64);
        orders::enqueue(tx, &part.run.id, &ToAgent::Start(job.into())).await?;
        summary.status = Status::Running;
    }
    mark_running(tx, &mut parent.run).await
}

async fn mark_running(tx: &mut Transaction, run: &mut Run) -> Result<()> {
    run.status = Status::Running;
    run.started_at = Some(tx.now);
    open_runs::mark_running(tx, &run.id).await?;
    runs::save(tx, run).await
}

fn confirmed_by(run: &Run) -> Option<String> {
    run.confirmation.as_ref()?.confirmed_by.clone()
}

fn new_job(run: &Run, scenario: Scenario, confirmed_by: Option<String>) -> Job {
    let confirmed = confirmed_by.map(|by| JobConfirmation {
        run: run.id.clone(),
        agent: run.executor.clone(),
        version: scenario.version(),
        by,
    });
    Job {
        run: run.id.clone(),
        confirmed,
        scenario,
        started_by: run.started_by.clone(),
        with_command: false,
        is_open: false,
        one_of: None,
        seed: run.replay_of.as_ref().map(|replayed| replayed.seed),
    }
}
