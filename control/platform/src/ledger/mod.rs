//! Charges and refunds an account's tokens and units. A balance changes only through a ledger entry.

pub(crate) mod entries;

use std::time::Duration;

use brownout_model::{FaultResult, Timestamp};
use brownout_policy::Moment;
use brownout_policy::budget::Bucket;
use brownout_policy::policy_file::BudgetPolicy;
use chrono::{DateTime, Datelike};
use entries::EntryKey;

use crate::accounts::budget::{BudgetLimits, TokensAndUnits};
use crate::accounts::plan::Plan;
use crate::accounts::{self, budget};
use crate::error::Result;
use crate::store::{Store, Transaction};

/// The reservation for the faults that a run's scenario has from the start.
pub(crate) const INITIAL_RESERVATION: i64 = 0;

/// One account's balance, up to date as of the transaction that opened it.
pub(crate) struct AccountLedger {
    account: String,
    refilled_at: Timestamp,
    pub plan: Plan,
    pub limits: BudgetLimits,
    pub balance: TokensAndUnits,
    /// Who put the account's faults on hold, if anyone did.
    pub hold_by: Option<String>,
}

impl AccountLedger {
    /// Adds the tokens that were earned since the last refill, and renews the units in a new month.
    pub async fn open(tx: &mut Transaction, account: &str) -> Result<Self> {
        let plan = accounts::plan_of(tx, account).await?;
        let stored = budget::load_stored(tx, account).await?;
        let mut ledger = Self {
            account: account.into(),
            refilled_at: stored.refilled_at,
            plan,
            limits: stored.limits,
            balance: stored.balance,
            hold_by: stored.hold_by,
        };
        ledger.refill(tx).await?;
        let this_month = month_number(tx.now);
        if this_month > stored.units_month {
            ledger.renew_units(tx, this_month).await?;
        }
        Ok(ledger)
    }

    pub fn units_left(&self) -> u64 {
        self.balance.units.max(0) as u64
    }

    /// The reason why `cost` tokens cannot be reserved now, if they cannot.
    pub fn token_shortfall(&self, cost: u64, now: Timestamp) -> Option<String> {
        let shortfall = self.bucket().reserve(cost, to_moment(now)).err()?;
        Some(format!("in the account's budget, {shortfall}"))
    }

    /// Returns the reason for refusing, if the account has too few tokens.
    pub async fn reserve_tokens(
        &mut self,
        tx: &mut Transaction,
        run: &str,
        reservation: i64,
        cost: u64,
    ) -> Result<Option<String>> {
        if let Some(shortfall) = self.token_shortfall(cost, tx.now) {
            return Ok(Some(shortfall));
        }
        let change = TokensAndUnits { held: cost as i64, ..TokensAndUnits::ZERO };
        self.post(tx, EntryKey::ReserveTokens { run, reservation }, change).await?;
        Ok(None)
    }

    /// Frees the reservation for a fault that the agent did not add.
    pub async fn release_tokens(
        &mut self,
        tx: &mut Transaction,
        run: &str,
        reservation: i64,
    ) -> Result<()> {
        let reserved = entries::find(tx, EntryKey::ReserveTokens { run, reservation }).await?;
        let still_held = entries::sum_for_run(tx, run).await?.held;
        let released = reserved.unwrap_or_default().held.min(still_held);
        let change = TokensAndUnits { held: -released, ..TokensAndUnits::ZERO };
        self.post(tx, EntryKey::ReleaseTokens { run, reservation }, change).await
    }

    /// Charges a fault's cost when it has started, and refunds its unused minutes when it has ended.
    pub async fn charge_fault(
        &mut self,
        tx: &mut Transaction,
        run: &str,
        index: usize,
        fault: &FaultResult,
    ) -> Result<()> {
        let cost = i64::try_from(fault.tokens).unwrap_or(i64::MAX);
        let charge_key = EntryKey::ChargeFault { run, index };
        let Some(charge) = entries::find(tx, charge_key).await? else {
            let from_reservation = cost.min(entries::sum_for_run(tx, run).await?.held);
            // If the report comes after its run was given up, the reservation is gone. The charge
            // then takes only what is available.
            let tokens = cost.min(from_reservation + self.balance.available_tokens());
            let change = TokensAndUnits { tokens: -tokens, held: -from_reservation, units: 0 };
            return self.post(tx, charge_key, change).await;
        };
        let overpaid = -charge.tokens - cost;
        if fault.ended_by.is_none() || overpaid <= 0 {
            return Ok(());
        }
        // A refund of zero is recorded too, so that it cannot be claimed later when the bucket has room.
        let room = (self.limits.capacity as i64 - self.balance.tokens).max(0);
        let refund = TokensAndUnits { tokens: overpaid.min(room), ..TokensAndUnits::ZERO };
        self.post_even_if_zero(tx, EntryKey::RefundFault { run, index }, refund).await
    }

    /// Raises a run's reservation to `total` units. Returns false if the account has too few.
    pub async fn reserve_units(
        &mut self,
        tx: &mut Transaction,
        run: &str,
        total: u64,
    ) -> Result<bool> {
        let total = i64::try_from(total).unwrap_or(i64::MAX);
        let already_reserved = -entries::sum_for_run(tx, run).await?.units;
        let additional = (total - already_reserved).max(0);
        if additional > self.balance.units.max(0) {
            return Ok(false);
        }
        let change = TokensAndUnits { units: -additional, ..TokensAndUnits::ZERO };
        self.post(tx, EntryKey::ReserveUnits { run, total }, change).await?;
        Ok(true)
    }

    /// Frees the tokens that a finished run still holds, and gives back the units that it did not spend.
    pub async fn settle(
        &mut self,
        tx: &mut Transaction,
        run: &str,
        units_spent: u64,
    ) -> Result<()> {
        let so_far = entries::sum_for_run(tx, run).await?;
        let unspent_units = -so_far.units - units_spent as i64;
        let change = TokensAndUnits { tokens: 0, held: -so_far.held, units: unspent_units };
        self.post(tx, EntryKey::Settle { run }, change).await
    }

    /// Charges for minutes that were reported after the run was settled. Returns the units charged.
    pub async fn charge_late_units(
        &mut self,
        tx: &mut Transaction,
        run: &str,
        units: u64,
    ) -> Result<u64> {
        let units_before = self.balance.units;
        let change = TokensAndUnits { units: -(units as i64), ..TokensAndUnits::ZERO };
        self.post(tx, EntryKey::LateUnits { run }, change).await?;
        Ok((units_before - self.balance.units) as u64)
    }

    /// A larger bucket fills at its refill rate. A smaller one loses its excess tokens at once.
    pub async fn set_limits(&mut self, tx: &mut Transaction, limits: BudgetLimits) -> Result<()> {
        if limits != self.limits {
            self.limits = limits;
            self.refilled_at = tx.now;
            budget::set_limits(tx, &self.account, limits).await?;
        }
        self.refill(tx).await
    }

    /// Brings the bucket within a new plan, and changes this month's units by the difference.
    pub async fn apply_plan(&mut self, tx: &mut Transaction, plan: &Plan) -> Result<()> {
        let limits = BudgetLimits {
            capacity: self.limits.capacity.min(plan.max_budget),
            refill_ms: self.limits.refill_ms.max(plan.min_refill_ms),
        };
        self.set_limits(tx, limits).await?;
        let units = plan.units as i64 - self.plan.units as i64;
        self.post(tx, EntryKey::PlanChange, TokensAndUnits { units, ..TokensAndUnits::ZERO }).await
    }

    fn bucket(&self) -> Bucket {
        let policy = BudgetPolicy {
            capacity: self.limits.capacity,
            refill_every: Duration::from_millis(self.limits.refill_ms),
        };
        let tokens = self.balance.tokens.max(0) as u64;
        let held = self.balance.held.max(0) as u64;
        Bucket::restore(policy, tokens, held, to_moment(self.refilled_at))
    }

    async fn refill(&mut self, tx: &mut Transaction) -> Result<()> {
        let (tokens, refilled_at) = self.bucket().state(to_moment(tx.now));
        self.refilled_at = Timestamp::from_ms((refilled_at.as_nanos() / 1_000_000) as i64);
        budget::set_refilled_at(tx, &self.account, self.refilled_at).await?;
        let change =
            TokensAndUnits { tokens: tokens as i64 - self.balance.tokens, ..TokensAndUnits::ZERO };
        self.post(tx, EntryKey::Refill, change).await
    }

    /// Units do not carry over, and those that open runs have reserved count against the new month.
    async fn renew_units(&mut self, tx: &mut Transaction, month: i64) -> Result<()> {
        let reserved = entries::units_reserved_by_open_runs(tx, &self.account).await?;
        budget::set_units_month(tx, &self.account, month).await?;
        let units = self.plan.units as i64 - reserved - self.balance.units;
        self.post(tx, EntryKey::MonthlyRenewal, TokensAndUnits { units, ..TokensAndUnits::ZERO })
            .await
    }

    async fn post(
        &mut self,
        tx: &mut Transaction,
        key: EntryKey<'_>,
        change: TokensAndUnits,
    ) -> Result<()> {
        if change == TokensAndUnits::ZERO {
            return Ok(());
        }
        self.post_even_if_zero(tx, key, change).await
    }

    async fn post_even_if_zero(
        &mut self,
        tx: &mut Transaction,
        key: EntryKey<'_>,
        change: TokensAndUnits,
    ) -> Result<()> {
        if entries::insert(tx, &self.account, key, change).await? {
            self.balance = budget::add_to_balance(tx, &self.account, change).await?;
        }
        Ok(())
    }
}

/// Lets the buckets that were last refilled after `horizon` fill from now on. The month of the units
/// stays, or a clock that is wrong for a moment would renew them.
pub(crate) async fn restart_refills_after(store: &Store, horizon: Timestamp) -> Result<()> {
    for account in budget::refilled_after(&mut store.reader(), horizon).await? {
        let mut tx = store.begin_in(&account).await?;
        let now = tx.now;
        budget::set_refilled_at(&mut tx, &account, now).await?;
        tx.commit().await?;
    }
    Ok(())
}

/// Months since the year 0, in UTC.
fn month_number(time: Timestamp) -> i64 {
    let date = DateTime::from_timestamp_millis(time.ms()).unwrap_or_default();
    i64::from(date.year()) * 12 + i64::from(date.month0())
}

fn to_moment(time: Timestamp) -> Moment {
    Moment::from_nanos((time.ms() as u64).saturating_mul(1_000_000))
}
