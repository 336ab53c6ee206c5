//! Starts the runs of schedules that are due, and counts the fires that were skipped or missed.

use std::time::Duration;

use brownout_model::{StartedBy, StarterKind, Timestamp};
use brownout_policy::show_duration;

use super::table::{self, Schedule};
use super::timetable::Timetable;
use crate::error::{Error, Result};
use crate::runs::start::{RunRequest, start_run};
use crate::runs::tables::open_runs;
use crate::store::{Store, Transaction};
use crate::{accounts, agents, scenarios};

/// A fire that is noticed later than this counts as missed, as when the process was suspended.
const MAX_LATENESS: Duration = Duration::from_secs(59);
/// As in cron, a clock that is set back by less than this does not repeat the last fire.
const NO_REPEAT_WITHIN: Duration = Duration::from_hours(3);
const MAX_MISSES_COUNTED: usize = 10_000;

/// Fire times before `up_since`, when this process started, count as missed.
pub(crate) async fn fire_due(store: &Store, up_since: Timestamp) -> Result<()> {
    for (account, id) in table::due(&mut store.reader(), store.now()).await? {
        let mut tx = store.begin_in(&account).await?;
        if let Some(schedule) = table::find(&mut tx, &account, &id).await? {
            fire_and_advance(&mut tx, &account, schedule, up_since).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}

/// Finds the next fire anew for each schedule that would skip one after `horizon`.
pub(crate) async fn replan_after(store: &Store, horizon: Timestamp) -> Result<()> {
    for (account, id) in table::due(&mut store.reader(), Timestamp::from_ms(i64::MAX)).await? {
        let Some(schedule) = table::find(&mut store.reader(), &account, &id).await? else {
            continue;
        };
        if Timetable::parse(&schedule.cron)?.next_after(horizon) >= schedule.next_at {
            continue;
        }
        let mut tx = store.begin_in(&account).await?;
        if let Some(mut schedule) = table::find(&mut tx, &account, &id).await?
            && !schedule.paused
        {
            replan(&mut schedule, tx.now)?;
            table::save(&mut tx, &account, &schedule).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}

fn replan(schedule: &mut Schedule, now: Timestamp) -> Result<()> {
    let next_at = Timetable::parse(&schedule.cron)?.next_after(now);
    let has_just_fired =
        next_at == schedule.last_fired_at && next_at <= Some(now + NO_REPEAT_WITHIN);
    if !has_just_fired {
        schedule.next_at = next_at;
        schedule.last_fired_at.take_if(|fired| *fired > now);
    }
    Ok(())
}

/// Moves the schedule past the present, starting at most one run.
async fn fire_and_advance(
    tx: &mut Transaction,
    account: &str,
    mut schedule: Schedule,
    up_since: Timestamp,
) -> Result<()> {
    let now = tx.now;
    let timetable = Timetable::parse(&schedule.cron)?;
    // Another process may have fired it since it was listed as due.
    let Some(first_due) = schedule.next_at.filter(|due| *due <= now) else { return Ok(()) };

    let missed_up_to = (now - MAX_LATENESS).max(up_since) - Duration::from_millis(1);
    let missed = timetable.times_from(Some(first_due)).take_while(|time| *time <= missed_up_to);
    schedule.missed += missed.take(MAX_MISSES_COUNTED).count() as u64;

    if let Some(due) = timetable.next_after(missed_up_to)
        && (first_due..=now).contains(&due)
    {
        match start_scheduled_run(tx, account, &schedule, due).await {
            Ok(run_id) => {
                schedule.fired += 1;
                schedule.last_run = Some(run_id);
                schedule.last_fired_at = Some(due);
                schedule.note = None;
            }
            Err(refusal) if refusal.is_refusal() => {
                schedule.skipped += 1;
                schedule.note = Some(refusal.to_string());
            }
            Err(error) => return Err(error),
        }
    }
    schedule.next_at = timetable.next_after(now);
    table::save(tx, account, &schedule).await
}

/// Returns the new run's id.
async fn start_scheduled_run(
    tx: &mut Transaction,
    account: &str,
    schedule: &Schedule,
    due: Timestamp,
) -> Result<String> {
    if let Some(last_run) = &schedule.last_run
        && open_runs::contains(tx, last_run).await?
    {
        return Err(Error::conflict("its last run was still queued or running"));
    }
    let scenario = scenarios::get(tx, account, &schedule.scenario).await?;
    // The plan may have changed since the schedule was checked against it.
    let min_interval = accounts::plan_of(tx, account).await?.min_schedule_interval(&scenario);
    if schedule.last_fired_at.is_some_and(|last| due.since(last) < min_interval) {
        return Err(Error::conflict(format!(
            "the plan's floor for this kind of run is {}",
            show_duration(min_interval)
        )));
    }
    let agent = agents::select::choose_agent(tx, account, Some(&schedule.agent), &scenario).await?;
    let name = Some(schedule.id.clone());
    let request = RunRequest {
        account,
        audit_name: format!("schedule {}", schedule.id),
        started_by: StartedBy { kind: StarterKind::Schedule, name, change: None },
        agent: &agent,
        scenario: &scenario,
        with_command: false,
        accepts_manual_faults: false,
        replay_of: None,
    };
    Ok(start_run(tx, request).await?.id)
}
