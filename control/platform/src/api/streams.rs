//! Routes that stream a run's frames, or an account's events, as server-sent events.

use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use brownout_model::Frame;
use futures_util::StreamExt;
use serde::Deserialize;
use utoipa::IntoParams;

use super::problem::Problem;
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::feed::{self, Feed};
use crate::store::Store;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ResumeQuery {
    /// The last id that was seen. A `Last-Event-ID` header comes first.
    after: Option<u32>,
}

/// Follow a run
///
/// A live run is told from its start, and a finished one by its `finished` frame alone, unless an id
/// says where to resume. With nothing left to tell, the answer is 204.
#[utoipa::path(
    get, path = "/v1/reliability/runs/{id}/events",
    params(("id" = String, Path), ResumeQuery),
    responses(
        (status = 200, description = "Done", content_type = "text/event-stream", body = Frame),
        (status = 204, description = "Nothing to tell"),
    ),
)]
pub(super) async fn run_events(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
    Query(query): Query<ResumeQuery>,
) -> Result<Response> {
    let after = last_seen_id(&headers, &query)?;
    Ok(match feed::subscribe_to_run(&store, &caller, &id, after).await? {
        Some(feed) => sse_response(feed),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// Follow the account's events
///
/// From now on, unless an id says where to resume.
#[utoipa::path(
    get, path = "/v1/reliability/events",
    params(ResumeQuery),
    responses(
        (status = 200, description = "Done", content_type = "text/event-stream", body = Object),
    ),
)]
pub(super) async fn events(
    State(store): State<Store>,
    caller: Caller,
    headers: HeaderMap,
    Query(query): Query<ResumeQuery>,
) -> Result<Response> {
    let after = last_seen_id(&headers, &query)?;
    Ok(sse_response(feed::subscribe_to_events(&store, &caller, after).await?))
}

fn last_seen_id(headers: &HeaderMap, query: &ResumeQuery) -> Result<Option<i64>> {
    let Some(header) = headers.get("last-event-id").filter(|header| !header.is_empty()) else {
        return Ok(query.after.map(i64::from));
    };
    match header.to_str().unwrap_or_default().trim().parse::<u32>() {
        Ok(id) => Ok(Some(id.into())),
        Err(_) => Err(Error::invalid("Last-Event-ID is a number that this stream gave")),
    }
}

fn sse_response(feed: Feed) -> Response {
    let events = feed.map(|entry| match entry {
        Ok(entry) => {
            Ok(Event::default().id(entry.id.to_string()).event(&entry.event).data(&entry.json))
        }
        Err(error) => Event::default().event("problem").json_data(Problem::from(&error)),
    });
    Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE_INTERVAL)).into_response()
}
