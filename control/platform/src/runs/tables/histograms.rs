//! The `histograms` table: the latencies of a run's load, as lines of an HdrHistogram interval log.

use brownout_model::Timestamp;

use crate::error::Result;
use crate::store::{Connection, Query, Transaction};

pub(crate) struct HistogramLine {
    pub run_id: String,
    /// The end of its interval, in milliseconds since the run started.
    pub end_ms: i64,
    pub line: String,
}

pub(crate) async fn last_interval_end(db: &mut Connection, run_id: &str) -> Result<Option<i64>> {
    sql!("SELECT MAX(to_ms) FROM histograms WHERE run = $1", run_id).value(db).await
}

pub(crate) async fn insert(tx: &mut Transaction, lines: &[HistogramLine]) -> Result<()> {
    let rows = lines.iter().map(|new| row![new.run_id, new.end_ms, tx.now, new.line]).collect();
    Query::execute_for_rows("INSERT INTO histograms (run, to_ms, at, line) {rows}", rows, tx).await
}

/// The next batch of log lines, each with the end of its interval.
pub(crate) async fn lines_after(
    db: &mut Connection,
    run_id: &str,
    after_ms: i64,
) -> Result<Vec<(i64, String)>> {
    sql!(
        "SELECT to_ms, line FROM histograms WHERE run = $1 AND to_ms > $2 ORDER BY to_ms LIMIT 200",
        run_id,
        after_ms
    )
    .rows(db)
    .await
}

/// Deletes one batch, and returns its size.
pub(crate) async fn delete_old(tx: &mut Transaction, cutoff: Timestamp) -> Result<u64> {
    sql!(
        "DELETE FROM histograms WHERE (run, to_ms) IN
           (SELECT run, to_ms FROM histograms WHERE at <= $1 LIMIT 2000)",
        cutoff
    )
    .execute(tx)
    .await
}
