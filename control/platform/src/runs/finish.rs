//! The one place where a run ends: its books are settled, and everyone who waits for it is told.

use std::time::Duration;

use brownout_model::{Frame, Run, RunResult, SourceTally, Status};
use brownout_policy::budget::started_minutes;
use brownout_policy::measure::Verdict;

use super::Record;
use crate::error::Result;
use crate::events::Happening;
use crate::ledger::Books;
use crate::store::Tx;

impl Tx<'_> {
    pub async fn finish(
        &mut self,
        mut record: Record,
        status: Status,
        reason: Option<String>,
    ) -> Result<Run> {
        let mut books = self.account_for_result(&mut record).await?;
        let Record { account, mut run, .. } = record;
        let minutes = run
            .result
            .as_ref()
            .map_or(0, |result| started_minutes(Duration::from_millis(result.duration_ms)));
        if minutes > run.units.reserved && books.reserve_units(self, &run.id, minutes).await? {
            run.units.reserved = minutes;
        }
        run.units.spent = minutes.min(run.units.reserved);
        books.settle(self, &run.id, run.units.spent).await?;
        self.hear_end_of_part(&run, status).await?;
        self.close(&account, run, status, reason).await
    }

    /// Once its books are settled.
    pub(super) async fn close(
        &mut self,
        account: &str,
        mut run: Run,
        status: Status,
        reason: Option<String>,
    ) -> Result<Run> {
        (run.status, run.reason, run.finished_at) = (status, reason, Some(self.now));
        execute!(self, "DELETE FROM open_runs WHERE run = $1", &run.id);
        execute!(
            self,
            "UPDATE orders SET message = NULL, is_answered = TRUE WHERE run = $1",
            &run.id
        );
        self.save(&run).await?;
        self.audit_outcome(&run).await?;
        self.add_frame(&run.id, &Frame::Finished { run: run.clone().into() }).await?;
        if run.part_of.is_none() {
            self.announce(account, Happening::run_finished(&run)).await?;
        }
        self.wake_chores();
        Ok(run)
    }

    /// The agent's last word. If its link was lost first, the run stays an error and gains the full result.
    pub async fn take_report(&mut self, mut record: Record, report: Run) -> Result<()> {
        if record.run.status == Status::Running {
            let status = if report.status.is_final() { report.status } else { Status::Error };
            // The platform knows who cancelled it.
            let reason =
                record.run.reason.take().filter(|_| status == Status::Cancelled).or(report.reason);
            record.run.result = report.result;
            return self.finish(record, status, reason).await.map(drop);
        }
        let was_lost = record.run.status == Status::Error && record.run.started_at.is_some();
        if let Some(mut result) = report.result.filter(|_| was_lost) {
            result.verdict =
                if result.verdict == Verdict::Fail { Verdict::Fail } else { Verdict::Inconclusive };
            let unpaid = started_minutes(Duration::from_millis(result.duration_ms))
                .min(record.run.units.reserved)
                .saturating_sub(record.run.units.spent);
            record.run.result = Some(result);
            let mut books = self.account_for_result(&mut record).await?;
            record.run.units.spent += books.spend_late(self, &record.run.id, unpaid).await?;
            self.save(&record.run).await?;
        }
        Ok(())
    }

    /// Ends a run whose agent is gone, with what its frames had told.
    pub async fn give_up(&mut self, id: &str, driver: &str, why: &str) -> Result<()> {
        let Some(mut record) = self.record(id).await? else { return Ok(()) };
        let bodies: Vec<String> = values!(
            "SELECT body FROM frames WHERE run = $1
             AND (event IN ('started', 'timeline') OR id = (SELECT MAX(id) FROM frames WHERE run = $1))
             ORDER BY id",
            id).fetch_all(self.db()).await?;
        let frames = bodies.iter().filter_map(|body| serde_json::from_str(body).ok());
        record.run.result = RunResult::salvage(frames, &self.tallies(id).await?, driver);
        self.finish(record, Status::Error, Some(format!("{why}, which ends every fault")))
            .await
            .map(drop)
    }

    pub async fn tallies(&mut self, run: &str) -> Result<Vec<SourceTally>> {
        let tallies: String = values!("SELECT tallies FROM open_runs WHERE run = $1", run)
            .fetch_one(self.db())
            .await?;
        Ok(serde_json::from_str(&tallies)?)
    }

    /// Charges for its faults and files its findings. Doing so again changes nothing.
    async fn account_for_result(
        &mut self,
        Record { account, is_private, run, .. }: &mut Record,
    ) -> Result<Books> {
        let mut books = Books::open(self, account).await?;
        let Some(result) = &run.result else { return Ok(books) };
        for (index, fault) in result
            .faults
            .iter()
            .enumerate()
            .take(brownout_policy::scenario::MAX_FAULTS)
            .filter(|_| !*is_private)
        {
            books.charge(self, &run.id, index, fault).await?;
        }
        for finding in result.findings.iter().take(crate::findings::MAX_IN_A_RUN) {
            if !run.findings.contains(&finding.id) {
                self.file_finding(account, &run.id, finding).await?;
                run.findings.push(finding.id.clone());
            }
        }
        Ok(books)
    }
}
