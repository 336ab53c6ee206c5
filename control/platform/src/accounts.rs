//! Accounts and their plans, which are the operator's to set.

use std::ops::RangeInclusive;
use std::time::Duration;

use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::ledger::Books;
use crate::store::{Connection, Tx, json};
use crate::{Platform, agents};

/// The account of an embedded platform, and of `run --policy`.
pub const LOCAL_ACCOUNT: &str = "local";
const HOUR: u64 = 3_600;
const MAX_NAME_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub concurrent_runs: u64,
    /// The largest bucket that the account may set, and the fastest refill.
    pub max_budget: u64,
    pub min_refill_ms: u64,
    /// For each calendar month, in UTC.
    pub units: u64,
    pub floors: Floors,
}

/// The least seconds between a schedule's fires, by what its scenario holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Floors {
    pub checks: u64,
    pub faults: u64,
    pub load: u64,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            concurrent_runs: 4,
            max_budget: 600,
            min_refill_ms: 1_000,
            units: 50_000,
            floors: Floors { checks: 60, faults: 900, load: HOUR },
        }
    }
}

impl Plan {
    /// The policy's own bounds are the ones that count on one's own machine.
    fn local() -> Self {
        Self {
            concurrent_runs: 1_024,
            max_budget: 1_000_000,
            min_refill_ms: 1,
            units: 1_000_000_000,
            floors: Floors { checks: 60, faults: 60, load: HOUR },
        }
    }

    pub(crate) fn floor(&self, scenario: &Scenario) -> Duration {
        let Floors { checks, faults, load } = self.floors;
        let held =
            [(!scenario.faults.is_empty()).then_some(faults), scenario.load.as_ref().map(|_| load)];
        Duration::from_secs(held.into_iter().flatten().max().unwrap_or(checks))
    }

    fn check(&self) -> Result<()> {
        const YEAR: u64 = 366 * 24 * HOUR;
        [
            ("concurrent runs", self.concurrent_runs, 1..=1_024),
            ("the budget's ceiling", self.max_budget, 0..=1_000_000),
            ("the fastest refill, in milliseconds,", self.min_refill_ms, 1..=24 * HOUR * 1_000),
            ("units", self.units, 0..=1_000_000_000),
            ("the floor for checks, in seconds,", self.floors.checks, 60..=YEAR),
            ("the floor for faults, in seconds,", self.floors.faults, 60..=YEAR),
            ("the floor for load, in seconds,", self.floors.load, HOUR..=YEAR),
        ]
        .into_iter()
        .try_for_each(|(what, value, range)| within(what, value, range))
    }
}

pub(crate) fn within(what: &str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
    if range.contains(&value) {
        Ok(())
    } else {
        Err(Error::invalid(format!(
            "{what} must be from {} to {}, not {value}",
            range.start(),
            range.end()
        )))
    }
}

/// The name of an account, a person, a token or an agent. It is safe in a path, a topic and a terminal.
pub(crate) fn name(text: &str) -> Result<String> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
    if !is_plain || name.len() > MAX_NAME_BYTES {
        return Err(Error::invalid(format!(
            "a name has 1 to {MAX_NAME_BYTES} letters, digits, `.`, `_`, `-` or `@`, and starts with a letter or a digit"
        )));
    }
    Ok(name)
}

pub(crate) fn ensure_room(count: i64, most: i64, things: &str) -> Result<()> {
    if count < most {
        Ok(())
    } else {
        Err(Error::conflict(format!("an account has at most {most} {things}")))
    }
}

pub(crate) async fn plan(db: &mut Connection, account: &str) -> Result<Plan> {
    let plan: Option<String> =
        values!("SELECT plan FROM accounts WHERE name = $1", account).fetch_optional(db).await?;
    Ok(serde_json::from_str(&plan.ok_or_else(|| Error::missing("account", account))?)?)
}

impl Tx<'_> {
    pub async fn next_number(&mut self, account: &str) -> Result<i64> {
        let number = values!(
            "UPDATE accounts SET last_number = last_number + 1 WHERE name = $1 RETURNING last_number",
            account
        );
        number.fetch_optional(self.db()).await?.ok_or_else(|| Error::missing("account", account))
    }

    /// Says whether it is new.
    async fn add_account(
        &mut self,
        account: &str,
        plan: &Plan,
        (capacity, refill_ms): (u64, u64),
    ) -> Result<bool> {
        let added = execute!(self,
            "INSERT INTO accounts (name, plan, concurrent_runs, budget_capacity, budget_refill_ms, refilled_at)
             VALUES ($1, $2, $3, $4, $5, 0) ON CONFLICT DO NOTHING",
            account, json(plan)?, plan.concurrent_runs as i64, capacity as i64, refill_ms as i64);
        Ok(added == 1)
    }
}

impl Platform {
    /// Returns the name as it is stored.
    pub async fn add_account(&self, account: &str, plan: &Plan) -> Result<String> {
        plan.check()?;
        let (account, mut tx) = (name(account)?, self.begin().await?);
        if !tx
            .add_account(&account, plan, (plan.max_budget.min(60), plan.min_refill_ms.max(3_000)))
            .await?
        {
            return Err(Error::conflict(format!("there is already an account `{account}`")));
        }
        tx.commit().await.map(|()| account)
    }

    pub async fn ensure_local_account(&self) -> Result<()> {
        if self.plan(LOCAL_ACCOUNT).await.is_ok() {
            return Ok(());
        }
        let (plan, mut tx) = (Plan::local(), self.begin().await?);
        tx.add_account(LOCAL_ACCOUNT, &plan, (plan.max_budget, plan.min_refill_ms)).await?;
        tx.commit().await
    }

    pub async fn accounts(&self) -> Result<Vec<(String, Plan)>> {
        let rows: Vec<(String, String)> =
            rows!("SELECT name, plan FROM accounts ORDER BY name").fetch_all(self.reader()).await?;
        rows.into_iter().map(|(name, plan)| Ok((name, serde_json::from_str(&plan)?))).collect()
    }

    pub async fn plan(&self, account: &str) -> Result<Plan> {
        plan(&mut self.reader().acquire().await?, &name(account)?).await
    }

    /// The budget is brought within the new plan, and this month's units change by the difference.
    pub async fn set_plan(&self, account: &str, plan: &Plan) -> Result<()> {
        plan.check()?;
        let (account, mut tx) = (name(account)?, self.begin().await?);
        Books::open(&mut tx, &account).await?.change_plan(&mut tx, plan).await?;
        execute!(
            tx,
            "UPDATE accounts SET plan = $2, concurrent_runs = $3 WHERE name = $1",
            &account,
            json(plan)?,
            plan.concurrent_runs as i64
        );
        tx.wake_chores();
        tx.commit().await
    }

    /// Otherwise the executor would look free while it still runs the account's last job.
    async fn clear_executor_of(&self, account: &str) -> Result<()> {
        for _ in 0..100 {
            let mut tx = self.begin().await?;
            let open: Vec<String> = values!(
                "SELECT run FROM open_runs WHERE account = $1 AND agent_id = $2",
                account,
                agents::id(None, agents::EXECUTOR)
            )
            .fetch_all(tx.db())
            .await?;
            if open.is_empty() {
                break;
            }
            for run in open {
                let record = tx.record_of(account, &run).await?;
                tx.cancel(record, "cancelled: its account is being deleted").await?;
            }
            tx.commit().await?;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// The chores then drop its agents' links, which ends their faults.
    pub async fn delete_account(&self, account: &str) -> Result<()> {
        let account = name(account)?;
        self.clear_executor_of(&account).await?;
        let mut tx = self.begin().await?;
        if execute!(tx, "DELETE FROM accounts WHERE name = $1", &account) == 0 {
            return Err(Error::missing("account", &account));
        }
        tx.wake_chores();
        tx.commit().await?;
        self.0.store.scrub().await;
        Ok(())
    }
}
