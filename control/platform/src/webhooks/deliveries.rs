//! The `deliveries` table: one row for each event that a webhook has not accepted yet.

use brownout_model::Timestamp;

use crate::error::Result;
use crate::store::{Connection, Transaction};

/// One event to send to one webhook.
pub(super) struct Delivery {
    pub webhook_id: String,
    pub url: String,
    pub secret: String,
    pub event_number: i64,
    pub event_id: String,
    pub body: String,
    pub failed_attempts: i64,
}

/// Queues an event for each of the account's webhooks that is not disabled.
pub(crate) async fn enqueue(tx: &mut Transaction, account: &str, event_number: i64) -> Result<()> {
    sql!(
        "INSERT INTO deliveries (webhook, account, event, next_at)
         SELECT id, account, $2, $3 FROM webhooks WHERE account = $1 AND NOT is_disabled",
        account,
        event_number,
        tx.now
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// The webhooks that have a delivery due, with the one that has waited longest first.
pub(super) async fn webhooks_due(db: &mut Connection, now: Timestamp) -> Result<Vec<String>> {
    sql!(
        "SELECT webhook FROM deliveries WHERE next_at <= $1 GROUP BY webhook ORDER BY MIN(next_at)",
        now
    )
    .values(db)
    .await
}

/// Takes the webhook's oldest due delivery. No other process can take it before `lease_end`, and it
/// comes due again then if this process has died.
pub(super) async fn claim_next(
    tx: &mut Transaction,
    webhook_id: &str,
    lease_end: Timestamp,
) -> Result<Option<Delivery>> {
    let select = sql!(
        "SELECT d.event, d.attempts, e.id, e.body, w.url, w.secret FROM deliveries d
         JOIN webhooks w ON w.id = d.webhook
         JOIN events e ON e.account = d.account AND e.number = d.event
         WHERE d.webhook = $1 AND d.next_at <= $2 ORDER BY d.event LIMIT 1",
        webhook_id,
        tx.now
    );
    let Some(row) = select.optional_row(tx).await? else { return Ok(None) };
    let (event_number, failed_attempts, event_id, body, url, secret) = row;
    let webhook_id = webhook_id.into();
    let delivery =
        Delivery { webhook_id, url, secret, event_number, event_id, body, failed_attempts };
    sql!(
        "UPDATE deliveries SET next_at = $3 WHERE webhook = $1 AND event = $2",
        delivery.webhook_id,
        delivery.event_number,
        lease_end
    )
    .execute(tx)
    .await?;
    Ok(Some(delivery))
}

pub(super) async fn schedule_retry(
    tx: &mut Transaction,
    delivery: &Delivery,
    retry_at: Timestamp,
) -> Result<()> {
    sql!(
        "UPDATE deliveries SET attempts = attempts + 1, next_at = $3 WHERE webhook = $1 AND event = $2",
        delivery.webhook_id,
        delivery.event_number,
        retry_at
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub(super) async fn delete(tx: &mut Transaction, delivery: &Delivery) -> Result<()> {
    sql!(
        "DELETE FROM deliveries WHERE webhook = $1 AND event = $2",
        delivery.webhook_id,
        delivery.event_number
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub(super) async fn delete_all_for_webhook(tx: &mut Transaction, webhook_id: &str) -> Result<()> {
    sql!("DELETE FROM deliveries WHERE webhook = $1", webhook_id).execute(tx).await?;
    Ok(())
}
