//! Routes for runs.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use brownout_model::{CommandExit, Frame, Run, RunKind, Status, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::request::{PageQuery, optional_json};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::page::{MAX_LIMIT, Page, PageRequest, RawPage};
use crate::runs::cancel::cancel_for_caller;
use crate::runs::command::record_command_status;
use crate::runs::confirm::{ReviewedRun, confirm_run};
use crate::runs::review::{self, Review};
use crate::runs::submit::{NewRun, SubmitOutcome, submit_run};
use crate::runs::tables::frames;
use crate::runs::tables::runs::{self, RunFilter};
use crate::store::Store;

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListQuery {
    status: Option<Status>,
    kind: Option<RunKind>,
    environment: Option<String>,
    agent: Option<String>,
    scenario: Option<String>,
    change: Option<String>,
    /// Created at or after this.
    #[param(inline)]
    since: Option<Timestamp>,
    #[param(inline)]
    until: Option<Timestamp>,
    /// Text matches any value that contains it, in any letter case.
    #[serde(default)]
    partial: bool,
    limit: Option<u64>,
    cursor: Option<i64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = CommandNews)]
pub(super) struct CommandStatus {
    /// Without it, the command is still going.
    exit: Option<CommandExit>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct NumberedFrame {
    id: i64,
    event: String,
    #[schema(value_type = Frame)]
    data: Box<RawValue>,
}

/// Start a run
///
/// A run that is not allowed is still recorded, with the status `refused`. A repeat with the same key
/// and body gets 200 and the first run, for as long as that is kept.
#[utoipa::path(
    post, path = "/v1/reliability/runs",
    params(("Idempotency-Key" = Option<String>, Header)),
    responses(
        (status = 201, description = "Created", body = Run),
        (status = 200, description = "A repeat", body = Run),
    ),
)]
pub(super) async fn start(
    State(store): State<Store>,
    caller: Caller,
    headers: HeaderMap,
    Json(new): Json<NewRun>,
) -> Result<(StatusCode, Json<Run>)> {
    new.validate()?;
    let key = idempotency_key(&headers)?;
    let mut tx = store.begin_in(&caller.account).await?;
    match submit_run(&mut tx, &caller, new, key).await? {
        SubmitOutcome::Repeated(run) => Ok((StatusCode::OK, Json(run))),
        SubmitOutcome::Created(run) => {
            tx.commit().await?;
            Ok((StatusCode::CREATED, Json(run)))
        }
    }
}

/// Clients send the key with or without quotes, and both mean the same key.
fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>> {
    let Some(header) = headers.get("idempotency-key") else { return Ok(None) };
    let key = header.to_str().unwrap_or_default().trim().trim_matches('"');
    if !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()) {
        return Err(Error::invalid(format!(
            "an Idempotency-Key has 1 to {MAX_IDEMPOTENCY_KEY_BYTES} ASCII characters"
        )));
    }
    Ok(Some(key))
}

/// List runs, newest first
#[utoipa::path(
    get, path = "/v1/reliability/runs",
    params(ListQuery),
    responses((status = 200, description = "Done", body = Page<Run>)),
)]
pub(super) async fn list(
    State(store): State<Store>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Json<RawPage>> {
    let page = PageRequest::new(query.limit, query.cursor)?;
    let ListQuery {
        status, kind, environment, agent, scenario, change, since, until, partial, ..
    } = query;
    let filter = RunFilter {
        status,
        kind,
        environment,
        agent,
        scenario,
        change,
        since,
        until,
        is_partial: partial,
    };
    Ok(Json(runs::list(&mut store.reader(), &caller.account, filter, page).await?))
}

/// Read a run
#[utoipa::path(
    get, path = "/v1/reliability/runs/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = Run)),
)]
pub(super) async fn read(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Box<RawValue>>> {
    let json = runs::get_json(&mut store.reader(), &caller.account, &id).await?;
    Ok(Json(RawValue::from_string(json)?))
}

/// List a run's frames, oldest first
#[utoipa::path(
    get, path = "/v1/reliability/runs/{id}/frames",
    params(("id" = String, Path), PageQuery),
    responses((status = 200, description = "Done", body = Page<NumberedFrame>)),
)]
pub(super) async fn frames(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<NumberedFrame>>> {
    let page = PageRequest::new(query.limit.or(Some(MAX_LIMIT)), query.cursor)?;
    let mut reader = store.reader();
    // This fails unless the run belongs to the caller's account.
    runs::get_json(&mut reader, &caller.account, &id).await?;
    let mut rows = Vec::new();
    for entry in frames::list_after(&mut reader, &id, page.after(), page.rows_to_fetch()).await? {
        let data = RawValue::from_string(entry.json)?;
        rows.push((entry.id, NumberedFrame { id: entry.id, event: entry.event, data }));
    }
    Ok(Json(page.page(rows)))
}

/// Cancel a run
///
/// Its faults end at once. One that was running is `cancelled` when its agent has reported.
#[utoipa::path(
    post, path = "/v1/reliability/runs/{id}/cancel",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = Run)),
)]
pub(super) async fn cancel(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Run>> {
    Ok(Json(cancel_for_caller(&store, &caller, &id).await?))
}

/// Read all that a run will do, and its risk
#[utoipa::path(
    get,
    path = "/v1/reliability/runs/{id}/review",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = Review)),
)]
pub(super) async fn review(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Review>> {
    Ok(Json(review::review(&mut store.reader(), &caller.account, &id).await?))
}

/// Confirm a production run
#[utoipa::path(
    post, path = "/v1/reliability/runs/{id}/confirm",
    params(("id" = String, Path)),
    request_body = Option<ReviewedRun>,
    responses((status = 200, description = "Done", body = Run)),
)]
pub(super) async fn confirm(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
    body: axum::body::Bytes,
) -> Result<Json<Run>> {
    let reviewed: ReviewedRun = optional_json(&body)?;
    let mut tx = store.begin_in(&caller.account).await?;
    let run = confirm_run(&mut tx, &caller, &id, &reviewed).await?;
    tx.commit().await?;
    Ok(Json(run))
}

/// Say that a run's command is still going, or has exited
///
/// A run `with_command` is cancelled after 15 seconds without either.
#[utoipa::path(
    post, path = "/v1/reliability/runs/{id}/command",
    params(("id" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn command(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
    Json(status): Json<CommandStatus>,
) -> Result<StatusCode> {
    let mut tx = store.begin_in(&caller.account).await?;
    record_command_status(&mut tx, &caller.account, &id, status.exit).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
