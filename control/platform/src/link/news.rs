//! Recording what an agent says. It is heard only about its own runs.

use std::time::Duration;

use brownout_model::{Frame, FromAgent, Run, SourceTally, Status, ToAgent, hdr_log};
use brownout_policy::budget::started_minutes;
use brownout_policy::scenario::MAX_FAULTS;
use tokio::sync::mpsc;

use crate::Platform;
use crate::error::Result;
use crate::ledger::Books;
use crate::runs::Record;
use crate::store::{Tx, json};

const BATCH: usize = 64;
const MAX_ID_BYTES: usize = 64;

/// Returns when the link has closed and all is written, or when the store fails.
pub(super) async fn record(
    platform: &Platform,
    agent: &str,
    link: &str,
    news: &mut mpsc::Receiver<FromAgent>,
) -> Result<()> {
    let mut batch = Vec::new();
    while news.recv_many(&mut batch, BATCH).await > 0 {
        batch.retain(|message| {
            matches!(message, FromAgent::Hello(_) | FromAgent::Bucket { .. })
                || message.run().is_some_and(|run| run.len() <= MAX_ID_BYTES)
        });
        if batch.is_empty() {
            continue;
        }
        let mut tx = platform.begin().await?;
        for message in batch.drain(..) {
            if let Some(reply) = tx.hear(agent, message).await? {
                let link = link.to_owned();
                tx.afterwards(move |platform| platform.0.links.send(&link, reply));
            }
        }
        tx.commit().await?;
    }
    Ok(())
}

impl Tx<'_> {
    async fn hear(&mut self, agent: &str, message: FromAgent) -> Result<Option<ToAgent>> {
        if let FromAgent::Hello(announcement) = &message {
            return self.take_announcement(agent, announcement).await.map(|()| None);
        }
        if let FromAgent::Bucket { tokens } = message {
            let tokens = i64::try_from(tokens).ok();
            execute!(self, "UPDATE agents SET tokens = $2 WHERE id = $1", agent, tokens);
            return Ok(None);
        }
        let run = message.run().unwrap_or_default().to_owned();
        let record = self.record(&run).await?.filter(|record| record.agent_id == agent);
        if let FromAgent::Frame { frame: Frame::Finished { run: report }, .. } = message {
            if let Some(record) = record {
                self.take_report(record, *report).await?;
            }
            return Ok(Some(ToAgent::Stored { run }));
        }
        // Such as a run on the executor whose account was deleted.
        let Some(record) = record.filter(|record| record.run.status == Status::Running) else {
            return Ok(Some(ToAgent::Cancel { run }));
        };
        match message {
            FromAgent::BudgetWanted { .. } if let Some(whole) = &record.run.part_of => {
                self.grant_together(&record, whole).await?
            }
            FromAgent::BudgetWanted { .. } => return self.grant(&record).await.map(Some),
            FromAgent::Frame { frame, .. } => self.take_frame(record, &frame).await?,
            FromAgent::FaultAdded { order, addition, .. } => {
                self.take_addition(record, order, addition).await?
            }
            FromAgent::Tallies { mut tallies, at_ms, .. } => {
                if let Some(load) = tallies.iter().find(|tally| tally.proxy.is_none()) {
                    self.add_histogram(&record.run, at_ms, load).await?;
                }
                let mut totals = self.tallies(&run).await?;
                tallies.truncate(SourceTally::MOST);
                self.hear_second_of_part(&record, at_ms, &tallies).await?;
                SourceTally::accumulate(&mut totals, tallies);
                totals.truncate(SourceTally::MOST);
                execute!(
                    self,
                    "UPDATE open_runs SET tallies = $2 WHERE run = $1",
                    &run,
                    json(&totals)?
                );
            }
            FromAgent::Hello(_)
            | FromAgent::Heartbeat
            | FromAgent::Bucket { .. }
            | FromAgent::Trouble { .. } => {}
        }
        Ok(None)
    }

    /// A time far past what the run has reserved is not believed.
    async fn add_histogram(&mut self, run: &Run, to_ms: u64, load: &SourceTally) -> Result<()> {
        let from_ms: i64 =
            values!("SELECT COALESCE(MAX(to_ms), 0) FROM histograms WHERE run = $1", &run.id)
                .fetch_one(self.db())
                .await?;
        let to_ms = to_ms.max(from_ms as u64 + 1);
        let is_paid = to_ms <= (run.units.reserved + 1).saturating_mul(60_000);
        if let Some(line) =
            hdr_log::line(from_ms as u64, to_ms, load.tally().latencies).filter(|_| is_paid)
        {
            execute!(
                self,
                "INSERT INTO histograms (run, to_ms, at, line) VALUES ($1, $2, $3, $4)",
                &run.id,
                to_ms as i64,
                self.now.ms(),
                line
            );
        }
        Ok(())
    }

    async fn grant(&mut self, record: &Record) -> Result<ToAgent> {
        let run = record.run.id.clone();
        if record.run.reason.is_some() {
            return Ok(ToAgent::Cancel { run });
        }
        let cost = if record.is_private { 0 } else { self.scenario_of(record).await?.cost() };
        let refusal =
            Books::open(self, &record.account).await?.reserve_tokens(self, &run, 0, cost).await?;
        Ok(ToAgent::BudgetGranted { run, refusal })
    }

    async fn take_frame(&mut self, mut record: Record, frame: &Frame) -> Result<()> {
        self.add_frame(&record.run.id, frame).await?;
        self.hear_frame_of_part(&record, frame).await?;
        if let (Frame::Timeline { index: index @ ..MAX_FAULTS, fault, .. }, false) =
            (frame, record.is_private)
        {
            Books::open(self, &record.account)
                .await?
                .charge(self, &record.run.id, *index, fault)
                .await?;
        }
        // A command, or faults added by hand, can make a run outlast what it reserved.
        let minutes = started_minutes(Duration::from_millis(frame.at_ms().unwrap_or(0)));
        if minutes <= record.run.units.reserved {
            return Ok(());
        }
        if Books::open(self, &record.account)
            .await?
            .reserve_units(self, &record.run.id, minutes)
            .await?
        {
            record.run.units.reserved = minutes;
            self.save(&record.run).await
        } else {
            self.cancel(record, "cancelled: the account has no units left").await.map(drop)
        }
    }
}
