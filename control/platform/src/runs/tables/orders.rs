//! The `orders` table. An order is a message for a run's agent. It goes through the store because
//! another process may be the one that holds the agent's link.

use brownout_model::{AddFaultOutcome, Timestamp, ToAgent};

use crate::error::Result;
use crate::store::{Connection, Transaction, from_json, to_json};

pub(crate) struct UnsentOrder {
    pub id: i64,
    pub link_id: String,
    pub message: ToAgent,
}

/// The agent's reply to an order to add a fault.
pub(crate) enum AddFaultReply {
    Pending,
    Live,
    Refused(String),
    /// The run was about to begin or to end, so it could not take the fault.
    NotAdded,
}

pub(crate) async fn enqueue(tx: &mut Transaction, run_id: &str, message: &ToAgent) -> Result<()> {
    let id = insert_placeholder(tx, run_id).await?;
    set_message(tx, id, message).await
}

/// Makes an empty order, for a message that has to contain its order's id.
pub(crate) async fn insert_placeholder(tx: &mut Transaction, run_id: &str) -> Result<i64> {
    sql!("INSERT INTO orders (run, at) VALUES ($1, $2) RETURNING id", run_id, tx.now)
        .value(tx)
        .await
}

pub(crate) async fn set_message(tx: &mut Transaction, id: i64, message: &ToAgent) -> Result<()> {
    sql!("UPDATE orders SET message = $2 WHERE id = $1", id, to_json(message)?).execute(tx).await?;
    tx.wake_maintenance_on_commit();
    Ok(())
}

/// The orders for the agents whose links this process holds, oldest first.
pub(crate) async fn list_unsent(db: &mut Connection, process_id: &str) -> Result<Vec<UnsentOrder>> {
    let select = sql!(
        "SELECT d.id, g.link, d.message FROM open_runs o JOIN orders d ON d.run = o.run
         JOIN agents g ON g.id = o.agent_id
         WHERE g.process = $1 AND d.message IS NOT NULL ORDER BY d.id",
        process_id
    );
    let mut orders = Vec::new();
    for (id, link_id, message) in select.rows(db).await? {
        orders.push(UnsentOrder { id, link_id, message: from_json(message)? });
    }
    Ok(orders)
}

/// Removes the message, so that nobody sends it later. Returns false if it was already removed.
pub(crate) async fn clear_message(tx: &mut Transaction, id: i64) -> Result<bool> {
    let update = sql!("UPDATE orders SET message = NULL WHERE id = $1 AND message IS NOT NULL", id);
    Ok(update.execute(tx).await? == 1)
}

/// Withdraws the orders of a run that has ended, and releases whoever waits for a reply to one.
pub(crate) async fn close_all_for_run(tx: &mut Transaction, run_id: &str) -> Result<()> {
    sql!("UPDATE orders SET message = NULL, is_answered = TRUE WHERE run = $1", run_id)
        .execute(tx)
        .await?;
    Ok(())
}

/// Returns false if the order already has a reply, or is not this run's.
pub(crate) async fn set_reply(
    tx: &mut Transaction,
    id: i64,
    run_id: &str,
    addition: &AddFaultOutcome,
) -> Result<bool> {
    let refusal = match addition {
        AddFaultOutcome::Refused(reason) => Some(reason),
        _ => None,
    };
    let update = sql!(
        "UPDATE orders SET is_answered = TRUE, is_live = $3, refusal = $4
         WHERE id = $1 AND run = $2 AND NOT is_answered",
        id,
        run_id,
        matches!(addition, AddFaultOutcome::Live(_)),
        refusal
    );
    Ok(update.execute(tx).await? == 1)
}

pub(crate) async fn load_reply(db: &mut Connection, id: i64) -> Result<AddFaultReply> {
    let select = sql!("SELECT is_answered, is_live, refusal FROM orders WHERE id = $1", id);
    Ok(match select.optional_row(db).await? {
        Some((_, _, Some(reason))) => AddFaultReply::Refused(reason),
        Some((false, _, None)) => AddFaultReply::Pending,
        Some((true, true, None)) => AddFaultReply::Live,
        Some((true, false, None)) | None => AddFaultReply::NotAdded,
    })
}

pub(crate) async fn delete_old(tx: &mut Transaction, cutoff: Timestamp) -> Result<u64> {
    sql!("DELETE FROM orders WHERE at <= $1", cutoff).execute(tx).await
}
