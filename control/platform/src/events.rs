//! The event outbox. An event is stored in the transaction that causes it, and is delivered
//! afterwards, at least once.

use brownout_model::{Finding, Run, Timestamp};
use serde_json::{Value, json};

use crate::error::Result;
use crate::notify::feeds::{FeedEntry, Topic};
use crate::store::{Connection, Transaction};
use crate::{accounts, secret, webhooks};

pub(crate) struct Event {
    kind: &'static str,
    data: Value,
}

impl Event {
    pub fn run_finished(run: &Run) -> Self {
        let data = json!({
            "run_id": run.id,
            "kind": run.kind,
            "status": run.status,
            "environment": run.environment,
        });
        Self { kind: "reliability.run.finished", data }
    }

    pub fn finding_created(finding: &Finding, run_id: &str) -> Self {
        let data =
            json!({ "finding_id": finding.id, "run_id": run_id, "signature": finding.signature });
        Self { kind: "reliability.finding.created", data }
    }
}

pub(crate) async fn emit(tx: &mut Transaction, account: &str, event: Event) -> Result<()> {
    let number = accounts::next_event_number(tx, account).await?;
    let id = secret::new_id("evt")?;
    let body = json!({ "id": id, "type": event.kind, "timestamp": tx.now, "data": event.data });
    let body = body.to_string();
    sql!(
        "INSERT INTO events (account, number, id, at, type, body) VALUES ($1, $2, $3, $4, $5, $6)",
        account,
        number,
        id,
        tx.now,
        event.kind,
        body
    )
    .execute(tx)
    .await?;
    webhooks::deliveries::enqueue(tx, account, number).await?;
    let entry = FeedEntry { id: number, event: event.kind.into(), json: body };
    tx.publish_on_commit(Topic::AccountEvents { account: account.into() }, entry);
    Ok(())
}

/// Oldest first.
pub(crate) async fn list_after(
    db: &mut Connection,
    account: &str,
    after: i64,
    limit: i64,
) -> Result<Vec<FeedEntry>> {
    let select = sql!(
        "SELECT number, type, body FROM events WHERE account = $1 AND number > $2
         ORDER BY number LIMIT $3",
        account,
        after,
        limit
    );
    let rows = select.rows(db).await?;
    Ok(rows.into_iter().map(|(id, event, json)| FeedEntry { id, event, json }).collect())
}

/// Deletes one batch, and returns its size.
pub(crate) async fn delete_old(tx: &mut Transaction, cutoff: Timestamp) -> Result<u64> {
    sql!(
        "DELETE FROM events WHERE (account, number) IN
           (SELECT account, number FROM events WHERE at <= $1 LIMIT 2000)",
        cutoff
    )
    .execute(tx)
    .await
}
