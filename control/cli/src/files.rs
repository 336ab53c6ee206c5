//! Loading the user's files, with errors that say where.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use brownout_policy::file::{Document, MAX_FILE_BYTES, Problem};
use brownout_policy::operator::Settings;
use brownout_policy::owner::Policy;
use brownout_policy::scenario::Scenario;

use crate::exit::Error;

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
        Document::Settings(_) => {}
    }
    Ok(document)
}

/// Takes in the files that a scenario names, and makes its other paths start at `folder`.
pub fn attach(scenario: &mut Scenario, folder: &Path) -> Result<(), Error> {
    let read = |path: &Path| read(path).map_err(|error| error.message);
    scenario.load.as_mut().map_or(Ok(()), |load| load.attach(folder, read)).map_err(Error::refused)
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// Reads one byte past the limit at most, which is enough to refuse the file.
pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::refused(format!("cannot read {}: {error}", path.display())))?;
    Ok(bytes)
}

fn stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

fn locate(path: &Path, problem: &Problem) -> Error {
    let line = problem.line.map(|line| format!(":{line}")).unwrap_or_default();
    Error::refused(format!("{}{line}: {problem}", path.display()))
}
