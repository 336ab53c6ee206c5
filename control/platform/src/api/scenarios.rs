//! Routes for stored scenarios.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use brownout_model::ScenarioRef;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::request::PageQuery;
use crate::caller::Caller;
use crate::error::Result;
use crate::page::{Page, PageRequest};
use crate::scenarios::{self, ScenarioVersion};
use crate::store::Store;

#[derive(Serialize, ToSchema)]
pub(super) struct StoredScenario {
    id: String,
    version: String,
    scenario: Value,
}

/// Store a scenario
///
/// The body has a scenario file's keys. Its `name` is its id.
#[utoipa::path(
    post, path = "/v1/reliability/scenarios",
    request_body = Object,
    responses((status = 201, description = "Created", body = ScenarioRef)),
)]
pub(super) async fn store(
    State(store): State<Store>,
    caller: Caller,
    Json(json): Json<Value>,
) -> Result<(StatusCode, Json<ScenarioRef>)> {
    Ok((
        StatusCode::CREATED,
        Json(scenarios::store(&store, &caller, &scenarios::parse(&json)?).await?),
    ))
}

/// List every version of every scenario, newest first
#[utoipa::path(
    get, path = "/v1/reliability/scenarios",
    params(PageQuery),
    responses((status = 200, description = "Done", body = Page<ScenarioVersion>)),
)]
pub(super) async fn list(
    State(store): State<Store>,
    caller: Caller,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<ScenarioVersion>>> {
    let page = PageRequest::new(query.limit, query.cursor)?;
    Ok(Json(scenarios::list(&mut store.reader(), &caller.account, page).await?))
}

/// Read a scenario, by `id` or `id@version`
#[utoipa::path(
    get, path = "/v1/reliability/scenarios/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = StoredScenario)),
)]
pub(super) async fn read(
    State(store): State<Store>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<StoredScenario>> {
    let scenario = scenarios::get_by_name(&mut store.reader(), &caller.account, &name).await?;
    Ok(Json(StoredScenario {
        version: scenario.version(),
        scenario: serde_json::to_value(&scenario)?,
        id: scenario.name,
    }))
}

/// Delete every version of a scenario
#[utoipa::path(
    delete, path = "/v1/reliability/scenarios/{id}",
    params(("id" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn delete(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    let mut tx = store.begin_in(&caller.account).await?;
    scenarios::delete(&mut tx, &caller, &id).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
