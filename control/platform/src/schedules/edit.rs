//! Adds, changes and deletes schedules, refusing one whose runs could never start.

use std::time::Duration;

use brownout_model::Timestamp;
use brownout_policy::scenario::Scenario;
use brownout_policy::show_duration;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::table::{self, Schedule};
use super::timetable::Timetable;
use crate::audit::{self, AuditEntry};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::store::{Connection, Store, Transaction};
use crate::validate::ensure_below_quota;
use crate::{accounts, agents, scenarios, secret};

const MAX_SCHEDULES: i64 = 100;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewSchedule {
    /// Five fields, in UTC.
    cron: String,
    /// As for a run.
    scenario: Value,
    agent: Option<String>,
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ScheduleChange {
    cron: Option<String>,
    scenario: Option<Value>,
    agent: Option<String>,
    paused: Option<bool>,
}

pub(crate) async fn create(store: &Store, caller: &Caller, new: NewSchedule) -> Result<Schedule> {
    validate_and_save(store, caller, new, None, None).await
}

pub(crate) async fn update(
    store: &Store,
    caller: &Caller,
    id: &str,
    change: ScheduleChange,
) -> Result<Schedule> {
    if let ScheduleChange { cron: None, scenario: None, agent: None, paused: Some(true) } = change {
        return pause(store, caller, id).await;
    }
    let old = table::get(&mut store.reader(), &caller.account, id).await?;
    let old_scenario = format!("{}@{}", old.scenario.id, old.scenario.version);
    let new = NewSchedule {
        cron: change.cron.unwrap_or(old.cron),
        scenario: change.scenario.unwrap_or(old_scenario.into()),
        agent: change.agent.or(Some(old.agent)),
    };
    validate_and_save(store, caller, new, Some(id), change.paused).await
}

pub(crate) async fn delete(tx: &mut Transaction, caller: &Caller, id: &str) -> Result<()> {
    let id = id.to_ascii_lowercase();
    table::delete(tx, &caller.account, &id).await?;
    audit::record(tx, caller, "schedule.delete", Some(&id), "deleted").await
}

/// Nothing is checked, so that a schedule whose runs are refused can be paused too.
async fn pause(store: &Store, caller: &Caller, id: &str) -> Result<Schedule> {
    let mut tx = store.begin_in(&caller.account).await?;
    let schedule =
        Schedule { paused: true, next_at: None, ..table::get(&mut tx, &caller.account, id).await? };
    table::save(&mut tx, &caller.account, &schedule).await?;
    audit::record(&mut tx, caller, "schedule.change", Some(id), "paused").await?;
    tx.commit().await?;
    Ok(schedule)
}

async fn validate_and_save(
    store: &Store,
    caller: &Caller,
    new: NewSchedule,
    existing_id: Option<&str>,
    paused: Option<bool>,
) -> Result<Schedule> {
    let account = &caller.account;
    let cron = new.cron.split_whitespace().collect::<Vec<_>>().join(" ");
    let (timetable, shortest_interval) = analyse_cron(&cron, store.now()).await?;

    let mut tx = store.begin_in(&caller.account).await?;
    let existing = match existing_id {
        Some(id) => Some(table::get(&mut tx, account, id).await?),
        None => None,
    };
    if existing.is_none() {
        ensure_below_quota(table::count(&mut tx, account).await?, MAX_SCHEDULES, "schedules")?;
    }
    let scenario = scenarios::resolve(&mut tx, account, &new.scenario).await?;
    ensure_schedulable(&mut tx, account, &scenario, shortest_interval).await?;
    let agent =
        agents::select::choose_agent(&mut tx, account, new.agent.as_deref(), &scenario).await?;
    if let Some(reason) = agents::select::refusal_reason(&agent, &scenario) {
        return Err(Error::invalid(format!("every run of it would be refused: {reason}")));
    }

    let action = if existing.is_some() { "schedule.change" } else { "schedule.add" };
    let paused = paused.unwrap_or(existing.as_ref().is_some_and(|old| old.paused));
    let next_at = timetable.next_after(tx.now).filter(|_| !paused);
    let schedule = match existing {
        Some(old) => Schedule {
            // The clock may have been set back while it was paused.
            last_fired_at: old.last_fired_at.filter(|fired| *fired <= tx.now),
            cron,
            scenario: (&scenario).into(),
            agent: agent.name,
            paused,
            next_at,
            ..old
        },
        None => Schedule {
            id: secret::new_id("sch")?,
            cron,
            scenario: (&scenario).into(),
            agent: agent.name,
            paused,
            next_at,
            last_run: None,
            fired: 0,
            skipped: 0,
            missed: 0,
            note: None,
            last_fired_at: None,
        },
    };
    table::save(&mut tx, account, &schedule).await?;
    let outcome = format!(
        "runs on {} at {}{}",
        schedule.agent,
        schedule.cron,
        if paused { ", once resumed" } else { "" }
    );
    let entry = AuditEntry::new(tx.now, &caller.audit_name(), action, &outcome);
    audit::insert(&mut tx, account, entry.with_subject(&schedule.id).with_scenario(&scenario))
        .await?;
    tx.commit().await?;
    Ok(schedule)
}

/// Returns the timetable, and the shortest time between two of its fires.
async fn analyse_cron(cron: &str, now: Timestamp) -> Result<(Timetable, Duration)> {
    let timetable = Timetable::parse(cron)?;
    let analysis = tokio::task::spawn_blocking(move || {
        let shortest_interval = timetable.shortest_interval(now)?;
        Ok((timetable, shortest_interval))
    });
    analysis.await.map_err(Error::unavailable)?
}

async fn ensure_schedulable(
    db: &mut Connection,
    account: &str,
    scenario: &Scenario,
    shortest_interval: Duration,
) -> Result<()> {
    if !scenario.ends_by_itself() {
        return Err(Error::invalid(
            "nothing ends this run: give [load] a duration, or add a fault",
        ));
    }
    let min_interval = accounts::plan_of(db, account).await?.min_schedule_interval(scenario);
    if shortest_interval < min_interval {
        return Err(Error::invalid(format!(
            "cron: it fires as often as every {}, and the plan's floor for this kind of run is {}",
            show_duration(shortest_interval),
            show_duration(min_interval)
        )));
    }
    Ok(())
}
