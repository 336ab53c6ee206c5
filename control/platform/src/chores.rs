//! What the platform does by itself. Each chore reads the store to learn whether there is work.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::scenarios::unused_scenario;
use crate::{Platform, lock};

/// How soon the work that another process has left in the store is noticed.
const TICK: Duration = Duration::from_millis(100);
const SWEEP_EVERY: Duration = Duration::from_secs(3_600);
const DAY: u64 = 86_400;

/// Each statement removes a batch of what is older than `$1`, which is that many seconds ago.
const RETENTION: [(u64, &str); 10] = [
    (
        90 * DAY,
        "DELETE FROM runs WHERE id IN (SELECT id FROM runs WHERE finished_at <= $1 LIMIT 100)",
    ),
    (
        30 * DAY,
        "DELETE FROM frames WHERE (run, id) IN (SELECT run, id FROM frames WHERE event = 'load'
         AND at <= $1 LIMIT 2000)",
    ),
    (
        30 * DAY,
        "DELETE FROM histograms WHERE (run, to_ms) IN (SELECT run, to_ms FROM histograms
         WHERE at <= $1 LIMIT 2000)",
    ),
    (90 * DAY, "DELETE FROM findings WHERE closed_at <= $1"),
    (
        365 * DAY,
        "DELETE FROM audit WHERE (account, number) IN (SELECT account, number FROM audit
         WHERE at <= $1 LIMIT 2000)",
    ),
    (
        30 * DAY,
        "DELETE FROM events WHERE (account, number) IN (SELECT account, number FROM events
         WHERE at <= $1 LIMIT 2000)",
    ),
    (
        90 * DAY,
        concat!(
            "DELETE FROM scenarios WHERE stored_at <= $1 AND NOT is_kept AND ",
            unused_scenario!()
        ),
    ),
    (DAY, "DELETE FROM orders WHERE at <= $1"),
    (0, "DELETE FROM sessions WHERE expires_at <= $1"),
    (0, "DELETE FROM link_sessions WHERE expires_at <= $1"),
];

impl Platform {
    /// Keeps runs moving, for as long as the runtime lasts. Only a platform that `stays` up fires
    /// schedules and delivers events.
    pub fn start_chores(&self, stays: bool) {
        let (platform, sweeper) = (self.clone(), self.clone());
        tokio::spawn(async move {
            loop {
                // In a task of its own, so that not even a panic ends the chores.
                let worker = platform.clone();
                let failure = tokio::spawn(async move { worker.do_chores(stays).await })
                    .await
                    .unwrap_or_else(|panic| Err(Error::broken(panic)))
                    .err();
                let last = std::mem::replace(&mut *lock(&platform.0.trouble), failure.clone());
                failure
                    .iter()
                    .filter(|_| failure != last)
                    .for_each(|error| platform.log(format!("error: {error}")));
                let _ = tokio::time::timeout(TICK, platform.0.wake.notified()).await;
            }
        });
        tokio::spawn(async move {
            loop {
                let swept_at = sweeper.now();
                if let Err(error) = sweeper.sweep().await {
                    sweeper.log(format!("warning: old records stay for now: {error}"));
                }
                while sweeper.now().since(swept_at) < SWEEP_EVERY {
                    tokio::time::sleep(5 * TICK).await;
                }
            }
        });
        if stays {
            self.0.footing.send_modify(|footing| footing.would_lead = true);
            self.start_deliveries();
        }
    }

    /// One that fails does not keep the others from their turn.
    async fn do_chores(&self, stays: bool) -> Result<()> {
        self.0.feeds.forget_unwatched();
        let done = [
            self.deliver_orders().await,
            self.recover().await,
            self.expire().await,
            if stays { self.fire_schedules().await } else { Ok(()) },
            self.tend_fleets().await,
            self.dispatch_fleets().await,
            self.dispatch().await,
        ];
        done.into_iter().collect()
    }

    async fn sweep(&self) -> Result<()> {
        for (seconds, statement) in RETENTION {
            loop {
                let mut tx = self.begin().await?;
                let removed = execute!(tx, statement, (tx.now - Duration::from_secs(seconds)).ms());
                tx.commit().await?;
                if removed == 0 {
                    break;
                }
                // Other processes get a turn at the store.
                tokio::time::sleep(TICK / 10).await;
            }
        }
        Ok(())
    }
}
