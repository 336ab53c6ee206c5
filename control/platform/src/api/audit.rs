//! The route for the audit log.

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::audit::{self, AuditEntry};
use crate::caller::Caller;
use crate::error::Result;
use crate::page::{Page, PageRequest, RawPage};
use crate::store::Store;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ListQuery {
    run: Option<String>,
    action: Option<String>,
    /// Text matches any value that contains it, in any letter case.
    #[serde(default)]
    partial: bool,
    limit: Option<u64>,
    cursor: Option<i64>,
}

/// List the audit log, newest first
#[utoipa::path(
    get, path = "/v1/reliability/audit",
    params(ListQuery),
    responses((status = 200, description = "Done", body = Page<AuditEntry>)),
)]
pub(super) async fn list(
    State(store): State<Store>,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Json<RawPage>> {
    let page = PageRequest::new(query.limit, query.cursor)?;
    let (run_id, action) = (query.run.as_deref(), query.action.as_deref());
    Ok(Json(
        audit::list(&mut store.reader(), &caller.account, run_id, action, query.partial, page)
            .await?,
    ))
}
