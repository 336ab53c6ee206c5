//! Rebuilding every balance from the ledger.

use std::collections::BTreeMap;

use brownout_model::Units;
use futures_util::TryStreamExt;
use serde::Deserialize;

use super::Amounts;
use crate::Platform;
use crate::error::Result;

#[derive(Deserialize)]
struct Spending {
    units: Units,
}

impl Platform {
    /// Returns how many lines the ledger has, and each difference in words.
    pub async fn verify(&self) -> Result<(u64, Vec<String>)> {
        // One snapshot, which holds no writer up.
        let mut db = self.reader().snapshot().await?;
        let (mut count, mut differences) = (0, Vec::new());
        let (mut accounts, mut runs) =
            (BTreeMap::<String, Amounts>::new(), BTreeMap::<String, Amounts>::new());
        let mut lines =
            rows!("SELECT id, account, run, tokens, held, units FROM ledger ORDER BY id")
                .fetch(&mut db);
        while let Some(line) = lines.try_next().await? {
            let (id, account, run, tokens, held, units): (i64, String, Option<String>, _, _, _) =
                line;
            for sum in run
                .map(|run| runs.entry(run).or_default())
                .into_iter()
                .chain([accounts.entry(account.clone()).or_default()])
            {
                *sum = sum.plus((tokens, held, units));
            }
            if !(0..=accounts[&account].tokens).contains(&accounts[&account].held) {
                differences.push(format!("account `{account}`: line {id} overdraws the budget"));
            }
            count += 1;
        }
        drop(lines);
        let kept: Vec<(String, i64, i64, i64)> =
            rows!("SELECT name, tokens, held, units FROM accounts").fetch_all(&mut db).await?;
        for (account, tokens, held, units) in kept {
            let sum = accounts.get(&account).copied().unwrap_or_default();
            for (what, kept, rebuilt) in [
                ("tokens", tokens, sum.tokens),
                ("reserved tokens", held, sum.held),
                ("units", units, sum.units),
            ] {
                differences.extend((kept != rebuilt).then(|| {
                    format!(
                        "account `{account}`: has {kept} {what}, and the ledger gives {rebuilt}"
                    )
                }));
            }
        }
        let mut stored = rows!("SELECT id, finished_at IS NOT NULL, body FROM runs").fetch(&mut db);
        while let Some(run) = stored.try_next().await? {
            let (id, is_finished, body): (String, bool, String) = run;
            let (Spending { units }, sum) =
                (serde_json::from_str(&body)?, runs.remove(&id).unwrap_or_default());
            let units = if is_finished { units.spent } else { units.reserved } as i64;
            differences.extend(
                (units != -sum.units).then(|| {
                    format!("{id}: has {units} units, and the ledger gives {}", -sum.units)
                }),
            );
            differences.extend(
                (is_finished && sum.held != 0)
                    .then(|| format!("{id}: has finished, and still holds {} tokens", sum.held)),
            );
        }
        differences.extend(
            runs.iter()
                .filter(|(_, sum)| sum.held != 0)
                .map(|(id, sum)| format!("{id}: is gone, and still holds {} tokens", sum.held)),
        );
        Ok((count, differences))
    }
}
