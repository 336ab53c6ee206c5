//! SQLite, and transactions on it. Only this file and the migrations know which database it is:
//! every other statement is plain SQL with numbered parameters.

use std::path::Path;
use std::time::Duration;

use brownout_model::Timestamp;
use serde::Serialize;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{SqlSafeStr, Sqlite};

use crate::Platform;
use crate::error::{Error, Result};
use crate::presence::{private_file, take_turn, unusable};

/// A released migration is never edited: its checksum is in every store.
const MIGRATIONS: [(&str, &str); 2] = [
    ("initial", include_str!("../migrations/0001_initial.sql")),
    ("console", include_str!("../migrations/0002_console.sql")),
];
/// How long another process may keep the store to itself.
const BUSY_PATIENCE: Duration = Duration::from_secs(10);
const READERS: u32 = 4;

type Act = Box<dyn FnOnce(&Platform) + Send>;
pub(crate) type Pool = sqlx::Pool<Sqlite>;
pub(crate) type Connection = sqlx::SqliteConnection;

/// Runs a statement, and says how many rows it changed.
macro_rules! execute {
    ($tx:expr, $sql:expr $(, $value:expr)* $(,)?) => {
        sqlx::query($sql)$(.bind($value))*.execute($tx.db()).await?.rows_affected()
    };
}

/// A query whose rows are tuples.
macro_rules! rows {
    ($sql:expr $(, $value:expr)* $(,)?) => { sqlx::query_as($sql)$(.bind($value))* };
}

/// A query for one column.
macro_rules! values {
    ($sql:expr $(, $value:expr)* $(,)?) => { sqlx::query_scalar($sql)$(.bind($value))* };
}

pub(crate) struct Store {
    /// One connection, so that this process's writers wait in order.
    writer: Pool,
    readers: Pool,
}

/// A write. Nothing else writes until it ends, so what it reads stays true.
pub(crate) struct Tx<'a> {
    pub platform: &'a Platform,
    pub now: Timestamp,
    inner: sqlx::Transaction<'static, Sqlite>,
    afterwards: Vec<Act>,
}

impl Store {
    pub async fn open(folder: Option<&Path>) -> Result<Self> {
        let pool = |size| {
            SqlitePoolOptions::new()
                .max_connections(size)
                .idle_timeout(None)
                .max_lifetime(None)
                .test_before_acquire(false)
                .acquire_timeout(2 * BUSY_PATIENCE)
        };
        let Some(folder) = folder else {
            let writer = pool(1).connect("sqlite::memory:").await?;
            migrate(&writer).await?;
            return Ok(Self { readers: writer.clone(), writer });
        };
        let (path, _turn) = (
            folder.join("brownout.db"),
            take_turn(folder).map_err(|error| unusable(folder, &error))?,
        );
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
        let writer =
            pool(1).connect_with(options.clone()).await.map_err(|error| named(error.into()))?;
        migrate(&writer).await.map_err(named)?;
        // All are opened now, since a proxy's callers may later take every descriptor that is left.
        let (readers, mut opened) = (pool(READERS).connect_lazy_with(options), Vec::new());
        for _ in 0..READERS {
            opened.push(readers.acquire().await.map_err(|error| named(error.into()))?);
        }
        Ok(Self { writer, readers })
    }

    /// Leaves nothing that was deleted in the write-ahead log, unless a reader is in the way.
    pub async fn scrub(&self) {
        let _ = sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)").execute(&self.writer).await;
    }
}

async fn migrate(pool: &Pool) -> Result<()> {
    let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations((1..).zip(MIGRATIONS).map(migration).collect()).run(pool).await.map_err(|error| match error {
        MigrateError::VersionMissing(_) => Error::broken("a later version of Brownout wrote this store; upgrade, or set BROWNOUT_STATE to another folder"),
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
        error => Error::broken(error),
    })
}

pub(crate) fn explain(error: &sqlx::Error) -> String {
    let Some(error) = error.as_database_error() else {
        return format!("the store cannot be used: {error}");
    };
    match error.code().and_then(|code| code.parse::<u32>().ok()).map(|code| code & 0xff) {
        Some(5) => "the store is locked: another process has held it for too long".into(),
        Some(10) => "the store cannot be read or written; is its disk full?".into(),
        Some(13) => "the store cannot be written: its disk is full".into(),
        _ => format!("the store cannot be used: {}", error.message()),
    }
}

pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

impl Platform {
    /// Never while holding a [`Tx`]: a store in memory has only the one connection.
    pub(crate) fn reader(&self) -> &Pool {
        &self.0.store.readers
    }

    pub(crate) async fn begin(&self) -> Result<Tx<'_>> {
        let inner = self.0.store.writer.begin_with("BEGIN IMMEDIATE").await?;
        Ok(Tx { platform: self, now: self.now(), inner, afterwards: Vec::new() })
    }
}

impl Tx<'_> {
    pub fn db(&mut self) -> &mut Connection {
        &mut self.inner
    }

    /// For what must happen only if the transaction does.
    pub fn afterwards(&mut self, act: impl FnOnce(&Platform) + Send + 'static) {
        self.afterwards.push(Box::new(act));
    }

    pub fn wake_chores(&mut self) {
        self.afterwards(|platform| platform.0.wake.notify_one());
    }

    pub async fn commit(self) -> Result<()> {
        self.inner.commit().await?;
        self.afterwards.into_iter().for_each(|act| act(self.platform));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_reader_is_open_before_it_is_needed() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(Some(folder.path())).await.unwrap();
        assert_eq!(store.readers.size(), READERS);
    }
}
