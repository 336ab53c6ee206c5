//! This process as one of several on a store: which of them are alive, and which is the leader.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use crate::error::{Error, Result};
use crate::feed;
use crate::log::Log;
use crate::notify::ReplicaHint;
use crate::process_lock::ProcessLock;
use crate::store::postgres_replicas::{HintListener, LivenessSession, is_replica_alive};
use crate::store::{Connection, Database, Store};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

pub(crate) struct Replica {
    /// A store in memory has none.
    process_lock: Option<ProcessLock>,
    uses_postgres: bool,
    status: watch::Sender<ReplicaStatus>,
}

/// On SQLite a process is always connected and always the leader, since one machine has one platform.
#[derive(Clone, Copy)]
struct ReplicaStatus {
    is_connected: bool,
    wants_leadership: bool,
    is_leader: bool,
}

impl Replica {
    /// Returns once other processes can tell that this one is alive.
    pub async fn join(
        store: &Store,
        process_lock: Option<ProcessLock>,
        database: Option<&Database>,
        log: &Log,
    ) -> Result<Arc<Self>> {
        let uses_postgres = database.is_some();
        let status = ReplicaStatus {
            is_connected: true,
            wants_leadership: false,
            is_leader: !uses_postgres,
        };
        let replica =
            Arc::new(Self { process_lock, uses_postgres, status: watch::Sender::new(status) });
        if let Some(database) = database {
            let mut session = LivenessSession::new(database.clone(), store.process_id());
            session.heartbeat(false).await?;
            let listener = HintListener::new(database, store.process_id());
            tokio::spawn(follow_hints(listener, store.clone()));
            tokio::spawn(replica.clone().send_heartbeats(session, store.clone(), log.clone()));
        }
        Ok(replica)
    }

    pub async fn is_other_process_alive(&self, db: &mut Connection, id: &str) -> Result<bool> {
        if self.uses_postgres {
            return is_replica_alive(db, id).await;
        }
        Ok(self.process_lock.as_ref().is_some_and(|lock| lock.is_process_alive(id)))
    }

    /// Whether this replica's latest heartbeat reached the database.
    pub fn is_connected(&self) -> bool {
        self.status.borrow().is_connected
    }

    pub fn seek_leadership(&self) {
        self.status.send_modify(|status| status.wants_leadership = true);
    }

    pub fn leadership(&self) -> Leadership {
        Leadership { status: self.status.subscribe(), has_led: false }
    }

    /// Tells commands on this machine where to find the API.
    pub fn publish_url(&self, url: &str) -> Result<()> {
        match &self.process_lock {
            Some(lock) => lock.publish_url(url).map_err(Error::unavailable),
            None => Ok(()),
        }
    }

    async fn send_heartbeats(
        self: Arc<Self>,
        mut session: LivenessSession,
        store: Store,
        log: Log,
    ) {
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            let before = *self.status.borrow();
            let heartbeat = session.heartbeat(before.wants_leadership).await;
            self.status.send_modify(|status| {
                status.is_connected = heartbeat.is_ok();
                status.is_leader = heartbeat == Ok(true);
            });
            if let Err(error) = heartbeat
                && before.is_connected
            {
                // Without the database, nobody could stop these agents' faults through this replica.
                store.notifier().links.close_all();
                log(format!("error: {error}; dropping every link, which ends its faults"));
            }
        }
    }
}

/// Acts on the other replicas' hints for as long as the runtime lasts.
async fn follow_hints(mut listener: HintListener, store: Store) {
    loop {
        // Maintenance logs what is wrong with the store, so the error is not logged here as well.
        if follow_next_hint(&mut listener, &store).await.is_err() {
            sleep(RECONNECT_DELAY).await;
        }
    }
}

async fn follow_next_hint(listener: &mut HintListener, store: &Store) -> Result<()> {
    match listener.receive().await? {
        ReplicaHint::WakeMaintenance => store.notifier().maintenance.notify_one(),
        ReplicaHint::NewEntries { topic, first_id } => {
            feed::broadcast_stored_entries(store, &topic, first_id).await?;
        }
    }
    Ok(())
}

/// Watches whether this process is the leader among the replicas.
pub struct Leadership {
    status: watch::Receiver<ReplicaStatus>,
    has_led: bool,
}

impl Leadership {
    pub fn leads(&self) -> bool {
        self.status.borrow().is_leader
    }

    /// Returns once for each time that this process becomes the leader.
    pub async fn gained(&mut self) {
        if std::mem::replace(&mut self.has_led, true) {
            let _ = self.status.wait_for(|status| !status.is_leader).await;
        }
        let _ = self.status.wait_for(|status| status.is_leader).await;
    }
}
