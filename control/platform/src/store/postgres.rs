//! Opens the store as a PostgreSQL database, which several replicas can share.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection as _, Executor as _, PgConnection, PgPool, Row as _};
use tokio::time::timeout;

use super::connection::{BUSY_TIMEOUT, Pool, Pools, READER_POOL_SIZE, WRITER_POOL_SIZE};
use super::migrations::migrate_postgres;
use crate::error::{Error, Result};

/// A connection that has been idle this long is pinged before use, in case the server restarted.
const PING_AFTER_IDLE: Duration = Duration::from_millis(500);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// These are set after the login, because a pooler refuses them as startup parameters. The limit on an
/// idle transaction keeps a frozen replica from holding the writers' lock.
const SESSION_SETTINGS: &str = "SET lock_timeout = '10s'; SET statement_timeout = '60s'; \
     SET idle_in_transaction_session_timeout = '5s'; SET default_transaction_isolation = 'read committed'";
const SHARED_SESSIONS: &str = "a pooler shares its sessions between connections, which would break the store's locks; \
     connect directly, or give this database pool_mode = session";

/// The address and login of a PostgreSQL database. It is displayed without its password.
#[derive(Clone)]
pub struct Database(Box<PgConnectOptions>);

impl FromStr for Database {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let has_scheme = url.starts_with("postgres://") || url.starts_with("postgresql://");
        let options = match url.parse::<PgConnectOptions>() {
            Ok(options) if has_scheme => options,
            _ => {
                return Err(Error::invalid(
                    "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode the password",
                ));
            }
        };
        // PgBouncer refuses `extra_float_digits` at startup, and the store has no floats.
        let options = options.application_name("brownout").extra_float_digits(None);
        Ok(Self(options.disable_statement_logging().into()))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.get_database().unwrap_or_default();
        write!(f, "postgres://{}:{}/{name}", self.0.get_host(), self.0.get_port())
    }
}

impl Database {
    pub(crate) async fn open(&self) -> Result<Pools> {
        // This also reports why a connection fails, whereas a pool would only retry until it times out.
        self.ensure_dedicated_sessions().await?;
        let writer = self.pool(WRITER_POOL_SIZE);
        migrate_postgres(&writer).await.map_err(|error| self.error(error))?;
        let readers = self.pool(READER_POOL_SIZE);
        Ok(Pools { writer: Pool::Postgres(writer), readers: Pool::Postgres(readers) })
    }

    pub(super) async fn connect(&self) -> Result<PgConnection> {
        match timeout(BUSY_TIMEOUT, self.0.connect()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(error)) => Err(self.error(Error::from(error))),
            Err(_) => Err(self.error("it does not answer")),
        }
    }

    pub(super) fn pool(&self, size: u32) -> PgPool {
        PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(2 * BUSY_TIMEOUT)
            .test_before_acquire(false)
            .after_connect(|connection, _| Box::pin(configure_session(connection)))
            .before_acquire(|connection, metadata| {
                Box::pin(async move {
                    if metadata.idle_for < PING_AFTER_IDLE {
                        return Ok(true);
                    }
                    Ok(matches!(timeout(PING_TIMEOUT, connection.ping()).await, Ok(Ok(()))))
                })
            })
            .connect_lazy_with((*self.0).clone())
    }

    /// Refuses a pooler in transaction or statement mode, before any lock is left in its sessions.
    ///
    /// A pooler that reuses its last server gives two connections the same backend. A pooler that
    /// rotates through its servers gives one connection several backends.
    async fn ensure_dedicated_sessions(&self) -> Result<()> {
        let mut connections = [self.connect().await?, self.connect().await?];
        let mut backends = [None, None];
        for index in [0, 0, 1, 1, 0, 1, 0, 0, 1, 1] {
            let backend = backend_pid(&mut connections[index]).await?;
            let has_changed = backends[index].is_some_and(|earlier| earlier != backend);
            let is_shared = backends[1 - index] == Some(backend);
            if has_changed || is_shared {
                return Err(self.error(SHARED_SESSIONS));
            }
            backends[index] = Some(backend);
        }
        for connection in connections {
            connection.close().await?;
        }
        Ok(())
    }

    fn error(&self, cause: impl fmt::Display) -> Error {
        Error::unavailable(format!("{self}: {cause}"))
    }
}

pub(super) async fn configure_session(connection: &mut PgConnection) -> sqlx::Result<()> {
    connection.execute(SESSION_SETTINGS).await?;
    Ok(())
}

/// Uses the simple query protocol, which leaves no prepared statement in a pooler's session.
async fn backend_pid(connection: &mut PgConnection) -> Result<i32> {
    let Ok(row) = timeout(BUSY_TIMEOUT, connection.fetch_one("SELECT pg_backend_pid()")).await
    else {
        return Err(Error::unavailable(
            "the database does not answer; a pooler needs room for nine sessions for each replica",
        ));
    };
    Ok(row?.try_get(0)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_repeats_the_password() {
        assert_eq!(
            "postgres://a:hunter2@db:1/b".parse::<Database>().unwrap().to_string(),
            "postgres://db:1/b"
        );
        for url in ["mysql://a:hunter2@db/b", "postgres://a:hunter2@db:port/b", "hunter2"] {
            assert!(
                url.parse::<Database>().is_err_and(|error| !error.to_string().contains("hunter2"))
            );
        }
    }
}
