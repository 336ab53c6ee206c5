//! The store: its connections, its clock and transactions on it.
//!
//! Only this module and the migrations know whether the database is SQLite or PostgreSQL. Every
//! statement elsewhere is portable SQL with numbered parameters.

#[macro_use]
mod query;
mod connection;
pub(crate) mod copy;
mod errors;
mod migrations;
mod postgres;
pub(crate) mod postgres_replicas;
pub(crate) mod sqlite;
mod transaction;
mod turns;

use std::path::Path;
use std::sync::{Arc, Mutex};

use brownout_model::Timestamp;
pub(crate) use connection::Connection;
use connection::Pools;
pub use postgres::Database;
pub(crate) use query::{Parameter, Query, ToParameter, from_json, to_json};
pub(crate) use transaction::Transaction;
use turns::Turns;

use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::notify::Notifier;
use crate::sync::lock;

/// Where a platform keeps its records.
#[derive(Clone, Copy)]
pub enum StoreLocation<'a> {
    /// Nothing outlives the process.
    Memory,
    /// In the PostgreSQL database if there is one, and otherwise in SQLite in the state folder.
    Persistent { folder: &'a Path, database: Option<&'a Database> },
}

/// This process's handle on the store. Clones share it.
#[derive(Clone)]
pub(crate) struct Store(Arc<StoreInner>);

struct StoreInner {
    pools: Pools,
    clock: Clock,
    turns: Turns,
    process_id: Arc<str>,
    notifier: Arc<Notifier>,
    /// The error from the latest round of maintenance, if that round failed.
    failure: Mutex<Option<Error>>,
}

impl Store {
    pub async fn open(location: StoreLocation<'_>, clock: Clock, process_id: &str) -> Result<Self> {
        let pools = match location {
            StoreLocation::Memory => sqlite::open_in_memory().await?,
            StoreLocation::Persistent { folder, database: None } => {
                sqlite::ensure_not_moved(folder)?;
                sqlite::open_in_folder(folder).await?
            }
            StoreLocation::Persistent { database: Some(database), .. } => database.open().await?,
        };
        Ok(Self(Arc::new(StoreInner {
            pools,
            clock,
            process_id: process_id.into(),
            turns: Turns::default(),
            notifier: Arc::default(),
            failure: Mutex::default(),
        })))
    }

    /// For reads outside a transaction. Never use it while holding a [`Transaction`]: a store in
    /// memory has only one connection, so that would deadlock.
    pub fn reader(&self) -> Connection {
        Connection::Pooled(self.0.pools.readers.clone())
    }

    /// For several reads that must all see the same moment. It does not block writers.
    pub async fn snapshot(&self) -> Result<Connection> {
        self.0.pools.begin_snapshot().await
    }

    /// Begins a transaction during which nothing else writes.
    pub async fn begin(&self) -> Result<Transaction> {
        self.begin_within(None).await
    }

    /// Begins a transaction that may change only this account's records. Other accounts write meanwhile.
    pub async fn begin_in(&self, account: &str) -> Result<Transaction> {
        self.begin_within(Some(account)).await
    }

    pub async fn begin_within(&self, account: Option<&str>) -> Result<Transaction> {
        let StoreInner { pools, turns, process_id, notifier, .. } = &*self.0;
        let turn = turns.wait(account).await?;
        let connection = pools.begin_write(account).await?;
        Ok(Transaction::new(connection, turn, self.now(), process_id.clone(), notifier.clone()))
    }

    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    /// The highest time that `now` has given since the last call.
    pub fn take_highest_time(&self) -> Timestamp {
        self.0.clock.take_highest()
    }

    /// Whether PostgreSQL's own clock is already past `time`.
    pub async fn is_behind_database(&self, time: Timestamp) -> Result<bool> {
        let mut db = self.reader();
        if !db.is_postgres() || !self.0.clock.is_real() {
            return Ok(false);
        }
        sql!("SELECT EXTRACT(EPOCH FROM now()) * 1000 > $1", time).value(&mut db).await
    }

    /// The id under which the store records the links that this process holds.
    pub fn process_id(&self) -> &str {
        &self.0.process_id
    }

    pub fn notifier(&self) -> &Notifier {
        &self.0.notifier
    }

    pub fn pools(&self) -> &Pools {
        &self.0.pools
    }

    /// Fails for as long as maintenance is failing.
    pub fn health(&self) -> Result<()> {
        match &*lock(&self.0.failure) {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    pub fn set_health(&self, health: Result<()>) {
        *lock(&self.0.failure) = health.err();
    }

    /// Removes deleted data from SQLite's write-ahead log, unless a reader is still using the log.
    pub async fn purge_deleted_data(&self) {
        sqlite::truncate_log(&self.0.pools).await;
    }
}
