//! Copying a whole store: to a backup, from one, or from SQLite to PostgreSQL.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::settings::Settings;
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row as _, SqlSafeStr};

use super::query::{Row, Value, send};
use super::{Connection, Database, Home, MOVED_MARKER, Query, Store, sqlite};
use crate::error::{Error, Result};
use crate::{Clock, Platform, presence};

const ROWS_A_STATEMENT: usize = 200;

struct Table {
    name: String,
    /// Each with its type in SQLite.
    columns: Vec<(String, String)>,
}

/// Writes a new file with the store as it is at one moment. Returns how many rows it has.
pub async fn backup(platform: &Platform, file: &Path) -> Result<u64> {
    let failed =
        |error: std::io::Error| Error::invalid(format!("cannot write {}: {error}", file.display()));
    if file.symlink_metadata().is_ok() {
        return Err(Error::conflict(format!(
            "{} exists, and a backup replaces nothing",
            file.display()
        )));
    }
    let folder =
        file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(failed)?;
    let rows = copy(&platform.0.store, &sqlite::in_file(draft.path()).await?).await?;
    draft.persist_noclobber(file).map_err(|error| failed(error.error))?;
    Ok(rows)
}

/// Fills an empty store from a backup, which is left as it is.
pub async fn restore(platform: &Platform, file: &Path) -> Result<u64> {
    let refused =
        |why: &dyn std::fmt::Display| Error::invalid(format!("{}: {why}", file.display()));
    let mut start = [0; 16];
    File::open(file).map_err(|error| refused(&error))?.read_exact(&mut start).ok();
    if start != *b"SQLite format 3\0" {
        return Err(refused(&"this is not what `brownout platform backup` writes"));
    }
    // On a copy, which is migrated if it is older, and in which no run is left to start a second time.
    let folder = tempfile::tempdir().map_err(Error::broken)?;
    let mut draft = File::create(sqlite::file_in(folder.path())).map_err(Error::broken)?;
    std::io::copy(&mut File::open(file).map_err(Error::broken)?, &mut draft)
        .map_err(Error::broken)?;
    drop(draft);
    let (home, clock) = (Home::Kept { folder: folder.path(), database: None }, Clock::default());
    let backup = Platform::open(home, Settings::default(), clock, platform.0.log.clone())
        .await
        .map_err(|error| refused(&error))?;
    let mut tx = backup.begin().await?;
    let open: Vec<String> =
        values!("SELECT run FROM open_runs WHERE part_of IS NULL").fetch_all(tx.db()).await?;
    for run in open {
        if let Some(record) = tx.record(&run).await? {
            tx.cancel(record, "cancelled: the store was restored from a backup").await?;
        }
    }
    tx.commit().await?;
    copy(&backup.0.store, &platform.0.store).await
}

/// Copies the state folder's store into an empty database, and marks the old one as moved.
pub async fn move_to_database(folder: &Path, database: &Database) -> Result<u64> {
    if fs::metadata(sqlite::file_in(folder)).is_err() {
        return Err(Error::invalid(format!("there is no store in {} to move", folder.display())));
    } else if presence::is_in_use(folder) {
        return Err(Error::conflict(format!(
            "a process is using the store in {}; stop it first",
            folder.display()
        )));
    }
    let rows = copy(&sqlite::in_folder(folder).await?, &database.open().await?).await?;
    presence::write_private(&folder.join(MOVED_MARKER), &format!("{database}\n")).map_err(
        |error| {
            Error::broken(format!(
                "the store is copied, but {}",
                presence::unusable(folder, &error)
            ))
        },
    )?;
    Ok(rows)
}

/// All or nothing.
async fn copy(from: &Store, to: &Store) -> Result<u64> {
    let tables = tables().await?;
    let (mut source, mut target, mut copied) =
        (from.readers.snapshot().await?, to.write().await?, 0);
    let accounts: i64 = values!("SELECT COUNT(*) FROM accounts").fetch_one(&mut target).await?;
    if values!("SELECT COUNT(*) FROM accounts")
        .fetch_one(&mut source)
        .await
        .map(|found: i64| found == 0)?
    {
        return Err(Error::conflict(
            "the store to be copied has no account; is it the one that you mean?",
        ));
    } else if accounts > 0 {
        return Err(Error::conflict(
            "the store to be filled already has an account; use an empty one",
        ));
    }
    // All that a store without accounts can hold is its executor.
    Query::statement("DELETE FROM agents").execute(&mut target).await?;
    for table in &tables {
        copied += table.copy(&mut source, &mut target).await?;
    }
    if matches!(target, Connection::PostgresTx(_)) {
        for table in ["ledger", "orders"] {
            let resume = format!(
                "SELECT setval(pg_get_serial_sequence('{table}', 'id'), MAX(id)) FROM {table}"
            );
            Query::statement(AssertSqlSafe(resume)).execute(&mut target).await?;
        }
    }
    target.commit().await?;
    Ok(copied)
}

/// From our own migrations, in the order of their creation, which has each after those that it refers to.
async fn tables() -> Result<Vec<Table>> {
    let columns: Vec<(String, String, String)> = rows!(
        "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c
         WHERE t.type = 'table' AND t.name NOT LIKE '%sql%' ORDER BY t.rowid, c.cid"
    )
    .fetch_all(&sqlite::in_memory().await?.readers)
    .await?;
    let table = |columns: &[(String, String, String)]| Table {
        name: columns[0].0.clone(),
        columns: columns.iter().map(|(_, name, kind)| (name.clone(), kind.clone())).collect(),
    };
    Ok(columns.chunk_by(|a, b| a.0 == b.0).map(table).collect())
}

impl Table {
    async fn copy(&self, source: &mut Connection, target: &mut Connection) -> Result<u64> {
        let names =
            self.columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
        let select = AssertSqlSafe(format!("SELECT {names} FROM {}", self.name)).into_sql_str();
        let (mut batches, mut copied) =
            (send(select, Vec::new(), source.into()).try_chunks(ROWS_A_STATEMENT), 0);
        while let Some(batch) = batches.try_next().await.map_err(|stopped| stopped.1)? {
            let (mut values, mut tuples) = (Vec::new(), Vec::new());
            for row in batch.into_iter().filter_map(|step| step.right()) {
                let places: Vec<_> = (1..=self.columns.len())
                    .map(|column| format!("${}", values.len() + column))
                    .collect();
                tuples.push(format!("({})", places.join(", ")));
                values.extend(self.values_of(&row)?);
            }
            if !tuples.is_empty() {
                let insert = AssertSqlSafe(format!(
                    "INSERT INTO {} ({names}) VALUES {}",
                    self.name,
                    tuples.join(", ")
                ));
                send(insert.into_sql_str(), values, (&mut *target).into())
                    .try_collect::<Vec<_>>()
                    .await?;
                copied += tuples.len() as u64;
            }
        }
        Ok(copied)
    }

    fn values_of(&self, row: &Row) -> sqlx::Result<Vec<Value>> {
        macro_rules! get {
            ($index:expr) => {
                match row {
                    Row::Sqlite(row) => row.try_get($index),
                    Row::Postgres(row) => row.try_get($index),
                }
            };
        }
        let value = |(index, (_, kind)): (usize, &(String, String))| match kind.as_str() {
            "TEXT" => get!(index).map(Value::Text),
            "BOOLEAN" => get!(index).map(Value::Flag),
            _ => get!(index).map(Value::Integer),
        };
        self.columns.iter().enumerate().map(value).collect()
    }
}
