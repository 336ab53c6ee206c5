//! The state folder, and the platform that lives in it.

use std::future::Future;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use brownout_platform::settings::Settings;
use brownout_platform::{Clock, Database, Home, Platform};
use tokio::runtime::Runtime;

use crate::exit::Error;
use crate::files;
use crate::output::Notes;

/// A variable that is empty counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn folder() -> Result<PathBuf, Error> {
    let path = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    path("BROWNOUT_STATE")
        .or_else(|| Some(path("XDG_STATE_HOME")?.join("brownout")))
        .or_else(|| Some(std::env::home_dir()?.join(".local/state/brownout")))
        .ok_or_else(|| {
            Error::refused("there is no home folder to keep runs in; set BROWNOUT_STATE")
        })
}

/// `file`, or else `platform.toml` in the state folder if it is there.
pub fn settings(file: Option<&Path>) -> Result<Settings, Error> {
    let default = folder()?.join("platform.toml");
    file.or(default.exists().then_some(&default)).map_or(Ok(Settings::default()), files::settings)
}

pub fn database() -> Result<Option<Database>, Error> {
    let parsed = variable("BROWNOUT_DATABASE").map(|url| url.parse()).transpose();
    parsed.map_err(|why| Error::refused(format!("BROWNOUT_DATABASE: {why}")))
}

/// With no folder, nothing is kept.
pub fn open(folder: Option<&Path>, settings: Settings, notes: &Notes) -> Result<Platform, Error> {
    // A limit on file sizes would otherwise kill the process, where a full disk only fails the write.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())
        .map_err(Error::broken)?;
    let (clock, notes) = (
        variable("BROWNOUT_CLOCK_FILE").map(|path| Clock::in_file(path.into())).transpose()?,
        notes.clone(),
    );
    let database = database()?;
    Ok(wait(Platform::open(
        folder.map_or(Home::Memory, |folder| Home::Kept { folder, database: database.as_ref() }),
        settings,
        clock.unwrap_or_default(),
        Arc::new(move |line| notes.add(line)),
    ))?)
}

/// For the platform, the link and the API's client. No shard runs on it.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    RUNTIME.get_or_init(|| {
        let workers = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .thread_name("platform")
            .enable_all()
            .build()
            .unwrap_or_else(|error| {
                eprintln!("error: cannot start the platform's threads: {error}");
                std::process::exit(crate::exit::Exit::Undecided as i32)
            })
    })
}

pub fn wait<T>(work: impl Future<Output = T>) -> T {
    runtime().block_on(work)
}
