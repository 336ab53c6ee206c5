//! The background task that deletes records once they are older than their retention period.

use std::time::Duration;

use tokio::time::sleep;

use crate::error::Result;
use crate::log::Log;
use crate::runs::tables::{frames, histograms, orders, runs};
use crate::store::{Store, Transaction};
use crate::{audit, events, findings, scenarios, sessions};

const SWEEP_INTERVAL: Duration = Duration::from_secs(3_600);
/// The task polls the platform's clock instead of sleeping for an hour, because that clock can jump.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Lets other processes write between two batches.
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum RecordKind {
    FinishedRuns,
    LoadFrames,
    Histograms,
    ClosedFindings,
    AuditEntries,
    Events,
    UnusedScenarios,
    Orders,
    Sessions,
    LinkSessions,
}

const RETENTION_DAYS: [(RecordKind, u64); 10] = [
    (RecordKind::FinishedRuns, 90),
    (RecordKind::LoadFrames, 30),
    (RecordKind::Histograms, 30),
    (RecordKind::ClosedFindings, 90),
    (RecordKind::AuditEntries, 365),
    (RecordKind::Events, 30),
    (RecordKind::UnusedScenarios, 90),
    (RecordKind::Orders, 1),
    (RecordKind::Sessions, 0),
    (RecordKind::LinkSessions, 0),
];

pub(crate) async fn run(store: Store, log: Log) {
    loop {
        let swept_at = store.now();
        if let Err(error) = sweep(&store).await {
            log(format!("warning: old records stay for now: {error}"));
        }
        while (swept_at - SWEEP_INTERVAL..swept_at + SWEEP_INTERVAL).contains(&store.now()) {
            sleep(CLOCK_POLL_INTERVAL).await;
        }
    }
}

async fn sweep(store: &Store) -> Result<()> {
    for (kind, days) in RETENTION_DAYS {
        loop {
            let mut tx = store.begin().await?;
            let deleted = delete_batch(&mut tx, kind, Duration::from_hours(24 * days)).await?;
            tx.commit().await?;
            if deleted == 0 {
                break;
            }
            sleep(PAUSE_BETWEEN_BATCHES).await;
        }
    }
    Ok(())
}

async fn delete_batch(tx: &mut Transaction, kind: RecordKind, retention: Duration) -> Result<u64> {
    let cutoff = tx.now - retention;
    match kind {
        RecordKind::FinishedRuns => runs::delete_finished_by(tx, cutoff).await,
        RecordKind::LoadFrames => frames::delete_old_load_frames(tx, cutoff).await,
        RecordKind::Histograms => histograms::delete_old(tx, cutoff).await,
        RecordKind::ClosedFindings => findings::delete_closed_by(tx, cutoff).await,
        RecordKind::AuditEntries => audit::delete_old(tx, cutoff).await,
        RecordKind::Events => events::delete_old(tx, cutoff).await,
        RecordKind::UnusedScenarios => scenarios::delete_old_unused(tx, cutoff).await,
        RecordKind::Orders => orders::delete_old(tx, cutoff).await,
        RecordKind::Sessions => sessions::delete_expired(tx, cutoff).await,
        RecordKind::LinkSessions => sessions::delete_expired_links(tx, cutoff).await,
    }
}
