//! Decides which runs can share an agent, from the traffic that each can touch.

use std::collections::BTreeSet;

use brownout_model::{Announcement, Frame, Run, StartedBy, Status, Timestamp};
use brownout_policy::fault::Fault;
use brownout_policy::scenario::{Footprint, Scenario};

use super::tables::frames::{self, TimelineFrame};
use super::tables::open_runs::{self, ReadyRun};
use super::tables::runs::{self, StoredRun};
use crate::agents::{self, Agent};
use crate::error::Result;
use crate::store::Connection;

/// How far down an agent's queue a run may be, and still start before those ahead of it.
const MAX_QUEUE_DEPTH: i64 = 16;

/// The runs that are running or queued on one agent.
pub(super) struct AgentRuns<'a> {
    announcement: &'a Announcement,
    open: Vec<OpenRun>,
}

struct OpenRun {
    stored: StoredRun,
    scenario: Scenario,
    footprint: Footprint,
    accepts_manual_faults: bool,
}

/// A queued run that can start beside those on its agent. It overtakes no run whose traffic it could touch.
pub(super) async fn next_ready(
    db: &mut Connection,
    process_id: &str,
    now: Timestamp,
) -> Result<Option<ReadyRun>> {
    for (account, agent_name) in open_runs::busy_agents_with_queue(db, process_id).await? {
        let Some(Agent { id, policy: Some(announcement), .. }) =
            agents::find(db, &account, &agent_name).await?
        else {
            continue;
        };
        let open = open_runs_on(db, &id, &announcement).await?;
        let (running, mut queued): (Vec<_>, Vec<_>) =
            open.iter().partition(|open| open.run().status == Status::Running);
        queued.retain(|open| !open.run().awaits_confirmation());
        let running = Vec::from_iter(running.iter().map(|open| open.footprint.clone()));
        for (position, candidate) in queued.iter().enumerate() {
            let overtakes = queued[..position]
                .iter()
                .any(|earlier| earlier.footprint.overlaps(&candidate.footprint));
            if !overtakes
                && candidate.footprint.fits_beside(&running, announcement.max_rate)
                && let Some(ready) =
                    open_runs::find_ready(db, process_id, now, &candidate.run().id, true).await?
            {
                return Ok(Some(ready));
            }
        }
    }
    Ok(None)
}

impl<'a> AgentRuns<'a> {
    /// `None` if the agent has never connected.
    pub async fn load(db: &mut Connection, agent: &'a Agent) -> Result<Option<Self>> {
        let Some(announcement) = &agent.policy else { return Ok(None) };
        Ok(Some(Self { announcement, open: open_runs_on(db, &agent.id, announcement).await? }))
    }

    /// The run that a manual fault joins. Faults on the same traffic share a run, so that the bounds hold
    /// for all of them together. One person's faults for all callers do too.
    pub fn into_run_to_join(mut self, added: &Scenario, by: &StartedBy) -> Option<StoredRun> {
        let footprint = self.announcement.footprint(added);
        let can_join = |run: &OpenRun| self.can_join(run, added, &footprint);
        let shares_traffic = |run: &OpenRun| run.footprint.overlaps(&footprint);
        let is_own = |run: &OpenRun| {
            run.run().started_by == *by
                && !run.footprint.is_for_callers()
                && !footprint.is_for_callers()
        };
        let index = self.open.iter().position(|run| shares_traffic(run) && can_join(run));
        let index =
            index.or_else(|| self.open.iter().position(|run| is_own(run) && can_join(run)))?;
        Some(self.open.swap_remove(index).stored)
    }

    /// The scenario of a run for which a new run would have to wait.
    pub fn run_in_the_way(&self, new: &Scenario) -> Option<String> {
        let (footprint, max_rate) = (self.announcement.footprint(new), self.announcement.max_rate);
        let is_in_the_way = |open: &&OpenRun| {
            !open.run().awaits_confirmation()
                && !footprint.fits_beside(std::slice::from_ref(&open.footprint), max_rate)
        };
        self.open.iter().find(is_in_the_way).map(|open| open.scenario.name.clone())
    }

    /// Whether one of the runs has this very fault, live or still to come.
    pub async fn has_same_fault(
        &self,
        db: &mut Connection,
        account: &str,
        fault: &Fault,
    ) -> Result<bool> {
        let mut ended = BTreeSet::new();
        for TimelineFrame { run_id, frame, .. } in
            frames::timelines_of_open_runs(db, account).await?
        {
            if let Frame::Timeline { index, fault, .. } = frame
                && fault.ended_by.is_some()
            {
                ended.insert((run_id, index));
            }
        }
        for open in self.open.iter().filter(|open| open.run().reason.is_none()) {
            for (index, mut other) in open.scenario.faults.iter().cloned().enumerate() {
                other.at = fault.at;
                if other == *fault && !ended.contains(&(open.run().id.clone(), index)) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn can_join(&self, run: &OpenRun, added: &Scenario, footprint: &Footprint) -> bool {
        let mut grown = run.scenario.clone();
        grown.faults.extend_from_slice(&added.faults);
        let grown = self.announcement.footprint(&grown);
        let is_in_the_way = |other: &OpenRun| {
            other.run().id != run.run().id
                && other.run().status == Status::Running
                && other.footprint.overlaps(&grown)
        };
        // A run that waits can take the fault only if that would have to wait too.
        let may_wait = self.open.iter().any(|other| other.footprint.overlaps(footprint));
        run.accepts_manual_faults
            && (!self.open.iter().any(is_in_the_way)
                || (run.run().status == Status::Queued && may_wait))
    }
}

impl OpenRun {
    fn run(&self) -> &Run {
        &self.stored.run
    }
}

/// Those that are running, and then the first that are queued. Runs that only check are left out.
async fn open_runs_on(
    db: &mut Connection,
    agent_id: &str,
    announcement: &Announcement,
) -> Result<Vec<OpenRun>> {
    let (mut open, limit) =
        (Vec::new(), i64::from(announcement.max_concurrent_jobs) + MAX_QUEUE_DEPTH);
    for (run_id, accepts_manual_faults) in
        open_runs::exclusive_on_agent(db, agent_id, limit).await?
    {
        let Some(stored) = runs::find(db, &run_id).await? else { continue };
        // A run whose scenario cannot be read fails when its turn comes.
        let Ok(scenario) = stored.load_scenario(db).await else { continue };
        let footprint = match stored.run.part_of {
            Some(_) => Footprint::whole_agent(&scenario),
            None => announcement.footprint(&scenario),
        };
        open.push(OpenRun { stored, scenario, footprint, accepts_manual_faults });
    }
    Ok(open)
}
