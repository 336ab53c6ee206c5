//! Lock files that show which processes on a state folder are alive.
//!
//! The kernel releases a file lock however its process ends. A frozen process counts as alive.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::state_folder::{lock_for_setup, open_private};

const LOCKS_FOLDER: &str = "processes";

/// This process's lock file.
pub(crate) struct ProcessLock {
    locks_folder: PathBuf,
    file: File,
}

impl ProcessLock {
    /// Also removes the lock files of processes that have ended.
    pub fn acquire(state_folder: &Path, process_id: &str) -> io::Result<Self> {
        let locks_folder = state_folder.join(LOCKS_FOLDER);
        DirBuilder::new().recursive(true).mode(0o700).create(&locks_folder)?;
        // Without this, another process's new file could be removed just before it is locked.
        let _setup_lock = lock_for_setup(state_folder)?;
        for path in lock_files(state_folder) {
            if !is_locked(&path) {
                let _ = fs::remove_file(path);
            }
        }
        let file = open_private(&locks_folder.join(process_id))?;
        file.lock()?;
        Ok(Self { locks_folder, file })
    }

    pub fn is_process_alive(&self, process_id: &str) -> bool {
        is_locked(&self.locks_folder.join(process_id))
    }

    /// Writes the API's URL into the lock file, where commands on this machine look for it.
    pub fn publish_url(&self, url: &str) -> io::Result<()> {
        (&self.file).write_all(format!("{url}\n").as_bytes())
    }
}

pub(crate) fn is_folder_in_use(state_folder: &Path) -> bool {
    lock_files(state_folder).iter().any(|path| is_locked(path))
}

/// The API URL of an embedded platform that is running on this state folder.
pub fn serving_url(state_folder: &Path) -> Option<String> {
    for path in lock_files(state_folder) {
        if is_locked(&path)
            && let Ok(content) = fs::read_to_string(path)
            // Without the newline, the URL has not been written in full yet.
            && let Some(url) = content.strip_suffix('\n')
        {
            return Some(url.to_owned());
        }
    }
    None
}

fn lock_files(state_folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(state_folder.join(LOCKS_FOLDER)) else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// In doubt the file counts as locked, because failing a live process's runs cannot be undone.
fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => {
            matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock | TryLockError::Error(_)))
        }
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}
