//! Opens the store as a SQLite database, in a file or in memory.

use std::io;
use std::path::{Path, PathBuf};

use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};

use super::connection::{BUSY_TIMEOUT, Pool, Pools, READER_POOL_SIZE};
use super::migrations::migrate_sqlite;
use crate::error::{Error, Result};
use crate::state_folder::{lock_for_setup, open_private, unusable_error, write_private};

/// A file in the state folder that says that the folder's store was moved to PostgreSQL.
const MOVED_MARKER: &str = "moved";

pub(crate) fn database_path(folder: &Path) -> PathBuf {
    folder.join("brownout.db")
}

pub(super) async fn open_in_memory() -> Result<Pools> {
    open_single_connection("sqlite::memory:".parse()?).await
}

/// Opens a file without a write-ahead log, so that the one file is the whole backup.
pub(crate) async fn open_backup_file(path: &Path) -> Result<Pools> {
    let options = SqliteConnectOptions::new().filename(path);
    open_single_connection(options.journal_mode(SqliteJournalMode::Delete)).await
}

pub(crate) async fn open_in_folder(folder: &Path) -> Result<Pools> {
    let _setup_lock = lock_for_setup(folder).map_err(|error| unusable_error(folder, &error))?;
    let path = database_path(folder);
    // Closing any handle on the file would release SQLite's locks, so an existing file is not opened.
    if !path.exists() {
        open_private(&path).map_err(|error| unusable_error(folder, &error))?;
    }
    let options = SqliteConnectOptions::new()
        .filename(&path)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .pragma("secure_delete", "ON")
        .busy_timeout(BUSY_TIMEOUT);
    let with_path = |error: Error| Error::unavailable(format!("{}: {error}", path.display()));
    let writer = open_writer(options.clone()).await.map_err(with_path)?;
    let readers = open_readers(options).await.map_err(with_path)?;
    Ok(Pools { writer: Pool::Sqlite(writer), readers: Pool::Sqlite(readers) })
}

pub(crate) fn mark_moved(folder: &Path, destination: &str) -> io::Result<()> {
    write_private(&folder.join(MOVED_MARKER), &format!("{destination}\n"))
}

/// Refuses a store that was moved, where `faults stop` would report success and stop nothing.
pub(super) fn ensure_not_moved(folder: &Path) -> Result<()> {
    let marker = folder.join(MOVED_MARKER);
    if !marker.exists() {
        return Ok(());
    }
    Err(Error::conflict(format!(
        "this store was moved to PostgreSQL; set BROWNOUT_DATABASE, or delete {} to use the old copy",
        marker.display()
    )))
}

/// Empties the write-ahead log. It does nothing on PostgreSQL.
pub(super) async fn truncate_log(pools: &Pools) {
    if let Pool::Sqlite(writer) = &pools.writer {
        let _ = sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)").execute(writer).await;
    }
}

fn pool_options(size: u32) -> SqlitePoolOptions {
    SqlitePoolOptions::new()
        .max_connections(size)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false)
        .acquire_timeout(2 * BUSY_TIMEOUT)
}

async fn open_writer(options: SqliteConnectOptions) -> Result<SqlitePool> {
    let writer = pool_options(1).connect_with(options).await?;
    migrate_sqlite(&writer).await?;
    Ok(writer)
}

/// Opens every connection now, because a proxy's clients may later use up the file descriptors.
async fn open_readers(options: SqliteConnectOptions) -> Result<SqlitePool> {
    let readers = pool_options(READER_POOL_SIZE).connect_lazy_with(options);
    let mut opened = Vec::new();
    for _ in 0..READER_POOL_SIZE {
        opened.push(readers.acquire().await?);
    }
    Ok(readers)
}

async fn open_single_connection(options: SqliteConnectOptions) -> Result<Pools> {
    let writer = Pool::Sqlite(open_writer(options).await?);
    Ok(Pools { readers: writer.clone(), writer })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_reader_is_open_before_it_is_needed() {
        let folder = tempfile::tempdir().unwrap();
        let pools = open_in_folder(folder.path()).await.unwrap();
        assert!(matches!(pools.readers, Pool::Sqlite(pool) if pool.size() == READER_POOL_SIZE));
    }
}
