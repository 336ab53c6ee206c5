//! An account's tokens and units. A balance changes only by a line in the ledger, and a run's line
//! can be written only once.

mod verify;

use std::time::Duration;

use brownout_model::{FaultResult, Timestamp};
use brownout_policy::Moment;
use brownout_policy::budget::Bucket;
use brownout_policy::policy_file::BudgetPolicy;
use chrono::{DateTime, Datelike};

use crate::accounts::{self, Plan};
use crate::error::Result;
use crate::store::Tx;

/// Brought up to the transaction's time.
pub(crate) struct Books {
    account: String,
    pub plan: Plan,
    pub capacity: u64,
    pub refill_ms: u64,
    refilled_at: Timestamp,
    pub balance: Amounts,
    pub hold_by: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amounts {
    pub tokens: i64,
    /// The part of `tokens` that runs have reserved.
    pub held: i64,
    pub units: i64,
}

/// A run, and which of its lines of one kind this is.
type Key<'a> = Option<(&'a str, i64)>;

impl Books {
    pub async fn open(tx: &mut Tx<'_>, account: &str) -> Result<Self> {
        let plan = accounts::plan(tx.db(), account).await?;
        let (capacity, refill_ms, refilled_at, tokens, held, units, month, hold_by): (i64, i64, i64, _, _, _, i64, _) = rows!(
            "SELECT budget_capacity, budget_refill_ms, refilled_at, tokens, held, units, units_month, hold_by
             FROM accounts WHERE name = $1", account).fetch_one(tx.db()).await?;
        let mut books = Self {
            account: account.into(),
            plan,
            capacity: capacity as u64,
            refill_ms: refill_ms as u64,
            refilled_at: Timestamp::from_ms(refilled_at),
            balance: Amounts { tokens, held, units },
            hold_by,
        };
        books.refill(tx).await?;
        let today = DateTime::from_timestamp_millis(tx.now.ms()).unwrap_or_default();
        let this_month = i64::from(today.year()) * 12 + i64::from(today.month0());
        if this_month > month {
            books.renew(tx, this_month).await?;
        }
        Ok(books)
    }

    pub fn shortfall(&self, cost: u64, now: Timestamp) -> Option<String> {
        self.bucket()
            .reserve(cost, moment(now))
            .err()
            .map(|short| format!("in the account's budget, {short}"))
    }

    /// Returns why not, if the bucket is short. `part` is 0 for the timeline, or an added fault's order.
    pub async fn reserve_tokens(
        &mut self,
        tx: &mut Tx<'_>,
        run: &str,
        part: i64,
        cost: u64,
    ) -> Result<Option<String>> {
        if let Some(why) = self.shortfall(cost, tx.now) {
            return Ok(Some(why));
        }
        self.post(
            tx,
            "reserve",
            Some((run, part)),
            Amounts { held: cost as i64, ..Amounts::default() },
        )
        .await?;
        Ok(None)
    }

    /// Takes a fault's cost when it has started, and refunds its unused minutes when it has ended.
    pub async fn charge(
        &mut self,
        tx: &mut Tx<'_>,
        run: &str,
        index: usize,
        fault: &FaultResult,
    ) -> Result<()> {
        let (key, cost) =
            (Some((run, index as i64)), i64::try_from(fault.tokens).unwrap_or(i64::MAX));
        let Some(taken) = line(tx, "take", key).await? else {
            let from_held = cost.min(of_run(tx, run).await?.held);
            // A report that comes after its run was given up finds the reservation gone.
            let tokens = cost.min(from_held + self.balance.tokens - self.balance.held);
            return self
                .post(tx, "take", key, Amounts { tokens: -tokens, held: -from_held, units: 0 })
                .await;
        };
        let room = (self.capacity as i64 - self.balance.tokens).max(0);
        if fault.ended_by.is_some()
            && -taken.tokens > cost
            && line(tx, "refund", key).await?.is_none()
        {
            self.write(
                tx,
                "refund",
                key,
                Amounts { tokens: (-taken.tokens - cost).min(room), ..Amounts::default() },
            )
            .await?;
        }
        Ok(())
    }

    /// Frees one reservation, for a fault that the agent would not add.
    pub async fn release_part(&mut self, tx: &mut Tx<'_>, run: &str, part: i64) -> Result<()> {
        let reserved = line(tx, "reserve", Some((run, part))).await?.unwrap_or_default();
        let held = -reserved.held.min(of_run(tx, run).await?.held);
        self.post(tx, "release", Some((run, part)), Amounts { held, ..Amounts::default() }).await
    }

    /// Raises a run's reservation to `total`, and says whether there were units for that.
    pub async fn reserve_units(&mut self, tx: &mut Tx<'_>, run: &str, total: u64) -> Result<bool> {
        let total = i64::try_from(total).unwrap_or(i64::MAX);
        let more = (total + of_run(tx, run).await?.units).max(0);
        if more > self.balance.units.max(0) {
            return Ok(false);
        }
        self.post(
            tx,
            "reserve_units",
            Some((run, total)),
            Amounts { units: -more, ..Amounts::default() },
        )
        .await
        .map(|()| true)
    }

    /// Frees what a finished run still holds, and returns the units that it did not spend.
    pub async fn settle(&mut self, tx: &mut Tx<'_>, run: &str, units_spent: u64) -> Result<()> {
        let so_far = of_run(tx, run).await?;
        let amounts =
            Amounts { tokens: 0, held: -so_far.held, units: -so_far.units - units_spent as i64 };
        self.post(tx, "settle", Some((run, 0)), amounts).await
    }

    /// For minutes that only a late report showed. Returns how many it took.
    pub async fn spend_late(&mut self, tx: &mut Tx<'_>, run: &str, units: u64) -> Result<u64> {
        let before = self.balance.units;
        self.post(
            tx,
            "late",
            Some((run, 0)),
            Amounts { units: -(units as i64), ..Amounts::default() },
        )
        .await?;
        Ok((before - self.balance.units) as u64)
    }

    /// A larger bucket fills at its rate, and a smaller one spills at once.
    pub async fn set_budget(
        &mut self,
        tx: &mut Tx<'_>,
        capacity: u64,
        refill_ms: u64,
    ) -> Result<()> {
        if (capacity, refill_ms) != (self.capacity, self.refill_ms) {
            (self.capacity, self.refill_ms, self.refilled_at) = (capacity, refill_ms, tx.now);
            execute!(
                tx,
                "UPDATE accounts SET budget_capacity = $2, budget_refill_ms = $3, refilled_at = $4
                 WHERE name = $1",
                &self.account,
                capacity as i64,
                refill_ms as i64,
                tx.now.ms()
            );
        }
        self.refill(tx).await
    }

    pub async fn change_plan(&mut self, tx: &mut Tx<'_>, plan: &Plan) -> Result<()> {
        self.set_budget(
            tx,
            self.capacity.min(plan.max_budget),
            self.refill_ms.max(plan.min_refill_ms),
        )
        .await?;
        let units = plan.units as i64 - self.plan.units as i64;
        self.post(tx, "plan", None, Amounts { units, ..Amounts::default() }).await
    }

    fn bucket(&self) -> Bucket {
        let policy = BudgetPolicy {
            capacity: self.capacity,
            refill_every: Duration::from_millis(self.refill_ms),
        };
        Bucket::restore(
            policy,
            self.balance.tokens.max(0) as u64,
            self.balance.held.max(0) as u64,
            moment(self.refilled_at),
        )
    }

    async fn refill(&mut self, tx: &mut Tx<'_>) -> Result<()> {
        let (tokens, at) = self.bucket().state(moment(tx.now));
        self.refilled_at = Timestamp::from_ms((at.as_nanos() / 1_000_000) as i64);
        execute!(
            tx,
            "UPDATE accounts SET refilled_at = $2 WHERE name = $1",
            &self.account,
            self.refilled_at.ms()
        );
        self.post(
            tx,
            "refill",
            None,
            Amounts { tokens: tokens as i64 - self.balance.tokens, ..Amounts::default() },
        )
        .await
    }

    /// Units do not carry over, and those that open runs hold count against the new month.
    async fn renew(&mut self, tx: &mut Tx<'_>, month: i64) -> Result<()> {
        let open: i64 = values!(
            "SELECT CAST(COALESCE(SUM(l.units), 0) AS BIGINT) FROM open_runs o
             JOIN ledger l ON l.run = o.run WHERE o.account = $1",
            &self.account
        )
        .fetch_one(tx.db())
        .await?;
        execute!(tx, "UPDATE accounts SET units_month = $2 WHERE name = $1", &self.account, month);
        self.post(
            tx,
            "renew",
            None,
            Amounts {
                units: self.plan.units as i64 + open - self.balance.units,
                ..Amounts::default()
            },
        )
        .await
    }

    async fn post(
        &mut self,
        tx: &mut Tx<'_>,
        entry: &str,
        key: Key<'_>,
        amounts: Amounts,
    ) -> Result<()> {
        if amounts == Amounts::default() {
            Ok(())
        } else {
            self.write(tx, entry, key, amounts).await
        }
    }

    async fn write(
        &mut self,
        tx: &mut Tx<'_>,
        entry: &str,
        key: Key<'_>,
        Amounts { tokens, held, units }: Amounts,
    ) -> Result<()> {
        let (run, part) = key.unzip();
        let is_new = 1
            == execute!(
                tx,
                "INSERT INTO ledger (account, at, entry, run, part, tokens, held, units)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
                &self.account,
                tx.now.ms(),
                entry,
                run,
                part.unwrap_or(0),
                tokens,
                held,
                units
            );
        if is_new {
            let (tokens, held, units) = rows!(
                "UPDATE accounts SET tokens = tokens + $2, held = held + $3, units = units + $4 WHERE name = $1
                 RETURNING tokens, held, units", &self.account, tokens, held, units).fetch_one(tx.db()).await?;
            self.balance = Amounts { tokens, held, units };
        }
        Ok(())
    }
}

async fn line(tx: &mut Tx<'_>, entry: &str, key: Key<'_>) -> Result<Option<Amounts>> {
    let (run, part) = key.unzip();
    let found = rows!(
        "SELECT tokens, held, units FROM ledger WHERE run = $1 AND entry = $2 AND part = $3",
        run,
        entry,
        part
    )
    .fetch_optional(tx.db())
    .await?;
    Ok(found.map(|(tokens, held, units)| Amounts { tokens, held, units }))
}

async fn of_run(tx: &mut Tx<'_>, run: &str) -> Result<Amounts> {
    let lines: Vec<(i64, i64, i64)> =
        rows!("SELECT tokens, held, units FROM ledger WHERE run = $1", run)
            .fetch_all(tx.db())
            .await?;
    Ok(lines.into_iter().fold(Amounts::default(), Amounts::plus))
}

impl Amounts {
    fn plus(self, (tokens, held, units): (i64, i64, i64)) -> Self {
        Self { tokens: self.tokens + tokens, held: self.held + held, units: self.units + units }
    }
}

fn moment(time: Timestamp) -> Moment {
    Moment::from_nanos((time.ms() as u64).saturating_mul(1_000_000))
}
