//! Routes for faults by hand, and for stopping everything.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use brownout_model::{Frame, Run, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::State;
use super::page::{Page, whole};
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::scenarios;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewFault {
    /// With the keys of a scenario's `[[fault]]`, but for `at`.
    fault: Value,
    agent: Option<String>,
    /// With one, as production needs, the fault is a run of its own.
    objective: Option<Value>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct LiveFault {
    run: String,
    agent: String,
    proxy: String,
    kind: String,
    description: String,
    ends_at: Timestamp,
    remaining_ms: u64,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Stop {
    /// Also refuse new faults until a person releases them.
    #[serde(default)]
    hold: bool,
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
    let scenario = scenarios::parse(
        &json!({ "name": "by-hand", "fault": [new.fault], "objective": new.objective }),
    )?;
    if scenario.faults.iter().any(|fault| !fault.at.is_zero()) {
        return Err(Error::invalid("a fault by hand starts now, and takes no `at`"));
    }
    Ok((
        StatusCode::CREATED,
        Json(platform.add_fault(&caller, new.agent.as_deref(), &scenario).await?),
    ))
}

/// List the faults that are live
#[utoipa::path(
    get, path = "/v1/reliability/faults",
    responses((status = 200, description = "Done", body = Page<LiveFault>)),
)]
pub(super) async fn list(platform: State, caller: Caller) -> Result<Json<Page<LiveFault>>> {
    let frames: Vec<(String, String, i64, String)> = rows!(
        "SELECT o.run, r.agent, f.at, f.body FROM open_runs o JOIN runs r ON r.id = o.run
         JOIN frames f ON f.run = o.run
         WHERE o.account = $1 AND f.event = 'timeline'
         ORDER BY f.id",
        &caller.account
    )
    .fetch_all(platform.reader())
    .await?;
    let (mut live, now) = (BTreeMap::new(), platform.now());
    for (run, agent, at, body) in frames {
        if let Frame::Timeline { index, fault, .. } = serde_json::from_str(&body)? {
            let (key, ends_at) = (
                (agent.clone(), run.clone(), index),
                Timestamp::from_ms(at) + Duration::from_millis(fault.ttl_ms),
            );
            let remaining_ms = ends_at.since(now).as_millis() as u64;
            match fault.ended_by {
                Some(_) => live.remove(&key),
                None => live.insert(
                    key,
                    LiveFault {
                        run,
                        agent,
                        proxy: fault.proxy,
                        kind: fault.kind,
                        description: fault.description,
                        ends_at,
                        remaining_ms,
                    },
                ),
            };
        }
    }
    Ok(whole(live.into_values()))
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
