//! The control thread: takes jobs, charges for them, and keeps time for those that run.

mod changes;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use brownout_model::{Addition, Frame, FromAgent, Job, Run, Status, ToAgent};
use brownout_policy::Moment;
use brownout_policy::budget::{Bucket, Reservation};
use brownout_policy::policy_file::{Policy, ProxyPolicy};
use brownout_policy::scenario::Refusal;
use brownout_proxy::io::now;
use brownout_proxy::{Collection, LEASE, Plane, PlaneError, ProxyId};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::access_log::AccessLog;
use crate::active::{Active, Prepared};
use crate::gate::Gate;
use crate::run::Interruption;
use crate::{Monitor, Site};

/// How long what is under way may take to finish when the agent stops.
const DRAIN: Duration = Duration::from_secs(5);
const REPEAT_TROUBLE: Duration = Duration::from_secs(60);
const MAX_ORDERS_A_TURN: usize = 1_024;
const IDLE_WAKE: Duration = Duration::from_secs(1);

pub(crate) enum Order {
    Link(ToAgent),
    Change(Change, Sender<Result<(), String>>),
}

pub(crate) enum Change {
    Policy(Box<Policy>),
    AddGuest(Box<ProxyPolicy>),
    RemoveGuest(String),
}

struct Waiting {
    job: Job,
    reservation: Reservation,
    prepared: Option<Result<Prepared, String>>,
}

pub(crate) struct Control {
    pub site: Arc<Site>,
    /// The same, for other threads.
    pub published: Arc<Mutex<Arc<Site>>>,
    pub monitor: Monitor,
    access_log: Option<AccessLog>,
    /// Of those that no longer listen too, since their connections go on.
    names: BTreeMap<ProxyId, String>,
    /// The site's proxies that are not the policy's own.
    guests: Vec<ProxyPolicy>,
    pub plane: Plane,
    pub bucket: Bucket,
    pub next_fault_id: u64,
    gate: Gate,
    awaiting_budget: Vec<Waiting>,
    running: Vec<Active>,
    outbox: Sender<FromAgent>,
    /// For each proxy, the trouble that was last passed on, and when.
    troubles: BTreeMap<ProxyId, (String, Moment)>,
}

impl Control {
    pub fn new(site: Site, plane: Plane, outbox: Sender<FromAgent>) -> Self {
        let site = Arc::new(site);
        Self {
            published: Arc::new(site.clone().into()),
            monitor: Monitor::default(),
            access_log: None,
            names: BTreeMap::new(),
            guests: Vec::new(),
            bucket: Bucket::full(site.policy.budget, now()),
            site,
            plane,
            next_fault_id: 0,
            gate: Gate::default(),
            awaiting_budget: Vec::new(),
            running: Vec::new(),
            outbox,
            troubles: BTreeMap::new(),
        }
    }

    /// Runs until the agent is dropped, or a shard is lost.
    pub fn serve(mut self, inbox: &Receiver<Order>) {
        let (mut last_heard, mut idle_wake) = (now(), now());
        loop {
            let wakes = self.running.iter().map(|active| active.run.next_wake());
            let message = inbox.recv_timeout(wakes.fold(idle_wake, Moment::min).since(now()));
            let is_closed = matches!(message, Err(RecvTimeoutError::Disconnected));
            if let Ok(message) = message {
                self.take(message);
                // Beginning a run can wait for its probes, and a cancel that came meanwhile must get in before its first fault.
                inbox.try_iter().take(MAX_ORDERS_A_TURN).for_each(|message| self.take(message));
                // Starting a run may have taken a while, with heartbeats waiting unread.
                last_heard = now();
            } else if is_closed || now().since(last_heard) >= LEASE {
                self.interrupt(None, &Interruption::LinkLost);
            }
            self.step_runs(is_closed);
            self.publish_gauges();
            if is_closed {
                break;
            }
            if now() >= idle_wake {
                idle_wake = now() + IDLE_WAKE;
                // An idle agent still collects, which finds a dead shard and empties the tallies.
                let is_idle = !self.running.iter().any(|active| active.job.scenario.is_exclusive());
                if is_idle && self.collect(false).is_err() {
                    break;
                }
            }
        }

        // With a shard lost there is nothing left to wait for.
        let _ = self.plane.remove_proxies(&self.plane.proxies(), DRAIN);
        let _ = self.plane.set_access_log(None);
        self.access_log.into_iter().for_each(AccessLog::finish);
    }

    fn step_runs(&mut self, hurry: bool) {
        let running = std::mem::take(&mut self.running).into_iter();
        self.running = running.filter_map(|active| active.step(self, hurry)).collect();
        // A capacity that was lowered below what runs held takes hold as they let go.
        self.bucket.set_policy(self.site.policy.budget, now());
    }

    fn publish_gauges(&mut self) {
        let tokens = self.bucket.available(now());
        self.monitor.edit(|metrics| {
            (metrics.beat, metrics.running) = (now(), self.running.len());
            (metrics.tokens, metrics.capacity) = (tokens, self.site.policy.budget.capacity);
            metrics.proxies.values_mut().for_each(|traffic| traffic.connections = 0);
            metrics.shard_connections = vec![0; self.plane.shards()];
            for (id, name) in &self.names {
                metrics.proxies.entry(name.clone()).or_default().connections +=
                    self.plane.open_connections(*id).sum::<usize>();
                let by_shard =
                    metrics.shard_connections.iter_mut().zip(self.plane.open_connections(*id));
                by_shard.for_each(|(sum, callers)| *sum += callers);
            }
            metrics.live_faults.values_mut().for_each(|count| *count = 0);
            self.running
                .iter()
                .flat_map(Active::live_faults)
                .for_each(|fault| *metrics.live_faults.entry(fault).or_default() += 1);
        });
    }

    fn take(&mut self, order: Order) {
        match order {
            Order::Link(message) => self.obey(message),
            Order::Change(change, reply) => {
                let outcome = match change {
                    Change::Policy(policy) => self.reload(*policy),
                    Change::AddGuest(guest) => {
                        self.add_guest(*guest).map_err(|error| error.to_string())
                    }
                    Change::RemoveGuest(name) => {
                        self.remove_guest(&name).map_err(|error| error.to_string())
                    }
                };
                if outcome.is_ok() {
                    self.tell(FromAgent::Hello(self.site.announcement().into()));
                }
                // Whoever asked may be gone.
                let _ = reply.send(outcome);
            }
        }
    }

    /// If nobody is listening, the closed link ends the run at the next turn.
    pub fn tell(&self, message: FromAgent) {
        let _ = self.outbox.send(message);
    }

    /// Takes the shards' tallies, and passes on any trouble, without repeating it too often.
    pub fn collect(&mut self, last: bool) -> Result<Collection, PlaneError> {
        let (collection, now) = (self.plane.collect(last)?, now());
        for (id, name) in &self.names {
            let Some(tally) = collection.proxies.get(id) else { continue };
            self.monitor.edit(|metrics| {
                let traffic = metrics.proxies.entry(name.clone()).or_default();
                traffic.proxy.add(&tally.proxy);
                traffic.upstream.add(&tally.upstream);
                traffic.resends += tally.resends;
                traffic.bytes =
                    [0, 1].map(|direction| traffic.bytes[direction] + tally.bytes[direction]);
                metrics.unlogged += tally.unlogged;
            });
            let Some(what) = tally.trouble.clone() else { continue };
            let is_news = |(told, when): &(String, Moment)| {
                now.since(*when) >= if *told == what { REPEAT_TROUBLE } else { IDLE_WAKE }
            };
            if self.troubles.get(id).is_none_or(is_news) {
                self.troubles.insert(*id, (what.clone(), now));
                self.tell(FromAgent::Trouble { proxy: name.clone(), what });
            }
        }
        Ok(collection)
    }

    /// Sends a run's last frame.
    pub fn finish(
        &self,
        job: &Job,
        status: Status,
        reason: Option<String>,
        fill: impl FnOnce(&mut Run),
    ) {
        let (environment, name) =
            (self.site.policy.agent.environment.clone(), self.gate.name.clone());
        let mut run = Box::new(Run {
            status,
            reason,
            ..Run::queued(job.run.clone(), &job.scenario, environment, name, job.started_by.clone())
        });
        fill(&mut run);
        self.monitor.edit(|metrics| *metrics.finished_runs.entry(status.name()).or_default() += 1);
        self.tell(FromAgent::Frame { run: job.run.clone(), frame: Frame::Finished { run } });
    }

    fn obey(&mut self, message: ToAgent) {
        match message {
            ToAgent::Welcome { name } => {
                self.gate.name = name;
                self.monitor.edit(|metrics| metrics.is_linked = true);
            }
            ToAgent::Start(job) => match self.accept(&job) {
                Ok(reservation) => self.ask_for_budget(*job, reservation),
                Err(Refusal(why)) => self.finish(&job, Status::Refused, Some(why), |_| {}),
            },
            ToAgent::BudgetGranted { run, refusal } => self.begin(&run, refusal),
            ToAgent::AddFault { run, order, scenario } => {
                let addition = self.position(&run).map_or(Addition::NotNow, |position| {
                    let mut active = self.running.remove(position);
                    let addition = active.add_fault(&scenario, self);
                    self.running.push(active);
                    addition
                });
                self.tell(FromAgent::FaultAdded { run, order, addition });
            }
            ToAgent::EndFault { run, index } => {
                if let Some(position) = self.position(&run) {
                    self.running[position].run.end_fault(index, now());
                }
            }
            ToAgent::Cancel { run } => self.interrupt(Some(&run), &Interruption::Cancelled),
            ToAgent::Breach { run, why } => match self.position(&run) {
                Some(position) => self.running[position].run.breach_of_whole(why, now()),
                None => self.interrupt(Some(&run), &Interruption::Cancelled),
            },
            ToAgent::LinkLost => {
                self.interrupt(None, &Interruption::LinkLost);
                self.monitor.edit(|metrics| metrics.is_linked = false);
            }
            ToAgent::CommandExited { run, exit } => {
                if let Some(position) = self.position(&run) {
                    self.running[position].run.command_exited(exit, now());
                } else {
                    self.interrupt(Some(&run), &Interruption::Cancelled);
                }
            }
            ToAgent::Heartbeat | ToAgent::Stored { .. } | ToAgent::Rejected { .. } => {}
        }
    }

    fn position(&self, run: &str) -> Option<usize> {
        self.running.iter().position(|active| active.job.run == run)
    }

    fn accept(&mut self, job: &Job) -> Result<Reservation, Refusal> {
        let waiting = self.awaiting_budget.iter().map(|waiting| &waiting.job);
        let others: Vec<_> = waiting.chain(self.running.iter().map(|active| &active.job)).collect();
        self.gate.admit(job, &others, &self.site.policy)?;
        Ok(self.bucket.reserve(job.scenario.cost(), now())?)
    }

    /// For a part of a run, asking also says that it is ready. So its checks and probes come first.
    fn ask_for_budget(&mut self, job: Job, reservation: Reservation) {
        let prepared = job.one_of.map(|_| Active::prepare(&job, self));
        let can_go_on = prepared.as_ref().is_none_or(|prepared| {
            prepared.as_ref().is_ok_and(|prepared| !prepared.is_held_back())
        });
        let (run, tokens) = (job.run.clone(), job.scenario.cost());
        self.awaiting_budget.push(Waiting { job, reservation, prepared });
        if can_go_on {
            self.tell(FromAgent::BudgetWanted { run, tokens })
        } else {
            self.begin(&run, None)
        }
    }

    fn begin(&mut self, run: &str, refusal: Option<String>) {
        let Some(Waiting { job, reservation, prepared }) =
            self.awaiting_budget.extract_if(.., |waiting| waiting.job.run == run).next()
        else {
            return;
        };
        let prepared = refusal.map(Err).or(prepared).unwrap_or_else(|| Active::prepare(&job, self));
        match prepared.and_then(|prepared| Active::arm(&job, prepared, self)) {
            Ok(prepared) => {
                let active = Active::begin(job, reservation, prepared, self);
                self.running.push(active);
            }
            Err(why) => {
                self.bucket.release(reservation);
                self.finish(&job, Status::Refused, Some(why), |_| {});
            }
        }
    }

    /// Interrupts one run, or all.
    fn interrupt(&mut self, run: Option<&str>, why: &Interruption) {
        let is_meant = |job: &Job| run.is_none_or(|run| job.run == run);
        for active in self.running.iter_mut().filter(|active| is_meant(&active.job)) {
            active.run.interrupt(why.clone(), now());
        }
        let waiting: Vec<_> =
            self.awaiting_budget.extract_if(.., |waiting| is_meant(&waiting.job)).collect();
        for Waiting { job, reservation, .. } in waiting {
            self.bucket.release(reservation);
            self.finish(&job, why.status(), Some(why.to_string()), |_| {});
        }
    }
}
