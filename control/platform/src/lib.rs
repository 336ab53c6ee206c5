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
mod runs;
mod scenarios;
mod schedules;
mod secret;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use accounts::{Floors, LOCAL_ACCOUNT, Plan};
pub use api::{Standing, VERSION_HEADER, openapi, serve_plainly};
use brownout_model::Timestamp;
use brownout_policy::operator::Settings;
pub use clock::Clock;
pub use console::Reports;
pub use error::{Error, root_cause};
pub use link::{Identity, Link};
pub use presence::{serving_url, write_private};
use tokio::sync::Notify;

/// Takes a line for the operator's log, and must not block.
pub type Log = Arc<dyn Fn(String) + Send + Sync>;

#[derive(Clone)]
pub struct Platform(Arc<Shared>);

struct Shared {
    store: store::Store,
    presence: presence::Presence,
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
    /// Opens the store in `folder`, and recovers the runs of processes that have died. With no
    /// folder, nothing outlives the process.
    pub async fn open(
        folder: Option<&Path>,
        settings: Settings,
        clock: Clock,
        log: Log,
    ) -> Result<Self, Error> {
        let presence = presence::Presence::enter(folder)?;
        let platform = Self(Arc::new(Shared {
            store: store::Store::open(folder).await?,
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
