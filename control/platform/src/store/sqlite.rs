//! The store as a file on one machine.

use std::path::{Path, PathBuf};

use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};

use super::{BUSY_PATIENCE, FULL, LOCKED, Pool, READERS, Store, migrator, unmigrated};
use crate::error::{Error, Result};
use crate::presence::{private_file, take_turn, unusable};

const MIGRATIONS: [(&str, &str); 4] = [
    ("initial", include_str!("../../migrations/sqlite/0001_initial.sql")),
    ("console", include_str!("../../migrations/sqlite/0002_console.sql")),
    ("fleets", include_str!("../../migrations/sqlite/0003_fleets.sql")),
    ("makers", include_str!("../../migrations/sqlite/0004_makers.sql")),
];

pub(super) fn file_in(folder: &Path) -> PathBuf {
    folder.join("brownout.db")
}

fn pool(size: u32) -> SqlitePoolOptions {
    let pool = SqlitePoolOptions::new().max_connections(size).idle_timeout(None).max_lifetime(None);
    pool.test_before_acquire(false).acquire_timeout(2 * BUSY_PATIENCE)
}

async fn writer(options: SqliteConnectOptions) -> Result<SqlitePool> {
    let writer = pool(1).connect_with(options).await?;
    migrator(&MIGRATIONS).run(&writer).await.map_err(unmigrated)?;
    Ok(writer)
}

async fn alone(options: SqliteConnectOptions) -> Result<Store> {
    let writer = Pool::Sqlite(writer(options).await?);
    Ok(Store { readers: writer.clone(), writer })
}

pub(super) async fn in_memory() -> Result<Store> {
    alone("sqlite::memory:".parse()?).await
}

/// One file with no log beside it, as a backup is.
pub(super) async fn in_file(path: &Path) -> Result<Store> {
    alone(SqliteConnectOptions::new().filename(path).journal_mode(SqliteJournalMode::Delete)).await
}

pub(super) async fn in_folder(folder: &Path) -> Result<Store> {
    let (path, _turn) =
        (file_in(folder), take_turn(folder).map_err(|error| unusable(folder, &error))?);
    // Closing any handle on the file would drop SQLite's locks, so one that exists is left alone.
    if !path.exists() {
        private_file(&path).map_err(|error| unusable(folder, &error))?;
    }
    let options = SqliteConnectOptions::new()
        .filename(&path)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .pragma("secure_delete", "ON")
        .busy_timeout(BUSY_PATIENCE);
    let named = |error: Error| Error::broken(format!("{}: {error}", path.display()));
    let writer = writer(options.clone()).await.map_err(named)?;
    // All are opened now, since a proxy's callers may later take every descriptor that is left.
    let (readers, mut opened) = (pool(READERS).connect_lazy_with(options), Vec::new());
    for _ in 0..READERS {
        opened.push(readers.acquire().await.map_err(|error| named(error.into()))?);
    }
    Ok(Store { writer: Pool::Sqlite(writer), readers: Pool::Sqlite(readers) })
}

pub(super) fn explain(code: &str) -> Option<&'static str> {
    match code.parse::<u32>().ok()? & 0xff {
        5 => Some(LOCKED),
        10 => Some("the store cannot be read or written; is its disk full?"),
        13 => Some(FULL),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_reader_is_open_before_it_is_needed() {
        let folder = tempfile::tempdir().unwrap();
        let store = in_folder(folder.path()).await.unwrap();
        assert!(matches!(store.readers, Pool::Sqlite(readers) if readers.size() == READERS));
    }
}
