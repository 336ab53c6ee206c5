//! The runs service. Every decision is made in a transaction, so several processes can share one
//! store. A process keeps in memory only its agents' links and its viewers.

#[macro_use]
mod store;

mod access;
mod accounts;
mod agents;
mod api;
mod audit;
mod chores;
mod clock;
mod console;
mod error;
mod events;
mod feed;
mod findings;
mod ledger;
mod link;
mod presence;
mod replica;
mod runs;
mod scenarios;
mod schedules;
mod secret;
pub mod settings;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::settings::Settings;
pub use accounts::{Floors, LOCAL_ACCOUNT, Plan};
pub use api::{Bound, Standing, VERSION_HEADER, openapi, serve_plainly};
use brownout_model::Timestamp;
pub use clock::Clock;
pub use console::Reports;
pub use error::{Error, root_cause};
pub use link::{Identity, Link};
pub use presence::{serving_url, write_private};
pub use replica::Leadership;
pub use store::{Database, Home, backup, move_to_database, restore};
use tokio::sync::{Notify, watch};

/// Takes a line for the operator's log, and must not block.
pub type Log = Arc<dyn Fn(String) + Send + Sync>;

#[derive(Clone)]
pub struct Platform(Arc<Shared>);

struct Shared {
    store: store::Store,
    presence: presence::Presence,
    has_database: bool,
    footing: watch::Sender<replica::Footing>,
    settings: Settings,
    clock: Clock,
    opened_at: Timestamp,
    log: Log,
    links: link::Links,
    feeds: feed::Feeds,
    sign_ins: access::SignIns,
    /// There may be a chore to do.
    wake: Notify,
    /// Why the chores are failing, while they are.
    trouble: Mutex<Option<Error>>,
}

impl Platform {
    /// Opens the store, and recovers the runs of processes that have died.
    pub async fn open(
        home: Home<'_>,
        settings: Settings,
        clock: Clock,
        log: Log,
    ) -> Result<Self, Error> {
        let (folder, database) = match home {
            Home::Memory => (None, None),
            Home::Kept { folder, database } => (Some(folder), database),
        };
        let presence = presence::Presence::enter(folder)?;
        let footing =
            replica::Footing { is_seated: true, would_lead: false, leads: database.is_none() };
        let platform = Self(Arc::new(Shared {
            store: store::Store::open(home).await?,
            has_database: database.is_some(),
            footing: watch::Sender::new(footing),
            presence,
            settings,
            opened_at: clock.now(),
            clock,
            log,
            links: Default::default(),
            feeds: Default::default(),
            sign_ins: Default::default(),
            wake: Notify::new(),
            trouble: Mutex::default(),
        }));
        if let Some(database) = database {
            platform.take_seat(database).await?;
        }
        // A store that cannot be written can still be read, and the chores try this again.
        if let Err(error) = platform.recover().await {
            platform.log(format!("warning: {error}"));
        }
        Ok(platform)
    }

    fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    fn log(&self, line: String) {
        (self.0.log)(line);
    }
}

/// Nothing that is kept under a lock here can be left half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
