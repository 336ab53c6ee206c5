//! The `findings` table. An account has one finding for each signature, however many runs saw it.

use brownout_model::{Finding, Timestamp};
use brownout_policy::findings::FindingKind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::events::{self, Event};
use crate::page::{PageRequest, RawPage};
use crate::store::{Connection, Transaction, from_json, to_json};
use crate::{accounts, audit};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = FiledFinding)]
pub(crate) struct TrackedFinding {
    /// As the last run saw it.
    #[serde(flatten)]
    latest: Finding,
    status: FindingStatus,
    runs_seen: u64,
    times_reopened: u64,
    first_run: String,
    first_seen_at: Timestamp,
    last_run: String,
    last_seen_at: Timestamp,
    closed_at: Option<Timestamp>,
    closed_by: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FindingStatus {
    Open,
    Closed,
}

impl TrackedFinding {
    fn new(finding: &Finding, run_id: &str, now: Timestamp) -> Self {
        Self {
            latest: finding.clone(),
            status: FindingStatus::Open,
            runs_seen: 1,
            times_reopened: 0,
            first_run: run_id.into(),
            first_seen_at: now,
            last_run: run_id.into(),
            last_seen_at: now,
            closed_at: None,
            closed_by: None,
        }
    }

    fn reopen_if_closed(&mut self) {
        if self.status == FindingStatus::Closed {
            self.times_reopened += 1;
        }
        self.status = FindingStatus::Open;
        self.closed_at = None;
        self.closed_by = None;
    }
}

/// Records that a run saw a finding. If the finding was closed, this reopens it.
pub(crate) async fn record_occurrence(
    tx: &mut Transaction,
    account: &str,
    run_id: &str,
    finding: &Finding,
) -> Result<()> {
    let Some(mut tracked) = find(tx, account, &finding.id).await? else {
        events::emit(tx, account, Event::finding_created(finding, run_id)).await?;
        let tracked = TrackedFinding::new(finding, run_id, tx.now);
        return save(tx, account, &tracked).await;
    };
    tracked.latest = finding.clone();
    tracked.runs_seen += 1;
    tracked.last_run = run_id.into();
    tracked.last_seen_at = tx.now;
    tracked.reopen_if_closed();
    save(tx, account, &tracked).await
}

pub(crate) async fn set_status(
    tx: &mut Transaction,
    caller: &Caller,
    id: &str,
    status: FindingStatus,
) -> Result<TrackedFinding> {
    let mut tracked = get(tx, &caller.account, id).await?;
    if tracked.status == status {
        return Ok(tracked);
    }
    let (action, outcome) = match status {
        FindingStatus::Open => {
            tracked.reopen_if_closed();
            ("finding.reopen", "open")
        }
        FindingStatus::Closed => {
            tracked.status = FindingStatus::Closed;
            tracked.closed_at = Some(tx.now);
            tracked.closed_by = Some(caller.audit_name());
            ("finding.close", "closed")
        }
    };
    save(tx, &caller.account, &tracked).await?;
    audit::record(tx, caller, action, Some(id), outcome).await?;
    Ok(tracked)
}

pub(crate) async fn get(db: &mut Connection, account: &str, id: &str) -> Result<TrackedFinding> {
    find(db, account, id).await?.ok_or_else(|| Error::not_found("finding", id))
}

/// Newest first.
pub(crate) async fn list(
    db: &mut Connection,
    account: &str,
    status: Option<FindingStatus>,
    kind: Option<FindingKind>,
    page: PageRequest,
) -> Result<RawPage> {
    let select = sql!(
        "SELECT number, body FROM findings WHERE account = $1 AND number < $2
           AND ($3 IS NULL OR (closed_at IS NULL) = $3) AND ($4 IS NULL OR kind = $4)
         ORDER BY number DESC LIMIT $5",
        account,
        page.before(),
        status.map(|status| status == FindingStatus::Open),
        kind.map(FindingKind::name),
        page.rows_to_fetch()
    );
    page.raw_page(select.rows(db).await?)
}

pub(crate) async fn delete_closed_by(tx: &mut Transaction, cutoff: Timestamp) -> Result<u64> {
    sql!("DELETE FROM findings WHERE closed_at <= $1", cutoff).execute(tx).await
}

async fn find(db: &mut Connection, account: &str, id: &str) -> Result<Option<TrackedFinding>> {
    let select = sql!("SELECT body FROM findings WHERE account = $1 AND id = $2", account, id);
    select.optional_value(db).await?.map(from_json).transpose()
}

async fn save(tx: &mut Transaction, account: &str, tracked: &TrackedFinding) -> Result<()> {
    let number = accounts::next_row_number(tx, account).await?;
    sql!(
        "INSERT INTO findings (account, id, number, kind, closed_at, body)
         VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (account, id) DO UPDATE SET closed_at = $5, body = $6",
        account,
        tracked.latest.id,
        number,
        tracked.latest.kind.name(),
        tracked.closed_at,
        to_json(tracked)?
    )
    .execute(tx)
    .await?;
    Ok(())
}
