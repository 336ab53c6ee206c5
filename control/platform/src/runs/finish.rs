//! Ends a run: settles its charges, stores its findings, and tells everyone who waits for it.

use std::time::Duration;

use brownout_model::{Frame, Run, RunResult, Status, ToAgent};
use brownout_policy::budget::started_minutes;
use brownout_policy::measure::Verdict;
use brownout_policy::scenario::MAX_FAULTS;

use super::fleet_progress;
use super::tables::runs::{self, StoredRun};
use super::tables::{frames, open_runs, orders};
use crate::error::Result;
use crate::events::{self, Event};
use crate::ledger::AccountLedger;
use crate::store::Transaction;
use crate::{audit, findings};

const MAX_FINDINGS_PER_RUN: usize = 101;

pub(super) async fn finish_run(
    tx: &mut Transaction,
    mut stored: StoredRun,
    status: Status,
    reason: Option<String>,
) -> Result<Run> {
    let mut ledger = AccountLedger::open(tx, &stored.account).await?;
    charge_faults_and_store_findings(tx, &mut ledger, &mut stored).await?;
    let StoredRun { account, mut run, .. } = stored;
    let minutes = run.result.as_ref().map_or(0, minutes_used);
    if minutes > run.units.reserved && ledger.reserve_units(tx, &run.id, minutes).await? {
        run.units.reserved = minutes;
    }
    run.units.spent = minutes.min(run.units.reserved);
    ledger.settle(tx, &run.id, run.units.spent).await?;
    if let Some(parent_id) = &run.part_of {
        fleet_progress::record_part_end(tx, parent_id, &run.id, status).await?;
    }
    mark_finished(tx, &account, run, status, reason).await
}

/// The last step for every run. Its charges must already be settled.
pub(super) async fn mark_finished(
    tx: &mut Transaction,
    account: &str,
    mut run: Run,
    status: Status,
    reason: Option<String>,
) -> Result<Run> {
    run.status = status;
    run.reason = reason;
    run.finished_at = Some(tx.now);
    open_runs::delete(tx, &run.id).await?;
    orders::close_all_for_run(tx, &run.id).await?;
    runs::save(tx, &run).await?;
    audit::set_run_outcome(tx, &run).await?;
    frames::append(tx, &run.id, &Frame::Finished { run: run.clone().into() }).await?;
    if run.part_of.is_none() {
        events::emit(tx, account, Event::run_finished(&run)).await?;
    }
    tx.wake_maintenance_on_commit();
    Ok(run)
}

/// Cancels a run that has one agent. A queued run ends at once. A running run is given its `reason`
/// now, which marks it as being cancelled, and ends when its agent has reported.
pub(super) async fn cancel_single_run(
    tx: &mut Transaction,
    stored: StoredRun,
    reason: &str,
) -> Result<Run> {
    if stored.run.status == Status::Queued {
        return finish_run(tx, stored, Status::Cancelled, Some(reason.into())).await;
    }
    let mut run = stored.run;
    if run.reason.is_none() {
        run.reason = Some(reason.into());
        runs::save(tx, &run).await?;
        open_runs::stop_accepting_manual_faults(tx, &run.id).await?;
        orders::enqueue(tx, &run.id, &ToAgent::Cancel { run: run.id.clone() }).await?;
    }
    Ok(run)
}

/// Stores the report that an agent sends at the end of a run.
pub(crate) async fn record_final_report(
    tx: &mut Transaction,
    mut stored: StoredRun,
    report: Run,
) -> Result<()> {
    if stored.run.status == Status::Running {
        let status = if report.status.is_final() { report.status } else { Status::Error };
        let reason = match stored.run.reason.take() {
            // Only the platform's reason says who cancelled the run.
            Some(reason) if status == Status::Cancelled => Some(reason),
            _ => report.reason,
        };
        stored.run.result = report.result;
        finish_run(tx, stored, status, reason).await?;
        return Ok(());
    }
    let link_was_lost = stored.run.status == Status::Error && stored.run.started_at.is_some();
    if link_was_lost && let Some(result) = report.result {
        record_late_result(tx, stored, result).await?;
    }
    Ok(())
}

/// Ends a run whose agent is gone as an error, with a result made from what the agent had sent.
pub(crate) async fn fail_with_partial_result(
    tx: &mut Transaction,
    run_id: &str,
    driver: &str,
    cause: &str,
) -> Result<()> {
    let Some(mut stored) = runs::find(tx, run_id).await? else { return Ok(()) };
    let frames = frames::for_partial_result(tx, run_id).await?;
    let totals = open_runs::tally_totals(tx, run_id).await?;
    stored.run.result = RunResult::from_frames(frames.into_iter(), &totals, driver);
    finish_run(tx, stored, Status::Error, Some(format!("{cause}, which ends every fault"))).await?;
    Ok(())
}

/// The agent came back after its link was lost. The run stays an error, but gains the full result.
async fn record_late_result(
    tx: &mut Transaction,
    mut stored: StoredRun,
    mut result: RunResult,
) -> Result<()> {
    if result.verdict != Verdict::Fail {
        result.verdict = Verdict::Inconclusive;
    }
    let units = &stored.run.units;
    let unpaid_units = minutes_used(&result).min(units.reserved).saturating_sub(units.spent);
    stored.run.result = Some(result);
    let mut ledger = AccountLedger::open(tx, &stored.account).await?;
    charge_faults_and_store_findings(tx, &mut ledger, &mut stored).await?;
    stored.run.units.spent += ledger.charge_late_units(tx, &stored.run.id, unpaid_units).await?;
    runs::save(tx, &stored.run).await
}

/// Calling this again for the same result changes nothing.
async fn charge_faults_and_store_findings(
    tx: &mut Transaction,
    ledger: &mut AccountLedger,
    stored: &mut StoredRun,
) -> Result<()> {
    let run = &mut stored.run;
    let Some(result) = &run.result else { return Ok(()) };
    if !stored.has_private_agent {
        for (index, fault) in result.faults.iter().enumerate().take(MAX_FAULTS) {
            ledger.charge_fault(tx, &run.id, index, fault).await?;
        }
    }
    for finding in result.findings.iter().take(MAX_FINDINGS_PER_RUN) {
        if !run.findings.contains(&finding.id) {
            findings::record_occurrence(tx, &stored.account, &run.id, finding).await?;
            run.findings.push(finding.id.clone());
        }
    }
    Ok(())
}

fn minutes_used(result: &RunResult) -> u64 {
    started_minutes(Duration::from_millis(result.duration_ms))
}
