//! Feeds as server-sent events.

use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use brownout_model::Frame;
use futures_util::StreamExt;
use serde::Deserialize;
use utoipa::IntoParams;

use super::State;
use super::problem::Problem;
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::feed::Feed;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Resume {
    /// The last id that was seen. A `Last-Event-ID` header comes first.
    after: Option<u32>,
}

/// Follow a run
///
/// A live run is told from its start, and a finished one by its `finished` frame alone, unless an id
/// says where to resume. With nothing left to tell, the answer is 204.
#[utoipa::path(
    get, path = "/v1/reliability/runs/{id}/events",
    params(("id" = String, Path), Resume),
    responses(
        (status = 200, description = "Done", content_type = "text/event-stream", body = Frame),
        (status = 204, description = "Nothing to tell"),
    ),
)]
pub(super) async fn run_events(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
    Query(resume): Query<Resume>,
) -> Result<Response> {
    let feed = platform.follow_run(&caller, &id, resume.position(&headers)?).await?;
    Ok(feed.map_or(StatusCode::NO_CONTENT.into_response(), sse))
}

/// Follow the account's events
///
/// From now on, unless an id says where to resume.
#[utoipa::path(
    get, path = "/v1/reliability/events",
    params(Resume),
    responses(
        (status = 200, description = "Done", content_type = "text/event-stream", body = Object),
    ),
)]
pub(super) async fn events(
    platform: State,
    caller: Caller,
    headers: HeaderMap,
    Query(resume): Query<Resume>,
) -> Result<Response> {
    platform.follow_events(&caller, resume.position(&headers)?).await.map(sse)
}

impl Resume {
    fn position(&self, headers: &HeaderMap) -> Result<Option<i64>> {
        let header = headers
            .get("last-event-id")
            .filter(|id| !id.is_empty())
            .map(|id| id.to_str().unwrap_or_default().trim().parse::<u32>());
        let header = header
            .transpose()
            .map_err(|_| Error::invalid("Last-Event-ID is a number that this stream gave"))?;
        Ok(header.or(self.after).map(i64::from))
    }
}

fn sse(feed: Feed) -> Response {
    let events = feed.map(|told| match told {
        Ok(told) => {
            Ok(Event::default().id(told.id.to_string()).event(&told.event).data(&told.data))
        }
        Err(error) => Event::default().event("problem").json_data(Problem::from(&error)),
    });
    Sse::new(events)
        .keep_alive(KeepAlive::new().interval(std::time::Duration::from_secs(5)))
        .into_response()
}
