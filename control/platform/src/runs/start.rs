//! Starting a run: it is queued, or refused with the reason, and recorded either way.

use std::time::Duration;

use brownout_model::{Confirmation, Kind, Replayed, Run, StartedBy, Status};
use brownout_policy::scenario::{Load, Scenario};

use super::Record;
use crate::access::Caller;
use crate::agents::Agent;
use crate::audit::{self, describe_faults};
use crate::error::{Error, Result};
use crate::ledger::Books;
use crate::secret;
use crate::store::{Tx, json};

/// For a run that needs a person, and for a fault by hand, which was wanted now.
const START_WITHIN: Duration = Duration::from_secs(15 * 60);
const MAX_OPEN_RUNS: i64 = 1_000;
/// Refused runs cost no units, so something else has to bound them.
const MAX_STARTS_A_MINUTE: i64 = 1_200;

pub(crate) struct Wish<'a> {
    pub account: &'a str,
    /// As the audit log has it.
    pub who: String,
    pub started_by: StartedBy,
    pub agent: &'a Agent,
    /// Already stored.
    pub scenario: &'a Scenario,
    pub with_command: bool,
    pub takes_faults: bool,
    pub replay_of: Option<Replayed>,
}

/// A run's place in the queues.
#[derive(Default)]
pub(super) struct Place<'a> {
    pub account: &'a str,
    pub number: i64,
    pub agent_id: &'a str,
    pub takes_faults: bool,
    pub with_command: bool,
    /// It is cancelled unless its command keeps being vouched for.
    pub watches_command: bool,
}

impl Tx<'_> {
    /// An error comes before anything is written.
    pub async fn start(&mut self, wish: Wish<'_>) -> Result<Run> {
        let Wish { account, agent, scenario, with_command, .. } = wish;
        self.ensure_pace(account).await?;
        let environment =
            agent.policy.as_ref().map(|policy| policy.environment.clone()).unwrap_or_default();
        let mut run = Run::queued(
            secret::id("run")?,
            scenario,
            environment,
            agent.name.clone(),
            wish.started_by,
        );
        run.created_at = Some(self.now);
        if wish.replay_of.is_some() {
            (run.kind, run.replay_of) = (Kind::Replay, wish.replay_of);
        }
        let number = self.enter(account, &agent.id, &run).await?;
        self.audit_run(account, &wish.who, audit::START, (&run, scenario), run.status.name())
            .await?;

        let (mut books, units) =
            (Books::open(self, account).await?, scenario.longest_minutes(with_command));
        let mut refusal = refusal(scenario, agent, &books, &self.platform.0.presence.id);
        if agent.shared && with_command {
            refusal =
                Some("the platform's own executor has no proxies for a command to use".into());
        }
        if refusal.is_none() && !books.reserve_units(self, &run.id, units).await? {
            refusal = Some(format!(
                "the run may take {units} units, and the account has {} left this month",
                books.balance.units.max(0)
            ));
        }
        if let Some(why) = refusal {
            let record = Record {
                account: account.into(),
                agent_id: agent.id.clone(),
                is_private: agent.private,
                run,
            };
            return self.finish(record, Status::Refused, Some(why)).await;
        }
        run.units.reserved = units;
        let is_production = agent.policy.as_ref().is_some_and(|policy| policy.production);
        if is_production && !agent.private && !scenario.faults.is_empty() {
            run.confirmation = Some(self.request_for(scenario));
        }
        let (agent_id, takes_faults, watches_command) =
            (&agent.id, wish.takes_faults, with_command && !agent.private);
        let place =
            Place { account, number, agent_id, takes_faults, with_command, watches_command };
        self.queue(&run, scenario, place).await.map(|()| run)
    }

    /// Puts it on record, and returns its number.
    pub(super) async fn enter(&mut self, account: &str, agent_id: &str, run: &Run) -> Result<i64> {
        let number = self.next_number(account).await?;
        execute!(self,
            "INSERT INTO runs (id, account, number, agent_id, status, kind, environment, agent, scenario, change, created_at, body, part_of)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
            &run.id, account, number, agent_id, run.status.name(), run.kind.name(), &run.environment, &run.executor,
            &run.scenario.id, &run.started_by.change, self.now.ms(), json(run)?, &run.part_of);
        Ok(number)
    }

    pub(super) async fn queue(
        &mut self,
        run: &Run,
        scenario: &Scenario,
        place: Place<'_>,
    ) -> Result<()> {
        let lapses_at = (run.confirmation.is_some() || place.takes_faults)
            .then_some((self.now + START_WITHIN).ms());
        execute!(self,
            "INSERT INTO open_runs (run, account, number, agent_id, scenario, version, is_exclusive, takes_faults, with_command,
                 awaits_person, lapses_at, command_seen_at, part_of)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, TRUE, $10, $11, $12)",
            &run.id, place.account, place.number, place.agent_id, &run.scenario.id, &run.scenario.version, scenario.is_exclusive(),
            place.takes_faults, place.with_command, lapses_at, place.watches_command.then_some(self.now.ms()), &run.part_of);
        self.wake_chores();
        self.save(run).await
    }

    /// An earlier run with its scenario, and what makes a new one its replay.
    pub async fn replayed(
        &mut self,
        account: &str,
        id: &str,
        with_command: bool,
    ) -> Result<(Record, Scenario, Replayed)> {
        let record = self.record_of(account, id).await?;
        let Some(result) = &record.run.result else {
            return Err(Error::conflict(format!(
                "{id} has no result to replay: its status is {}",
                record.run.status.name()
            )));
        };
        if result.command.is_some() && !with_command {
            return Err(Error::invalid(format!(
                "{id} ran a command, which is never stored; give it again after `--`"
            )));
        }
        let replayed = Replayed { run: id.into(), seed: result.seed };
        let scenario = self.scenario_of(&record).await?;
        Ok((record, scenario, replayed))
    }

    /// `seen` is the version and the agent that the person was shown, where the client says.
    pub async fn confirm(
        &mut self,
        caller: &Caller,
        id: &str,
        seen: (Option<&str>, Option<&str>),
    ) -> Result<Run> {
        let mut record = self.record_of(&caller.account, id).await?;
        let (run, now) = (&mut record.run, self.now);
        let is_as_seen = seen.0.is_none_or(|version| version == run.scenario.version)
            && seen.1.is_none_or(|agent| agent == run.executor);
        let why_not = match &mut run.confirmation {
            None => "needs no confirmation".to_owned(),
            Some(Confirmation { confirmed_by: Some(by), .. }) => {
                format!("was already confirmed by {by}")
            }
            Some(asked) if now >= asked.lapses_at => {
                format!("lapsed at {}; start it again", asked.lapses_at)
            }
            Some(_) if run.status != Status::Queued => format!("is {}", run.status.name()),
            Some(_) if !is_as_seen => {
                "is for another agent or another version of the scenario".to_owned()
            }
            Some(asked) => {
                (asked.confirmed_by, asked.confirmed_at) = (Some(caller.name.clone()), Some(now));
                let scenario = self.scenario_of(&record).await?;
                self.save(&record.run).await?;
                self.audit_run(
                    &caller.account,
                    &caller.who(),
                    "run.confirm",
                    (&record.run, &scenario),
                    "confirmed",
                )
                .await?;
                self.wake_chores();
                return Ok(record.run);
            }
        };
        Err(Error::conflict(format!("{id} {why_not}")))
    }

    pub(super) fn request_for(&self, scenario: &Scenario) -> Confirmation {
        Confirmation {
            faults: describe_faults(scenario),
            load: scenario.load.as_ref().map(Load::describe),
            checks: scenario
                .checks
                .iter()
                .map(|check| {
                    format!(
                        "{} to {}",
                        check.request.describe(check.destination.path()),
                        check.destination
                    )
                })
                .collect(),
            objective: scenario.objective.as_ref().map(Into::into),
            tokens: scenario.cost(),
            lapses_at: self.now + START_WITHIN,
            confirmed_by: None,
            confirmed_at: None,
        }
    }

    pub(super) async fn ensure_pace(&mut self, account: &str) -> Result<()> {
        let (open, recent): (i64, i64) =
            rows!(
            "SELECT (SELECT COUNT(*) FROM open_runs WHERE account = $1), (SELECT COUNT(*) FROM runs
             WHERE account = $1 AND created_at BETWEEN $2 - 59999 AND $2 AND part_of IS NULL)",
            account, self.now.ms())
            .fetch_one(self.db())
            .await?;
        if open >= MAX_OPEN_RUNS || recent >= MAX_STARTS_A_MINUTE {
            return Err(Error::too_many(format!(
                "an account has at most {MAX_OPEN_RUNS} runs queued or running, and starts at most {MAX_STARTS_A_MINUTE} a minute"
            )));
        }
        Ok(())
    }
}

/// What can be told at once. The agent checks the run in full when its turn comes.
pub(super) fn refusal(
    scenario: &Scenario,
    agent: &Agent,
    books: &Books,
    process: &str,
) -> Option<String> {
    let (has_faults, name) = (!scenario.faults.is_empty(), &agent.name);

    Some(match &books.hold_by {
        Some(by) if has_faults => {
            format!("faults are on hold, as {by} asked; an owner or an admin can release them")
        }
        _ if !agent.connected => format!("agent `{name}` is not connected"),
        _ if agent.private && agent.process.as_deref() == Some(process) => return None,
        _ if let Some(why) = agent.objection(scenario) => why,
        _ if scenario.cost() > books.capacity => format!(
            "the faults cost {} tokens, which never fits the account's budget of {}",
            scenario.cost(),
            books.capacity
        ),
        _ => return None,
    })
}
