//! The `open_runs` table, which has a row for each run that is queued or running. It is the queue.

use std::collections::{BTreeMap, BTreeSet};

use brownout_model::{Run, SourceTally, Timestamp};

use crate::error::Result;
use crate::store::{Connection, Query, Transaction, from_json, to_json};

/// The `agent_id` of a fleet run's parent, which has no agent. Statements here compare with it as `''`.
pub(crate) const NO_AGENT: &str = "";

/// What the queue has to know about a run, beyond the run itself.
#[derive(Default)]
pub(crate) struct QueueEntry<'a> {
    pub account: &'a str,
    pub number: i64,
    pub agent_id: &'a str,
    /// Exclusive runs share an agent only if they cannot touch the same traffic.
    pub is_exclusive: bool,
    pub accepts_manual_faults: bool,
    pub with_command: bool,
    /// The run is cancelled if it has not started by then.
    pub start_deadline: Option<Timestamp>,
    /// The run is cancelled unless its client keeps saying that its command is still going.
    pub needs_command_heartbeat: bool,
}

/// A queued run that can be sent to its agent now.
pub(crate) struct ReadyRun {
    pub run_id: String,
    pub agent_id: String,
    pub link_id: String,
    pub accepts_manual_faults: bool,
    pub with_command: bool,
}

pub(crate) struct OverdueRun {
    pub run_id: String,
    pub cause: OverdueCause,
}

pub(crate) enum OverdueCause {
    MissedStartDeadline,
    CommandSilent,
    AgentAbsent,
}

/// A running run, with how far its reports have come.
pub(crate) struct RunProgress {
    pub account: String,
    pub agent_id: String,
    pub run: Run,
    pub totals: Vec<SourceTally>,
    pub last_frame_id: i64,
    pub histogram_end_ms: i64,
}

/// A running run, with what its frames show about its objective.
pub(crate) struct RunningRun {
    pub run_id: String,
    pub scenario: String,
    pub agent: String,
    pub started_frame_json: Option<String>,
    pub is_breached: bool,
    pub accepts_manual_faults: bool,
}

pub(crate) async fn insert(tx: &mut Transaction, run: &Run, entry: QueueEntry<'_>) -> Result<()> {
    sql!(
        "INSERT INTO open_runs (run, account, number, agent_id, scenario, version, is_exclusive,
           takes_faults, with_command, awaits_person, lapses_at, command_seen_at, part_of)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
        run.id,
        entry.account,
        entry.number,
        entry.agent_id,
        run.scenario.id,
        run.scenario.version,
        entry.is_exclusive,
        entry.accepts_manual_faults,
        entry.with_command,
        run.awaits_confirmation(),
        entry.start_deadline,
        entry.needs_command_heartbeat.then_some(tx.now),
        run.part_of
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub(super) async fn update_from(tx: &mut Transaction, run: &Run) -> Result<()> {
    sql!(
        "UPDATE open_runs SET version = $2, awaits_person = $3 WHERE run = $1",
        run.id,
        run.scenario.version,
        run.awaits_confirmation()
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub(crate) async fn mark_running(tx: &mut Transaction, run_id: &str) -> Result<()> {
    sql!("UPDATE open_runs SET is_running = TRUE, lapses_at = NULL WHERE run = $1", run_id)
        .execute(tx)
        .await?;
    Ok(())
}

pub(crate) async fn delete(tx: &mut Transaction, run_id: &str) -> Result<()> {
    sql!("DELETE FROM open_runs WHERE run = $1", run_id).execute(tx).await?;
    Ok(())
}

pub(crate) async fn contains(db: &mut Connection, run_id: &str) -> Result<bool> {
    sql!("SELECT EXISTS (SELECT 1 FROM open_runs WHERE run = $1)", run_id).value(db).await
}

pub(crate) async fn count(db: &mut Connection, account: &str) -> Result<i64> {
    sql!("SELECT COUNT(*) FROM open_runs WHERE account = $1", account).value(db).await
}

/// Oldest first, without the parts of fleet runs.
pub(crate) async fn of_account(db: &mut Connection, account: &str) -> Result<Vec<String>> {
    sql!(
        "SELECT run FROM open_runs WHERE account = $1 AND part_of IS NULL ORDER BY number",
        account
    )
    .values(db)
    .await
}

/// Without the parts of fleet runs.
pub(crate) async fn of_all_accounts(db: &mut Connection) -> Result<Vec<String>> {
    sql!("SELECT run FROM open_runs WHERE part_of IS NULL").values(db).await
}

pub(crate) async fn of_account_on_agent(
    db: &mut Connection,
    account: &str,
    agent_id: &str,
) -> Result<Vec<String>> {
    sql!("SELECT run FROM open_runs WHERE account = $1 AND agent_id = $2", account, agent_id)
        .values(db)
        .await
}

pub(crate) async fn on_agent(db: &mut Connection, agent_id: &str) -> Result<Vec<String>> {
    sql!("SELECT run FROM open_runs WHERE agent_id = $1", agent_id).values(db).await
}

pub(crate) async fn running_on_agent(db: &mut Connection, agent_id: &str) -> Result<Vec<String>> {
    sql!("SELECT run FROM open_runs WHERE agent_id = $1 AND is_running", agent_id).values(db).await
}

pub(crate) async fn parts_of(db: &mut Connection, parent_id: &str) -> Result<Vec<String>> {
    sql!("SELECT run FROM open_runs WHERE part_of = $1 ORDER BY number", parent_id).values(db).await
}

/// Oldest first.
pub(crate) async fn awaiting_confirmation(
    db: &mut Connection,
    account: &str,
    limit: i64,
) -> Result<Vec<String>> {
    sql!(
        "SELECT run FROM open_runs WHERE account = $1 AND awaits_person ORDER BY number LIMIT $2",
        account,
        limit
    )
    .values(db)
    .await
}

/// Those that wait only for their turn, oldest first and without the parts of fleet runs.
pub(crate) async fn awaiting_turn(
    db: &mut Connection,
    account: &str,
    limit: i64,
) -> Result<Vec<String>> {
    let select = sql!(
        "SELECT run FROM open_runs
         WHERE account = $1 AND NOT is_running AND NOT awaits_person AND part_of IS NULL
         ORDER BY number LIMIT $2",
        account,
        limit
    );
    select.values(db).await
}

pub(crate) async fn any(db: &mut Connection) -> Result<bool> {
    sql!("SELECT EXISTS (SELECT 1 FROM open_runs)").value(db).await
}

/// `None` if the run is not open.
pub(crate) async fn has_command(db: &mut Connection, run_id: &str) -> Result<Option<bool>> {
    sql!("SELECT with_command FROM open_runs WHERE run = $1", run_id).optional_value(db).await
}

/// The run id and the link id of each open run whose agent is connected. With `only_run`, that is
/// limited to one run and its parts.
pub(crate) async fn connected_link_ids(
    db: &mut Connection,
    account: &str,
    only_run: Option<&str>,
) -> Result<Vec<(String, String)>> {
    sql!(
        "SELECT o.run, g.link FROM open_runs o JOIN agents g ON g.id = o.agent_id
         WHERE o.account = $1 AND g.link IS NOT NULL AND ($2 IS NULL OR o.run = $2 OR o.part_of = $2)",
        account,
        only_run
    )
    .rows(db)
    .await
}

/// Oldest first, without the parts of fleet runs.
pub(crate) async fn list_running(db: &mut Connection, account: &str) -> Result<Vec<RunningRun>> {
    let select = sql!(
        "SELECT o.run, o.scenario, r.agent,
             (SELECT body FROM frames WHERE run = o.run AND event = 'started' LIMIT 1),
             EXISTS (SELECT 1 FROM frames WHERE run = o.run AND event = 'breach'),
             o.takes_faults
           FROM open_runs o JOIN runs r ON r.id = o.run
           WHERE o.account = $1 AND o.is_running AND o.part_of IS NULL ORDER BY o.number",
        account
    );
    let mut runs = Vec::new();
    for row in select.rows(db).await? {
        let (run_id, scenario, agent, started_frame_json, is_breached, accepts_manual_faults) = row;
        runs.push(RunningRun {
            run_id,
            scenario,
            agent,
            started_frame_json,
            is_breached,
            accepts_manual_faults,
        });
    }
    Ok(runs)
}

/// Each run's id, and whether it takes manual faults. Those that are running come first, and then the oldest.
pub(crate) async fn exclusive_on_agent(
    db: &mut Connection,
    agent_id: &str,
    limit: i64,
) -> Result<Vec<(String, bool)>> {
    sql!(
        "SELECT run, takes_faults FROM open_runs WHERE agent_id = $1 AND is_exclusive
         ORDER BY is_running DESC, number LIMIT $2",
        agent_id,
        limit
    )
    .rows(db)
    .await
}

/// The account and the name of each of this process's agents on which an exclusive run waits while another runs.
pub(crate) async fn busy_agents_with_queue(
    db: &mut Connection,
    process_id: &str,
) -> Result<Vec<(String, String)>> {
    sql!(
        "SELECT DISTINCT g.account, g.name FROM open_runs o JOIN agents g ON g.id = o.agent_id
         WHERE g.process = $1 AND g.account IS NOT NULL AND o.is_running = FALSE AND o.is_exclusive
           AND NOT o.awaits_person AND o.part_of IS NULL
           AND EXISTS (SELECT 1 FROM open_runs r WHERE r.agent_id = o.agent_id AND r.is_running = TRUE AND r.is_exclusive)",
        process_id
    )
    .rows(db)
    .await
}

pub(crate) async fn is_running_manual_faults(db: &mut Connection, run_id: &str) -> Result<bool> {
    sql!("SELECT takes_faults AND is_running FROM open_runs WHERE run = $1", run_id).value(db).await
}

pub(crate) async fn stop_accepting_manual_faults(tx: &mut Transaction, run_id: &str) -> Result<()> {
    sql!("UPDATE open_runs SET takes_faults = FALSE WHERE run = $1", run_id).execute(tx).await?;
    Ok(())
}

/// Records when the run's command was last known to be going, or with `None` stops waiting for it.
/// Returns false if the run was not waiting for a command.
pub(crate) async fn set_command_seen_at(
    tx: &mut Transaction,
    run_id: &str,
    seen_at: Option<Timestamp>,
) -> Result<bool> {
    let update = sql!(
        "UPDATE open_runs SET command_seen_at = $2 WHERE run = $1 AND command_seen_at IS NOT NULL",
        run_id,
        seen_at
    );
    Ok(update.execute(tx).await? == 1)
}

/// The totals of the tallies that the run's agent has sent so far.
pub(crate) async fn tally_totals(db: &mut Connection, run_id: &str) -> Result<Vec<SourceTally>> {
    from_json(sql!("SELECT tallies FROM open_runs WHERE run = $1", run_id).value(db).await?)
}

pub(crate) async fn set_tallies<'a>(
    tx: &mut Transaction,
    runs: impl Iterator<Item = &'a RunProgress>,
) -> Result<()> {
    let rows = runs
        .map(|progress| Ok(row![progress.run.id, to_json(&progress.totals)?]))
        .collect::<Result<_>>()?;
    Query::execute_for_rows(
        "UPDATE open_runs SET tallies = new.column2 FROM ({rows}) AS new WHERE run = new.column1",
        rows,
        tx,
    )
    .await
}

/// Runs that are not running are left out.
pub(crate) async fn progress_of(
    db: &mut Connection,
    run_ids: BTreeSet<&str>,
) -> Result<BTreeMap<String, RunProgress>> {
    const SELECT: &str = "SELECT o.account, o.agent_id, r.body, o.tallies,
                (SELECT COALESCE(MAX(id), 0) FROM frames WHERE run = o.run),
                (SELECT COALESCE(MAX(to_ms), 0) FROM histograms WHERE run = o.run)
         FROM ({rows}) AS wanted JOIN open_runs o ON o.run = wanted.column1 JOIN runs r ON r.id = o.run
         WHERE o.is_running";
    let mut found = BTreeMap::new();
    for select in Query::for_rows(SELECT, run_ids.into_iter().map(|id| row![id]).collect()) {
        for (account, agent_id, body, tallies, last_frame_id, histogram_end_ms) in
            select.rows(db).await?
        {
            let (run, totals): (Run, _) = (from_json(body)?, from_json(tallies)?);
            found.insert(
                run.id.clone(),
                RunProgress { account, agent_id, run, totals, last_frame_id, histogram_end_ms },
            );
        }
    }
    Ok(found)
}

/// The runs that are past their start deadline, whose command was last seen before `command_cutoff`,
/// or whose agent has been disconnected since before `agent_cutoff`.
pub(crate) async fn list_overdue(
    db: &mut Connection,
    now: Timestamp,
    agent_cutoff: Timestamp,
    command_cutoff: Timestamp,
) -> Result<Vec<OverdueRun>> {
    let rows: Vec<(String, Option<bool>, Option<bool>)> = sql!(
        "SELECT o.run, o.lapses_at <= $1, o.command_seen_at < $3
         FROM open_runs o LEFT JOIN agents g ON g.id = o.agent_id
         WHERE o.lapses_at <= $1 OR o.command_seen_at < $3
            OR (o.agent_id <> '' AND g.process IS NULL AND COALESCE(g.changed_at, 0) < $2)",
        now,
        agent_cutoff,
        command_cutoff
    )
    .rows(db)
    .await?;
    let mut runs = Vec::new();
    for (run_id, missed_deadline, is_command_silent) in rows {
        let cause = match (missed_deadline, is_command_silent) {
            (Some(true), _) => OverdueCause::MissedStartDeadline,
            (_, Some(true)) => OverdueCause::CommandSilent,
            _ => OverdueCause::AgentAbsent,
        };
        runs.push(OverdueRun { run_id, cause });
    }
    Ok(runs)
}

/// The SQL for the runs that can start on an agent whose link the process `$1` holds. The conditions are:
///
/// - The run is queued, needs no confirmation, and has not missed its start deadline.
/// - Its account is below its limit of concurrent runs, and its agent below its limit of jobs.
/// - On the executor, its account uses less than half of the jobs.
/// - It does not overtake a fleet run that is waiting for the same agent.
/// - If it is exclusive, no other exclusive run is running on the agent, or `$3` says that it fits beside those.
macro_rules! select_ready {
    () => {
        "SELECT o.run, g.id, g.link, o.takes_faults, o.with_command
         FROM open_runs o JOIN agents g ON g.id = o.agent_id JOIN accounts a ON a.name = o.account
         WHERE g.process = $1 AND NOT o.is_running AND NOT o.awaits_person AND o.part_of IS NULL
           AND (o.lapses_at IS NULL OR o.lapses_at > $2)
           AND a.concurrent_runs > (SELECT COUNT(*) FROM open_runs r
               WHERE r.account = o.account AND r.is_running = TRUE AND r.part_of IS NULL)
           AND g.max_jobs > (SELECT COUNT(*) FROM open_runs r
               WHERE r.agent_id = o.agent_id AND r.is_running = TRUE)
           AND (g.account IS NOT NULL OR (g.max_jobs + 1) / 2 > (SELECT COUNT(*) FROM open_runs r
               WHERE r.agent_id = o.agent_id AND r.account = o.account AND r.is_running = TRUE))
           AND NOT EXISTS (SELECT 1 FROM open_runs p JOIN open_runs w ON w.run = p.part_of
               WHERE p.agent_id = o.agent_id AND p.is_running = FALSE AND p.number < o.number
                 AND NOT w.awaits_person)
           AND ($3 OR NOT (o.is_exclusive AND EXISTS (SELECT 1 FROM open_runs r
                  WHERE r.agent_id = o.agent_id AND r.is_running = TRUE AND r.is_exclusive)))"
    };
}

/// Each could start, though perhaps not together with the others. The account that the executor served
/// longest ago goes first, and an account's runs go in order.
pub(crate) async fn list_ready(
    db: &mut Connection,
    process_id: &str,
    now: Timestamp,
    limit: i64,
) -> Result<Vec<ReadyRun>> {
    let select = sql!(
        concat!(select_ready!(), " ORDER BY a.executor_turn, o.number LIMIT $4"),
        process_id,
        now,
        false,
        limit
    );
    Ok(select.rows(db).await?.into_iter().map(ready_run).collect())
}

pub(crate) async fn find_ready(
    db: &mut Connection,
    process_id: &str,
    now: Timestamp,
    run_id: &str,
    fits_beside: bool,
) -> Result<Option<ReadyRun>> {
    let select =
        sql!(concat!(select_ready!(), " AND o.run = $4"), process_id, now, fits_beside, run_id);
    Ok(select.optional_row(db).await?.map(ready_run))
}

fn ready_run(row: (String, String, String, bool, bool)) -> ReadyRun {
    let (run_id, agent_id, link_id, accepts_manual_faults, with_command) = row;
    ReadyRun { run_id, agent_id, link_id, accepts_manual_faults, with_command }
}

/// The parent id of the oldest queued fleet run whose agents are all connected and idle.
pub(crate) async fn next_ready_fleet(
    db: &mut Connection,
    now: Timestamp,
) -> Result<Option<String>> {
    sql!(
        "SELECT o.run FROM fleets f JOIN open_runs o ON o.run = f.run JOIN accounts a ON a.name = o.account
         WHERE NOT o.is_running AND NOT o.awaits_person AND NOT f.has_news
           AND (o.lapses_at IS NULL OR o.lapses_at > $1)
           AND a.concurrent_runs > (SELECT COUNT(*) FROM open_runs r
               WHERE r.account = o.account AND r.is_running = TRUE AND r.part_of IS NULL)
           AND NOT EXISTS (SELECT 1 FROM open_runs p LEFT JOIN agents g ON g.id = p.agent_id
               WHERE p.part_of = o.run AND (g.process IS NULL
                 OR EXISTS (SELECT 1 FROM open_runs r WHERE r.agent_id = p.agent_id AND r.is_running = TRUE)))
         ORDER BY o.number LIMIT 1",
        now
    )
    .optional_value(db)
    .await
}
