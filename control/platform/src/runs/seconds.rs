//! Stores what running runs report every second. That is most of a large fleet's writes, so the reports of
//! many runs share a few statements.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brownout_model::{Frame, SecondFigures, SourceTally, ToAgent, hdr_log};
use brownout_policy::budget::started_minutes;

use super::fleet_progress::{PartSecond, merge_tallies};
use super::progress::extend_units_or_cancel;
use super::tables::frames::NewFrames;
use super::tables::histograms::{self, HistogramLine};
use super::tables::open_runs::{self, RunProgress};
use super::tables::runs;
use crate::error::Result;
use crate::store::Transaction;

pub(crate) struct SecondReport {
    pub agent_id: String,
    pub link_id: String,
    pub run_id: String,
    pub content: SecondContent,
}

pub(crate) enum SecondContent {
    Figures(SecondFigures),
    Tallies { at_ms: u64, tallies: Vec<SourceTally> },
}

#[derive(Default)]
struct Writes {
    frames: NewFrames,
    histograms: Vec<HistogramLine>,
    /// By the account and the id of the parent run.
    fleet_seconds: BTreeMap<(String, String), Vec<PartSecond>>,
    /// The units that are needed by runs which have outlasted their reservation.
    needed_units: BTreeMap<String, u64>,
}

pub(crate) async fn record_seconds(tx: &mut Transaction, reports: Vec<SecondReport>) -> Result<()> {
    let run_ids = reports.iter().map(|report| report.run_id.as_str()).collect();
    let mut running = open_runs::progress_of(tx, run_ids).await?;
    // Only the runs of these agents are covered by the transaction's lock.
    let agent_ids = BTreeSet::from_iter(reports.iter().map(|report| &report.agent_id));
    running.retain(|_, progress| agent_ids.contains(&progress.agent_id));
    let mut writes = Writes::default();
    for SecondReport { agent_id, link_id, run_id, content } in reports {
        let progress = running.get_mut(&run_id).filter(|progress| progress.agent_id == agent_id);
        match (progress, content) {
            (None, _) => tx.send_to_agent_on_commit(&link_id, ToAgent::Cancel { run: run_id }),
            (Some(progress), SecondContent::Figures(second)) => {
                writes.add_figures(tx, progress, second)?
            }
            (Some(progress), SecondContent::Tallies { at_ms, tallies }) => {
                writes.add_tallies(progress, at_ms, tallies)
            }
        }
    }
    open_runs::set_tallies(tx, running.values()).await?;
    writes.apply(tx).await
}

impl Writes {
    fn add_figures(
        &mut self,
        tx: &mut Transaction,
        progress: &mut RunProgress,
        second: SecondFigures,
    ) -> Result<()> {
        let minutes = started_minutes(Duration::from_millis(second.at_ms));
        if minutes > progress.run.units.reserved {
            self.needed_units.insert(progress.run.id.clone(), minutes);
        }
        self.frames.push(tx, &progress.run.id, &mut progress.last_frame_id, &Frame::Load(second))
    }

    /// The run's totals are its result if the agent is then lost.
    fn add_tallies(
        &mut self,
        progress: &mut RunProgress,
        at_ms: u64,
        mut tallies: Vec<SourceTally>,
    ) {
        if let Some(of_load) = tallies.iter().find(|tally| tally.proxy.is_none()) {
            self.add_histogram(progress, at_ms, of_load);
        }
        tallies.truncate(SourceTally::MAX_SOURCES);
        if let Some(parent_id) = &progress.run.part_of {
            let second =
                PartSecond { part_id: progress.run.id.clone(), at_ms, tallies: tallies.clone() };
            self.fleet_seconds
                .entry((progress.account.clone(), parent_id.clone()))
                .or_default()
                .push(second);
        }
        SourceTally::accumulate(&mut progress.totals, tallies);
        progress.totals.truncate(SourceTally::MAX_SOURCES);
    }

    fn add_histogram(&mut self, progress: &mut RunProgress, at_ms: u64, of_load: &SourceTally) {
        let start_ms = progress.histogram_end_ms as u64;
        let end_ms = at_ms.max(start_ms + 1);
        // Ignoring times far beyond the reserved minutes bounds the rows that an agent can add.
        if end_ms <= (progress.run.units.reserved + 1).saturating_mul(60_000)
            && let Some(line) = hdr_log::line(start_ms, end_ms, of_load.tally().latencies)
        {
            progress.histogram_end_ms = end_ms as i64;
            self.histograms.push(HistogramLine {
                run_id: progress.run.id.clone(),
                end_ms: end_ms as i64,
                line,
            });
        }
    }

    async fn apply(self, tx: &mut Transaction) -> Result<()> {
        self.frames.insert(tx).await?;
        histograms::insert(tx, &self.histograms).await?;
        for ((account, parent_id), seconds) in self.fleet_seconds {
            merge_tallies(tx, &account, &parent_id, seconds).await?;
        }
        for (run_id, units) in self.needed_units {
            if let Some(stored) = runs::find(tx, &run_id).await? {
                extend_units_or_cancel(tx, stored, units).await?;
            }
        }
        Ok(())
    }
}
