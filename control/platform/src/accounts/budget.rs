//! The columns of `accounts` that hold its token bucket and its balance. Only `ledger` changes them.

use std::ops::AddAssign;

use brownout_model::Timestamp;

use crate::error::Result;
use crate::store::{Connection, Transaction};

/// The size of an account's token bucket, and the time that it takes to earn one token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct BudgetLimits {
    pub capacity: u64,
    pub refill_ms: u64,
}

/// A balance, or a change to one. Faults cost tokens, and minutes of running cost units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TokensAndUnits {
    pub tokens: i64,
    /// The part of `tokens` that runs have reserved.
    pub held: i64,
    pub units: i64,
}

pub(crate) struct StoredBudget {
    pub limits: BudgetLimits,
    pub refilled_at: Timestamp,
    pub balance: TokensAndUnits,
    /// The month for which the units were granted, counted from the year 0.
    pub units_month: i64,
    pub hold_by: Option<String>,
}

impl TokensAndUnits {
    pub const ZERO: Self = Self { tokens: 0, held: 0, units: 0 };

    pub fn from_columns((tokens, held, units): (i64, i64, i64)) -> Self {
        Self { tokens, held, units }
    }

    pub fn available_tokens(self) -> i64 {
        self.tokens - self.held
    }
}

impl AddAssign for TokensAndUnits {
    fn add_assign(&mut self, change: Self) {
        self.tokens += change.tokens;
        self.held += change.held;
        self.units += change.units;
    }
}

pub(crate) async fn load_stored(db: &mut Connection, account: &str) -> Result<StoredBudget> {
    type Row = (i64, i64, i64, i64, i64, i64, i64, Option<String>);
    let row: Row = sql!(
        "SELECT budget_capacity, budget_refill_ms, refilled_at, tokens, held, units, units_month, hold_by
         FROM accounts WHERE name = $1",
        account
    )
    .row(db)
    .await?;
    let (capacity, refill_ms, refilled_at, tokens, held, units, units_month, hold_by) = row;
    Ok(StoredBudget {
        limits: BudgetLimits { capacity: capacity as u64, refill_ms: refill_ms as u64 },
        refilled_at: Timestamp::from_ms(refilled_at),
        balance: TokensAndUnits { tokens, held, units },
        units_month,
        hold_by,
    })
}

pub(crate) async fn all_balances(db: &mut Connection) -> Result<Vec<(String, TokensAndUnits)>> {
    let select = sql!("SELECT name, tokens, held, units FROM accounts");
    let mut balances = Vec::new();
    for (account, tokens, held, units) in select.rows(db).await? {
        balances.push((account, TokensAndUnits { tokens, held, units }));
    }
    Ok(balances)
}

pub(crate) async fn refilled_after(db: &mut Connection, time: Timestamp) -> Result<Vec<String>> {
    sql!("SELECT name FROM accounts WHERE refilled_at > $1", time).values(db).await
}

pub(crate) async fn set_limits(
    tx: &mut Transaction,
    account: &str,
    limits: BudgetLimits,
) -> Result<()> {
    sql!(
        "UPDATE accounts SET budget_capacity = $2, budget_refill_ms = $3 WHERE name = $1",
        account,
        limits.capacity as i64,
        limits.refill_ms as i64
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub(crate) async fn set_refilled_at(
    tx: &mut Transaction,
    account: &str,
    at: Timestamp,
) -> Result<()> {
    sql!("UPDATE accounts SET refilled_at = $2 WHERE name = $1", account, at).execute(tx).await?;
    Ok(())
}

pub(crate) async fn set_units_month(tx: &mut Transaction, account: &str, month: i64) -> Result<()> {
    sql!("UPDATE accounts SET units_month = $2 WHERE name = $1", account, month)
        .execute(tx)
        .await?;
    Ok(())
}

/// Returns the new balance.
pub(crate) async fn add_to_balance(
    tx: &mut Transaction,
    account: &str,
    change: TokensAndUnits,
) -> Result<TokensAndUnits> {
    let update = sql!(
        "UPDATE accounts SET tokens = tokens + $2, held = held + $3, units = units + $4
         WHERE name = $1 RETURNING tokens, held, units",
        account,
        change.tokens,
        change.held,
        change.units
    );
    Ok(TokensAndUnits::from_columns(update.row(tx).await?))
}
