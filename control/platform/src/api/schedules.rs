//! Routes for schedules.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use crate::caller::Caller;
use crate::error::Result;
use crate::page::{Page, RawPage};
use crate::schedules::edit::{self, NewSchedule, ScheduleChange};
use crate::schedules::table::{self, Schedule};
use crate::store::Store;

/// Add a schedule
#[utoipa::path(
    post, path = "/v1/reliability/schedules",
    responses((status = 201, description = "Created", body = Schedule)),
)]
pub(super) async fn add(
    State(store): State<Store>,
    caller: Caller,
    Json(new): Json<NewSchedule>,
) -> Result<(StatusCode, Json<Schedule>)> {
    Ok((StatusCode::CREATED, Json(edit::create(&store, &caller, new).await?)))
}

/// Change a schedule
#[utoipa::path(
    patch, path = "/v1/reliability/schedules/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = Schedule)),
)]
pub(super) async fn change(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
    Json(change): Json<ScheduleChange>,
) -> Result<Json<Schedule>> {
    Ok(Json(edit::update(&store, &caller, &id, change).await?))
}

/// List schedules
#[utoipa::path(
    get, path = "/v1/reliability/schedules",
    responses((status = 200, description = "Done", body = Page<Schedule>)),
)]
pub(super) async fn list(State(store): State<Store>, caller: Caller) -> Result<Json<RawPage>> {
    Ok(Json(Page::complete(table::list_raw(&mut store.reader(), &caller.account).await?)))
}

/// Read a schedule
#[utoipa::path(
    get, path = "/v1/reliability/schedules/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = Schedule)),
)]
pub(super) async fn read(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Schedule>> {
    Ok(Json(table::get(&mut store.reader(), &caller.account, &id).await?))
}

/// Delete a schedule
#[utoipa::path(
    delete, path = "/v1/reliability/schedules/{id}",
    params(("id" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn delete(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    let mut tx = store.begin_in(&caller.account).await?;
    edit::delete(&mut tx, &caller, &id).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
