//! Loads each kind of file that a command can be given.

use std::fmt::Display;
use std::path::Path;

use brownout_campaign::Campaign;
use brownout_campaign::plan::Plan;
use brownout_model::Run;
use brownout_policy::file::MAX_FILE_BYTES;
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;
use brownout_runner::Error;
use brownout_runner::files::{invalid_file, parent_folder, read, read_up_to};
use serde::Deserialize;
use serde_json::Value;

use crate::document::AnyInputFile;

const MAX_RUNS_FILE_BYTES: usize = 64 << 20;

pub fn policy(path: &Path) -> Result<Policy, Error> {
    let mut policy =
        Policy::from_toml(&read(path)?).map_err(|problem| invalid_file(path, &problem))?;
    policy.resolve_paths(parent_folder(path));
    Ok(policy)
}

pub fn scenario(path: &Path) -> Result<Scenario, Error> {
    let mut scenario = Scenario::from_toml(&read(path)?, default_name(path))
        .map_err(|problem| invalid_file(path, &problem))?;
    read_attachments(&mut scenario, parent_folder(path))?;
    Ok(scenario)
}

pub fn campaign(path: &Path) -> Result<Campaign, Error> {
    if !path.exists() {
        return Err(Error::refused(format!(
            "there is no {}; `brownout init` drafts a plan",
            path.display()
        )));
    }
    let mut plan = Plan::from_toml(&read(path)?, default_name(path))
        .map_err(|problem| invalid_file(path, &problem))?;
    plan.resolve_paths(parent_folder(path));
    Ok(Campaign::new(plan, path, &|file| scenario(file).map_err(|error| error.message))?)
}

/// Loads a scenario file. A name that is no file, and does not look like a path, is taken as the id
/// of a stored scenario.
pub fn scenario_or_id(path: &Path) -> Result<Value, Error> {
    if let Some(name) = path.to_str()
        && !path.is_file()
        && !name.contains('/')
        && !name.to_lowercase().ends_with(".toml")
    {
        return Ok(name.into());
    }
    serde_json::to_value(scenario(path)?).map_err(Error::internal)
}

/// Loads what `run --json` printed, with or without `--repeat`. The file may hold several such
/// documents in a row.
pub fn runs(path: &Path) -> Result<Vec<Run>, Error> {
    let text = read_text(path, MAX_RUNS_FILE_BYTES)?;
    let not_runs = |error| {
        let reason = "this is not what `brownout run --json` prints on stdout alone";
        file_error(path, format_args!("{reason}: {error}"))
    };
    let mut runs = Vec::new();
    for document in serde_json::Deserializer::from_str(&text).into_iter::<Value>() {
        let document = document.map_err(not_runs)?;
        if let Some(repeats) = document.get("runs") {
            runs.extend(Vec::<Run>::deserialize(repeats).map_err(not_runs)?);
        } else if let (None, Some(reason)) = (document.get("id"), document["reason"].as_str()) {
            return Err(file_error(path, format_args!("its run never started: {reason}")));
        } else {
            runs.push(Run::deserialize(document).map_err(not_runs)?);
        }
    }
    if runs.is_empty() {
        return Err(file_error(path, "there is no run in it"));
    }
    Ok(runs)
}

pub fn json(path: &Path) -> Result<Value, Error> {
    serde_json::from_str(&read_text(path, MAX_FILE_BYTES)?).map_err(|error| file_error(path, error))
}

/// Loads a file of any kind, which its keys reveal.
pub fn document(path: &Path) -> Result<AnyInputFile, Error> {
    let mut document = AnyInputFile::from_toml(&read(path)?, default_name(path))
        .map_err(|problem| invalid_file(path, &problem))?;
    match &mut document {
        AnyInputFile::Policy(policy) => policy.resolve_paths(parent_folder(path)),
        AnyInputFile::Scenario(scenario) => read_attachments(scenario, parent_folder(path))?,
        AnyInputFile::Campaign(plan) => plan.resolve_paths(parent_folder(path)),
        AnyInputFile::Settings(_) | AnyInputFile::KnownIssues(_) => {}
    }
    Ok(document)
}

/// Reads the files that a scenario names into it, and resolves its other paths against `folder`.
pub fn read_attachments(scenario: &mut Scenario, folder: &Path) -> Result<(), Error> {
    scenario
        .attach(
            folder,
            &|path, limit| read_up_to(path, limit).map_err(|error| error.message),
            brownout_loadgen::parse_recording,
        )
        .map_err(Error::refused)
}

fn read_text(path: &Path, limit: usize) -> Result<String, Error> {
    let bytes = read_up_to(path, limit)?;
    if bytes.len() > limit {
        return Err(file_error(path, format_args!("the limit is {} MiB", limit >> 20)));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

/// A scenario or a plan without a `name` is named after its file.
fn default_name(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

fn file_error(path: &Path, reason: impl Display) -> Error {
    Error::refused(format!("{}: {reason}", path.display()))
}
