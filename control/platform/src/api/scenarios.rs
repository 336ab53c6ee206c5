//! Routes for stored scenarios.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use brownout_model::{ScenarioRef, Timestamp};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::State;
use super::page::{Page, page, rows_for};
use super::runs::Paging;
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::scenarios::{self, unused_scenario};

#[derive(Serialize, ToSchema)]
pub(super) struct ScenarioVersion {
    id: String,
    version: String,
    stored_at: Timestamp,
    /// If not, it was only run, and goes 90 days later.
    kept: bool,
}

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
    platform: State,
    caller: Caller,
    Json(json): Json<Value>,
) -> Result<(StatusCode, Json<ScenarioRef>)> {
    let (scenario, mut tx) = (scenarios::parse(&json)?, platform.begin().await?);
    tx.store_scenario(&caller.account, &scenario, true).await?;
    tx.commit().await.map(|()| (StatusCode::CREATED, Json((&scenario).into())))
}

/// List every version of every scenario, newest first
#[utoipa::path(
    get, path = "/v1/reliability/scenarios",
    params(Paging),
    responses((status = 200, description = "Done", body = Page<ScenarioVersion>)),
)]
pub(super) async fn list(
    platform: State,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ScenarioVersion>>> {
    let asked = rows_for(paging.limit)?;
    let rows = rows!(
        "SELECT number, id, version, stored_at, is_kept FROM scenarios WHERE account = $1
    AND number < $2 ORDER BY number DESC LIMIT $3",
        &caller.account,
        paging.cursor.unwrap_or(i64::MAX),
        asked
    )
    .fetch_all(platform.reader())
    .await?;
    let version = |(number, id, version, at, kept)| {
        (number, ScenarioVersion { id, version, stored_at: Timestamp::from_ms(at), kept })
    };
    Ok(page(rows.into_iter().map(version).collect(), asked))
}

/// Read a scenario, by `id` or `id@version`
#[utoipa::path(
    get, path = "/v1/reliability/scenarios/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = StoredScenario)),
)]
pub(super) async fn read(
    platform: State,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<StoredScenario>> {
    let scenario =
        scenarios::named(&mut platform.reader().acquire().await?, &caller.account, &name).await?;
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
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    let mut tx = platform.begin().await?;
    let deleted = execute!(
        tx,
        concat!("DELETE FROM scenarios WHERE account = $1 AND id = $2 AND ", unused_scenario!()),
        &caller.account,
        &id
    );
    if scenarios::find(tx.db(), &caller.account, &id, None).await?.is_some() {
        return Err(Error::conflict(
            "a schedule, or a run that is queued or running, has this scenario",
        ));
    }
    if deleted == 0 {
        return Err(Error::missing("scenario", &id));
    }
    tx.audit(&caller, "scenario.delete", Some(&id), "deleted").await?;
    tx.commit().await.map(|()| StatusCode::NO_CONTENT)
}
