//! The append-only `ledger` table.

use futures_util::{Stream, StreamExt};

use crate::accounts::budget::TokensAndUnits;
use crate::error::Result;
use crate::store::{Connection, Transaction};

/// What an entry is for. The table holds each entry of a run only once, so repeating one is harmless.
#[derive(Clone, Copy)]
pub(super) enum EntryKey<'a> {
    Refill,
    MonthlyRenewal,
    PlanChange,
    /// `reservation` is 0 for the scenario's own faults, and the order's id for a fault added later.
    ReserveTokens {
        run: &'a str,
        reservation: i64,
    },
    ReleaseTokens {
        run: &'a str,
        reservation: i64,
    },
    ChargeFault {
        run: &'a str,
        index: usize,
    },
    RefundFault {
        run: &'a str,
        index: usize,
    },
    ReserveUnits {
        run: &'a str,
        total: i64,
    },
    Settle {
        run: &'a str,
    },
    LateUnits {
        run: &'a str,
    },
}

pub(crate) struct LedgerEntry {
    pub id: i64,
    pub account: String,
    pub run: Option<String>,
    pub change: TokensAndUnits,
}

impl<'a> EntryKey<'a> {
    /// The values of the columns `entry`, `run` and `part`.
    fn columns(self) -> (&'static str, Option<&'a str>, i64) {
        match self {
            Self::Refill => ("refill", None, 0),
            Self::MonthlyRenewal => ("renew", None, 0),
            Self::PlanChange => ("plan", None, 0),
            Self::ReserveTokens { run, reservation } => ("reserve", Some(run), reservation),
            Self::ReleaseTokens { run, reservation } => ("release", Some(run), reservation),
            Self::ChargeFault { run, index } => ("take", Some(run), index as i64),
            Self::RefundFault { run, index } => ("refund", Some(run), index as i64),
            Self::ReserveUnits { run, total } => ("reserve_units", Some(run), total),
            Self::Settle { run } => ("settle", Some(run), 0),
            Self::LateUnits { run } => ("late", Some(run), 0),
        }
    }
}

/// Returns false if the ledger already has this entry.
pub(super) async fn insert(
    tx: &mut Transaction,
    account: &str,
    key: EntryKey<'_>,
    change: TokensAndUnits,
) -> Result<bool> {
    let (entry, run, part) = key.columns();
    let insert = sql!(
        "INSERT INTO ledger (account, at, entry, run, part, tokens, held, units)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
        account,
        tx.now,
        entry,
        run,
        part,
        change.tokens,
        change.held,
        change.units
    );
    Ok(insert.execute(tx).await? == 1)
}

pub(super) async fn find(db: &mut Connection, key: EntryKey<'_>) -> Result<Option<TokensAndUnits>> {
    let (entry, run, part) = key.columns();
    let select = sql!(
        "SELECT tokens, held, units FROM ledger WHERE run = $1 AND entry = $2 AND part = $3",
        run,
        entry,
        part
    );
    Ok(select.optional_row(db).await?.map(TokensAndUnits::from_columns))
}

pub(super) async fn sum_for_run(db: &mut Connection, run: &str) -> Result<TokensAndUnits> {
    let mut sum = TokensAndUnits::ZERO;
    for row in sql!("SELECT tokens, held, units FROM ledger WHERE run = $1", run).rows(db).await? {
        sum += TokensAndUnits::from_columns(row);
    }
    Ok(sum)
}

pub(super) async fn units_reserved_by_open_runs(db: &mut Connection, account: &str) -> Result<i64> {
    let select = sql!(
        "SELECT CAST(COALESCE(SUM(l.units), 0) AS BIGINT) FROM open_runs o
         JOIN ledger l ON l.run = o.run WHERE o.account = $1",
        account
    );
    let change: i64 = select.value(db).await?;
    Ok(-change)
}

/// Every entry of every account, oldest first.
pub(crate) fn stream_all(db: &mut Connection) -> impl Stream<Item = Result<LedgerEntry>> {
    let select = sql!("SELECT id, account, run, tokens, held, units FROM ledger ORDER BY id");
    select.stream(db).map(|row| {
        let (id, account, run, tokens, held, units) = row?.decode()?;
        Ok(LedgerEntry { id, account, run, change: TokensAndUnits { tokens, held, units } })
    })
}
