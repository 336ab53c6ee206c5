//! Routes for runs.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use brownout_model::{CommandExit, Frame, Kind, Run, Status, Timestamp, ToAgent};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::page::{Page, StoredPage, page, rows_for, stored_page};
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::feed::Topic;
use crate::runs::Wish;
use crate::store::json;
use crate::{agents, secret};

const MAX_CHANGE_CHARS: usize = 500;
const MAX_KEY_BYTES: usize = 255;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRun {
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

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    status: Option<Status>,
    kind: Option<Kind>,
    environment: Option<String>,
    agent: Option<String>,
    scenario: Option<String>,
    change: Option<String>,
    /// Created at or after this.
    #[param(inline)]
    since: Option<Timestamp>,
    #[param(inline)]
    until: Option<Timestamp>,
    limit: Option<u64>,
    cursor: Option<i64>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    pub limit: Option<u64>,
    pub cursor: Option<i64>,
}

/// What the person was shown. The run has to agree.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Seen {
    version: Option<String>,
    agent: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CommandNews {
    /// Without it, the command is still going.
    exit: Option<CommandExit>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct NumberedFrame {
    id: i64,
    event: String,
    #[schema(value_type = Frame)]
    data: Box<RawValue>,
}

/// Start a run
///
/// A run that is not allowed is still recorded, with the status `refused`. A repeat with the same key
/// and body gets 200 and the first run, for as long as that is kept.
#[utoipa::path(
    post, path = "/v1/reliability/runs",
    params(("Idempotency-Key" = Option<String>, Header)),
    responses(
        (status = 201, description = "Created", body = Run),
        (status = 200, description = "A repeat", body = Run),
    ),
)]
pub(super) async fn start(
    platform: State,
    caller: Caller,
    headers: HeaderMap,
    Json(new): Json<NewRun>,
) -> Result<(StatusCode, Json<Run>)> {
    if new.change.as_ref().is_some_and(|change| {
        change.chars().count() > MAX_CHANGE_CHARS || change.contains(char::is_control)
    }) {
        return Err(Error::invalid(format!(
            "change: at most {MAX_CHANGE_CHARS} printable characters"
        )));
    }
    let (key, request_hash) = (idempotency_key(&headers)?, secret::digest(json(&new)?));
    let (mut tx, account) = (platform.begin().await?, &caller.account);
    let earlier: Option<(String, String)> = rows!(
        "SELECT run, request_hash FROM idempotency_keys WHERE account = $1 AND key_hash = $2",
        account,
        &key
    )
    .fetch_optional(tx.db())
    .await?;
    match earlier {
        Some((run, hash)) if hash == request_hash => {
            return Ok((StatusCode::OK, Json(tx.record_of(account, &run).await?.run)));
        }
        Some(_) => {
            return Err(Error::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "this Idempotency-Key was used for a different request",
            ));
        }
        None => {}
    }
    if new.labels.is_some() && (new.agent.is_some() || new.with_command || new.replay.is_some()) {
        return Err(Error::invalid("`labels` does not go with `agent`, `replay` or a command"));
    }
    let (scenario, replay_of, agent) = match (&new.scenario, &new.replay) {
        (Some(given), None) => (tx.scenario(account, given).await?, None, new.agent),
        (None, Some(id)) => {
            let (earlier, scenario, replayed) = tx.replayed(account, id, new.with_command).await?;
            if !earlier.run.parts.is_empty() && new.agent.is_none() {
                return Err(Error::conflict(
                    "that run was on several agents; name one, or run its scenario again by label",
                ));
            }
            let is_still_there = agents::list(tx.db(), account, Some(&earlier.run.executor))
                .await?
                .iter()
                .any(|agent| !agent.private);
            let agent = new.agent.or(is_still_there.then_some(earlier.run.executor));
            let why = "the earlier run's agent is gone; name another, or give a --policy";
            (scenario, Some(replayed), Some(agent.ok_or_else(|| Error::conflict(why))?))
        }
        _ => return Err(Error::invalid("a run needs exactly one of `scenario` and `replay`")),
    };
    let started_by = caller.starts(new.change);
    let run = if let Some(labels) = &new.labels {
        tx.start_fleet(&caller, labels, &scenario, started_by).await?
    } else {
        let agent = agents::choose(tx.db(), account, agent.as_deref(), &scenario).await?;
        let (who, with_command) = (caller.who(), new.with_command);
        tx.start(Wish {
            account,
            who,
            started_by,
            agent: &agent,
            scenario: &scenario,
            with_command,
            takes_faults: false,
            replay_of,
        })
        .await?
    };
    if let Some(key) = key {
        execute!(
            tx,
            "INSERT INTO idempotency_keys (account, key_hash, request_hash, run) VALUES ($1, $2, $3, $4)",
            account,
            key,
            request_hash,
            &run.id
        );
    }
    tx.commit().await.map(|()| (StatusCode::CREATED, Json(run)))
}

/// Its hash. It may be quoted or not.
fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>> {
    match headers
        .get("idempotency-key")
        .map(|key| key.to_str().unwrap_or_default().trim().trim_matches('"'))
    {
        Some(key) if !(1..=MAX_KEY_BYTES).contains(&key.len()) => Err(Error::invalid(format!(
            "an Idempotency-Key has 1 to {MAX_KEY_BYTES} ASCII characters"
        ))),
        key => Ok(key.map(secret::digest)),
    }
}

/// List runs, newest first
#[utoipa::path(
    get, path = "/v1/reliability/runs",
    params(Filter),
    responses((status = 200, description = "Done", body = Page<Run>)),
)]
pub(super) async fn list(
    platform: State,
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<StoredPage> {
    let asked = rows_for(filter.limit)?;
    let rows = rows!(
        "SELECT number, body FROM runs WHERE account = $1 AND number < $2
           AND ($3 IS NULL OR status = $3) AND ($4 IS NULL OR kind = $4) AND ($5 IS NULL OR environment = $5)
           AND (agent = $6 OR ($6 IS NULL AND part_of IS NULL)) AND ($7 IS NULL OR scenario = $7) AND ($8 IS NULL OR change = $8)
           AND ($9 IS NULL OR created_at >= $9) AND ($10 IS NULL OR created_at < $10)
         ORDER BY number DESC LIMIT $11",
        &caller.account, filter.cursor.unwrap_or(i64::MAX), filter.status.map(Status::name), filter.kind.map(Kind::name),
        filter.environment.map(|name| name.to_lowercase()), filter.agent.map(|name| name.to_ascii_lowercase()), filter.scenario, filter.change,
        filter.since.map(Timestamp::ms), filter.until.map(Timestamp::ms), asked);
    stored_page(rows.fetch_all(platform.reader()).await?, asked)
}

/// Read a run
#[utoipa::path(
    get, path = "/v1/reliability/runs/{id}",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = Run)),
)]
pub(super) async fn read(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Box<RawValue>>> {
    Ok(Json(RawValue::from_string(platform.run_json(&caller.account, &id).await?)?))
}

/// List a run's frames, oldest first
#[utoipa::path(
    get, path = "/v1/reliability/runs/{id}/frames",
    params(("id" = String, Path), Paging),
    responses((status = 200, description = "Done", body = Page<NumberedFrame>)),
)]
pub(super) async fn frames(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<NumberedFrame>>> {
    let asked = rows_for(paging.limit.or(Some(1_000)))?;
    drop(read(platform.clone(), caller, Path(id.clone())).await?);
    let told = platform.history(&Topic::Run(id), paging.cursor.unwrap_or(0), asked).await?;
    let frames = told.into_iter().map(|told| {
        Ok((
            told.id,
            NumberedFrame {
                id: told.id,
                event: told.event,
                data: RawValue::from_string(told.data)?,
            },
        ))
    });
    Ok(page(frames.collect::<Result<_>>()?, asked))
}

/// Cancel a run
///
/// Its faults end at once. One that was running is `cancelled` when its agent has reported.
#[utoipa::path(
    post, path = "/v1/reliability/runs/{id}/cancel",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = Run)),
)]
pub(super) async fn cancel(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Run>> {
    platform
        .cancel(&caller, Some(&id), false)
        .await?
        .pop()
        .map(Json)
        .ok_or_else(|| Error::missing("run", &id))
}

/// Confirm a production run
#[utoipa::path(
    post, path = "/v1/reliability/runs/{id}/confirm",
    params(("id" = String, Path)),
    request_body = Option<Seen>,
    responses((status = 200, description = "Done", body = Run)),
)]
pub(super) async fn confirm(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
    body: axum::body::Bytes,
) -> Result<Json<Run>> {
    let (seen, mut tx): (Seen, _) = (super::optional_json(&body)?, platform.begin().await?);
    let run = tx.confirm(&caller, &id, (seen.version.as_deref(), seen.agent.as_deref())).await?;
    tx.commit().await.map(|()| Json(run))
}

/// Say that a run's command is still going, or has exited
///
/// A run `with_command` is cancelled after 15 seconds without either.
#[utoipa::path(
    post, path = "/v1/reliability/runs/{id}/command",
    params(("id" = String, Path)),
    responses((status = 204, description = "Nothing to tell")),
)]
pub(super) async fn command(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
    Json(news): Json<CommandNews>,
) -> Result<StatusCode> {
    let mut tx = platform.begin().await?;
    let record = tx.record_of(&caller.account, &id).await?;
    let seen_at = news.exit.is_none().then_some(tx.now.ms());
    let is_early = news.exit.is_some() && record.run.status == Status::Queued;
    if is_early
        || execute!(
            tx,
            "UPDATE open_runs SET command_seen_at = $2 WHERE run = $1 AND command_seen_at IS NOT NULL",
            &id,
            seen_at
        ) == 0
    {
        return Err(Error::conflict(format!("{id} is not waiting for a command")));
    }
    if let Some(exit) = news.exit {
        tx.order(&id, |run, _| ToAgent::CommandExited { run, exit }).await?;
    }
    tx.commit().await.map(|()| StatusCode::NO_CONTENT)
}
