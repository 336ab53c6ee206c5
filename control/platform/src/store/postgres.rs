//! The store as a PostgreSQL database that several replicas share.
//!
//! Writers take turns by one advisory lock. A process is alive while its session holds a lock of its
//! own, and the one that holds the leader's lock does what only one may.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use sqlx::{
    ConnectOptions, Connection as _, Executor as _, PgConnection, PgPool, Postgres, Row as _,
    Transaction,
};
use tokio::time::{sleep, timeout};

use super::query::Target;
use super::{
    BUSY_PATIENCE, Connection, FULL, LOCKED, News, Pool, Query, READERS, Store, json, migrator,
    unmigrated,
};
use crate::Platform;
use crate::error::{Error, Result};

const MIGRATIONS: [(&str, &str); 2] = [
    ("initial", include_str!("../../migrations/postgres/0001_initial.sql")),
    ("makers", include_str!("../../migrations/postgres/0002_makers.sql")),
];
const CHANNEL: &str = "brownout";
const BEAT_EVERY: Duration = Duration::from_millis(500);
/// Shorter than the silence after which the database drops a session, so that faults end before anyone counts on it.
const BEAT_PATIENCE: Duration = Duration::from_secs(3);
/// These are set after the login, because a pooler refuses them as startup parameters. The limit on an
/// idle transaction keeps a frozen replica from holding the writers' lock.
const SESSION_SETTINGS: &str = "SET lock_timeout = '10s'; SET statement_timeout = '60s'; \
     SET idle_in_transaction_session_timeout = '5s'; SET default_transaction_isolation = 'read committed'";
const SHARED_SESSIONS: &str = "a pooler shares its sessions between connections, which would break the store's locks; \
     connect directly, or give this database pool_mode = session";

/// Where the database is. It is shown without its password.
#[derive(Clone)]
pub struct Database(Box<PgConnectOptions>);

/// The session that shows this process to be alive.
pub(crate) struct Seat {
    database: Database,
    session: Option<PgConnection>,
}

impl FromStr for Database {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let is_postgres =
            ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
        let options = url.parse::<PgConnectOptions>().ok().filter(|_| is_postgres).ok_or_else(|| {
            Error::invalid("write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode the password")
        })?;
        // PgBouncer refuses `extra_float_digits` too, and the store has no floats.
        Ok(Self(
            options
                .application_name("brownout")
                .extra_float_digits(None)
                .disable_statement_logging()
                .into(),
        ))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "postgres://{}:{}/{}",
            self.0.get_host(),
            self.0.get_port(),
            self.0.get_database().unwrap_or_default()
        )
    }
}

impl Database {
    async fn connect(&self) -> Result<PgConnection> {
        let connected = timeout(BUSY_PATIENCE, self.0.connect())
            .await
            .map_err(|_| Error::broken("it does not answer"));
        connected
            .and_then(|session| Ok(session?))
            .map_err(|error| Error::broken(format!("{self}: {error}")))
    }

    /// Refuses a pooler in transaction or statement mode, before anything is left behind in its sessions.
    async fn ensure_own_sessions(&self) -> Result<()> {
        let mut connections = [self.connect().await?, self.connect().await?];
        let mut backends = [None, None];
        // A pooler that reuses its last server gives both the same one. One that rotates gives each several.
        for index in [0, 0, 1, 1, 0, 1, 0, 0, 1, 1] {
            let backend = Some(backend_of(&mut connections[index]).await?);
            if backends[index].is_some_and(|earlier| Some(earlier) != backend)
                || backends[1 - index] == backend
            {
                return Err(Error::broken(format!("{self}: {SHARED_SESSIONS}")));
            }
            backends[index] = backend;
        }
        for connection in connections {
            connection.close().await?;
        }
        Ok(())
    }

    fn pool(&self, size: u32) -> PgPool {
        let pool = PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(2 * BUSY_PATIENCE)
            .test_before_acquire(false)
            .after_connect(|session, _| Box::pin(configure(session)));
        // One that has lain idle may have died with the last server.
        let is_alive = pool.before_acquire(|session, age| {
            Box::pin(async move {
                Ok(age.idle_for < BEAT_EVERY
                    || matches!(timeout(BEAT_PATIENCE, session.ping()).await, Ok(Ok(()))))
            })
        });
        is_alive.connect_lazy_with((*self.0).clone())
    }

    pub(super) async fn open(&self) -> Result<Store> {
        // This also says why a connection fails, where a pool would only try for a long time.
        self.ensure_own_sessions().await?;
        let writer = self.pool(1);
        migrator(&MIGRATIONS)
            .run(&writer)
            .await
            .map_err(|error| Error::broken(format!("{self}: {}", unmigrated(error))))?;
        Ok(Store { writer: Pool::Postgres(writer), readers: Pool::Postgres(self.pool(READERS)) })
    }

    /// Passes on what other replicas have written, for as long as the runtime lasts.
    pub(crate) async fn listen(self, platform: Platform) {
        let pool = self.pool(1);
        let hear = async || -> Result<()> {
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.listen(CHANNEL).await?;
            loop {
                match serde_json::from_str::<(String, News)>(listener.recv().await?.payload()) {
                    Ok((sender, _)) if sender == platform.0.presence.id => {}
                    Ok((_, News::Told(topic, first))) => platform.pass_on(&topic, first).await?,
                    _ => platform.0.wake.notify_one(),
                }
            }
        };
        // The chores say what is wrong with the store.
        while hear().await.is_err() {
            sleep(BEAT_EVERY).await;
        }
    }
}

async fn configure(session: &mut PgConnection) -> sqlx::Result<()> {
    session.execute(SESSION_SETTINGS).await.map(drop)
}

/// The id of the server's process. A simple query leaves no prepared statement behind.
async fn backend_of(connection: &mut PgConnection) -> Result<i32> {
    let row = timeout(BUSY_PATIENCE, connection.fetch_one("SELECT pg_backend_pid()")).await;
    let row = row.map_err(|_| {
        Error::broken(
            "the database does not answer; a pooler needs room for seven sessions for each replica",
        )
    })?;
    Ok(row?.try_get(0)?)
}

pub(super) async fn write(pool: &PgPool) -> Result<Transaction<'static, Postgres>> {
    let mut tx = pool.begin().await?;
    sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended('brownout writer', 0))")
        .execute(&mut *tx)
        .await?;
    Ok(tx)
}

pub(super) async fn notify(db: &mut Connection, sender: &str, news: &[News]) -> Result<()> {
    for news in news {
        Query::statement("SELECT pg_notify($1, $2)")
            .bind(CHANNEL)
            .bind(json(&(sender, news))?)
            .execute(db)
            .await?;
    }
    Ok(())
}

pub(super) fn explain(code: &str) -> Option<&'static str> {
    [("55P03", LOCKED), ("53100", FULL)]
        .into_iter()
        .find(|(known, _)| *known == code)
        .map(|(_, words)| words)
}

impl Seat {
    pub fn new(database: Database) -> Self {
        Self { database, session: None }
    }

    pub async fn is_taken<'a>(process: &str, db: impl Into<Target<'a>>) -> Result<bool> {
        Ok(values!("SELECT NOT pg_try_advisory_xact_lock_shared(hashtextextended($1, 0))", process)
            .fetch_one(db)
            .await?)
    }

    /// Takes the seat, or keeps it. Says whether this process leads, which it tries to only if it `would_lead`.
    pub async fn hold(&mut self, process: &str, would_lead: bool) -> Result<bool> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => {
                let mut session = self.database.connect().await?;
                timeout(BUSY_PATIENCE, configure(&mut session)).await.map_err(silent)??;
                let sit = "SELECT set_config('idle_session_timeout', '6s', false), pg_advisory_lock(hashtextextended($1, 0))";
                timeout(BUSY_PATIENCE, sqlx::query(sit).bind(process).execute(&mut session))
                    .await
                    .map_err(silent)??;
                session
            }
        };
        let beat = sqlx::query_scalar(
            "SELECT CASE WHEN $1 THEN pg_try_advisory_lock(hashtextextended('brownout leader', 0)) ELSE FALSE END",
        );
        let leads = timeout(BEAT_PATIENCE, beat.bind(would_lead).fetch_one(&mut session))
            .await
            .map_err(silent)??;
        self.session = Some(session);
        Ok(leads)
    }

    pub async fn rest(&self) {
        sleep(BEAT_EVERY).await;
    }
}

fn silent(_: tokio::time::error::Elapsed) -> Error {
    Error::broken("the database does not answer")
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
