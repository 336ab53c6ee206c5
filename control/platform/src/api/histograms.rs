//! The route that streams the latencies of a run's load, second by second.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use brownout_model::hdr_log;
use futures_util::{StreamExt, stream};

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::runs::tables::{histograms, runs};
use crate::store::Store;

/// Read a run's load as an HdrHistogram interval log, in nanoseconds
#[utoipa::path(
    get,
    path = "/v1/reliability/runs/{id}/hdr-log",
    params(("id" = String, Path)),
    responses((status = 200, description = "Done", body = String, content_type = "text/plain")),
)]
pub(super) async fn hdr_log(
    State(store): State<Store>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<impl IntoResponse> {
    let mut reader = store.reader();
    let run = runs::get(&mut reader, &caller.account, &id).await?.run;
    let last_interval_end = histograms::last_interval_end(&mut reader, &id).await?;
    let (Some(started_at), Some(_)) = (run.started_at, last_interval_end) else {
        return Err(Error::conflict(format!(
            "{id} has no histograms: they are kept of a run's load, for 30 days"
        )));
    };
    let header = stream::iter([Ok(hdr_log::header(started_at))]);
    let chunks =
        stream::try_unfold(0, move |after_ms| next_chunk(store.clone(), id.clone(), after_ms));
    Ok(([(CONTENT_TYPE, "text/plain")], Body::from_stream(header.chain(chunks))))
}

/// The next lines of the log, and the position to continue from. Returns `None` at the log's end.
async fn next_chunk(store: Store, run_id: String, after_ms: i64) -> Result<Option<(String, i64)>> {
    let lines = histograms::lines_after(&mut store.reader(), &run_id, after_ms).await?;
    let Some(&(last_end_ms, _)) = lines.last() else { return Ok(None) };
    let chunk = lines.into_iter().map(|(_, line)| line).collect();
    Ok(Some((chunk, last_end_ms)))
}
