//! Loading the user's files, with errors that say where.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::document::Document;
use brownout_campaign::Matrix;
use brownout_campaign::plan::Plan;
use brownout_model::Run;
use brownout_platform::settings::Settings;
use brownout_policy::file::{MAX_FILE_BYTES, Problem};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;
use serde::Deserialize;
use serde_json::Value;

use crate::exit::Error;

const MAX_RUNS_BYTES: usize = 64 << 20;

pub fn policy(path: &Path) -> Result<Policy, Error> {
    let mut policy = Policy::from_toml(&read(path)?).map_err(|problem| locate(path, &problem))?;
    policy.anchor(folder(path));
    Ok(policy)
}

pub fn scenario(path: &Path) -> Result<Scenario, Error> {
    let mut scenario =
        Scenario::from_toml(&read(path)?, stem(path)).map_err(|problem| locate(path, &problem))?;
    attach(&mut scenario, folder(path))?;
    Ok(scenario)
}

pub fn matrix(path: &Path) -> Result<Matrix, Error> {
    if !path.exists() {
        return Err(Error::refused(format!(
            "there is no {}; `brownout init` drafts a plan",
            path.display()
        )));
    }
    let mut plan =
        Plan::from_toml(&read(path)?, stem(path)).map_err(|problem| locate(path, &problem))?;
    plan.anchor(folder(path));
    Ok(Matrix::new(plan, path, &|file| scenario(file).map_err(|error| error.message))?)
}

/// A file's scenario, or the name of a stored one if there is no such file and it does not look like one.
pub fn scenario_or_id(path: &Path) -> Result<serde_json::Value, Error> {
    match path.to_str().filter(|name| {
        !path.is_file() && !name.contains('/') && !name.to_lowercase().ends_with(".toml")
    }) {
        Some(name) => Ok(name.into()),
        None => serde_json::to_value(scenario(path)?).map_err(Error::broken),
    }
}

pub fn settings(path: &Path) -> Result<Settings, Error> {
    Settings::from_toml(&read(path)?, folder(path)).map_err(|problem| locate(path, &problem))
}

/// What `--json` printed of one run or of repeats, once or several times over.
pub fn runs(path: &Path) -> Result<Vec<Run>, Error> {
    let refused =
        |why: &dyn std::fmt::Display| Error::refused(format!("{}: {why}", path.display()));
    let (bytes, mut runs) = (read_up_to(path, MAX_RUNS_BYTES)?, Vec::new());
    if bytes.len() > MAX_RUNS_BYTES {
        return Err(refused(&format_args!("the limit is {} MiB", MAX_RUNS_BYTES >> 20)));
    }
    let foreign = |error| {
        refused(&format_args!(
            "this is not what `brownout run --json` prints on stdout alone: {error}"
        ))
    };
    for document in serde_json::Deserializer::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
        .into_iter::<Value>()
    {
        let document = document.map_err(foreign)?;
        match (document.get("runs"), document.get("id"), document["reason"].as_str()) {
            (Some(repeats), ..) => runs.extend(Vec::<Run>::deserialize(repeats).map_err(foreign)?),
            (None, None, Some(why)) => {
                return Err(refused(&format_args!("its run never started: {why}")));
            }
            _ => runs.push(Run::deserialize(document).map_err(foreign)?),
        }
    }
    if runs.is_empty() { Err(refused(&"there is no run in it")) } else { Ok(runs) }
}

pub fn json(path: &Path) -> Result<Value, Error> {
    let (bytes, refused) =
        (read(path)?, |why: String| Error::refused(format!("{}: {why}", path.display())));
    if bytes.len() > MAX_FILE_BYTES {
        return Err(refused(format!("the limit is {} MiB", MAX_FILE_BYTES >> 20)));
    }
    serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
        .map_err(|error| refused(error.to_string()))
}

/// A file that holds one token, however it was saved.
pub fn token(path: &Path) -> Result<String, Error> {
    let text = String::from_utf8_lossy(&read(path)?).replace(['\0', '\u{feff}', '\u{fffd}'], "");
    match text.trim() {
        token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(token.into())
        }
        _ => Err(Error::refused(format!(
            "{} should hold one token and nothing else",
            path.display()
        ))),
    }
}

pub fn document(path: &Path) -> Result<Document, Error> {
    let mut document =
        Document::from_toml(&read(path)?, stem(path)).map_err(|problem| locate(path, &problem))?;
    match &mut document {
        Document::Policy(policy) => policy.anchor(folder(path)),
        Document::Scenario(scenario) => attach(scenario, folder(path))?,
        Document::Campaign(plan) => plan.anchor(folder(path)),
        Document::Settings(_) | Document::KnownIssues(_) => {}
    }
    Ok(document)
}

/// Takes in the files that a scenario names, and makes its other paths start at `folder`.
pub fn attach(scenario: &mut Scenario, folder: &Path) -> Result<(), Error> {
    scenario
        .attach(
            folder,
            &|path, limit| read_up_to(path, limit).map_err(|error| error.message),
            brownout_loadgen::parse_recording,
        )
        .map_err(Error::refused)
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    read_up_to(path, MAX_FILE_BYTES)
}

/// Reads one byte past the limit at most, which is enough to refuse the file.
fn read_up_to(path: &Path, limit: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::refused(format!("cannot read {}: {error}", path.display())))?;
    Ok(bytes)
}

fn stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

fn locate(path: &Path, problem: &Problem) -> Error {
    Error::refused(problem.located(path.display()))
}
