//! Gathers the reports that an account's agents send every second, and commits them together.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::runs::seconds::{SecondReport, record_seconds};
use crate::store::Store;
use crate::sync::lock;

/// While many agents report, this pause lets a group grow, and lets the account's other writers in.
const PAUSE_WHEN_BUSY: Duration = Duration::from_millis(50);

/// An account has a queue only while its task runs. The executor has no account.
#[derive(Clone, Default)]
pub(super) struct GroupCommit(Arc<Mutex<HashMap<Option<String>, Group>>>);

#[derive(Default)]
struct Group {
    reports: Vec<SecondReport>,
    waiters: Vec<oneshot::Sender<Result<()>>>,
}

impl GroupCommit {
    /// Returns once the reports are stored.
    pub async fn record(
        &self,
        store: &Store,
        account: Option<&str>,
        reports: Vec<SecondReport>,
    ) -> Result<()> {
        let (waiter, outcome) = oneshot::channel();
        {
            let mut groups = lock(&self.0);
            let group = groups.entry(account.map(Into::into)).or_insert_with_key(|account| {
                tokio::spawn(self.clone().drain(store.clone(), account.clone()));
                Group::default()
            });
            group.reports.extend(reports);
            group.waiters.push(waiter);
        }
        outcome.await.map_err(Error::unavailable)?
    }

    async fn drain(self, store: Store, account: Option<String>) {
        while let Some(Group { reports, waiters }) = self.take_group(&account) {
            // A task of its own keeps a panic from leaving the queue without anyone to drain it.
            let outcome = tokio::spawn(commit(store.clone(), account.clone(), reports)).await;
            let outcome = outcome.unwrap_or_else(|panic| Err(Error::unavailable(panic)));
            let is_busy = waiters.len() > 1;
            for waiter in waiters {
                let _ = waiter.send(outcome.clone());
            }
            if is_busy {
                tokio::time::sleep(PAUSE_WHEN_BUSY).await;
            }
        }
    }

    fn take_group(&self, account: &Option<String>) -> Option<Group> {
        let mut groups = lock(&self.0);
        let group = groups.remove(account).filter(|group| !group.waiters.is_empty())?;
        groups.insert(account.clone(), Group::default());
        Some(group)
    }
}

async fn commit(store: Store, account: Option<String>, reports: Vec<SecondReport>) -> Result<()> {
    let mut tx = store.begin_within(account.as_deref()).await?;
    record_seconds(&mut tx, reports).await?;
    tx.commit().await
}
