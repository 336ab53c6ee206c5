//! What all of an agent's runs share: the proxies, the fault budget and the link to the platform.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use brownout_model::{Frame, FromAgent, Job, Run, Status};
use brownout_policy::budget::Bucket;
use brownout_policy::fault::Fault;
use brownout_proxy::io::now;
use brownout_proxy::{DataPlaneError, LiveFault, RunId, RunSettings};
use crossbeam_channel::Sender;

use crate::measured_runs::MeasuredRuns;
use crate::metrics::AgentMonitor;
use crate::outbox::Outbox;
use crate::proxy_set::ProxySet;
use crate::sync::lock;

const MAX_REMEMBERED_FAULTS: usize = 4_096;

pub(crate) struct RunResources {
    pub proxies: ProxySet,
    pub budget: Bucket,
    pub outbox: Outbox,
    pub monitor: AgentMonitor,
    /// The name that the platform gave this agent.
    pub agent_name: String,
    pub measured_runs: MeasuredRuns,
    /// Those of all runs. Other threads read them.
    pub live_faults: SharedFaults,
    /// The ids of the latest faults that name a caller. Their last hits are read after they have ended.
    caller_faults: BTreeSet<u64>,
    next_fault_id: u64,
}

pub(crate) type SharedFaults = Arc<Mutex<BTreeMap<u64, Arc<LiveFault>>>>;

impl RunResources {
    pub fn new(proxies: ProxySet, outbox: Sender<FromAgent>, monitor: AgentMonitor) -> Self {
        Self {
            budget: Bucket::full(proxies.served.policy.budget, now()),
            proxies,
            outbox: Outbox(outbox),
            monitor,
            agent_name: String::new(),
            measured_runs: MeasuredRuns::default(),
            live_faults: SharedFaults::default(),
            caller_faults: BTreeSet::new(),
            next_fault_id: 0,
        }
    }

    pub fn new_fault_id(&mut self, fault: &Fault) -> u64 {
        self.next_fault_id += 1;
        if !fault.matcher.caller().is_empty() {
            self.caller_faults.insert(self.next_fault_id);
        }
        if self.caller_faults.len() > MAX_REMEMBERED_FAULTS {
            self.caller_faults.pop_first();
        }
        self.next_fault_id
    }

    pub fn is_for_callers(&self, fault_id: u64) -> bool {
        self.caller_faults.contains(&fault_id)
    }

    /// Makes the shards carry out exactly the `live_faults`.
    pub fn publish_faults(&self) -> Result<(), DataPlaneError> {
        let live = Vec::from_iter(lock(&self.live_faults).values().cloned());
        self.proxies.plane.set_faults(&live)
    }

    /// It may be the last collection of one run.
    pub fn collect_tallies(&mut self, ending: Option<RunId>) -> Result<(), DataPlaneError> {
        let collection = self.proxies.collect_tallies(ending, &self.outbox)?;
        self.measured_runs.distribute(&collection);
        Ok(())
    }

    /// Measures for this run, by these settings, from now on. Faults are drawn from its `seed` if it
    /// is alone, since all runs share the shards' random numbers.
    pub fn measure(
        &mut self,
        settings: RunSettings,
        seed: Option<u64>,
    ) -> Result<(), DataPlaneError> {
        // What came before goes to the metrics, and to the runs that were there.
        self.collect_tallies(None)?;
        self.measured_runs.set(settings);
        let runs = self.measured_runs.settings();
        self.proxies.plane.set_runs(&runs, seed.filter(|_| runs.len() == 1))
    }

    pub fn stop_measuring(&mut self, run: RunId) -> Result<(), DataPlaneError> {
        self.measured_runs.remove(run);
        self.proxies.plane.set_runs(&self.measured_runs.settings(), None)
    }

    /// The record of a job that has ended, as yet without a result.
    pub fn run_record(&self, job: &Job, status: Status, reason: Option<String>) -> Run {
        let queued = Run::queued(
            job.run.clone(),
            &job.scenario,
            self.proxies.served.policy.agent.environment.clone(),
            self.agent_name.clone(),
            job.started_by.clone(),
        );
        Run { status, reason, ..queued }
    }

    /// Counts the run in the metrics, and sends its last frame.
    pub fn report_finished(&self, run: Run) {
        let status = run.status.name();
        self.monitor.update(|metrics| *metrics.finished_runs.entry(status).or_default() += 1);
        let run_id = run.id.clone();
        self.outbox.send_frame(&run_id, Frame::Finished { run: run.into() });
    }

    pub fn report_never_started(&self, job: &Job, status: Status, reason: String) {
        self.report_finished(self.run_record(job, status, Some(reason)));
    }
}
