//! Keeps budgets and schedules going when the wall clock is set back. Both hold a time that would
//! otherwise lie in the future until the clock had caught up.

use std::time::Duration;

use brownout_model::Timestamp;

use crate::error::{Error, Result};
use crate::store::Store;
use crate::{ledger, schedules};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Smaller steps are waited out, because the clocks of two replicas may differ by as much.
const TOLERANCE: Duration = Duration::from_secs(60);

/// It also looks once at the start, since the clock may have changed while no platform ran.
pub(crate) async fn run(store: Store) {
    let mut latest: Option<Timestamp> = None;
    loop {
        // Other tasks' readings count too, since the clock can leap ahead and back between two polls.
        latest = latest.map(|latest| latest.max(store.take_highest_time()));
        let now = store.now();
        let was_set_back = latest.is_none_or(|latest| latest > now + TOLERANCE);
        if was_set_back && rewind(&store, now + TOLERANCE).await.is_ok() {
            latest = Some(now);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn rewind(store: &Store, horizon: Timestamp) -> Result<()> {
    if store.is_behind_database(horizon).await? {
        return Err(Error::unavailable(
            "this replica's clock is slow, and the others' may be right",
        ));
    }
    ledger::restart_refills_after(store, horizon).await?;
    schedules::firing::replan_after(store, horizon).await
}
