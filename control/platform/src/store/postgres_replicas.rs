//! How replicas on one PostgreSQL database coordinate, through advisory locks and `NOTIFY`.
//!
//! A replica is alive while one of its sessions holds the lock named after its process id. The
//! replica that also holds the leader's lock does the work that only one replica may do.

use std::time::Duration;

use sqlx::postgres::PgListener;
use sqlx::{PgConnection, PgPool};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::connection::{BUSY_TIMEOUT, Connection};
use super::postgres::{Database, configure_session};
use super::query::{Query, to_json};
use crate::error::{Error, Result};
use crate::notify::ReplicaHint;

const HINT_CHANNEL: &str = "brownout";
/// Shorter than the six idle seconds after which the database ends the session. A replica that has
/// lost the database therefore ends its faults before any other replica takes it for dead.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3);

/// The database session that holds this replica's advisory locks.
pub(crate) struct LivenessSession {
    database: Database,
    process_id: String,
    connection: Option<PgConnection>,
}

impl LivenessSession {
    pub fn new(database: Database, process_id: &str) -> Self {
        Self { database, process_id: process_id.into(), connection: None }
    }

    /// Keeps the session alive, reconnecting if it was lost. Returns whether this replica is the leader.
    pub async fn heartbeat(&mut self, wants_leadership: bool) -> Result<bool> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect_and_lock().await?,
        };
        let try_to_lead = sqlx::query_scalar(
            "SELECT CASE WHEN $1 THEN pg_try_advisory_lock(hashtextextended('brownout leader', 0)) ELSE FALSE END",
        );
        let response = try_to_lead.bind(wants_leadership).fetch_one(&mut connection);
        let is_leader = timeout(HEARTBEAT_TIMEOUT, response).await.map_err(timeout_error)??;
        self.connection = Some(connection);
        Ok(is_leader)
    }

    async fn connect_and_lock(&self) -> Result<PgConnection> {
        let mut connection = self.database.connect().await?;
        timeout(BUSY_TIMEOUT, configure_session(&mut connection))
            .await
            .map_err(timeout_error)??;
        let take_lock = sqlx::query(
            "SELECT set_config('idle_session_timeout', '6s', false), pg_advisory_lock(hashtextextended($1, 0))",
        );
        let response = take_lock.bind(&self.process_id).execute(&mut connection);
        timeout(BUSY_TIMEOUT, response).await.map_err(timeout_error)??;
        Ok(connection)
    }
}

fn timeout_error(_: Elapsed) -> Error {
    Error::unavailable("the database does not answer")
}

pub(crate) async fn is_replica_alive(db: &mut Connection, process_id: &str) -> Result<bool> {
    sql!("SELECT NOT pg_try_advisory_xact_lock_shared(hashtextextended($1, 0))", process_id)
        .value(db)
        .await
}

/// PostgreSQL delivers the hints when the transaction commits.
pub(super) async fn send_hints(
    db: &mut Connection,
    sender: &str,
    hints: &[ReplicaHint],
) -> Result<()> {
    let mut rows = Vec::new();
    for hint in hints {
        rows.push(row![HINT_CHANNEL, to_json(&(sender, hint))?]);
    }
    Query::execute_for_rows("SELECT pg_notify(column1, column2) FROM ({rows}) AS hints", rows, db)
        .await
}

/// Receives the hints that other replicas send.
pub(crate) struct HintListener {
    pool: PgPool,
    process_id: String,
    listener: Option<PgListener>,
}

impl HintListener {
    pub fn new(database: &Database, process_id: &str) -> Self {
        Self { pool: database.pool(1), process_id: process_id.into(), listener: None }
    }

    /// After an error, the next call connects again.
    pub async fn receive(&mut self) -> Result<ReplicaHint> {
        let mut listener = match self.listener.take() {
            Some(listener) => listener,
            None => {
                let mut listener = PgListener::connect_with(&self.pool).await?;
                listener.listen(HINT_CHANNEL).await?;
                listener
            }
        };
        let hint = loop {
            let notification = listener.recv().await?;
            match serde_json::from_str::<(String, ReplicaHint)>(notification.payload()) {
                Ok((sender, _)) if sender == self.process_id => {}
                Ok((_, hint)) => break hint,
                Err(_) => break ReplicaHint::WakeMaintenance,
            }
        };
        self.listener = Some(listener);
        Ok(hint)
    }
}
