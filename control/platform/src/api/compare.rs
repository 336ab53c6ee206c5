//! The route that compares runs.

use axum::Json;
use axum::extract::{Query, State};
use brownout_model::Run;
use brownout_model::compare::{Comparison, MAX_REPEATS, compare};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::runs::tables::runs::repeats_up_to;
use crate::store::Store;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct CompareQuery {
    /// A run's id, or those of up to 20 repeats with commas between them.
    before: String,
    after: String,
    /// Each id stands for this many runs: itself, and the latest before it of the same scenario, agent and `change`.
    repeat: Option<usize>,
}

/// Compare the runs before a change with those after it
///
/// Runs of different scenario versions, targets or environments get 409.
#[utoipa::path(
    get,
    path = "/v1/reliability/compare",
    params(CompareQuery),
    responses((status = 200, description = "Done", body = Comparison)),
)]
pub(super) async fn runs(
    State(store): State<Store>,
    caller: Caller,
    Query(query): Query<CompareQuery>,
) -> Result<Json<Comparison>> {
    let repeat = query.repeat.unwrap_or(1);
    let before = load_side(&store, &caller.account, &query.before, repeat).await?;
    let after = load_side(&store, &caller.account, &query.after, repeat).await?;
    Ok(Json(compare(&before, &after).map_err(Error::conflict)?))
}

/// The runs on one side of a comparison. `ids` are separated by commas.
async fn load_side(store: &Store, account: &str, ids: &str, repeat: usize) -> Result<Vec<Run>> {
    let run_count = ids.split(',').count().saturating_mul(repeat);
    if !(1..=MAX_REPEATS).contains(&run_count) {
        return Err(Error::invalid(format!("each side has from 1 to {MAX_REPEATS} runs")));
    }
    let mut runs = Vec::new();
    for id in ids.split(',').map(str::trim) {
        let repeats = repeats_up_to(&mut store.reader(), account, id, repeat).await?;
        let found = repeats.len();
        if found == 0 {
            return Err(Error::not_found("run", id));
        }
        if found < repeat {
            return Err(Error::conflict(format!(
                "only {found} of {repeat} repeats lead up to {id}"
            )));
        }
        runs.extend(repeats);
    }
    Ok(runs)
}
