//! Finds the state folder, and opens the platform that is stored there.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use brownout_platform::settings::Settings;
use brownout_platform::{Clock, Database, Platform, StoreLocation};

use crate::error::Error;
use crate::files;
use crate::reporter::LogQueue;
use crate::runtime::block_on;

/// Reads an environment variable. An empty one counts as unset.
pub fn env_var(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let value = value.trim();
    (!value.is_empty()).then(|| value.to_owned())
}

pub fn folder() -> Result<PathBuf, Error> {
    let env_path = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    if let Some(folder) = env_path("BROWNOUT_STATE") {
        return Ok(folder);
    }
    if let Some(state_home) = env_path("XDG_STATE_HOME") {
        return Ok(state_home.join("brownout"));
    }
    match std::env::home_dir() {
        Some(home) => Ok(home.join(".local/state/brownout")),
        None => Err(Error::refused("there is no home folder to keep runs in; set BROWNOUT_STATE")),
    }
}

/// Reads the platform's settings from `file`, or else from `platform.toml` in the state folder.
pub fn settings(file: Option<&Path>) -> Result<Settings, Error> {
    let default_file = folder()?.join("platform.toml");
    let path = match file {
        Some(file) => file,
        None if default_file.exists() => &default_file,
        None => return Ok(Settings::default()),
    };
    Settings::from_toml(&files::read(path)?, files::parent_folder(path))
        .map_err(|problem| files::invalid_file(path, &problem))
}

pub fn database() -> Result<Option<Database>, Error> {
    let parsed = env_var("BROWNOUT_DATABASE").map(|url| url.parse()).transpose();
    parsed.map_err(|reason| Error::refused(format!("BROWNOUT_DATABASE: {reason}")))
}

/// Without a folder, the platform keeps everything in memory.
pub fn open_platform(
    folder: Option<&Path>,
    settings: Settings,
    log_queue: &LogQueue,
) -> Result<Platform, Error> {
    // With SIGXFSZ handled, a file size limit fails the write as a full disk does, instead of
    // killing the process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())
        .map_err(Error::internal)?;
    let clock = match env_var("BROWNOUT_CLOCK_FILE") {
        Some(path) => Clock::in_file(path.into())?,
        None => Clock::default(),
    };
    let database = database()?;
    let storage = match folder {
        Some(folder) => StoreLocation::Persistent { folder, database: database.as_ref() },
        None => StoreLocation::Memory,
    };
    let log_queue = log_queue.clone();
    let log = Arc::new(move |line: String| log_queue.push(line));
    Ok(block_on(Platform::open(storage, settings, clock, log))?)
}
