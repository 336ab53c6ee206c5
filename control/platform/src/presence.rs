//! Which processes on a state folder are alive. Each holds a lock on a file, and the kernel drops
//! that however the process ends. A frozen process is still alive.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::secret;

const FOLDER: &str = "processes";

pub(crate) struct Presence {
    pub id: String,
    /// The folder of all such files, and our own.
    held: Option<(PathBuf, File)>,
}

impl Presence {
    pub fn enter(state: Option<&Path>) -> Result<Self> {
        let id = secret::id("process")?;
        let hold = |state: &Path| {
            let folder = state.join(FOLDER);
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            // Otherwise a file that is not locked yet could be swept away as a dead process's.
            let _turn = take_turn(state)?;
            for path in files(&folder).filter(|path| !is_held(path)) {
                let _ = fs::remove_file(path);
            }
            let file = private_file(&folder.join(&id))?;
            file.lock()?;
            Ok((folder, file))
        };
        let held =
            state.map(|state| hold(state).map_err(|error| unusable(state, &error))).transpose()?;
        Ok(Self { id, held })
    }

    pub fn is_alive(&self, process: &str) -> bool {
        process == self.id
            || self.held.as_ref().is_some_and(|(folder, _)| is_held(&folder.join(process)))
    }

    /// Tells commands on this machine where to find the API.
    pub fn publish(&self, url: &str) -> io::Result<()> {
        self.held
            .as_ref()
            .map_or(Ok(()), |(_, file)| (&*file).write_all(format!("{url}\n").as_bytes()))
    }
}

pub(crate) fn is_in_use(state: &Path) -> bool {
    files(&state.join(FOLDER)).any(|path| is_held(&path))
}

/// The API of a live embedded platform on this state folder.
pub fn serving_url(state: &Path) -> Option<String> {
    files(&state.join(FOLDER))
        .filter(|path| is_held(path))
        .find_map(|path| Some(fs::read_to_string(path).ok()?.strip_suffix('\n')?.to_owned()))
}

/// Replaces a file whole, readable by its owner alone.
pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension(format!("{}.new", std::process::id()));
    let written = private_file(&draft).and_then(|mut file| {
        file.set_len(0)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)
    });
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}

/// Holds other processes back from setting the folder up, until it is dropped.
pub(crate) fn take_turn(state: &Path) -> io::Result<File> {
    let file = private_file(&state.join("setup.lock"))?;
    file.lock().map(|()| file)
}

pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).truncate(false).write(true).mode(0o600).open(path)
}

pub(crate) fn unusable(state: &Path, error: &io::Error) -> Error {
    Error::broken(format!(
        "cannot use the state folder {}: {error}; BROWNOUT_STATE names another",
        state.display()
    ))
}

fn files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// In doubt a process is alive, since recovering its runs cannot be undone.
fn is_held(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => {
            matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock | TryLockError::Error(_)))
        }
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
