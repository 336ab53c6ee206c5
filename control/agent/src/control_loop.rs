//! The control thread's loop, which admits jobs, reserves their budget and steps the active runs.

use std::time::Duration;

use brownout_model::{AddFaultOutcome, FromAgent, Job, Status, ToAgent};
use brownout_policy::Moment;
use brownout_policy::budget::Reservation;
use brownout_policy::policy_file::{Policy, ProxyPolicy};
use brownout_policy::scenario::{Refusal, Scenario};
use brownout_proxy::io::now;
use brownout_proxy::{CapturedConnection, LEASE};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::active_run::ActiveRun;
use crate::admission::JobAdmission;
use crate::differential::{Judgement, TappedTraffic};
use crate::error::StartError;
use crate::prepared_run::PreparedRun;
use crate::run::Interruption;
use crate::run_resources::RunResources;

const MAX_MESSAGES_PER_ITERATION: usize = 1_024;
const IDLE_COLLECTION_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) enum ControlMessage {
    FromPlatform(ToAgent),
    /// The outcome of the change goes back through the sender.
    ChangeConfig(ConfigChange, Sender<Result<(), String>>),
    /// A connection, with the name of its proxy.
    Captured(String, CapturedConnection),
    TapTraffic(Sender<TappedTraffic>),
    /// The judgement of the run with this id.
    Judged(String, Judgement),
}

pub(crate) enum ConfigChange {
    Reload(Box<Policy>),
    AddProxy(Box<ProxyPolicy>),
    RemoveProxy(String),
}

pub(crate) struct ControlLoop {
    resources: RunResources,
    admission: JobAdmission,
    awaiting_budget: Vec<PendingRun>,
    running: Vec<ActiveRun>,
}

/// A job that this agent has admitted, and whose budget the platform has yet to grant.
struct PendingRun {
    job: Job,
    reservation: Reservation,
    /// Only a part of a run on several agents is prepared this early.
    prepared: Option<Result<PreparedRun, String>>,
}

impl ControlLoop {
    pub fn new(resources: RunResources) -> Self {
        Self {
            resources,
            admission: JobAdmission::default(),
            awaiting_budget: Vec::new(),
            running: Vec::new(),
        }
    }

    /// Runs until the agent is dropped, or a shard is lost.
    pub fn serve(mut self, inbox: &Receiver<ControlMessage>) {
        let mut last_message_at = now();
        let mut next_idle_collection = now();
        loop {
            let run_wakes = self.running.iter().map(|active| active.state.next_wake());
            let next_wake = run_wakes.fold(next_idle_collection, Moment::min);
            let received = inbox.recv_timeout(next_wake.since(now()));
            let is_closed = matches!(received, Err(RecvTimeoutError::Disconnected));
            if let Ok(message) = received {
                self.handle(message);
                // Starting a run can wait for its probes. A cancellation that arrived meanwhile must
                // be handled before the run's first fault starts.
                for message in inbox.try_iter().take(MAX_MESSAGES_PER_ITERATION) {
                    self.handle(message);
                }
                // The clock is read last, because heartbeats wait unread while a run starts.
                last_message_at = now();
            } else if is_closed || now().since(last_message_at) >= LEASE {
                self.interrupt_all(&Interruption::LinkLost);
            }
            self.step_runs(is_closed);
            self.update_gauges();
            if is_closed {
                break;
            }
            if now() >= next_idle_collection {
                next_idle_collection = now() + IDLE_COLLECTION_INTERVAL;
                // An idle agent still collects, which finds a dead shard and empties the tallies.
                let is_idle = !self.running.iter().any(|active| active.job.scenario.is_exclusive());
                if is_idle && self.resources.collect_tallies(None).is_err() {
                    break;
                }
            }
        }
        self.resources.proxies.shut_down();
    }

    /// Serves `policy` from now on. If it permits other things than the old policy, every run ends.
    pub fn apply_policy(&mut self, policy: Policy) -> Result<(), StartError> {
        let ends_runs = !self.resources.proxies.served.policy.grants_the_same_as(&policy);
        let budget_policy = policy.budget;
        let staged = self.resources.proxies.stage(policy)?;
        if ends_runs {
            let reason = "the agent's policy was changed, which ends every fault";
            self.interrupt_all(&Interruption::AgentError(reason.into()));
            self.step_runs(false);
        }
        self.resources.proxies.commit(staged)?;
        self.resources.budget.set_policy(budget_policy, now());
        self.update_gauges();
        Ok(())
    }

    fn handle(&mut self, message: ControlMessage) {
        match message {
            ControlMessage::FromPlatform(message) => self.handle_platform_message(message),
            ControlMessage::Captured(proxy, connection) => {
                self.resources.proxies.serve_captured(&proxy, connection)
            }
            ControlMessage::TapTraffic(sender) => self.resources.proxies.traffic_tap = Some(sender),
            ControlMessage::Judged(run, judgement) => {
                if let Some(active) = find_run(&mut self.running, &run) {
                    active.state.judgement = Some(judgement);
                }
            }
            ControlMessage::ChangeConfig(change, reply) => {
                let outcome = self.change_config(change);
                if outcome.is_ok() {
                    let announcement = self.resources.proxies.served.announcement();
                    self.resources.outbox.send(FromAgent::Hello(announcement.into()));
                }
                // The thread that asked may have gone.
                let _ = reply.send(outcome);
            }
        }
    }

    fn change_config(&mut self, change: ConfigChange) -> Result<(), String> {
        let outcome = match change {
            ConfigChange::Reload(policy) => {
                let policy = self.resources.proxies.policy_for_reload(*policy)?;
                self.apply_policy(policy)
            }
            ConfigChange::AddProxy(proxy) => {
                self.resources.proxies.add_dynamic(*proxy).map(|()| self.update_gauges())
            }
            ConfigChange::RemoveProxy(name) => self.resources.proxies.remove_dynamic(&name),
        };
        outcome.map_err(|error| error.to_string())
    }

    fn handle_platform_message(&mut self, message: ToAgent) {
        match message {
            ToAgent::Welcome { name } => {
                self.resources.agent_name = name;
                self.resources.monitor.update(|metrics| metrics.is_linked = true);
            }
            ToAgent::Start(job) => match self.admit(&job) {
                Ok(reservation) => self.request_budget(*job, reservation),
                Err(Refusal(reason)) => {
                    self.resources.report_never_started(&job, Status::Refused, reason)
                }
            },
            ToAgent::BudgetGranted { run, refusal } => self.start_pending(&run, refusal),
            ToAgent::AddFault { run, order, scenario } => {
                let addition = self.add_fault(&run, &scenario);
                self.resources.outbox.send(FromAgent::FaultAdded { run, order, addition });
            }
            ToAgent::EndFault { run, index } => {
                if let Some(active) = find_run(&mut self.running, &run) {
                    active.state.end_fault(index, now());
                }
            }
            ToAgent::Cancel { run } => self.cancel(&run),
            ToAgent::Breach { run, why } => match find_run(&mut self.running, &run) {
                Some(active) => active.state.on_fleet_breach(why, now()),
                None => self.cancel(&run),
            },
            ToAgent::LinkLost => {
                self.interrupt_all(&Interruption::LinkLost);
                self.resources.monitor.update(|metrics| metrics.is_linked = false);
            }
            ToAgent::CommandExited { run, exit } => match find_run(&mut self.running, &run) {
                Some(active) => active.state.on_command_exit(exit, now()),
                None => self.cancel(&run),
            },
            ToAgent::Heartbeat | ToAgent::Stored { .. } | ToAgent::Rejected { .. } => {}
        }
    }

    /// A fault that would reach into another run's traffic cannot join. The platform then places it anew.
    fn add_fault(&mut self, run_id: &str, addition: &Scenario) -> AddFaultOutcome {
        let (own, others): (Vec<_>, Vec<_>) =
            jobs(&self.awaiting_budget, &self.running).partition(|job| job.run == run_id);
        let fits = own.first().is_some_and(|job| {
            let mut grown = (*job).clone();
            grown.scenario.faults.extend_from_slice(&addition.faults);
            self.resources.proxies.served.fits_beside(&grown, &others)
        });
        match find_run(&mut self.running, run_id).filter(|_| fits) {
            Some(active) => active.add_fault(addition, &mut self.resources),
            None => AddFaultOutcome::NotNow,
        }
    }

    /// Checks the job against the policy, and reserves its cost in this agent's own budget.
    fn admit(&mut self, job: &Job) -> Result<Reservation, Refusal> {
        let other_jobs = Vec::from_iter(jobs(&self.awaiting_budget, &self.running));
        self.admission.admit(
            job,
            &other_jobs,
            &self.resources.proxies.served,
            &self.resources.agent_name,
        )?;
        Ok(self.resources.budget.reserve(job.scenario.cost(), now())?)
    }

    /// Asks the platform for the account's budget. For a part of a run on several agents, the
    /// request also says that this agent is ready, so its first checks and probes run beforehand.
    fn request_budget(&mut self, job: Job, reservation: Reservation) {
        let served = &self.resources.proxies.served;
        let prepared = job.one_of.is_some().then(|| PreparedRun::new(&job, served));
        let has_failed_already = match &prepared {
            None => false,
            Some(Ok(prepared)) => prepared.has_failed_check(),
            Some(Err(_)) => true,
        };
        let (run, tokens) = (job.run.clone(), job.scenario.cost());
        self.awaiting_budget.push(PendingRun { job, reservation, prepared });
        if has_failed_already {
            // Nothing will be injected, so the run can report its failure without any budget.
            self.start_pending(&run, None);
        } else {
            self.resources.outbox.send(FromAgent::BudgetWanted { run, tokens });
        }
    }

    fn start_pending(&mut self, run_id: &str, budget_refusal: Option<String>) {
        let Some(index) = self.awaiting_budget.iter().position(|pending| pending.job.run == run_id)
        else {
            return;
        };
        let PendingRun { job, reservation, prepared } = self.awaiting_budget.remove(index);
        let prepared = match (budget_refusal, prepared) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(prepared)) => prepared,
            (None, None) => PreparedRun::new(&job, &self.resources.proxies.served),
        };
        let ready = prepared.and_then(|mut prepared| {
            prepared.start_measuring(&job, &mut self.resources)?;
            Ok(prepared)
        });
        match ready {
            Ok(prepared) => {
                self.running.push(ActiveRun::start(
                    job,
                    reservation,
                    prepared,
                    &mut self.resources,
                ));
            }
            Err(reason) => {
                self.resources.budget.release(reservation);
                self.resources.report_never_started(&job, Status::Refused, reason);
            }
        }
    }

    /// With `is_stopping`, every run ends now, without waiting for its load's last responses.
    fn step_runs(&mut self, is_stopping: bool) {
        for active in std::mem::take(&mut self.running) {
            self.running.extend(active.step(&mut self.resources, is_stopping));
        }
        // If the capacity was lowered below what the runs had reserved, it applies as they finish.
        let budget_policy = self.resources.proxies.served.policy.budget;
        self.resources.budget.set_policy(budget_policy, now());
    }

    fn update_gauges(&mut self) {
        let tokens = self.resources.budget.available(now());
        let proxies = &self.resources.proxies;
        self.resources.monitor.update(|metrics| {
            metrics.last_heartbeat = now();
            metrics.running = self.running.len();
            metrics.budget_tokens = tokens;
            metrics.budget_capacity = proxies.served.policy.budget.capacity;
            proxies.update_connection_gauges(metrics);
            for count in metrics.live_faults.values_mut() {
                *count = 0;
            }
            for labels in self.running.iter().flat_map(ActiveRun::live_fault_labels) {
                *metrics.live_faults.entry(labels).or_default() += 1;
            }
        });
    }

    fn cancel(&mut self, run_id: &str) {
        self.interrupt_where(|job| job.run == run_id, &Interruption::Cancelled);
    }

    fn interrupt_all(&mut self, reason: &Interruption) {
        self.interrupt_where(|_| true, reason);
    }

    fn interrupt_where(&mut self, is_affected: impl Fn(&Job) -> bool, reason: &Interruption) {
        for active in &mut self.running {
            if is_affected(&active.job) {
                active.state.interrupt(reason.clone(), now());
            }
        }
        for pending in self.awaiting_budget.extract_if(.., |pending| is_affected(&pending.job)) {
            self.resources.budget.release(pending.reservation);
            self.resources.report_never_started(&pending.job, reason.status(), reason.to_string());
        }
    }
}

fn jobs<'a>(pending: &'a [PendingRun], running: &'a [ActiveRun]) -> impl Iterator<Item = &'a Job> {
    pending.iter().map(|pending| &pending.job).chain(running.iter().map(|active| &active.job))
}

fn find_run<'a>(running: &'a mut [ActiveRun], run_id: &str) -> Option<&'a mut ActiveRun> {
    running.iter_mut().find(|active| active.job.run == run_id)
}
