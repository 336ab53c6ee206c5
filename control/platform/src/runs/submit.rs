//! Turns a client's request for a run into a new run, a replay, a fleet run, or the run that an
//! earlier request with the same idempotency key started.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use brownout_model::{ReplaySource, Run};
use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::fleet_start::start_fleet_run;
use super::start::{RunRequest, start_run};
use super::tables::{idempotency_keys, runs};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::store::{Connection, Transaction, to_json};
use crate::{agents, scenarios, secret};

const MAX_CHANGE_CHARS: usize = 500;

// The store holds hashes of this type's JSON, so the order and the names of its fields must not change.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewRun {
    /// A scenario with its file's keys, or a stored one's `id` or `id@version`.
    scenario: Option<Value>,
    /// Instead: the id of an earlier run, to be run again with its scenario's version and its seed.
    replay: Option<String>,
    /// Needed unless only one agent could run it.
    agent: Option<String>,
    /// Instead: it runs on every connected agent that has all of these.
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<BTreeMap<String, String>>,
    /// The change under test, such as a pull request.
    change: Option<String>,
    /// The run lasts until the caller's own command has exited. See `runs/{id}/command`.
    #[serde(default)]
    with_command: bool,
}

pub(crate) enum SubmitOutcome {
    Created(Run),
    /// An earlier request with the same idempotency key started this run.
    Repeated(Run),
}

/// What a replay takes over from the earlier run.
struct ReplayInputs {
    scenario: Scenario,
    agent_name: String,
    replayed: ReplaySource,
}

impl NewRun {
    pub fn validate(&self) -> Result<()> {
        let change = self.change.as_deref().unwrap_or_default();
        if change.chars().count() > MAX_CHANGE_CHARS || change.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "change: at most {MAX_CHANGE_CHARS} printable characters"
            )));
        }
        Ok(())
    }
}

pub(crate) async fn submit_run(
    tx: &mut Transaction,
    caller: &Caller,
    new: NewRun,
    idempotency_key: Option<&str>,
) -> Result<SubmitOutcome> {
    let Some(key) = idempotency_key else {
        return Ok(SubmitOutcome::Created(create_run(tx, caller, new).await?));
    };
    let account = &caller.account;
    let key_hash = secret::digest(key);
    let request_hash = secret::digest(&to_json(&new)?);
    if let Some(earlier) = idempotency_keys::find(tx, account, &key_hash).await? {
        if earlier.request_hash != request_hash {
            return Err(Error::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "this Idempotency-Key was used for a different request",
            ));
        }
        return Ok(SubmitOutcome::Repeated(runs::get(tx, account, &earlier.run_id).await?.run));
    }
    let run = create_run(tx, caller, new).await?;
    idempotency_keys::insert(tx, account, &key_hash, &request_hash, &run.id).await?;
    Ok(SubmitOutcome::Created(run))
}

async fn create_run(tx: &mut Transaction, caller: &Caller, new: NewRun) -> Result<Run> {
    let account = &caller.account;
    if new.labels.is_some() && (new.agent.is_some() || new.with_command || new.replay.is_some()) {
        return Err(Error::invalid("`labels` does not go with `agent`, `replay` or a command"));
    }
    let (scenario, agent_name, replay_of) = match (&new.scenario, &new.replay) {
        (Some(given), None) => (scenarios::resolve(tx, account, given).await?, new.agent, None),
        (None, Some(earlier_id)) => {
            let inputs = replay_inputs(tx, account, earlier_id, &new).await?;
            (inputs.scenario, Some(inputs.agent_name), Some(inputs.replayed))
        }
        _ => return Err(Error::invalid("a run needs exactly one of `scenario` and `replay`")),
    };
    let started_by = caller.as_started_by(new.change);
    if let Some(labels) = &new.labels {
        return start_fleet_run(tx, caller, labels, &scenario, started_by).await;
    }
    let agent = agents::select::choose_agent(tx, account, agent_name.as_deref(), &scenario).await?;
    let request = RunRequest {
        account,
        audit_name: caller.audit_name(),
        started_by,
        agent: &agent,
        scenario: &scenario,
        with_command: new.with_command,
        accepts_manual_faults: false,
        replay_of,
    };
    start_run(tx, request).await
}

async fn replay_inputs(
    db: &mut Connection,
    account: &str,
    earlier_id: &str,
    new: &NewRun,
) -> Result<ReplayInputs> {
    let earlier = runs::get(db, account, earlier_id).await?;
    let Some(result) = &earlier.run.result else {
        return Err(Error::conflict(format!(
            "{earlier_id} has no result to replay: its status is {}",
            earlier.run.status.name()
        )));
    };
    if result.command.is_some() && !new.with_command {
        return Err(Error::invalid(format!(
            "{earlier_id} ran a command, which is never stored; give it again after `--`"
        )));
    }
    let replayed = ReplaySource { run: earlier_id.into(), seed: result.seed };
    let scenario = earlier.load_scenario(db).await?;
    let agent_name = match &new.agent {
        Some(name) => name.clone(),
        None => reusable_agent_name(db, account, &earlier.run).await?,
    };
    Ok(ReplayInputs { scenario, agent_name, replayed })
}

async fn reusable_agent_name(db: &mut Connection, account: &str, earlier: &Run) -> Result<String> {
    if !earlier.parts.is_empty() {
        return Err(Error::conflict(
            "that run was on several agents; name one, or run its scenario again by label",
        ));
    }
    match agents::find(db, account, &earlier.executor).await? {
        Some(agent) if !agent.private => Ok(agent.name),
        _ => Err(Error::conflict(
            "the earlier run's agent is gone; name another, or give a --policy",
        )),
    }
}
