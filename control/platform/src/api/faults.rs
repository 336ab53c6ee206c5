//! Routes for faults by hand, and for stopping everything.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use brownout_model::Run;
use brownout_policy::scenario::Scenario;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::State;
use super::page::{Page, whole};
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::runs::{LiveFault, Quote};
use crate::scenarios;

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
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Stop {
    /// Also refuse new faults until a person releases them.
    #[serde(default)]
    hold: bool,
}

impl NewFault {
    fn scenario(&self) -> Result<Scenario> {
        let scenario = scenarios::parse(
            &json!({ "name": "by-hand", "fault": [self.fault], "objective": self.objective, "seed": self.seed }),
        )?;
        if scenario.faults.iter().any(|fault| !fault.at.is_zero()) {
            return Err(Error::invalid("a fault by hand starts now, and takes no `at`"));
        }
        Ok(scenario)
    }
}

/// Add a fault by hand
///
/// It joins the agent's open run, or starts one. A fault that cannot join is a 409.
#[utoipa::path(
    post, path = "/v1/reliability/faults",
    responses((status = 201, description = "Created", body = Run)),
)]
pub(super) async fn add(
    platform: State,
    caller: Caller,
    Json(new): Json<NewFault>,
) -> Result<(StatusCode, Json<Run>)> {
    let scenario = new.scenario()?;
    Ok((
        StatusCode::CREATED,
        Json(platform.add_fault(&caller, new.agent.as_deref(), &scenario).await?),
    ))
}

/// Price a fault by hand
///
/// Nothing starts, and nothing is recorded.
#[utoipa::path(
    post, path = "/v1/reliability/faults/quote",
    responses((status = 200, description = "Done", body = Quote)),
)]
pub(super) async fn quote(
    platform: State,
    caller: Caller,
    Json(new): Json<NewFault>,
) -> Result<Json<Quote>> {
    platform.quote(&caller.account, new.agent.as_deref(), &new.scenario()?).await.map(Json)
}

/// List the faults that are live
#[utoipa::path(
    get, path = "/v1/reliability/faults",
    responses((status = 200, description = "Done", body = Page<LiveFault>)),
)]
pub(super) async fn list(platform: State, caller: Caller) -> Result<Json<Page<LiveFault>>> {
    platform.live_faults(&caller.account).await.map(whole)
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
    platform: State,
    caller: Caller,
    Path((id, index)): Path<(String, usize)>,
) -> Result<StatusCode> {
    let mut tx = platform.begin().await?;
    tx.end_fault(&caller, &id, index).await?;
    tx.commit().await.map(|()| StatusCode::NO_CONTENT)
}

/// Cancel every run of the account
#[utoipa::path(
    post, path = "/v1/reliability/faults/stop",
    request_body = Option<Stop>,
    responses((status = 200, description = "Done", body = Page<Run>)),
)]
pub(super) async fn stop(
    platform: State,
    caller: Caller,
    body: axum::body::Bytes,
) -> Result<Json<Page<Run>>> {
    let Stop { hold } = super::optional_json(&body)?;
    platform.cancel(&caller, None, hold).await.map(whole)
}

/// Release a hold
#[utoipa::path(
    post, path = "/v1/reliability/faults/release",
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn release(platform: State, caller: Caller) -> Result<StatusCode> {
    let mut tx = platform.begin().await?;
    execute!(tx, "UPDATE accounts SET hold_by = NULL WHERE name = $1", &caller.account);
    tx.audit(&caller, "faults.release", None, "released").await?;
    tx.commit().await.map(|()| StatusCode::NO_CONTENT)
}
