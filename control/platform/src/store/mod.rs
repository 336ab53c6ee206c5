//! The store, and transactions on it. Only this module and the migrations know which database it is:
//! every other statement is plain SQL with numbered parameters.

#[macro_use]
mod query;
mod copy;
mod postgres;
mod sqlite;

use std::path::Path;
use std::time::Duration;

use brownout_model::Timestamp;
pub use copy::{backup, move_to_database, restore};
pub use postgres::Database;
pub(crate) use postgres::Seat;
pub(crate) use query::{Connection, Pool, Query};
use serde::Serialize;
use sqlx::SqlSafeStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};

use crate::Platform;
use crate::error::{Error, Result};
use crate::feed::Topic;

/// How long another process may keep the store to itself.
const BUSY_PATIENCE: Duration = Duration::from_secs(10);
const READERS: u32 = 4;
/// A file in the state folder, which says that its store now lives in a database.
const MOVED_MARKER: &str = "moved";
const LOCKED: &str = "the store is locked: another process has held it for too long";
const FULL: &str = "the store cannot be written: its disk is full";

type Act = Box<dyn FnOnce(&Platform) + Send>;

/// Where a platform keeps its records.
#[derive(Clone, Copy)]
pub enum Home<'a> {
    /// Nothing outlives the process.
    Memory,
    /// In the database if there is one, and otherwise in the state folder.
    Kept { folder: &'a Path, database: Option<&'a Database> },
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
    inner: Connection,
    afterwards: Vec<Act>,
    /// For other processes.
    news: Vec<News>,
}

#[derive(PartialEq, Serialize, serde::Deserialize)]
pub(crate) enum News {
    Chores,
    /// The topic has entries from this id on.
    Told(Topic, i64),
}

impl Store {
    pub async fn open(home: Home<'_>) -> Result<Self> {
        match home {
            Home::Memory => sqlite::in_memory().await,
            Home::Kept { folder, database: None } => {
                ensure_not_moved(folder)?;
                sqlite::in_folder(folder).await
            }
            Home::Kept { database: Some(database), .. } => database.open().await,
        }
    }

    /// Leaves nothing that was deleted in SQLite's write-ahead log, unless a reader is in the way.
    pub async fn scrub(&self) {
        if let Pool::Sqlite(writer) = &self.writer {
            let _ = sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)").execute(writer).await;
        }
    }

    async fn write(&self) -> Result<Connection> {
        Ok(match &self.writer {
            Pool::Sqlite(pool) => Connection::SqliteTx(pool.begin_with("BEGIN IMMEDIATE").await?),
            Pool::Postgres(pool) => Connection::PostgresTx(postgres::write(pool).await?),
        })
    }
}

/// On the store that was left behind, `faults stop` would report success and stop nothing.
fn ensure_not_moved(folder: &Path) -> Result<()> {
    let marker = folder.join(MOVED_MARKER);
    if !marker.exists() {
        return Ok(());
    }
    Err(Error::conflict(format!(
        "this store was moved to PostgreSQL; set BROWNOUT_DATABASE, or delete {} to use the old copy",
        marker.display()
    )))
}

/// A released migration is never edited: its checksum is in every store.
fn migrator(migrations: &[(&'static str, &'static str)]) -> Migrator {
    let migration = |(version, (name, sql)): (i64, &(&'static str, &'static str))| {
        Migration::new(version, (*name).into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations((1..).zip(migrations).map(migration).collect())
}

fn unmigrated(error: MigrateError) -> Error {
    match error {
        MigrateError::VersionMissing(_) => Error::broken(
            "a later version of Brownout wrote this store; upgrade, or set BROWNOUT_STATE to another folder",
        ),
        MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
        error => Error::broken(error),
    }
}

pub(crate) fn explain(error: &sqlx::Error) -> String {
    let Some(error) = error.as_database_error() else {
        return format!("the store cannot be used: {error}");
    };
    let known = match (error.try_downcast_ref::<sqlx::sqlite::SqliteError>(), error.code()) {
        (Some(_), Some(code)) => sqlite::explain(&code),
        (None, Some(code)) => postgres::explain(&code),
        _ => None,
    };
    known.map_or_else(|| format!("the store cannot be used: {}", error.message()), Into::into)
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
        let inner = self.0.store.write().await?;
        Ok(Tx { platform: self, now: self.now(), inner, afterwards: Vec::new(), news: Vec::new() })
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
        self.spread(News::Chores);
    }

    /// It only hurries other processes, which also look for themselves.
    pub fn spread(&mut self, news: News) {
        let is_known = |known: &News| match (known, &news) {
            (News::Told(earlier, _), News::Told(topic, _)) => earlier == topic,
            _ => *known == news,
        };
        if !self.news.iter().any(is_known) {
            self.news.push(news);
        }
    }

    pub async fn commit(mut self) -> Result<()> {
        if matches!(self.inner, Connection::PostgresTx(_)) {
            postgres::notify(&mut self.inner, &self.platform.0.presence.id, &self.news).await?;
        }
        self.inner.commit().await?;
        self.afterwards.into_iter().for_each(|act| act(self.platform));
        Ok(())
    }
}
