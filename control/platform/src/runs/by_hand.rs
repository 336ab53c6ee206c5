//! Faults added by hand, which join one open run on their agent.

use std::time::Duration;

use brownout_model::{Addition, Run, Status, ToAgent};
use brownout_policy::fault::Fault;
use brownout_policy::scenario::{MAX_FAULTS, Scenario};
use brownout_policy::show_duration;
use serde::Serialize;
use tokio::time::{Instant, sleep};
use utoipa::ToSchema;

use super::start::refusal;
use super::{Record, Wish};
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::ledger::Books;
use crate::store::Tx;
use crate::{Platform, agents};

const ANSWER_PATIENCE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(10);

enum Joined {
    /// The fault is part of a run that has yet to start.
    Queued(Box<Run>),
    Ordered {
        run: String,
        order: i64,
    },
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Quote {
    description: String,
    tokens: u64,
    needs_confirmation: bool,
    /// Why it would be refused on its own. Faults that are live can be a further reason.
    refusal: Option<String>,
}

impl Platform {
    pub(crate) async fn quote(
        &self,
        account: &str,
        agent: Option<&str>,
        scenario: &Scenario,
    ) -> Result<Quote> {
        let mut tx = self.begin().await?;
        let agent = agents::choose(tx.db(), account, agent, scenario).await?;
        let books = Books::open(&mut tx, account).await?;
        let describe =
            |fault: &Fault| format!("{fault} on {} for {}", fault.proxy, show_duration(fault.ttl));
        Ok(Quote {
            description: scenario.faults.iter().map(describe).collect(),
            tokens: scenario.cost(),
            needs_confirmation: agent.policy.as_ref().is_some_and(|policy| policy.production),
            refusal: refusal(scenario, &agent, &books, &self.0.presence.id),
        })
    }

    /// `scenario` has the one fault. With an objective it is a run of its own.
    pub(crate) async fn add_fault(
        &self,
        caller: &Caller,
        agent: Option<&str>,
        scenario: &Scenario,
    ) -> Result<Run> {
        let deadline = Instant::now() + ANSWER_PATIENCE;
        while Instant::now() < deadline {
            let mut tx = self.begin().await?;
            let joined = tx.join(caller, agent, scenario).await?;
            tx.commit().await?;
            match joined {
                Joined::Queued(run) => return Ok(*run),
                Joined::Ordered { run, order } if self.is_added(order, deadline).await? => {
                    let mut tx = self.begin().await?;
                    return Ok(tx.record_of(&caller.account, &run).await?.run);
                }
                // The run is about to begin or to end.
                Joined::Ordered { .. } => sleep(10 * LOOK_EVERY).await,
            }
        }
        Err(Error::broken(
            "the agent did not answer in time; the list of faults shows whether this one is live",
        ))
    }

    /// The answer is looked for in the store, since another process may be the one to hear it.
    async fn is_added(&self, order: i64, deadline: Instant) -> Result<bool> {
        while Instant::now() < deadline {
            match rows!("SELECT is_answered, is_live, refusal FROM orders WHERE id = $1", order)
                .fetch_optional(self.reader())
                .await?
            {
                Some((_, _, Some::<String>(why))) => return Err(Error::conflict(why)),
                Some((true, is_live, None)) => return Ok(is_live),
                Some(_) => sleep(LOOK_EVERY).await,
                None => return Ok(false),
            }
        }
        // A fault that starts long after its caller was told of a failure is harm that nobody asked for.
        let mut tx = self.begin().await?;
        execute!(tx, "UPDATE orders SET message = NULL WHERE id = $1", order);
        tx.commit().await.map(|()| false)
    }
}

impl Tx<'_> {
    async fn join(
        &mut self,
        caller: &Caller,
        agent: Option<&str>,
        scenario: &Scenario,
    ) -> Result<Joined> {
        let (account, who, takes_faults) =
            (&caller.account, caller.who(), scenario.objective.is_none());
        let agent = agents::choose(self.db(), account, agent, scenario).await?;
        let open: Option<String> = values!(
            "SELECT run FROM open_runs WHERE agent_id = $1 AND account = $2 AND takes_faults",
            &agent.id,
            account
        )
        .fetch_optional(self.db())
        .await?;
        let Some(id) = open.filter(|_| takes_faults) else {
            self.store_scenario(account, scenario, false).await?;
            let wish = Wish {
                replay_of: None,
                account,
                who,
                started_by: caller.starts(None),
                agent: &agent,
                scenario,
                with_command: false,
                takes_faults,
            };
            return Ok(Joined::Queued(self.start(wish).await?.into()));
        };
        let (mut record, mut books) =
            (self.record_of(account, &id).await?, Books::open(self, account).await?);
        let process = &self.platform.0.presence.id;
        if record.run.status == Status::Queued {
            let mut joined = self.scenario_of(&record).await?;
            joined.faults.extend_from_slice(&scenario.faults);
            let too_many = (joined.faults.len() > MAX_FAULTS)
                .then(|| format!("a run has at most {MAX_FAULTS} faults"));
            too_many
                .or(refusal(&joined, &agent, &books, process))
                .map_or(Ok(()), |why| Err(Error::conflict(why)))?;
            self.change_scenario(&mut record, &joined).await?;
            self.audit_run(account, &who, "fault.add", (&record.run, scenario), "queued").await?;
            return Ok(Joined::Queued(record.run.into()));
        }
        let order = self
            .order(&id, |run, order| ToAgent::AddFault {
                run,
                order,
                scenario: scenario.clone().into(),
            })
            .await?;
        let cost = if agent.private { 0 } else { scenario.cost() };
        let short = books.reserve_tokens(self, &id, order, cost).await?;
        refusal(scenario, &agent, &books, process)
            .or(short)
            .map_or(Ok(()), |why| Err(Error::conflict(why)))?;
        self.audit_run(account, &who, "fault.add", (&record.run, scenario), "sent to the agent")
            .await?;
        Ok(Joined::Ordered { run: id, order })
    }

    /// Ending one that has ended changes nothing.
    pub async fn end_fault(&mut self, caller: &Caller, id: &str, index: usize) -> Result<()> {
        let record = self.record_of(&caller.account, id).await?;
        if record.run.status.is_final() || record.run.reason.is_some() {
            return Ok(());
        }
        let is_open: bool =
            values!("SELECT takes_faults AND is_running FROM open_runs WHERE run = $1", id)
                .fetch_one(self.db())
                .await?;
        if !is_open {
            return Err(Error::conflict(
                "only a live fault that was added by hand ends alone; cancel the run instead",
            ));
        }
        let mut ended = self.scenario_of(&record).await?;
        ended.faults = vec![
            ended
                .faults
                .get(index)
                .cloned()
                .ok_or_else(|| Error::missing("fault", &index.to_string()))?,
        ];
        self.audit_run(
            &caller.account,
            &caller.who(),
            "fault.end",
            (&record.run, &ended),
            "sent to the agent",
        )
        .await?;
        self.order(id, |run, _| ToAgent::EndFault { run, index }).await.map(drop)
    }

    pub async fn take_addition(
        &mut self,
        mut record: Record,
        order: i64,
        addition: Addition,
    ) -> Result<()> {
        let refusal = if let Addition::Refused(why) = &addition { Some(why) } else { None };
        let is_news = 1
            == execute!(
                self,
                "UPDATE orders SET is_answered = TRUE, is_live = $3, refusal = $4 WHERE id = $1 AND run = $2
                 AND NOT is_answered",
                order,
                &record.run.id,
                matches!(addition, Addition::Live(_)),
                refusal
            );
        match addition {
            Addition::Live(scenario) if is_news && scenario.name == record.run.scenario.id => {
                self.change_scenario(&mut record, &scenario).await
            }
            Addition::Live(_) => Ok(()),
            _ => {
                Books::open(self, &record.account)
                    .await?
                    .release_part(self, &record.run.id, order)
                    .await
            }
        }
    }

    async fn change_scenario(&mut self, record: &mut Record, scenario: &Scenario) -> Result<()> {
        self.store_scenario(&record.account, scenario, false).await?;
        record.run.scenario = scenario.into();
        self.save(&record.run).await
    }
}
