//! The queues. There is no global one: a run waits only for its own account and its own agent.

use brownout_model::{Confirmed, Job, Run, Status, ToAgent};
use brownout_policy::scenario::Scenario;

use crate::Platform;
use crate::error::Result;
use crate::store::{Connection, Tx};

/// The run, its agent's link, whether it takes faults, and whether it has a command.
type Next = (String, String, bool, bool);

impl Platform {
    /// Starts every run whose turn has come on an agent of this process.
    pub(crate) async fn dispatch(&self) -> Result<()> {
        // Looking first spares other processes the store's lock while there is nothing to do.
        while next(&mut self.reader().acquire().await?, self).await?.is_some() {
            let mut tx = self.begin().await?;
            if let Some(next) = next(tx.db(), self).await? {
                tx.hand_over(next).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }
}

/// The account that the executor served longest ago goes first, and each account's runs go in order.
/// No account gets more than half of the executor, and no run overtakes one that waits for several agents.
async fn next(db: &mut Connection, platform: &Platform) -> Result<Option<Next>> {
    Ok(rows!(
        "SELECT o.run, g.link, o.takes_faults, o.with_command
         FROM open_runs o JOIN agents g ON g.id = o.agent_id JOIN accounts a ON a.name = o.account
         WHERE g.process = $1 AND NOT o.is_running AND NOT o.awaits_person AND o.part_of IS NULL
         AND (o.lapses_at IS NULL OR o.lapses_at > $2)
           AND a.concurrent_runs > (SELECT COUNT(*) FROM open_runs r WHERE r.account = o.account
           AND r.is_running = TRUE AND r.part_of IS NULL)
           AND g.max_jobs > (SELECT COUNT(*) FROM open_runs r WHERE r.agent_id = o.agent_id
           AND r.is_running = TRUE)
           AND (g.account IS NOT NULL OR (g.max_jobs + 1) / 2 > (SELECT COUNT(*) FROM open_runs r
               WHERE r.agent_id = o.agent_id AND r.account = o.account AND r.is_running = TRUE))
           AND NOT EXISTS (SELECT 1 FROM open_runs p JOIN open_runs w ON w.run = p.part_of
               WHERE p.agent_id = o.agent_id AND p.is_running = FALSE AND p.number < o.number AND NOT w.awaits_person)
           AND NOT (o.is_exclusive AND EXISTS
               (SELECT 1 FROM open_runs r WHERE r.agent_id = o.agent_id AND r.is_running = TRUE
               AND r.is_exclusive))
         ORDER BY a.executor_turn, o.number LIMIT 1",
        &platform.0.presence.id,
        platform.now().ms()
    )
    .fetch_optional(db)
    .await?)
}

impl Tx<'_> {
    async fn hand_over(&mut self, (id, link, is_open, with_command): Next) -> Result<()> {
        let Some(mut record) = self.record(&id).await? else { return Ok(()) };
        let scenario = match self.scenario_of(&record).await {
            Ok(scenario) => scenario,
            // One run that cannot be read must not hold up all the others.
            Err(error) => {
                return self.finish(record, Status::Error, Some(error.to_string())).await.map(drop);
            }
        };
        let run = &mut record.run;
        self.mark_running(run).await?;
        if run.executor == crate::agents::EXECUTOR {
            execute!(
                self,
                "UPDATE accounts SET executor_turn = (SELECT MAX(executor_turn) + 1 FROM accounts)
                 WHERE name = $1",
                &record.account
            );
        }
        let confirmed_by = run.confirmation.as_ref().and_then(|asked| asked.confirmed_by.clone());
        let job = Job { with_command, is_open, ..job(run, scenario, confirmed_by) };
        self.afterwards(move |platform| platform.0.links.send(&link, ToAgent::Start(job.into())));
        Ok(())
    }

    pub(super) async fn mark_running(&mut self, run: &mut Run) -> Result<()> {
        (run.status, run.started_at) = (Status::Running, Some(self.now));
        execute!(
            self,
            "UPDATE open_runs SET is_running = TRUE, lapses_at = NULL WHERE run = $1",
            &run.id
        );
        self.save(run).await
    }
}

pub(super) fn job(run: &Run, scenario: Scenario, confirmed_by: Option<String>) -> Job {
    let confirmed = |by| Confirmed {
        run: run.id.clone(),
        agent: run.executor.clone(),
        version: scenario.version(),
        by,
    };
    Job {
        run: run.id.clone(),
        confirmed: confirmed_by.map(confirmed),
        scenario,
        started_by: run.started_by.clone(),
        with_command: false,
        is_open: false,
        one_of: None,
        seed: run.replay_of.as_ref().map(|replayed| replayed.seed),
    }
}
