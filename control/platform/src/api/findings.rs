//! Routes for findings.

use axum::Json;
use axum::extract::{Path, Query};
use brownout_policy::findings::FindingKind;
use serde::Deserialize;
use utoipa::IntoParams;

use super::State;
use super::page::{Page, StoredPage, rows_for, stored_page};
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::findings::{FiledFinding, FindingStatus, find};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    status: Option<FindingStatus>,
    kind: Option<FindingKind>,
    limit: Option<u64>,
    cursor: Option<i64>,
}

/// List findings, newest first
#[utoipa::path(
    get, path = "/v1/reliability/findings",
    params(Filter),
    responses((status = 200, description = "Done", body = Page<FiledFinding>)),
)]
pub(super) async fn list(
    platform: State,
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<StoredPage> {
    let asked = rows_for(filter.limit)?;
    let rows = rows!(
        "SELECT number, body FROM findings WHERE account = $1 AND number < $2
           AND ($3 IS NULL OR (closed_at IS NULL) = $3) AND ($4 IS NULL OR kind = $4)
           ORDER BY number DESC LIMIT $5",
        &caller.account,
        filter.cursor.unwrap_or(i64::MAX),
        filter.status.map(|status| status == FindingStatus::Open),
        filter.kind.map(FindingKind::name),
        asked
    );
    stored_page(rows.fetch_all(platform.reader()).await?, asked)
}

/// Read a finding
#[utoipa::path(
    get, path = "/v1/reliability/findings/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = FiledFinding)),
)]
pub(super) async fn read(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<FiledFinding>> {
    find(&mut platform.reader().acquire().await?, &caller.account, &id)
        .await?
        .map(Json)
        .ok_or_else(|| Error::missing("finding", &id))
}

/// Close a finding
///
/// A run that sees it again reopens it.
#[utoipa::path(
    post, path = "/v1/reliability/findings/{id}/close",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = FiledFinding)),
)]
pub(super) async fn close(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<FiledFinding>> {
    set_status(&platform, &caller, &id, FindingStatus::Closed).await
}

/// Reopen a finding
#[utoipa::path(
    post, path = "/v1/reliability/findings/{id}/reopen",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = FiledFinding)),
)]
pub(super) async fn reopen(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<FiledFinding>> {
    set_status(&platform, &caller, &id, FindingStatus::Open).await
}

async fn set_status(
    platform: &State,
    caller: &Caller,
    id: &str,
    status: FindingStatus,
) -> Result<Json<FiledFinding>> {
    let mut tx = platform.begin().await?;
    let mut filed =
        find(tx.db(), &caller.account, id).await?.ok_or_else(|| Error::missing("finding", id))?;
    let (action, outcome) = match status {
        _ if status == filed.status => return Ok(Json(filed)),
        FindingStatus::Open => {
            filed.reopen();
            ("finding.reopen", "open")
        }
        FindingStatus::Closed => {
            (filed.status, filed.closed_at, filed.closed_by) =
                (status, Some(tx.now), Some(caller.who()));
            ("finding.close", "closed")
        }
    };
    tx.save_finding(&caller.account, &filed).await?;
    tx.audit(caller, action, Some(id), outcome).await?;
    tx.commit().await.map(|()| Json(filed))
}
