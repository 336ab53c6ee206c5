//! The `fleets` table: the merged state of each open fleet run, keyed by its parent run's id.

use brownout_model::FleetAggregator;

use crate::error::Result;
use crate::store::{Connection, Transaction, from_json, to_json};

pub(crate) async fn insert(
    tx: &mut Transaction,
    parent_id: &str,
    fleet: &FleetAggregator,
) -> Result<()> {
    sql!("INSERT INTO fleets (run, state) VALUES ($1, $2)", parent_id, to_json(fleet)?)
        .execute(tx)
        .await?;
    Ok(())
}

pub(crate) async fn get(db: &mut Connection, parent_id: &str) -> Result<FleetAggregator> {
    from_json(sql!("SELECT state FROM fleets WHERE run = $1", parent_id).value(db).await?)
}

pub(crate) async fn save(
    tx: &mut Transaction,
    parent_id: &str,
    fleet: &FleetAggregator,
) -> Result<()> {
    sql!("UPDATE fleets SET state = $2 WHERE run = $1", parent_id, to_json(fleet)?)
        .execute(tx)
        .await?;
    Ok(())
}

/// A fleet run needs reconciling if one of its parts has ended since it was last reconciled.
pub(crate) async fn set_needs_reconciling(
    tx: &mut Transaction,
    parent_id: &str,
    needs_reconciling: bool,
) -> Result<()> {
    sql!("UPDATE fleets SET has_news = $2 WHERE run = $1", parent_id, needs_reconciling)
        .execute(tx)
        .await?;
    Ok(())
}

/// The account and the parent's id of each.
pub(crate) async fn needing_reconciling(db: &mut Connection) -> Result<Vec<(String, String)>> {
    sql!("SELECT o.account, f.run FROM fleets f JOIN open_runs o ON o.run = f.run WHERE f.has_news")
        .rows(db)
        .await
}
