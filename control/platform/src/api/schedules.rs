//! Routes for schedules.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use brownout_policy::show_duration;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::State;
use super::page::{Page, StoredPage, stored_page};
use crate::access::Caller;
use crate::accounts::{self, ensure_room};
use crate::audit::AuditLine;
use crate::error::{Error, Result};
use crate::schedules::{Schedule, Timetable, find};

use crate::{Platform, agents, secret};

const MAX_SCHEDULES: i64 = 100;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSchedule {
    /// Five fields, in UTC.
    cron: String,
    /// As for a run.
    scenario: Value,
    agent: Option<String>,
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ScheduleChange {
    cron: Option<String>,
    scenario: Option<Value>,
    agent: Option<String>,
}

/// Add a schedule
#[utoipa::path(
    post, path = "/v1/reliability/schedules",
    responses((status = 201, description = "Created", body = Schedule)),
)]
pub(super) async fn add(
    platform: State,
    caller: Caller,
    Json(new): Json<NewSchedule>,
) -> Result<(StatusCode, Json<Schedule>)> {
    Ok((StatusCode::CREATED, set(&platform, &caller, new, None).await?))
}

/// Change a schedule
#[utoipa::path(
    patch, path = "/v1/reliability/schedules/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = Schedule)),
)]
pub(super) async fn change(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
    Json(change): Json<ScheduleChange>,
) -> Result<Json<Schedule>> {
    let old = find(&mut platform.reader().acquire().await?, &caller.account, &id).await?;
    let new = NewSchedule {
        cron: change.cron.unwrap_or(old.cron.clone()),
        scenario: change
            .scenario
            .unwrap_or(json!(format!("{}@{}", old.scenario.id, old.scenario.version))),
        agent: change.agent.or(Some(old.agent.clone())),
    };
    set(&platform, &caller, new, Some(&id)).await
}

async fn set(
    platform: &Platform,
    caller: &Caller,
    new: NewSchedule,
    id: Option<&str>,
) -> Result<Json<Schedule>> {
    let (account, cron) =
        (&caller.account, new.cron.split_whitespace().collect::<Vec<_>>().join(" "));
    let (timetable, now) = (Timetable::parse(&cron)?, platform.now());
    let (closest, timetable) =
        tokio::task::spawn_blocking(move || (timetable.closest(now), timetable))
            .await
            .map_err(Error::broken)?;
    let (closest, mut tx) = (closest?, platform.begin().await?);
    let old = match id {
        Some(id) => Some(find(tx.db(), account, id).await?),
        None => None,
    };
    let others = values!(
        "SELECT COUNT(*) FROM schedules WHERE account = $1 AND id <> $2",
        account,
        id.unwrap_or_default()
    )
    .fetch_one(tx.db())
    .await?;
    ensure_room(others, MAX_SCHEDULES, "schedules")?;
    let scenario = tx.scenario(account, &new.scenario).await?;
    if !scenario.ends_by_itself() {
        return Err(Error::invalid(
            "nothing ends this run: give [load] a duration, or add a fault",
        ));
    }
    let (floor, next_at) =
        (accounts::plan(tx.db(), account).await?.floor(&scenario), timetable.after(tx.now).next());
    if closest < floor {
        return Err(Error::invalid(format!(
            "cron: it fires as often as every {}, and the plan's floor for this kind of run is {}",
            show_duration(closest),
            show_duration(floor)
        )));
    }
    let agent = agents::choose(tx.db(), account, new.agent.as_deref(), &scenario).await?;
    if let Some(why) = agent.objection(&scenario) {
        return Err(Error::invalid(format!("every run of it would be refused: {why}")));
    }
    let (action, agent, version) = (
        if old.is_some() { "schedule.change" } else { "schedule.add" },
        agent.name,
        (&scenario).into(),
    );
    let schedule = match old {
        Some(old) => Schedule { cron, scenario: version, agent, next_at, ..old },
        None => Schedule {
            id: secret::id("sch")?,
            cron,
            scenario: version,
            agent,
            next_at,
            last_run: None,
            fired: 0,
            skipped: 0,
            missed: 0,
            note: None,
            last_fired_at: None,
        },
    };
    tx.save_schedule(account, &schedule).await?;
    let outcome = format!("runs on {} at {}", schedule.agent, schedule.cron);
    tx.write_audit(
        account,
        AuditLine::new(tx.now, &caller.who(), action, Some(&schedule.id), &outcome)
            .about(&scenario),
    )
    .await?;
    tx.commit().await.map(|()| Json(schedule))
}

/// List schedules
#[utoipa::path(
    get, path = "/v1/reliability/schedules",
    responses((status = 200, description = "Done", body = Page<Schedule>)),
)]
pub(super) async fn list(platform: State, caller: Caller) -> Result<StoredPage> {
    let rows = rows!(
        "SELECT number, body FROM schedules WHERE account = $1 ORDER BY number",
        &caller.account
    );
    stored_page(rows.fetch_all(platform.reader()).await?, MAX_SCHEDULES + 1)
}

/// Read a schedule
#[utoipa::path(
    get, path = "/v1/reliability/schedules/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = Schedule)),
)]
pub(super) async fn read(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Schedule>> {
    find(&mut platform.reader().acquire().await?, &caller.account, &id).await.map(Json)
}

/// Delete a schedule
#[utoipa::path(
    delete, path = "/v1/reliability/schedules/{id}",
    params(("id" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn delete(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    super::remove(
        &platform,
        &caller,
        "schedule",
        &id,
        "DELETE FROM schedules WHERE account = $1 AND id = $2",
    )
    .await
}
