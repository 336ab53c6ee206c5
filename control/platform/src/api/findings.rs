//! Routes for findings.

use axum::Json;
use axum::extract::{Path, Query, State};
use brownout_policy::findings::FindingKind;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::error::Result;
use crate::findings::{self, FindingStatus, TrackedFinding};
use crate::page::{Page, PageRequest, RawPage};
use crate::store::Store;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListQuery {
    status: Option<FindingStatus>,
    kind: Option<FindingKind>,
    limit: Option<u64>,
    cursor: Option<i64>,
}

/// List findings, newest first
#[utoipa::path(
    get, path = "/v1/reliability/findings",
    params(ListQuery),
    responses((status = 200, description = "Done", body = Page<TrackedFinding>)),
)]
pub(super) async fn list(
    State(store): State<Store>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Json<RawPage>> {
    let page = PageRequest::new(query.limit, query.cursor)?;
    let mut reader = store.reader();
    Ok(Json(findings::list(&mut reader, &caller.account, query.status, query.kind, page).await?))
}

/// Read a finding
#[utoipa::path(
    get, path = "/v1/reliability/findings/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = TrackedFinding)),
)]
pub(super) async fn read(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<TrackedFinding>> {
    Ok(Json(findings::get(&mut store.reader(), &caller.account, &id).await?))
}

/// Close a finding
///
/// A run that sees it again reopens it.
#[utoipa::path(
    post, path = "/v1/reliability/findings/{id}/close",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = TrackedFinding)),
)]
pub(super) async fn close(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<TrackedFinding>> {
    let mut tx = store.begin_in(&caller.account).await?;
    let finding = findings::set_status(&mut tx, &caller, &id, FindingStatus::Closed).await?;
    tx.commit().await?;
    Ok(Json(finding))
}

/// Reopen a finding
#[utoipa::path(
    post, path = "/v1/reliability/findings/{id}/reopen",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = TrackedFinding)),
)]
pub(super) async fn reopen(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<TrackedFinding>> {
    let mut tx = store.begin_in(&caller.account).await?;
    let finding = findings::set_status(&mut tx, &caller, &id, FindingStatus::Open).await?;
    tx.commit().await?;
    Ok(Json(finding))
}
