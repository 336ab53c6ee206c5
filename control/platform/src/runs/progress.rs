//! Stores what an agent reports while a run is running, and charges the account as the run goes.

use std::time::Duration;

use brownout_model::{Frame, ToAgent};
use brownout_policy::budget::started_minutes;
use brownout_policy::scenario::MAX_FAULTS;

use super::cancel::cancel_run;
use super::fleet_progress;
use super::tables::frames;
use super::tables::runs::{self, StoredRun};
use crate::error::Result;
use crate::ledger::{AccountLedger, INITIAL_RESERVATION};
use crate::store::Transaction;

/// Reserves the account's tokens for the run's faults, and returns the reply to the agent. A part of a
/// fleet run gets no reply here, but an order once all of the parts have asked.
pub(crate) async fn grant_budget(
    tx: &mut Transaction,
    stored: &StoredRun,
) -> Result<Option<ToAgent>> {
    if let Some(parent_id) = &stored.run.part_of {
        fleet_progress::grant_budget_when_all_ready(tx, parent_id, stored).await?;
        return Ok(None);
    }
    let run = stored.run.id.clone();
    let is_cancelling = stored.run.reason.is_some();
    if is_cancelling {
        return Ok(Some(ToAgent::Cancel { run }));
    }
    let cost = if stored.has_private_agent { 0 } else { stored.load_scenario(tx).await?.cost() };
    let mut ledger = AccountLedger::open(tx, &stored.account).await?;
    let refusal = ledger.reserve_tokens(tx, &run, INITIAL_RESERVATION, cost).await?;
    Ok(Some(ToAgent::BudgetGranted { run, refusal }))
}

pub(crate) async fn record_frame(
    tx: &mut Transaction,
    stored: StoredRun,
    frame: &Frame,
) -> Result<()> {
    frames::append(tx, &stored.run.id, frame).await?;
    if let Some(parent_id) = &stored.run.part_of {
        fleet_progress::merge_frame(tx, parent_id, &stored, frame).await?;
    }
    if let Frame::Timeline { index, fault, .. } = frame
        && *index < MAX_FAULTS
        && !stored.has_private_agent
    {
        let mut ledger = AccountLedger::open(tx, &stored.account).await?;
        ledger.charge_fault(tx, &stored.run.id, *index, fault).await?;
    }
    let minutes = started_minutes(Duration::from_millis(frame.at_ms().unwrap_or(0)));
    if minutes > stored.run.units.reserved {
        extend_units_or_cancel(tx, stored, minutes).await?;
    }
    Ok(())
}

/// A command, or manual faults, can make a run last longer than the units that it reserved.
pub(super) async fn extend_units_or_cancel(
    tx: &mut Transaction,
    mut stored: StoredRun,
    units: u64,
) -> Result<()> {
    let mut ledger = AccountLedger::open(tx, &stored.account).await?;
    if ledger.reserve_units(tx, &stored.run.id, units).await? {
        stored.run.units.reserved = units;
        return runs::save(tx, &stored.run).await;
    }
    cancel_run(tx, stored, "cancelled: the account has no units left").await?;
    Ok(())
}
