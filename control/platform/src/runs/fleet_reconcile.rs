//! Brings a fleet run in line with its parts: cancels them all if one cannot go on, and ends the
//! parent run when the last part has ended.

use brownout_model::{Run, Status};

use super::finish::{cancel_single_run, mark_finished};
use super::fleet_progress::{apply_and_save, summarize_part};
use super::tables::runs::{self, StoredRun};
use super::tables::{fleets, frames};
use crate::error::Result;
use crate::store::{Store, Transaction};

/// Reconciles each fleet run of which a part has ended.
pub(crate) async fn reconcile_changed(store: &Store) -> Result<()> {
    for (account, parent_id) in fleets::needing_reconciling(&mut store.reader()).await? {
        let mut tx = store.begin_in(&account).await?;
        if let Some(parent) = runs::find(&mut tx, &parent_id).await?
            && !parent.run.status.is_final()
        {
            reconcile(&mut tx, parent).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}

/// A parent that has a `reason` is being cancelled.
pub(super) async fn reconcile(tx: &mut Transaction, mut parent: StoredRun) -> Result<Run> {
    let parent_id = parent.run.id.clone();
    let mut parts = runs::parts_of(tx, &parent_id).await?;
    let has_begun = fleets::get(tx, &parent_id).await?.has_begun();
    if let Some(reason) = reason_to_cancel_parts(&parent.run, &parts, has_begun) {
        for part in &mut parts {
            if !part.status.is_final() && part.reason.is_none() {
                let stored = runs::get(tx, &parent.account, &part.id).await?;
                *part = cancel_single_run(tx, stored, &reason).await?;
            }
        }
    }
    parent.run.parts = parts.iter().map(summarize_part).collect();

    // The state is read again, because cancelling a queued part has changed it.
    let mut fleet = fleets::get(tx, &parent_id).await?;
    let scenario = parent.load_scenario(tx).await?;
    let effects = fleet.judge(&scenario);
    apply_and_save(tx, &parent_id, &fleet, effects).await?;
    let StoredRun { account, mut run, .. } = parent;
    if !fleet.is_over() {
        fleets::set_needs_reconciling(tx, &parent_id, false).await?;
        runs::save(tx, &run).await?;
        return Ok(run);
    }

    let load_frames = frames::load_frames(tx, &parent_id).await?;
    let (status, reason, result) = fleet.conclude(&parts, &load_frames, &scenario);
    if let Some(result) = &result {
        run.findings = result.findings.iter().map(|finding| finding.id.clone()).collect();
    }
    run.result = result;
    match run.reason.take() {
        Some(reason) => mark_finished(tx, &account, run, Status::Cancelled, Some(reason)).await,
        None => mark_finished(tx, &account, run, status, reason).await,
    }
}

fn reason_to_cancel_parts(parent: &Run, parts: &[Run], has_begun: bool) -> Option<String> {
    if parent.reason.is_some() {
        return parent.reason.clone();
    }
    for part in parts {
        let ended_normally = has_begun && matches!(part.status, Status::Passed | Status::Failed);
        if part.status.is_final() && !ended_normally {
            return Some(format!("cancelled: the part on `{}` could not go on", part.executor));
        }
    }
    None
}
