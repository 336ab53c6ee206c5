//! What all of an agent's runs share: the proxies, the fault budget and the link to the platform.

use brownout_model::{Frame, FromAgent, Job, Run, Status};
use brownout_policy::budget::Bucket;
use brownout_proxy::io::now;
use brownout_proxy::{CollectedTallies, DataPlaneError};
use crossbeam_channel::Sender;

use crate::metrics::AgentMonitor;
use crate::outbox::Outbox;
use crate::proxy_set::ProxySet;

pub(crate) struct RunResources {
    pub proxies: ProxySet,
    pub budget: Bucket,
    pub outbox: Outbox,
    pub monitor: AgentMonitor,
    /// The name that the platform gave this agent.
    pub agent_name: String,
    next_fault_id: u64,
}

impl RunResources {
    pub fn new(proxies: ProxySet, outbox: Sender<FromAgent>, monitor: AgentMonitor) -> Self {
        Self {
            budget: Bucket::full(proxies.served.policy.budget, now()),
            proxies,
            outbox: Outbox(outbox),
            monitor,
            agent_name: String::new(),
            next_fault_id: 0,
        }
    }

    /// Takes `count` consecutive fault ids, and returns the first.
    pub fn allocate_fault_ids(&mut self, count: usize) -> u64 {
        let first = self.next_fault_id;
        self.next_fault_id += count as u64;
        first
    }

    pub fn collect_tallies(&mut self, is_last: bool) -> Result<CollectedTallies, DataPlaneError> {
        self.proxies.collect_tallies(is_last, &self.outbox)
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
