//! The route that gives a load's latencies, second by second.

use axum::body::Body;
use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use brownout_model::{Run, hdr_log};
use futures_util::{StreamExt, stream};

use super::State;
use crate::access::Caller;
use crate::error::{Error, Result};

/// Read a run's load as an HdrHistogram interval log, in nanoseconds
#[utoipa::path(
    get,
    path = "/v1/reliability/runs/{id}/hdr-log",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = String, content_type = "text/plain")),
)]
pub(super) async fn hdr_log(
    platform: State,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<impl IntoResponse> {
    let run: Run = serde_json::from_str(
        super::runs::read(platform.clone(), caller, Path(id.clone())).await?.get(),
    )?;
    let first: Option<i64> = values!("SELECT MIN(to_ms) FROM histograms WHERE run = $1", &id)
        .fetch_one(platform.reader())
        .await?;
    let Some(started_at) = first.and(run.started_at) else {
        return Err(Error::conflict(format!(
            "{id} has no histograms: they are kept of a run's load, for 30 days"
        )));
    };
    let pages = stream::try_unfold(
        (platform, id, 0),
        async |(platform, id, after): (State, String, i64)| {
            let lines: Vec<(i64, String)> = rows!("SELECT to_ms, line FROM histograms WHERE run = $1 AND to_ms > $2 ORDER BY to_ms LIMIT 200", &id, after)
            .fetch_all(platform.reader()).await?;
            let last = lines.last().map(|(to_ms, _)| *to_ms);
            Result::Ok(last.map(|last| {
                (String::from_iter(lines.into_iter().map(|(_, line)| line)), (platform, id, last))
            }))
        },
    );
    Ok((
        [(CONTENT_TYPE, "text/plain")],
        Body::from_stream(stream::iter([Ok(hdr_log::header(started_at))]).chain(pages)),
    ))
}
