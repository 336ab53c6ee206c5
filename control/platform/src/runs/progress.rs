//! Stores what an agent reports while a run is running, and charges the account as the run goes.

use std::time::Duration;

use brownout_model::{Frame, Run, SourceTally, ToAgent, hdr_log};
use brownout_policy::budget::started_minutes;
use brownout_policy::scenario::MAX_FAULTS;

use super::cancel::cancel_run;
use super::fleet_progress;
use super::tables::runs::{self, StoredRun};
use super::tables::{frames, histograms, open_runs};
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

/// Adds one second's tallies to the run's totals, which are its result if the agent is then lost.
pub(crate) async fn record_tallies(
    tx: &mut Transaction,
    stored: &StoredRun,
    at_ms: u64,
    mut tallies: Vec<SourceTally>,
) -> Result<()> {
    if let Some(load_tally) = tallies.iter().find(|tally| tally.proxy.is_none()) {
        record_histogram(tx, &stored.run, at_ms, load_tally).await?;
    }
    tallies.truncate(SourceTally::MAX_SOURCES);
    if let Some(parent_id) = &stored.run.part_of {
        fleet_progress::merge_tallies(tx, parent_id, stored, at_ms, &tallies).await?;
    }
    let mut totals = open_runs::tally_totals(tx, &stored.run.id).await?;
    SourceTally::accumulate(&mut totals, tallies);
    totals.truncate(SourceTally::MAX_SOURCES);
    open_runs::set_tallies(tx, &stored.run.id, &totals).await
}

/// A command, or manual faults, can make a run last longer than the units that it reserved.
async fn extend_units_or_cancel(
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

async fn record_histogram(
    tx: &mut Transaction,
    run: &Run,
    at_ms: u64,
    load_tally: &SourceTally,
) -> Result<()> {
    let start_ms = histograms::last_interval_end(tx, &run.id).await?.unwrap_or(0) as u64;
    let end_ms = at_ms.max(start_ms + 1);
    // Ignoring times far beyond the reserved minutes bounds the rows that an agent can add.
    if end_ms > (run.units.reserved + 1).saturating_mul(60_000) {
        return Ok(());
    }
    if let Some(line) = hdr_log::line(start_ms, end_ms, load_tally.tally().latencies) {
        histograms::insert(tx, &run.id, end_ms, &line).await?;
    }
    Ok(())
}
