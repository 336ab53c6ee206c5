//! Files in the state folder that only their owner can read.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::Error;

/// Replaces a file atomically with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new("")))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Opens a file for writing. If the file is new, only its owner can read it.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).truncate(false).write(true).mode(0o600).open(path)
}

/// Keeps other processes from setting up the folder until the returned file is dropped.
pub(crate) fn lock_for_setup(folder: &Path) -> io::Result<File> {
    let file = open_private(&folder.join("setup.lock"))?;
    file.lock()?;
    Ok(file)
}

pub(crate) fn unusable_error(folder: &Path, error: &io::Error) -> Error {
    Error::unavailable(format!(
        "cannot use the state folder {}: {error}; BROWNOUT_STATE names another",
        folder.display()
    ))
}
