//! A run's record, from its start to its end.

mod by_hand;
mod cancel;
mod dispatch;
mod finish;
mod fleet;
mod live;
mod start;

use brownout_model::{Frame, Run};
use brownout_policy::scenario::Scenario;
pub(crate) use by_hand::Quote;
pub(crate) use live::LiveFault;
pub(crate) use start::Wish;

use crate::error::{Error, Result};
use crate::feed::{Told, Topic};
use crate::scenarios;
use crate::store::{Tx, json};

/// A day's run sends a third as many. An agent that sends more is not heard.
const MAX_FRAMES: i64 = 300_000;
const MAX_FRAME_BYTES: usize = 256 << 10;

pub(crate) struct Record {
    pub account: String,
    pub agent_id: String,
    /// Its agent is a `run --policy`'s, which pays no tokens to the account.
    pub is_private: bool,
    pub run: Run,
}

impl Tx<'_> {
    pub async fn record(&mut self, id: &str) -> Result<Option<Record>> {
        let found: Option<(String, String, bool, String)> = rows!(
            "SELECT r.account, r.agent_id, COALESCE(g.is_private, FALSE), r.body
             FROM runs r LEFT JOIN agents g ON g.id = r.agent_id WHERE r.id = $1",
            id
        )
        .fetch_optional(self.db())
        .await?;
        found
            .map(|(account, agent_id, is_private, body)| {
                Ok(Record { account, agent_id, is_private, run: serde_json::from_str(&body)? })
            })
            .transpose()
    }

    pub async fn record_of(&mut self, account: &str, id: &str) -> Result<Record> {
        self.record(id)
            .await?
            .filter(|record| record.account == account)
            .ok_or_else(|| Error::missing("run", id))
    }

    pub async fn save(&mut self, run: &Run) -> Result<()> {
        execute!(
            self,
            "UPDATE runs SET status = $2, finished_at = $3, body = $4 WHERE id = $1",
            &run.id,
            run.status.name(),
            run.finished_at.map(|at| at.ms()),
            json(run)?
        );
        execute!(
            self,
            "UPDATE open_runs SET version = $2, awaits_person = $3 WHERE run = $1",
            &run.id,
            &run.scenario.version,
            run.awaits_confirmation()
        );
        Ok(())
    }

    /// A scenario is kept for as long as an open run has it.
    pub async fn scenario_of(&mut self, Record { account, run, .. }: &Record) -> Result<Scenario> {
        let found =
            scenarios::find(self.db(), account, &run.scenario.id, Some(&run.scenario.version))
                .await?;
        found.ok_or_else(|| Error::missing("scenario", &run.scenario.id))
    }

    pub async fn add_frame(&mut self, run: &str, frame: &Frame) -> Result<()> {
        let id: i64 = values!("SELECT COALESCE(MAX(id), 0) + 1 FROM frames WHERE run = $1", run)
            .fetch_one(self.db())
            .await?;
        let (body, is_last) = (json(frame)?, matches!(frame, Frame::Finished { .. }));
        if (id <= MAX_FRAMES && body.len() <= MAX_FRAME_BYTES) || is_last {
            execute!(
                self,
                "INSERT INTO frames (run, id, at, event, body) VALUES ($1, $2, $3, $4, $5)",
                run,
                id,
                self.now.ms(),
                frame.name(),
                (!is_last).then_some(&body)
            );
            self.tell(Topic::Run(run.into()), Told { id, event: frame.name().into(), data: body });
        }
        Ok(())
    }
}

impl crate::Platform {
    pub(crate) async fn run_json(&self, account: &str, id: &str) -> Result<String> {
        let body = values!("SELECT body FROM runs WHERE id = $1 AND account = $2", id, account);
        body.fetch_optional(self.reader()).await?.ok_or_else(|| Error::missing("run", id))
    }
}
