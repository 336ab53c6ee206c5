//! The background task that keeps runs moving. Each step reads the store to see whether it has work.

use std::time::Duration;

use brownout_model::Timestamp;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::link::LinkServer;
use crate::log::Log;
use crate::runs::tables::open_runs;
use crate::store::Store;
use crate::{runs, schedules};

/// The longest time before work that another process has left in the store is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Maintenance {
    pub store: Store,
    pub link_server: LinkServer,
    pub log: Log,
    /// When this process started, if it fires schedules. Earlier fire times count as missed.
    pub fires_schedules_since: Option<Timestamp>,
}

pub(crate) async fn run(maintenance: Maintenance) {
    let store = &maintenance.store;
    loop {
        // Each round is a task of its own, so that a panic does not end maintenance.
        let round = tokio::spawn(run_round(maintenance.clone())).await;
        let health = round.unwrap_or_else(|panic| Err(Error::unavailable(panic)));
        let previous_health = store.health();
        store.set_health(health.clone());
        if let Err(error) = &health
            && health != previous_health
        {
            (maintenance.log)(format!("error: {error}"));
        }
        let _ = timeout(POLL_INTERVAL, store.notifier().maintenance.notified()).await;
    }
}

/// Runs every step even if an earlier one fails, and returns the first error.
async fn run_round(maintenance: Maintenance) -> Result<()> {
    let store = &maintenance.store;
    store.notifier().feeds.remove_unused();
    let mut results = vec![
        runs::dispatch::deliver_orders(store).await,
        maintenance.link_server.recover_lost_links().await,
    ];
    // An agent is idle most of the time, and its polling takes CPU from its proxies.
    let has_runs = open_runs::any(&mut store.reader()).await.unwrap_or(true);
    if has_runs {
        results.push(runs::expiry::cancel_overdue_if_any(store).await);
    }
    if let Some(up_since) = maintenance.fires_schedules_since {
        results.push(schedules::firing::fire_due(store, up_since).await);
    }
    if has_runs {
        results.push(runs::fleet_reconcile::reconcile_changed(store).await);
        results.push(runs::dispatch::dispatch_fleet_runs(store).await);
        results.push(runs::dispatch::dispatch_single_runs(store).await);
    }
    results.into_iter().collect()
}
