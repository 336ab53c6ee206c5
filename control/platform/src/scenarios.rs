//! Scenarios, stored by id and version. They are the one place where a body that a user wrote is kept.

use brownout_policy::scenario::Scenario;
use serde_json::Value;

use crate::accounts::ensure_room;
use crate::error::{Error, Result};
use crate::store::{Connection, Tx, json};

const MAX_VERSIONS: i64 = 10_000;

/// A condition on the table `scenarios`.
macro_rules! unused_scenario {
    () => {
        "NOT EXISTS (SELECT 1 FROM open_runs o WHERE o.account = scenarios.account
         AND o.scenario = scenarios.id AND o.version = scenarios.version)
         AND NOT EXISTS (SELECT 1 FROM schedules s WHERE s.account = scenarios.account
         AND s.scenario = scenarios.id AND s.version = scenarios.version)"
    };
}
pub(crate) use unused_scenario;

pub(crate) fn parse(json: &Value) -> Result<Scenario> {
    Scenario::from_json(json).map_err(|problem| Error::invalid(format!("scenario: {problem}")))
}

/// The latest that was stored, unless a version is given.
pub(crate) async fn find(
    db: &mut Connection,
    account: &str,
    id: &str,
    version: Option<&str>,
) -> Result<Option<Scenario>> {
    let body: Option<String> =
        values!(
        "SELECT body FROM scenarios WHERE account = $1 AND id = $2 AND ($3 IS NULL OR version = $3)
         ORDER BY number DESC LIMIT 1",
        account, id, version)
        .fetch_optional(db)
        .await?;
    Ok(body.map(|body| serde_json::from_str(&body)).transpose()?)
}

/// A stored `id` or `id@version`.
pub(crate) async fn named(db: &mut Connection, account: &str, name: &str) -> Result<Scenario> {
    let mut found = find(db, account, name, None).await?;
    if let (None, Some((id, version))) = (&found, name.rsplit_once('@')) {
        found = find(db, account, id, Some(version)).await?;
    }
    found.ok_or_else(|| Error::missing("scenario", name))
}

impl Tx<'_> {
    /// A scenario as JSON, which is then stored, or a stored one's name.
    pub async fn scenario(&mut self, account: &str, given: &Value) -> Result<Scenario> {
        if let Some(name) = given.as_str() {
            return named(self.db(), account, name).await;
        }
        let scenario = parse(given)?;
        self.store_scenario(account, &scenario, false).await.map(|()| scenario)
    }

    pub async fn store_scenario(
        &mut self,
        account: &str,
        scenario: &Scenario,
        is_kept: bool,
    ) -> Result<()> {
        // A version is short enough to forge, and a confirmation stands for it.
        if find(self.db(), account, &scenario.name, Some(&scenario.version()))
            .await?
            .is_some_and(|stored| stored.meaning() != scenario.meaning())
        {
            return Err(Error::conflict("another scenario of this name has the same version"));
        }
        let number = self.next_number(account).await?;
        execute!(
            self,
            "INSERT INTO scenarios (account, id, version, number, stored_at, is_kept, body)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (account, id, version) DO UPDATE
             SET number = $4, stored_at = $5, is_kept = scenarios.is_kept OR $6, body = $7",
            account,
            &scenario.name,
            scenario.version(),
            number,
            self.now.ms(),
            is_kept,
            json(scenario)?
        );
        let others: i64 = values!("SELECT COUNT(*) - 1 FROM scenarios WHERE account = $1", account)
            .fetch_one(self.db())
            .await?;
        if others < MAX_VERSIONS {
            return Ok(());
        }
        let forgotten = execute!(
            self,
            concat!(
                "DELETE FROM scenarios WHERE account = $1 AND number = (SELECT MIN(number) FROM scenarios
                 WHERE account = $1 AND number < $2 AND NOT is_kept AND ",
                unused_scenario!(),
                ")"
            ),
            account,
            number
        );
        ensure_room(others - forgotten as i64, MAX_VERSIONS, "versions of scenarios")
    }
}
