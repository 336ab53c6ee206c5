//! The audit log: who did what. An entry is written in the same transaction as the action.

use std::time::Duration;

use brownout_model::{Run, Timestamp};
use brownout_policy::scenario::Scenario;
use brownout_policy::show_duration;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::accounts;
use crate::caller::Caller;
use crate::error::Result;
use crate::page::{PageRequest, RawPage};
use crate::store::{Connection, Transaction, from_json, to_json};

pub(crate) const RUN_START: &str = "run.start";

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = AuditLine)]
pub(crate) struct AuditEntry {
    at: Timestamp,
    who: String,
    /// Such as `run.start`, `run.confirm` or `schedule.change`.
    action: String,
    run: Option<String>,
    /// What else it was done to: an agent, a schedule, a person.
    subject: Option<String>,
    targets: Vec<String>,
    faults: Vec<String>,
    /// For a start, the run's status once it has finished.
    outcome: String,
}

impl AuditEntry {
    pub fn new(at: Timestamp, who: &str, action: &str, outcome: &str) -> Self {
        Self {
            at,
            who: who.into(),
            action: action.into(),
            run: None,
            subject: None,
            targets: Vec::new(),
            faults: Vec::new(),
            outcome: outcome.into(),
        }
    }

    pub fn with_subject(self, subject: &str) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    pub fn with_scenario(self, scenario: &Scenario) -> Self {
        Self {
            targets: scenario.targets(),
            faults: describe_faults(scenario, Duration::ZERO),
            ..self
        }
    }

    /// The run's agent becomes the subject.
    pub fn with_run(self, run: &Run, scenario: &Scenario) -> Self {
        let entry = self.with_subject(&run.executor).with_scenario(scenario);
        Self { run: Some(run.id.clone()), ..entry }
    }
}

/// `offset` is added to each start.
pub(crate) fn describe_faults(scenario: &Scenario, offset: Duration) -> Vec<String> {
    let mut descriptions = Vec::new();
    for fault in &scenario.faults {
        let (start, ttl) = (show_duration(offset + fault.at), show_duration(fault.ttl));
        descriptions.push(format!("{fault} on {}, at {start} for {ttl}", fault.proxy));
    }
    descriptions
}

/// Records an action that concerns no run.
pub(crate) async fn record(
    tx: &mut Transaction,
    caller: &Caller,
    action: &str,
    subject: Option<&str>,
    outcome: &str,
) -> Result<()> {
    let mut entry = AuditEntry::new(tx.now, &caller.audit_name(), action, outcome);
    entry.subject = subject.map(Into::into);
    insert(tx, &caller.account, entry).await
}

pub(crate) async fn record_for_run(
    tx: &mut Transaction,
    caller: &Caller,
    action: &str,
    run: &Run,
    scenario: &Scenario,
    outcome: &str,
) -> Result<()> {
    let entry = AuditEntry::new(tx.now, &caller.audit_name(), action, outcome);
    insert(tx, &caller.account, entry.with_run(run, scenario)).await
}

pub(crate) async fn insert(tx: &mut Transaction, account: &str, entry: AuditEntry) -> Result<()> {
    let number = accounts::next_row_number(tx, account).await?;
    sql!(
        "INSERT INTO audit (account, number, at, action, run, body) VALUES ($1, $2, $3, $4, $5, $6)",
        account,
        number,
        entry.at,
        entry.action,
        entry.run,
        to_json(&entry)?
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Makes a finished run's status the outcome of the entry for its start.
pub(crate) async fn set_run_outcome(tx: &mut Transaction, run: &Run) -> Result<()> {
    let select = sql!("SELECT body FROM audit WHERE run = $1 AND action = $2", run.id, RUN_START);
    let Some(body) = select.optional_value(tx).await? else { return Ok(()) };
    let mut entry: AuditEntry = from_json(body)?;
    entry.outcome = run.status.name().into();
    sql!(
        "UPDATE audit SET body = $3 WHERE run = $1 AND action = $2",
        run.id,
        RUN_START,
        to_json(&entry)?
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Newest first.
pub(crate) async fn list(
    db: &mut Connection,
    account: &str,
    run_id: Option<&str>,
    action: Option<&str>,
    is_partial: bool,
    page: PageRequest,
) -> Result<RawPage> {
    let select = sql!(
        concat!(
            "SELECT number, body FROM audit WHERE account = $1 AND number < $2 AND ",
            passes_filter!("run", "$3", "$6"),
            " AND ",
            passes_filter!("action", "$4", "$6"),
            " ORDER BY number DESC LIMIT $5"
        ),
        account,
        page.before(),
        run_id,
        action,
        page.rows_to_fetch(),
        is_partial
    );
    page.raw_page(select.rows(db).await?)
}

/// Deletes one batch, and returns its size.
pub(crate) async fn delete_old(tx: &mut Transaction, cutoff: Timestamp) -> Result<u64> {
    sql!(
        "DELETE FROM audit WHERE (account, number) IN
           (SELECT account, number FROM audit WHERE at <= $1 LIMIT 2000)",
        cutoff
    )
    .execute(tx)
    .await
}
