//! A run on several agents: an ordinary run for each, and a whole that hears of them all.

mod start;

use brownout_model::{Fleet, Frame, Part, Run, Sequel, SourceTally, Status, ToAgent};

use super::Record;
use crate::Platform;
use crate::error::{Error, Result};
use crate::ledger::Books;
use crate::store::{Tx, json};

impl Platform {
    /// Sees to the runs of which a part has ended.
    pub(crate) async fn tend_fleets(&self) -> Result<()> {
        let due: Vec<String> =
            values!("SELECT run FROM fleets WHERE has_news").fetch_all(self.reader()).await?;
        for id in due {
            let mut tx = self.begin().await?;
            if let Some(whole) = tx.record(&id).await?.filter(|whole| !whole.run.status.is_final())
            {
                tx.tend(whole).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }
}

impl Tx<'_> {
    async fn fleet(&mut self, whole: &str) -> Result<Fleet> {
        let state: String =
            values!("SELECT state FROM fleets WHERE run = $1", whole).fetch_one(self.db()).await?;
        Ok(serde_json::from_str(&state)?)
    }

    async fn save_fleet(&mut self, whole: &str, fleet: &Fleet, has_news: bool) -> Result<()> {
        execute!(
            self,
            "UPDATE fleets SET state = $2, has_news = has_news OR $3 WHERE run = $1",
            whole,
            json(fleet)?,
            has_news
        );
        Ok(())
    }

    async fn open_parts(&mut self, whole: &str) -> Result<Vec<String>> {
        Ok(values!("SELECT run FROM open_runs WHERE part_of = $1 ORDER BY number", whole)
            .fetch_all(self.db())
            .await?)
    }

    /// No part begins until all are ready and all are paid for.
    pub async fn grant_together(&mut self, part: &Record, whole: &str) -> Result<()> {
        let mut fleet = self.fleet(whole).await?;
        if fleet.is_last_ready(&part.run.id) {
            let (cost, parts) =
                (self.scenario_of(part).await?.cost(), self.open_parts(whole).await?);
            let mut books = Books::open(self, &part.account).await?;
            let refusal = books.shortfall(cost * parts.len() as u64, self.now);
            for run in parts {
                if refusal.is_none() {
                    books.reserve_tokens(self, &run, 0, cost).await?;
                }
                self.order(&run, |run, _| ToAgent::BudgetGranted { run, refusal: refusal.clone() })
                    .await?;
            }
        }
        self.save_fleet(whole, &fleet, false).await
    }

    pub async fn hear_frame_of_part(&mut self, part: &Record, frame: &Frame) -> Result<()> {
        let Some(whole) = part.run.part_of.as_ref().filter(|_| !matches!(frame, Frame::Load(_)))
        else {
            return Ok(());
        };
        let (mut fleet, scenario) = (self.fleet(whole).await?, self.scenario_of(part).await?);
        let sequel = fleet.hear_frame(&part.run.id, &part.run.executor, frame, &scenario);
        self.follow_up(whole, &fleet, sequel).await
    }

    pub async fn hear_second_of_part(
        &mut self,
        part: &Record,
        at_ms: u64,
        tallies: &[SourceTally],
    ) -> Result<()> {
        let Some(whole) = &part.run.part_of else { return Ok(()) };
        let mut fleet = self.fleet(whole).await?;
        fleet.hear_second(&part.run.id, at_ms, tallies);
        let sequel = if fleet.has_whole_second() {
            fleet.judge(&self.scenario_of(part).await?)
        } else {
            Sequel::default()
        };
        self.follow_up(whole, &fleet, sequel).await
    }

    /// What follows from it is left to the chores, since that may end other runs in turn.
    pub async fn hear_end_of_part(&mut self, part: &Run, status: Status) -> Result<()> {
        let Some(whole) = &part.part_of else { return Ok(()) };
        let mut fleet = self.fleet(whole).await?;
        fleet.hear_end(&part.id, status, self.tallies(&part.id).await?);
        self.save_fleet(whole, &fleet, true).await
    }

    async fn follow_up(
        &mut self,
        whole: &str,
        fleet: &Fleet,
        Sequel { frames, stop }: Sequel,
    ) -> Result<()> {
        for frame in &frames {
            self.add_frame(whole, frame).await?;
        }
        if let Some(why) = stop {
            for run in self.open_parts(whole).await? {
                self.order(&run, |run, _| ToAgent::Breach { run, why: why.clone() }).await?;
            }
        }
        self.save_fleet(whole, fleet, false).await
    }

    /// Stops the other parts if one has gone wrong or the whole is cancelled, and ends the whole with its last part.
    pub(super) async fn tend(&mut self, mut whole: Record) -> Result<Run> {
        let id = whole.run.id.clone();
        let mut parts = self.parts(&id).await?;
        let has_begun = self.fleet(&id).await?.has_begun();
        let is_amiss = |part: &&Run| {
            part.status.is_final()
                && !(has_begun && matches!(part.status, Status::Passed | Status::Failed))
        };
        let amiss = parts
            .iter()
            .find(is_amiss)
            .map(|part| format!("cancelled: the part on `{}` could not go on", part.executor));
        if let Some(why) = whole.run.reason.clone().or(amiss) {
            for part in
                parts.iter_mut().filter(|part| !part.status.is_final() && part.reason.is_none())
            {
                let record = self.record_of(&whole.account, &part.id).await?;
                *part = self.cancel_alone(record, &why).await?;
            }
        }
        let summary = |part: &Run| Part {
            agent: part.executor.clone(),
            run: part.id.clone(),
            status: part.status,
            reason: part.reason.clone(),
        };
        whole.run.parts = parts.iter().map(summary).collect();
        let (mut fleet, scenario) = (self.fleet(&id).await?, self.scenario_of(&whole).await?);
        let sequel = fleet.judge(&scenario);
        self.follow_up(&id, &fleet, sequel).await?;
        if !fleet.is_over() {
            execute!(self, "UPDATE fleets SET has_news = FALSE WHERE run = $1", &id);
            return self.save(&whole.run).await.map(|()| whole.run);
        }
        let frames: Vec<String> =
            values!("SELECT body FROM frames WHERE run = $1 AND event = 'load' ORDER BY id", &id)
                .fetch_all(self.db())
                .await?;
        let seconds: Vec<_> =
            frames.iter().filter_map(|frame| serde_json::from_str(frame).ok()).collect();
        let (status, reason, result) = fleet.conclude(&parts, &seconds, &scenario);
        whole.run.findings = result
            .iter()
            .flat_map(|result| &result.findings)
            .map(|finding| finding.id.clone())
            .collect();
        whole.run.result = result;
        match whole.run.reason.take() {
            Some(why) => self.close(&whole.account, whole.run, Status::Cancelled, Some(why)).await,
            None => self.close(&whole.account, whole.run, status, reason).await,
        }
    }

    async fn parts(&mut self, whole: &str) -> Result<Vec<Run>> {
        let bodies: Vec<String> =
            values!("SELECT body FROM runs WHERE part_of = $1 ORDER BY number", whole)
                .fetch_all(self.db())
                .await?;
        bodies.iter().map(|body| serde_json::from_str(body).map_err(Error::from)).collect()
    }
}
