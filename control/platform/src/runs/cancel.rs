//! Ending runs early, and the orders that carry that to an agent whose link any process may hold.

use std::time::Duration;

use brownout_model::{Run, Status, Timestamp, ToAgent};

use super::Record;
use crate::Platform;
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::store::{Connection, Tx, json};

/// Time for an agent to come back, or for a platform's restart to be noticed.
const AGENT_PATIENCE: Duration = Duration::from_secs(5 * 60);
const COMMAND_PATIENCE: Duration = Duration::from_secs(15);

impl Platform {
    /// One run, or with `None` all of the account's. Returns those that were still open.
    pub(crate) async fn cancel(
        &self,
        caller: &Caller,
        only: Option<&str>,
        holds: bool,
    ) -> Result<Vec<Run>> {
        // Faults end promptly, whether or not that can be written down.
        let linked: Vec<(String, Option<String>)> = rows!(
            "SELECT o.run, g.link FROM open_runs o JOIN agents g ON g.id = o.agent_id WHERE o.account = $1
             AND ($2 IS NULL OR o.run = $2 OR o.part_of = $2)",
            &caller.account, only).fetch_all(self.reader()).await?;
        let hurry = || {
            linked.iter().for_each(|(run, link)| {
                link.iter()
                    .for_each(|link| self.0.links.send(link, ToAgent::Cancel { run: run.clone() }))
            })
        };
        let written = self.write_cancel(caller, only, holds);
        tokio::pin!(written);
        let outcome = match tokio::time::timeout(Duration::from_millis(50), &mut written).await {
            Ok(outcome) => outcome,
            Err(_) => {
                hurry();
                written.await
            }
        };
        hurry();
        outcome
    }

    async fn write_cancel(
        &self,
        caller: &Caller,
        only: Option<&str>,
        holds: bool,
    ) -> Result<Vec<Run>> {
        let (mut tx, account, who) = (self.begin().await?, &caller.account, caller.who());
        let ids: Vec<String> = match only {
            Some(id) => vec![id.into()],
            None => values!(
                "SELECT run FROM open_runs WHERE account = $1 AND part_of IS NULL ORDER BY number",
                account
            )
            .fetch_all(tx.db())
            .await?,
        };
        let mut runs = Vec::new();
        for id in ids {
            let record = tx.record_of(account, &id).await?;
            match record.run.status {
                Status::Cancelled => runs.push(record.run),
                status if status.is_final() => {
                    return Err(Error::conflict(format!(
                        "{id} has already finished: {}",
                        status.name()
                    )));
                }
                _ => {
                    let scenario = tx.scenario_of(&record).await?;
                    tx.audit_run(
                        account,
                        &who,
                        "run.cancel",
                        (&record.run, &scenario),
                        "cancelled",
                    )
                    .await?;
                    runs.push(tx.cancel(record, &format!("cancelled by {who}")).await?);
                }
            }
        }
        if only.is_none() {
            execute!(
                tx,
                "UPDATE accounts SET hold_by = COALESCE(hold_by, $2) WHERE name = $1",
                account,
                holds.then_some(&who)
            );
            tx.audit(
                caller,
                "faults.stop",
                None,
                if holds { "stopped and held" } else { "stopped" },
            )
            .await?;
        }
        tx.commit().await.map(|()| runs)
    }

    /// Cancels the runs that have waited too long for a person or an agent, or lost their command.
    pub(crate) async fn expire(&self) -> Result<()> {
        if overdue(&mut self.reader().acquire().await?, self.now()).await?.is_empty() {
            return Ok(());
        }
        let mut tx = self.begin().await?;
        tx.expire().await?;
        tx.commit().await
    }

    /// An order is marked as sent before it is, so that no fault is ever added twice.
    pub(crate) async fn deliver_orders(&self) -> Result<()> {
        let unsent: Vec<(i64, String, String)> = rows!(
            "SELECT d.id, g.link, d.message FROM open_runs o JOIN orders d ON d.run = o.run
             JOIN agents g ON g.id = o.agent_id
             WHERE g.process = $1 AND d.message IS NOT NULL
             ORDER BY d.id",
            &self.0.presence.id
        )
        .fetch_all(self.reader())
        .await?;
        if unsent.is_empty() {
            return Ok(());
        }
        // In one go, so that the parts of a run hear together.
        let mut tx = self.begin().await?;
        for (id, link, message) in unsent {
            let message = serde_json::from_str(&message)?;
            if execute!(
                tx,
                "UPDATE orders SET message = NULL WHERE id = $1 AND message IS NOT NULL",
                id
            ) == 1
            {
                tx.afterwards(move |platform| platform.0.links.send(&link, message));
            }
        }
        tx.commit().await
    }
}

/// Each run, and why.
async fn overdue(db: &mut Connection, now: Timestamp) -> Result<Vec<(String, String)>> {
    let query = rows!(
        "SELECT o.run, CASE
             WHEN o.lapses_at <= $1 THEN 'lapsed: it had to start within 15 minutes'
             WHEN o.command_seen_at < $3 THEN 'cancelled: the command that it waited for is gone'
             ELSE 'cancelled: its agent did not come back' END
         FROM open_runs o LEFT JOIN agents g ON g.id = o.agent_id
         WHERE o.lapses_at <= $1 OR o.command_seen_at < $3
            OR (o.agent_id <> '' AND g.process IS NULL AND COALESCE(g.changed_at, 0) < $2)",
        now.ms(),
        (now - AGENT_PATIENCE).ms(),
        (now - COMMAND_PATIENCE).ms()
    );
    Ok(query.fetch_all(db).await?)
}

impl Tx<'_> {
    pub async fn expire(&mut self) -> Result<()> {
        let now = self.now;
        for (id, why) in overdue(self.db(), now).await? {
            execute!(self, "UPDATE open_runs SET command_seen_at = NULL WHERE run = $1", &id);
            if let Some(record) =
                self.record(&id).await?.filter(|record| !record.run.status.is_final())
            {
                self.cancel(record, &why).await?;
            }
        }
        Ok(())
    }

    /// A running run ends when its agents have reported.
    pub async fn cancel(&mut self, mut record: Record, why: &str) -> Result<Run> {
        if record.run.parts.is_empty() {
            return self.cancel_alone(record, why).await;
        }
        record.run.reason.get_or_insert(why.into());
        self.tend(record).await
    }

    pub(super) async fn cancel_alone(&mut self, mut record: Record, why: &str) -> Result<Run> {
        if record.run.status == Status::Queued {
            return self.finish(record, Status::Cancelled, Some(why.into())).await;
        }
        if record.run.reason.is_none() {
            record.run.reason = Some(why.into());
            self.save(&record.run).await?;
            execute!(
                self,
                "UPDATE open_runs SET takes_faults = FALSE WHERE run = $1",
                &record.run.id
            );
            self.order(&record.run.id, |run, _| ToAgent::Cancel { run }).await?;
        }
        Ok(record.run)
    }

    /// `message` is given the run, and the order's id, which is returned.
    pub async fn order(
        &mut self,
        run: &str,
        message: impl FnOnce(String, i64) -> ToAgent,
    ) -> Result<i64> {
        let id = values!(
            "INSERT INTO orders (run, at) VALUES ($1, $2) RETURNING id",
            run,
            self.now.ms()
        )
        .fetch_one(self.db())
        .await?;
        execute!(
            self,
            "UPDATE orders SET message = $2 WHERE id = $1",
            id,
            json(&message(run.into(), id))?
        );
        self.wake_chores();
        Ok(id)
    }
}
