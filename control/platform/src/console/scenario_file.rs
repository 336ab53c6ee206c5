//! Stores a scenario that a person has typed or pasted as TOML.

use std::path::Path;

use axum::Json;
use axum::extract::State;
use brownout_model::ScenarioRef;
use brownout_policy::scenario::Scenario;
use serde::Deserialize;

use super::session::ConsoleUser;
use crate::error::{Error, Result};
use crate::scenarios;
use crate::store::Store;

pub(super) const MAX_BODY_BYTES: usize = 2 << 20;
const NO_FILES: &str = "this scenario names a file, which the console cannot read; store it with `brownout scenarios add`";

#[derive(Deserialize)]
pub(super) struct ScenarioFile {
    text: String,
}

pub(super) async fn store(
    State(store): State<Store>,
    ConsoleUser(caller): ConsoleUser,
    Json(file): Json<ScenarioFile>,
) -> Result<Json<ScenarioRef>> {
    let parsed = Scenario::from_toml(file.text.as_bytes(), "");
    let mut scenario = parsed.map_err(|problem| Error::invalid(problem.located("scenario")))?;
    scenario
        .attach(Path::new(""), &|_, _| Err(NO_FILES.into()), |_, _| Err(NO_FILES.into()))
        .map_err(Error::invalid)?;
    Ok(Json(scenarios::store(&store, &caller, &scenario).await?))
}
