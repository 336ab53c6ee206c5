//! Routes for manual faults, and for stopping every fault at once.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use brownout_model::Run;

use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::request::optional_json;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::page::Page;
use crate::runs::cancel::stop_all;
use crate::runs::live::{LiveFault, live_faults};
use crate::runs::manual_faults::{self, FaultQuote, ManualFault};
use crate::store::Store;
use crate::{account_admin, scenarios};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewFault {
    /// With the keys of a scenario's `[[fault]]`, but for `at`.
    fault: Value,
    agent: Option<String>,
    /// With one, as production needs, the fault is a run of its own.
    objective: Option<Value>,
    /// For the run, if this fault starts one.
    seed: Option<u64>,
    /// Refuse it if the same fault is already live or queued on the agent.
    #[serde(default)]
    unique: bool,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Stop)]
pub(super) struct StopOptions {
    /// Also refuse new faults until a person releases them.
    #[serde(default)]
    hold: bool,
}

impl NewFault {
    fn parse(&self) -> Result<ManualFault<'_>> {
        let scenario = scenarios::parse(&json!({
            "name": "by-hand",
            "fault": [self.fault],
            "objective": self.objective,
            "seed": self.seed,
        }))?;
        if scenario.faults.iter().any(|fault| !fault.at.is_zero()) {
            return Err(Error::invalid("a fault by hand starts now, and takes no `at`"));
        }
        Ok(ManualFault { agent_name: self.agent.as_deref(), scenario, is_unique: self.unique })
    }
}

/// Add a fault by hand
///
/// It joins the open run that has faults on the same traffic, or starts one. A fault that cannot join is a 409.
#[utoipa::path(
    post, path = "/v1/reliability/faults",
    responses((status = 201, description = "Created", body = Run)),
)]
pub(super) async fn add(
    State(store): State<Store>,
    caller: Caller,
    Json(new): Json<NewFault>,
) -> Result<(StatusCode, Json<Run>)> {
    let run = manual_faults::add(&store, &caller, &new.parse()?).await?;
    Ok((StatusCode::CREATED, Json(run)))
}

/// Price a fault by hand
///
/// Nothing starts, and nothing is recorded.
#[utoipa::path(
    post, path = "/v1/reliability/faults/quote",
    responses((status = 200, description = "Done", body = FaultQuote)),
)]
pub(super) async fn quote(
    State(store): State<Store>,
    caller: Caller,
    Json(new): Json<NewFault>,
) -> Result<Json<FaultQuote>> {
    Ok(Json(manual_faults::quote(&store, &caller, &new.parse()?).await?))
}

/// List the faults that are live
#[utoipa::path(
    get, path = "/v1/reliability/faults",
    responses((status = 200, description = "Done", body = Page<LiveFault>)),
)]
pub(super) async fn list(
    State(store): State<Store>,
    caller: Caller,
) -> Result<Json<Page<LiveFault>>> {
    let faults = live_faults(&mut store.reader(), &caller.account, store.now()).await?;
    Ok(Json(Page::complete(faults)))
}

/// End one fault that was added by hand
///
/// The run's other faults go on.
#[utoipa::path(
    delete, path = "/v1/reliability/runs/{id}/faults/{index}",
    params(("id" = String, Path), ("index" = usize, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn end(
    State(store): State<Store>,
    caller: Caller,
    Path((id, index)): Path<(String, usize)>,
) -> Result<StatusCode> {
    let mut tx = store.begin_in(&caller.account).await?;
    manual_faults::end(&mut tx, &caller, &id, index).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Cancel every run of the account
#[utoipa::path(
    post, path = "/v1/reliability/faults/stop",
    request_body = Option<StopOptions>,
    responses((status = 200, description = "Done", body = Page<Run>)),
)]
pub(super) async fn stop(
    State(store): State<Store>,
    caller: Caller,
    body: axum::body::Bytes,
) -> Result<Json<Page<Run>>> {
    let StopOptions { hold } = optional_json(&body)?;
    Ok(Json(Page::complete(stop_all(&store, &caller, hold).await?)))
}

/// Release a hold
#[utoipa::path(
    post, path = "/v1/reliability/faults/release",
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn release(State(store): State<Store>, caller: Caller) -> Result<StatusCode> {
    let mut tx = store.begin_in(&caller.account).await?;
    account_admin::release_fault_hold(&mut tx, &caller).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}
