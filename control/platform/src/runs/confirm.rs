//! The confirmation that a person must give before a run injects faults in production.

use std::time::Duration;

use brownout_model::{Confirmation, Run, Status, Timestamp};
use brownout_policy::scenario::{Load, Scenario};
use serde::Deserialize;
use utoipa::ToSchema;

use super::tables::runs;
use crate::audit::{self, describe_faults};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::store::Transaction;

/// A run that needs a confirmation, or that a manual fault started, lapses unless it starts this soon.
pub(super) const START_DEADLINE: Duration = Duration::from_secs(15 * 60);

/// What the person was shown. The run has to agree.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Seen)]
pub(crate) struct ReviewedRun {
    version: Option<String>,
    agent: Option<String>,
}

impl ReviewedRun {
    fn matches(&self, run: &Run) -> bool {
        self.version.as_ref().is_none_or(|version| *version == run.scenario.version)
            && self.agent.as_ref().is_none_or(|agent| *agent == run.executor)
    }
}

/// Describes the scenario for the person who has to confirm it.
pub(super) fn confirmation_request(
    scenario: &Scenario,
    with_command: bool,
    now: Timestamp,
) -> Confirmation {
    let mut checks = Vec::new();
    for check in &scenario.checks {
        let request = check.request.describe(check.destination.path());
        checks.push(format!("{request} to {}", check.destination));
    }
    Confirmation {
        faults: describe_faults(scenario, scenario.baseline(with_command)),
        load: scenario.load.as_ref().map(Load::describe),
        checks,
        objective: scenario.objective.as_ref().map(Into::into),
        tokens: scenario.cost(),
        lapses_at: now + START_DEADLINE,
        confirmed_by: None,
        confirmed_at: None,
    }
}

pub(crate) async fn confirm_run(
    tx: &mut Transaction,
    caller: &Caller,
    run_id: &str,
    reviewed: &ReviewedRun,
) -> Result<Run> {
    let mut stored = runs::get(tx, &caller.account, run_id).await?;
    if let Some(reason) = refusal_reason(&stored.run, reviewed, tx.now) {
        return Err(Error::conflict(format!("{run_id} {reason}")));
    }
    if let Some(confirmation) = &mut stored.run.confirmation {
        confirmation.confirmed_by = Some(caller.name.clone());
        confirmation.confirmed_at = Some(tx.now);
    }
    let scenario = stored.load_scenario(tx).await?;
    runs::save(tx, &stored.run).await?;
    audit::record_for_run(tx, caller, "run.confirm", &stored.run, &scenario, "confirmed").await?;
    tx.wake_maintenance_on_commit();
    Ok(stored.run)
}

/// Why the run cannot be confirmed, in words that follow the run's id.
fn refusal_reason(run: &Run, reviewed: &ReviewedRun, now: Timestamp) -> Option<String> {
    let Some(confirmation) = &run.confirmation else {
        return Some("needs no confirmation".into());
    };
    if let Some(person) = &confirmation.confirmed_by {
        return Some(format!("was already confirmed by {person}"));
    }
    if now >= confirmation.lapses_at {
        return Some(format!("lapsed at {}; start it again", confirmation.lapses_at));
    }
    if run.status != Status::Queued {
        return Some(format!("is {}", run.status.name()));
    }
    if !reviewed.matches(run) {
        return Some("is for another agent or another version of the scenario".into());
    }
    None
}
