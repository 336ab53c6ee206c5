//! The route that compares runs.

use axum::Json;
use axum::extract::Query;
use brownout_model::Run;
use brownout_model::compare::{Comparison, MAX_REPEATS, compare};
use serde::Deserialize;
use utoipa::IntoParams;

use super::State;
use crate::Platform;
use crate::access::Caller;
use crate::error::{Error, Result};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Pair {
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
    params(Pair),
    responses((status = 200, description = "Done", body = Comparison)),
)]
pub(super) async fn runs(
    platform: State,
    caller: Caller,
    Query(pair): Query<Pair>,
) -> Result<Json<Comparison>> {
    let side = |ids| side(&platform, &caller.account, ids, pair.repeat.unwrap_or(1));
    compare(&side(&pair.before).await?, &side(&pair.after).await?)
        .map(Json)
        .map_err(Error::conflict)
}

async fn side(platform: &Platform, account: &str, ids: &str, repeat: usize) -> Result<Vec<Run>> {
    if !(1..=MAX_REPEATS).contains(&ids.split(',').count().saturating_mul(repeat)) {
        return Err(Error::invalid(format!("each side has from 1 to {MAX_REPEATS} runs")));
    }
    let mut runs = Vec::new();
    for id in ids.split(',').map(str::trim) {
        let bodies: Vec<String> = values!(
            "SELECT r.body FROM runs n JOIN runs r ON r.account = n.account AND r.number <= n.number
             WHERE n.id = $1 AND n.account = $2 AND r.scenario = n.scenario AND r.agent = n.agent
             AND COALESCE(r.change, '') = COALESCE(n.change, '') ORDER BY r.number DESC LIMIT $3",
            id, account, repeat as i64)
        .fetch_all(platform.reader())
        .await?;
        match bodies.len() {
            0 => return Err(Error::missing("run", id)),
            found if found < repeat => {
                return Err(Error::conflict(format!(
                    "only {found} of {repeat} repeats lead up to {id}"
                )));
            }
            _ => bodies
                .iter()
                .rev()
                .try_for_each(|body| serde_json::from_str(body).map(|run| runs.push(run)))?,
        }
    }
    Ok(runs)
}
