//! Copies a whole store: to a backup, from a backup, or from SQLite to PostgreSQL.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::platform::Platform;
use crate::settings::Settings;
use crate::store::copy::copy_all_tables;
use crate::store::{Database, StoreLocation, sqlite};
use crate::{process_lock, runs, state_folder};

const SQLITE_FILE_HEADER: [u8; 16] = *b"SQLite format 3\0";

/// Writes a snapshot of the store to a new file, and returns the number of rows.
pub async fn backup(platform: &Platform, file: &Path) -> Result<u64> {
    let write_error =
        |error: io::Error| Error::invalid(format!("cannot write {}: {error}", file.display()));
    if file.symlink_metadata().is_ok() {
        return Err(Error::conflict(format!(
            "{} exists, and a backup replaces nothing",
            file.display()
        )));
    }
    let folder = match file.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    };
    let temporary = tempfile::NamedTempFile::new_in(folder).map_err(write_error)?;
    let target = sqlite::open_backup_file(temporary.path()).await?;
    let rows = copy_all_tables(platform.store().pools(), &target).await?;
    drop(target);
    temporary.persist_noclobber(file).map_err(|error| write_error(error.error))?;
    Ok(rows)
}

/// Fills an empty store from a backup, and returns the number of rows. The backup is not changed.
pub async fn restore(platform: &Platform, file: &Path) -> Result<u64> {
    let file_error = |cause: &dyn Display| Error::invalid(format!("{}: {cause}", file.display()));
    let mut header = [0; SQLITE_FILE_HEADER.len()];
    let header_read = File::open(file).map_err(|error| file_error(&error))?.read_exact(&mut header);
    if header_read.is_err() || header != SQLITE_FILE_HEADER {
        return Err(file_error(&"this is not what `brownout platform backup` writes"));
    }

    // Work on a copy, because an older backup has to be migrated and its open runs cancelled.
    let folder = tempfile::tempdir().map_err(Error::unavailable)?;
    copy_contents(file, &sqlite::database_path(folder.path())).map_err(Error::unavailable)?;
    let location = StoreLocation::Persistent { folder: folder.path(), database: None };
    let copy = Platform::open(location, Settings::default(), Clock::default(), platform.log());
    let copy = copy.await.map_err(|error| file_error(&error))?;
    let mut tx = copy.store().begin().await?;
    runs::cancel::cancel_in_all_accounts(
        &mut tx,
        "cancelled: the store was restored from a backup",
    )
    .await?;
    tx.commit().await?;
    copy_all_tables(copy.store().pools(), platform.store().pools()).await
}

/// Copies the state folder's store into an empty database, and marks the old store as moved.
pub async fn move_to_database(folder: &Path, database: &Database) -> Result<u64> {
    if fs::metadata(sqlite::database_path(folder)).is_err() {
        return Err(Error::invalid(format!("there is no store in {} to move", folder.display())));
    }
    if process_lock::is_folder_in_use(folder) {
        return Err(Error::conflict(format!(
            "a process is using the store in {}; stop it first",
            folder.display()
        )));
    }
    let source = sqlite::open_in_folder(folder).await?;
    let rows = copy_all_tables(&source, &database.open().await?).await?;
    if let Err(error) = sqlite::mark_moved(folder, &database.to_string()) {
        let cause = state_folder::unusable_error(folder, &error);
        return Err(Error::unavailable(format!("the store is copied, but {cause}")));
    }
    Ok(rows)
}

/// Unlike `fs::copy`, this leaves the permissions behind, so the copy of a read-only file is writable.
fn copy_contents(from: &Path, to: &Path) -> io::Result<u64> {
    io::copy(&mut File::open(from)?, &mut File::create(to)?)
}
