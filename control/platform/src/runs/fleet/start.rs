//! Queueing a run on every agent with some labels, and starting all its parts at once.

use std::collections::BTreeMap;
use std::time::Duration;

use brownout_model::{Fleet, Job, Part, Run, StartedBy, Status, ToAgent};
use brownout_policy::counted;
use brownout_policy::scenario::Scenario;

use super::super::Record;
use super::super::dispatch::job;
use super::super::start::{Place, refusal};
use crate::access::Caller;
use crate::agents::{self, Agent};
use crate::error::{Error, Result};
use crate::ledger::Books;
use crate::store::{Connection, Tx, json};
use crate::{Platform, audit, secret};

const MAX_AGENTS: usize = 256;
/// The window's seconds are kept in one record.
const MAX_WINDOW: Duration = Duration::from_secs(5 * 60);
/// In place of an agent's id. The whole run has no link.
const NO_AGENT: &str = "";

impl Platform {
    /// Any process may, since the parts are started by orders.
    pub(crate) async fn dispatch_fleets(&self) -> Result<()> {
        while next(&mut self.reader().acquire().await?, self).await?.is_some() {
            let mut tx = self.begin().await?;
            if let Some(id) = next(tx.db(), self).await? {
                tx.hand_over_parts(&id).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }
}

/// The first whose agents are all connected and idle.
async fn next(db: &mut Connection, platform: &Platform) -> Result<Option<String>> {
    let query = values!(
        "SELECT o.run FROM fleets f JOIN open_runs o ON o.run = f.run JOIN accounts a ON a.name = o.account
         WHERE NOT o.is_running AND NOT o.awaits_person AND NOT f.has_news AND (o.lapses_at IS NULL OR o.lapses_at > $1)
           AND a.concurrent_runs > (SELECT COUNT(*) FROM open_runs r WHERE r.account = o.account
               AND r.is_running = TRUE AND r.part_of IS NULL)
           AND NOT EXISTS (SELECT 1 FROM open_runs p LEFT JOIN agents g ON g.id = p.agent_id WHERE p.part_of = o.run
               AND (g.process IS NULL
                   OR EXISTS (SELECT 1 FROM open_runs r WHERE r.agent_id = p.agent_id AND r.is_running = TRUE)))
         ORDER BY o.number LIMIT 1",
        platform.now().ms()
    );
    Ok(query.fetch_optional(db).await?)
}

async fn select(
    db: &mut Connection,
    account: &str,
    labels: &BTreeMap<String, String>,
) -> Result<Vec<Agent>> {
    let mut agents = agents::list(db, account, None).await?;
    let has_labels =
        |agent: &Agent| agent.policy.as_ref().is_some_and(|policy| policy.has_labels(labels));
    agents.retain(|agent| agent.connected && !agent.private && !agent.shared && has_labels(agent));
    let place = |agent: &Agent| {
        agent.policy.as_ref().map(|policy| (policy.environment.clone(), policy.production))
    };
    match agents.iter().find(|agent| place(agent) != place(&agents[0])) {
        _ if labels.is_empty() => Err(Error::invalid("labels: give at least one")),
        _ if agents.is_empty() => Err(Error::conflict(
            "no connected agent has these labels; `brownout agents list` shows theirs",
        )),
        _ if agents.len() > MAX_AGENTS => Err(Error::invalid(format!(
            "a run takes at most {MAX_AGENTS} agents, and {} have these labels",
            agents.len()
        ))),
        Some(other) => Err(Error::conflict(format!(
            "`{}` and `{}` have these labels, and are in different environments; add a label that tells them apart",
            agents[0].name, other.name
        ))),
        None => Ok(agents),
    }
}

fn objection(
    scenario: &Scenario,
    agents: &[Agent],
    books: &Books,
    process: &str,
) -> Option<String> {
    let count = agents.len() as u64;
    let share = match scenario.shared_among(agents.len()) {
        Ok(share) => share,
        Err(problem) => {
            return Some(format!("the load cannot be shared among {count} agents: {problem}"));
        }
    };
    let (cost, units) = (scenario.cost() * count, scenario.longest_minutes(false) * count);
    let of_agent = |agent: &Agent| {
        Some(format!("agent `{}`: {}", agent.name, refusal(&share, agent, books, process)?))
    };
    agents.iter().find_map(of_agent).or(match &scenario.objective {
        _ if scenario.capacity.is_some() => Some("a search for the knee runs on one agent".into()),
        Some(objective) if objective.window > MAX_WINDOW => Some("on several agents, a window lasts at most 5m".into()),
        _ if cost > books.capacity => {
            Some(format!("on {count} agents the faults cost {cost} tokens, which never fits the account's budget of {}", books.capacity))
        }
        _ if units > books.balance.units.max(0) as u64 => {
            Some(format!("the run may take {units} units, and the account has {} left this month", books.balance.units.max(0)))
        }
        _ => None,
    })
}

impl Tx<'_> {
    /// `scenario` is already stored.
    pub async fn start_fleet(
        &mut self,
        caller: &Caller,
        labels: &BTreeMap<String, String>,
        scenario: &Scenario,
        started_by: StartedBy,
    ) -> Result<Run> {
        let account = &caller.account;
        self.ensure_pace(account).await?;
        let agents = select(self.db(), account, labels).await?;
        let announced = || agents.iter().filter_map(|agent| agent.policy.as_ref());
        let (environment, now) = (
            announced().next().map(|policy| policy.environment.clone()).unwrap_or_default(),
            self.now,
        );
        let queued = |executor: String| {
            let run = Run::queued(
                secret::id("run")?,
                scenario,
                environment.clone(),
                executor,
                started_by.clone(),
            );
            Result::Ok(Run { created_at: Some(now), ..run })
        };
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let mut whole =
            queued(format!("{} with {}", counted(agents.len() as u64, "agent"), labels.join(",")))?;
        let number = self.enter(account, NO_AGENT, &whole).await?;
        self.audit_run(
            account,
            &caller.who(),
            audit::START,
            (&whole, scenario),
            whole.status.name(),
        )
        .await?;
        let mut books = Books::open(self, account).await?;
        if let Some(why) = objection(scenario, &agents, &books, &self.platform.0.presence.id) {
            let record = Record {
                account: account.clone(),
                agent_id: NO_AGENT.into(),
                is_private: false,
                run: whole,
            };
            return self.finish(record, Status::Refused, Some(why)).await;
        }
        for agent in &agents {
            let mut part = Run { part_of: Some(whole.id.clone()), ..queued(agent.name.clone())? };
            let number = self.enter(account, &agent.id, &part).await?;
            part.units.reserved = scenario.longest_minutes(false);
            books.reserve_units(self, &part.id, part.units.reserved).await?;
            self.queue(
                &part,
                scenario,
                Place { account, number, agent_id: &agent.id, ..Place::default() },
            )
            .await?;
            whole.parts.push(Part {
                agent: agent.name.clone(),
                run: part.id,
                status: part.status,
                reason: None,
            });
        }
        if announced().any(|policy| policy.production) && !scenario.faults.is_empty() {
            let mut request = self.request_for(scenario);
            request.tokens *= agents.len() as u64;
            whole.confirmation = Some(request);
        }
        self.queue(
            &whole,
            scenario,
            Place { account, number, agent_id: NO_AGENT, ..Place::default() },
        )
        .await?;
        let tcp_proxies =
            announced().flat_map(|policy| &policy.proxies).filter(|proxy| proxy.protocol == "tcp");
        let fleet = Fleet::new(
            &whole.parts,
            scenario,
            tcp_proxies.map(|proxy| proxy.name.clone()).collect(),
        );
        execute!(self, "INSERT INTO fleets (run, state) VALUES ($1, $2)", &whole.id, json(&fleet)?);
        Ok(whole)
    }

    async fn hand_over_parts(&mut self, id: &str) -> Result<()> {
        let Some(mut whole) = self.record(id).await? else { return Ok(()) };
        let scenario = self.scenario_of(&whole).await?;
        let mut share = scenario.shared_among(whole.run.parts.len()).map_err(Error::broken)?;
        let confirmed_by =
            whole.run.confirmation.as_ref().and_then(|asked| asked.confirmed_by.clone());
        let one_of = Some(whole.run.parts.len() as u64);
        for (offset, part) in (0..).zip(&mut whole.run.parts) {
            let Some(mut record) = self.record(&part.run).await? else { continue };
            // With one seed, every agent would draw alike.
            share.seed = scenario.seed.map(|seed| seed.wrapping_add(offset));
            self.mark_running(&mut record.run).await?;
            let job = Job { one_of, ..job(&record.run, share.clone(), confirmed_by.clone()) };
            self.order(&part.run, |_, _| ToAgent::Start(job.into())).await?;
            part.status = Status::Running;
        }
        self.mark_running(&mut whole.run).await
    }
}
