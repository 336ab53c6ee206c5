//! The route for the audit log.

use axum::extract::Query;
use serde::Deserialize;
use utoipa::IntoParams;

use super::State;
use super::page::{Page, StoredPage, rows_for, stored_page};
use crate::access::Caller;
use crate::audit::AuditLine;
use crate::error::Result;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    run: Option<String>,
    action: Option<String>,
    limit: Option<u64>,
    cursor: Option<i64>,
}

/// List the audit log, newest first
#[utoipa::path(
    get, path = "/v1/reliability/audit",
    params(Filter),
    responses((status = 200, description = "Done", body = Page<AuditLine>)),
)]
pub(super) async fn list(
    platform: State,
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<StoredPage> {
    let asked = rows_for(filter.limit)?;
    let rows = rows!(
        "SELECT number, body FROM audit WHERE account = $1 AND number < $2
           AND ($3 IS NULL OR run = $3) AND ($4 IS NULL OR action = $4) ORDER BY number DESC LIMIT $5",
        &caller.account, filter.cursor.unwrap_or(i64::MAX), filter.run, filter.action, asked);
    stored_page(rows.fetch_all(platform.reader()).await?, asked)
}
