//! Connection pools and connections, for either database.

use std::time::Duration;

use sqlx::{Postgres, Sqlite};

use crate::error::Result;

/// How long to wait for a database that is busy or does not respond.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_STORE: &str = "SELECT pg_advisory_xact_lock(hashtextextended('brownout writer', 0))";
/// The account's lock comes first, so that a writer who waits for it holds up no other account.
/// Whoever locks the whole store takes no account's lock, so no two can wait for each other.
const LOCK_ACCOUNT: &str = "WITH account AS MATERIALIZED \
     (SELECT pg_advisory_xact_lock(hashtextextended('brownout account ' || $1, 0))) \
     SELECT pg_advisory_xact_lock_shared(hashtextextended('brownout writer', 0)) FROM account";
pub(super) const READER_POOL_SIZE: u32 = 4;
/// On PostgreSQL, this many accounts can write at once through one replica.
pub(super) const WRITER_POOL_SIZE: u32 = 3;

pub(crate) struct Pools {
    /// On SQLite it has one connection, so that this process's writers queue in order.
    pub(super) writer: Pool,
    pub(super) readers: Pool,
}

#[derive(Clone)]
pub(crate) enum Pool {
    Sqlite(sqlx::Pool<Sqlite>),
    Postgres(sqlx::Pool<Postgres>),
}

/// What a statement is sent to.
pub(crate) enum Connection {
    /// Borrows a connection from the pool for each statement, and holds none in between.
    Pooled(Pool),
    SqliteTransaction(sqlx::Transaction<'static, Sqlite>),
    PostgresTransaction(sqlx::Transaction<'static, Postgres>),
}

impl Pools {
    /// Begins a transaction that excludes the account's other writers, in any process. Without an account,
    /// it excludes every writer. SQLite always does.
    pub(super) async fn begin_write(&self, account: Option<&str>) -> Result<Connection> {
        match &self.writer {
            Pool::Sqlite(pool) => {
                Ok(Connection::SqliteTransaction(pool.begin_with("BEGIN IMMEDIATE").await?))
            }
            Pool::Postgres(pool) => {
                let mut transaction = pool.begin().await?;
                let lock = match account {
                    None => sqlx::query(LOCK_STORE),
                    Some(account) => sqlx::query(LOCK_ACCOUNT).bind(account.replace('\0', "")),
                };
                lock.execute(&mut *transaction).await?;
                Ok(Connection::PostgresTransaction(transaction))
            }
        }
    }

    pub(super) async fn begin_snapshot(&self) -> Result<Connection> {
        const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
                             SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0";
        Ok(match &self.readers {
            Pool::Sqlite(pool) => Connection::SqliteTransaction(pool.begin().await?),
            Pool::Postgres(pool) => Connection::PostgresTransaction(pool.begin_with(BEGIN).await?),
        })
    }
}

impl Connection {
    pub(super) fn is_postgres(&self) -> bool {
        matches!(self, Self::PostgresTransaction(_) | Self::Pooled(Pool::Postgres(_)))
    }

    pub(super) async fn commit(self) -> Result<()> {
        match self {
            Self::SqliteTransaction(transaction) => transaction.commit().await?,
            Self::PostgresTransaction(transaction) => transaction.commit().await?,
            Self::Pooled(_) => {}
        }
        Ok(())
    }
}
