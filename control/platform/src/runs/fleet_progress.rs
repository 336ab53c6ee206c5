//! Merges what the parts of a fleet run report into the state and the frames of their parent run.

use brownout_model::{
    FleetAggregator, FleetUpdate, Frame, Run, RunPart, SourceTally, Status, ToAgent,
};

use super::tables::runs::{self, StoredRun};
use super::tables::{fleets, frames, open_runs, orders};
use crate::error::Result;
use crate::ledger::{AccountLedger, INITIAL_RESERVATION};
use crate::store::Transaction;

/// Notes that a part is ready. No part begins until all are ready and the account can pay for all.
pub(super) async fn grant_budget_when_all_ready(
    tx: &mut Transaction,
    parent_id: &str,
    part: &StoredRun,
) -> Result<()> {
    let mut fleet = fleets::get(tx, parent_id).await?;
    if fleet.mark_ready(&part.run.id) {
        let cost_per_part = part.load_scenario(tx).await?.cost();
        let part_ids = open_runs::parts_of(tx, parent_id).await?;
        let mut ledger = AccountLedger::open(tx, &part.account).await?;
        let refusal = ledger.token_shortfall(cost_per_part * part_ids.len() as u64, tx.now);
        for part_id in part_ids {
            if refusal.is_none() {
                ledger.reserve_tokens(tx, &part_id, INITIAL_RESERVATION, cost_per_part).await?;
            }
            let reply = ToAgent::BudgetGranted { run: part_id.clone(), refusal: refusal.clone() };
            orders::enqueue(tx, &part_id, &reply).await?;
        }
    }
    fleets::save(tx, parent_id, &fleet).await
}

pub(super) async fn merge_frame(
    tx: &mut Transaction,
    parent_id: &str,
    part: &StoredRun,
    frame: &Frame,
) -> Result<()> {
    let mut fleet = fleets::get(tx, parent_id).await?;
    let scenario = part.load_scenario(tx).await?;
    let effects = fleet.on_part_frame(&part.run.id, &part.run.executor, frame, &scenario);
    apply_and_save(tx, parent_id, &fleet, effects).await
}

/// One second's tallies from one part.
pub(super) struct PartSecond {
    pub part_id: String,
    pub at_ms: u64,
    pub tallies: Vec<SourceTally>,
}

/// The parent's load frames are made from these, because the percentiles in the parts' frames cannot be added.
pub(super) async fn merge_tallies(
    tx: &mut Transaction,
    account: &str,
    parent_id: &str,
    seconds: Vec<PartSecond>,
) -> Result<()> {
    let mut fleet = fleets::get(tx, parent_id).await?;
    for PartSecond { part_id, at_ms, tallies } in seconds {
        fleet.on_part_second(&part_id, at_ms, &tallies);
        if fleet.has_second_to_judge() {
            let effects =
                fleet.judge(&runs::get(tx, account, &part_id).await?.load_scenario(tx).await?);
            apply_and_save(tx, parent_id, &fleet, effects).await?;
        }
    }
    fleets::save(tx, parent_id, &fleet).await
}

/// Leaves the consequences to maintenance, because they may include ending other runs.
pub(super) async fn record_part_end(
    tx: &mut Transaction,
    parent_id: &str,
    part_id: &str,
    status: Status,
) -> Result<()> {
    let mut fleet = fleets::get(tx, parent_id).await?;
    fleet.on_part_end(part_id, status, open_runs::tally_totals(tx, part_id).await?);
    fleets::save(tx, parent_id, &fleet).await?;
    fleets::set_needs_reconciling(tx, parent_id, true).await
}

/// Appends the parent's new frames, tells every part about a breach, and saves the fleet's state.
pub(super) async fn apply_and_save(
    tx: &mut Transaction,
    parent_id: &str,
    fleet: &FleetAggregator,
    effects: FleetUpdate,
) -> Result<()> {
    for frame in &effects.frames {
        frames::append(tx, parent_id, frame).await?;
    }
    if let Some(reason) = effects.stop {
        for part_id in open_runs::parts_of(tx, parent_id).await? {
            let breach = ToAgent::Breach { run: part_id.clone(), why: reason.clone() };
            orders::enqueue(tx, &part_id, &breach).await?;
        }
    }
    fleets::save(tx, parent_id, fleet).await
}

/// The entry for a part in its parent's `parts`.
pub(super) fn summarize_part(part: &Run) -> RunPart {
    RunPart {
        agent: part.executor.clone(),
        run: part.id.clone(),
        status: part.status,
        reason: part.reason.clone(),
    }
}
