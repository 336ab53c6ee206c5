//! The `runs` table, which holds every run as JSON beside the columns that lists filter on.

use brownout_model::{Run, RunKind, Status, Timestamp, Units};
use brownout_policy::scenario::Scenario;
use futures_util::{Stream, StreamExt};
use serde::Deserialize;

use super::open_runs;
use crate::error::{Error, Result};
use crate::page::{PageRequest, RawPage};
use crate::store::{Connection, Transaction, from_json, to_json};
use crate::{accounts, scenarios};

/// A run, with the facts that the store keeps beside its JSON.
pub(crate) struct StoredRun {
    pub account: String,
    pub agent_id: String,
    /// The agent belongs to one `run --policy`, and its faults cost the account no tokens.
    pub has_private_agent: bool,
    pub run: Run,
}

/// A run matches if it agrees with every field that is set.
pub(crate) struct RunFilter {
    pub status: Option<Status>,
    pub kind: Option<RunKind>,
    pub environment: Option<String>,
    /// The parts of fleet runs are listed only if this is set.
    pub agent: Option<String>,
    pub scenario: Option<String>,
    pub change: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub is_partial: bool,
}

pub(crate) struct UnitUsage {
    pub run_id: String,
    pub is_finished: bool,
    pub units: Units,
}

impl StoredRun {
    /// A scenario stays in the store for as long as an open run uses it.
    pub async fn load_scenario(&self, db: &mut Connection) -> Result<Scenario> {
        scenarios::get(db, &self.account, &self.run.scenario).await
    }
}

/// Returns the run's row number, which is also its place in the queue.
pub(crate) async fn insert(
    tx: &mut Transaction,
    account: &str,
    agent_id: &str,
    run: &Run,
) -> Result<i64> {
    let number = accounts::next_row_number(tx, account).await?;
    sql!(
        "INSERT INTO runs (id, account, number, agent_id, status, kind, environment, agent, scenario,
           change, created_at, body, part_of)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        run.id,
        account,
        number,
        agent_id,
        run.status.name(),
        run.kind.name(),
        run.environment,
        run.executor,
        run.scenario.id,
        run.started_by.change,
        tx.now,
        to_json(run)?,
        run.part_of
    )
    .execute(tx)
    .await?;
    Ok(number)
}

/// Also brings the run's row in `open_runs` up to date, if it has one.
pub(crate) async fn save(tx: &mut Transaction, run: &Run) -> Result<()> {
    sql!(
        "UPDATE runs SET status = $2, finished_at = $3, body = $4 WHERE id = $1",
        run.id,
        run.status.name(),
        run.finished_at,
        to_json(run)?
    )
    .execute(tx)
    .await?;
    open_runs::update_from(tx, run).await
}

/// Looks in every account. For a caller's request, use [`get`].
pub(crate) async fn find(db: &mut Connection, id: &str) -> Result<Option<StoredRun>> {
    let select = sql!(
        "SELECT r.account, r.agent_id, COALESCE(g.is_private, FALSE), r.body
         FROM runs r LEFT JOIN agents g ON g.id = r.agent_id WHERE r.id = $1",
        id
    );
    let Some((account, agent_id, has_private_agent, body)) = select.optional_row(db).await? else {
        return Ok(None);
    };
    Ok(Some(StoredRun { account, agent_id, has_private_agent, run: from_json(body)? }))
}

pub(crate) async fn get(db: &mut Connection, account: &str, id: &str) -> Result<StoredRun> {
    match find(db, id).await? {
        Some(stored) if stored.account == account => Ok(stored),
        _ => Err(Error::not_found("run", id)),
    }
}

pub(crate) async fn get_json(db: &mut Connection, account: &str, id: &str) -> Result<String> {
    let select = sql!("SELECT body FROM runs WHERE id = $1 AND account = $2", id, account);
    select.optional_value(db).await?.ok_or_else(|| Error::not_found("run", id))
}

/// Whether the run has finished, and the id of its latest frame, both as of one moment.
pub(crate) async fn frame_position(
    db: &mut Connection,
    account: &str,
    id: &str,
) -> Result<(bool, i64)> {
    let select = sql!(
        "SELECT finished_at IS NOT NULL, (SELECT COALESCE(MAX(id), 0) FROM frames WHERE run = $1)
         FROM runs WHERE id = $1 AND account = $2",
        id,
        account
    );
    select.optional_row(db).await?.ok_or_else(|| Error::not_found("run", id))
}

/// Newest first.
pub(crate) async fn list(
    db: &mut Connection,
    account: &str,
    filter: RunFilter,
    page: PageRequest,
) -> Result<RawPage> {
    let select = sql!(
        concat!(
            "SELECT number, body FROM runs
             WHERE account = $1 AND number < $2 AND ($3 IS NULL OR status = $3) AND ($4 IS NULL OR kind = $4) AND ",
            passes_filter!("environment", "$5", "$12"), " AND ", passes_filter!("agent", "$6", "$12"), " AND ",
            passes_filter!("scenario", "$7", "$12"), " AND ", passes_filter!("change", "$8", "$12"),
            " AND ($6 IS NOT NULL OR part_of IS NULL) AND ($9 IS NULL OR created_at >= $9) AND ($10 IS NULL OR created_at < $10)
             ORDER BY number DESC LIMIT $11"),
        account,
        page.before(),
        filter.status.map(Status::name),
        filter.kind.map(RunKind::name),
        filter.environment.map(|name| name.to_lowercase()),
        filter.agent.map(|name| name.to_ascii_lowercase()),
        filter.scenario,
        filter.change,
        filter.since,
        filter.until,
        page.rows_to_fetch(), filter.is_partial
    );
    page.raw_page(select.rows(db).await?)
}

/// The last `count` runs up to and including `id` that share its scenario, agent and `change`, oldest first.
pub(crate) async fn repeats_up_to(
    db: &mut Connection,
    account: &str,
    id: &str,
    count: usize,
) -> Result<Vec<Run>> {
    let select = sql!(
        "SELECT r.body FROM runs n JOIN runs r ON r.account = n.account AND r.number <= n.number
         WHERE n.id = $1 AND n.account = $2 AND r.scenario = n.scenario AND r.agent = n.agent
           AND COALESCE(r.change, '') = COALESCE(n.change, '')
         ORDER BY r.number DESC LIMIT $3",
        id,
        account,
        count as i64
    );
    select.values(db).await?.into_iter().rev().map(from_json).collect()
}

pub(crate) async fn parts_of(db: &mut Connection, parent_id: &str) -> Result<Vec<Run>> {
    let select = sql!("SELECT body FROM runs WHERE part_of = $1 ORDER BY number", parent_id);
    select.values(db).await?.into_iter().map(from_json).collect()
}

/// A fleet run counts once.
pub(crate) async fn count_created_in_last_minute(
    tx: &mut Transaction,
    account: &str,
) -> Result<i64> {
    sql!(
        "SELECT COUNT(*) FROM runs
         WHERE account = $1 AND created_at BETWEEN $2 - 59999 AND $2 AND part_of IS NULL",
        account,
        tx.now
    )
    .value(tx)
    .await
}

/// The units of every run in every account.
pub(crate) fn stream_unit_usage(db: &mut Connection) -> impl Stream<Item = Result<UnitUsage>> {
    #[derive(Deserialize)]
    struct OnlyUnits {
        units: Units,
    }
    sql!("SELECT id, finished_at IS NOT NULL, body FROM runs").stream(db).map(|row| {
        let (run_id, is_finished, body) = row?.decode()?;
        let OnlyUnits { units } = from_json(body)?;
        Ok(UnitUsage { run_id, is_finished, units })
    })
}

/// Deletes one batch, and returns its size.
pub(crate) async fn delete_finished_by(tx: &mut Transaction, cutoff: Timestamp) -> Result<u64> {
    sql!(
        "DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE finished_at <= $1 LIMIT 100)",
        cutoff
    )
    .execute(tx)
    .await
}
