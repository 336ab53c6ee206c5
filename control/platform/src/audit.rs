//! The audit log: who did what, written in the same transaction as the deed.

use brownout_model::{Run, Timestamp};
use brownout_policy::scenario::Scenario;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Caller;
use crate::error::Result;
use crate::store::{Tx, json};

pub(crate) const START: &str = "run.start";

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct AuditLine {
    pub at: Timestamp,
    pub who: String,
    /// Such as `run.start`, `run.confirm` or `schedule.change`.
    pub action: String,
    pub run: Option<String>,
    /// What else it was done to: an agent, a schedule, a person.
    pub subject: Option<String>,
    pub targets: Vec<String>,
    pub faults: Vec<String>,
    /// For a start, the run's status once it has finished.
    pub outcome: String,
}

impl AuditLine {
    pub fn new(
        at: Timestamp,
        who: &str,
        action: &str,
        subject: Option<&str>,
        outcome: &str,
    ) -> Self {
        Self {
            at,
            who: who.into(),
            action: action.into(),
            run: None,
            subject: subject.map(Into::into),
            targets: Vec::new(),
            faults: Vec::new(),
            outcome: outcome.into(),
        }
    }

    pub fn about(self, scenario: &Scenario) -> Self {
        Self { targets: scenario.targets(), faults: describe_faults(scenario), ..self }
    }
}

pub(crate) fn describe_faults(scenario: &Scenario) -> Vec<String> {
    use brownout_policy::show_duration as span;
    scenario
        .faults
        .iter()
        .map(|fault| {
            format!("{fault} on {}, at {} for {}", fault.proxy, span(fault.at), span(fault.ttl))
        })
        .collect()
}

impl Tx<'_> {
    pub async fn write_audit(&mut self, account: &str, line: AuditLine) -> Result<()> {
        let number = self.next_number(account).await?;
        execute!(
            self,
            "INSERT INTO audit (account, number, at, action, run, body) VALUES ($1, $2, $3, $4, $5, $6)",
            account,
            number,
            line.at.ms(),
            &line.action,
            &line.run,
            json(&line)?
        );
        Ok(())
    }

    pub async fn audit(
        &mut self,
        caller: &Caller,
        action: &str,
        subject: Option<&str>,
        outcome: &str,
    ) -> Result<()> {
        self.write_audit(
            &caller.account,
            AuditLine::new(self.now, &caller.who(), action, subject, outcome),
        )
        .await
    }

    pub async fn audit_run(
        &mut self,
        account: &str,
        who: &str,
        action: &str,
        (run, scenario): (&Run, &Scenario),
        outcome: &str,
    ) -> Result<()> {
        let line =
            AuditLine::new(self.now, who, action, Some(&run.executor), outcome).about(scenario);
        self.write_audit(account, AuditLine { run: Some(run.id.clone()), ..line }).await
    }

    pub async fn audit_outcome(&mut self, run: &Run) -> Result<()> {
        let body: Option<String> =
            values!("SELECT body FROM audit WHERE run = $1 AND action = $2", &run.id, START)
                .fetch_optional(self.db())
                .await?;
        if let Some(body) = body {
            let line =
                AuditLine { outcome: run.status.name().into(), ..serde_json::from_str(&body)? };
            execute!(
                self,
                "UPDATE audit SET body = $3 WHERE run = $1 AND action = $2",
                &run.id,
                START,
                json(&line)?
            );
        }
        Ok(())
    }
}
