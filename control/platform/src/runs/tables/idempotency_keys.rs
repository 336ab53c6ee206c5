//! The `idempotency_keys` table, which maps a client's key to the run that it started.

use crate::error::Result;
use crate::store::{Connection, Transaction};

pub(crate) struct EarlierRequest {
    pub run_id: String,
    pub request_hash: String,
}

pub(crate) async fn find(
    db: &mut Connection,
    account: &str,
    key_hash: &str,
) -> Result<Option<EarlierRequest>> {
    let select = sql!(
        "SELECT run, request_hash FROM idempotency_keys WHERE account = $1 AND key_hash = $2",
        account,
        key_hash
    );
    let row = select.optional_row(db).await?;
    Ok(row.map(|(run_id, request_hash)| EarlierRequest { run_id, request_hash }))
}

pub(crate) async fn insert(
    tx: &mut Transaction,
    account: &str,
    key_hash: &str,
    request_hash: &str,
    run_id: &str,
) -> Result<()> {
    sql!(
        "INSERT INTO idempotency_keys (account, key_hash, request_hash, run) VALUES ($1, $2, $3, $4)",
        account,
        key_hash,
        request_hash,
        run_id
    )
    .execute(tx)
    .await?;
    Ok(())
}
