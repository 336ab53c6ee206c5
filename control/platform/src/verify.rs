//! Rebuilds every balance from the ledger, and compares it with what accounts and runs have stored.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;

use crate::accounts::budget::{self, TokensAndUnits};
use crate::error::Result;
use crate::ledger::entries;
use crate::runs::tables::runs;
use crate::store::{Connection, Store};

#[derive(Default)]
struct Verification {
    entry_count: u64,
    sums_by_account: BTreeMap<String, TokensAndUnits>,
    sums_by_run: BTreeMap<String, TokensAndUnits>,
    differences: Vec<String>,
}

/// Returns the number of ledger entries, and a sentence for each difference.
pub(crate) async fn verify_ledger(store: &Store) -> Result<(u64, Vec<String>)> {
    let mut snapshot = store.snapshot().await?;
    let mut verification = Verification::default();
    verification.sum_entries(&mut snapshot).await?;
    verification.compare_accounts(&mut snapshot).await?;
    verification.compare_runs(&mut snapshot).await?;
    Ok((verification.entry_count, verification.differences))
}

impl Verification {
    async fn sum_entries(&mut self, db: &mut Connection) -> Result<()> {
        let mut entries = entries::stream_all(db);
        while let Some(entry) = entries.try_next().await? {
            self.entry_count += 1;
            if let Some(run) = entry.run {
                *self.sums_by_run.entry(run).or_default() += entry.change;
            }
            let sum = self.sums_by_account.entry(entry.account.clone()).or_default();
            *sum += entry.change;
            if !(0..=sum.tokens).contains(&sum.held) {
                let (account, id) = (entry.account, entry.id);
                self.differences
                    .push(format!("account `{account}`: line {id} overdraws the budget"));
            }
        }
        Ok(())
    }

    async fn compare_accounts(&mut self, db: &mut Connection) -> Result<()> {
        for (account, balance) in budget::all_balances(db).await? {
            let sum = self.sums_by_account.get(&account).copied().unwrap_or_default();
            for (label, stored, rebuilt) in [
                ("tokens", balance.tokens, sum.tokens),
                ("reserved tokens", balance.held, sum.held),
                ("units", balance.units, sum.units),
            ] {
                if stored != rebuilt {
                    self.differences.push(format!(
                        "account `{account}`: has {stored} {label}, and the ledger gives {rebuilt}"
                    ));
                }
            }
        }
        Ok(())
    }

    async fn compare_runs(&mut self, db: &mut Connection) -> Result<()> {
        let mut runs = runs::stream_unit_usage(db);
        while let Some(run) = runs.try_next().await? {
            let id = run.run_id;
            let sum = self.sums_by_run.remove(&id).unwrap_or_default();
            let stored = if run.is_finished { run.units.spent } else { run.units.reserved } as i64;
            let rebuilt = -sum.units;
            if stored != rebuilt {
                self.differences
                    .push(format!("{id}: has {stored} units, and the ledger gives {rebuilt}"));
            }
            if run.is_finished && sum.held != 0 {
                self.differences
                    .push(format!("{id}: has finished, and still holds {} tokens", sum.held));
            }
        }
        // The sums that remain belong to runs that have been deleted.
        for (id, sum) in &self.sums_by_run {
            if sum.held != 0 {
                self.differences
                    .push(format!("{id}: is gone, and still holds {} tokens", sum.held));
            }
        }
        Ok(())
    }
}
