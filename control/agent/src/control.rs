//! The control thread: takes jobs, charges for them, and keeps time for those that run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brownout_model::{Addition, Frame, FromAgent, Job, Run, Status, ToAgent};
use brownout_policy::Moment;
use brownout_policy::budget::{Bucket, Reservation};
use brownout_policy::scenario::Refusal;
use brownout_proxy::io::now;
use brownout_proxy::{Collection, LEASE, Plane, PlaneError, ProxyId};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::Site;
use crate::active::Active;
use crate::gate::Gate;
use crate::run::Interruption;

/// How long what is under way may take to finish when the agent stops.
const DRAIN: Duration = Duration::from_secs(5);
const REPEAT_TROUBLE: Duration = Duration::from_secs(60);
const MAX_ORDERS_A_TURN: usize = 1_024;
const IDLE_WAKE: Duration = Duration::from_secs(1);

pub(crate) struct Control {
    pub site: Arc<Site>,
    pub plane: Plane,
    pub bucket: Bucket,
    pub next_fault_id: u64,
    gate: Gate,
    awaiting_budget: Vec<(Job, Reservation)>,
    running: Vec<Active>,
    outbox: Sender<FromAgent>,
    /// For each proxy, the trouble that was last passed on, and when.
    troubles: BTreeMap<ProxyId, (String, Moment)>,
}

impl Control {
    pub fn new(site: Arc<Site>, plane: Plane, outbox: Sender<FromAgent>) -> Self {
        Self {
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
    pub fn serve(mut self, inbox: &Receiver<ToAgent>) {
        let (mut last_heard, mut idle_wake) = (now(), now());
        loop {
            let wakes = self.running.iter().map(|active| active.run.next_wake());
            let message = inbox.recv_timeout(wakes.fold(idle_wake, Moment::min).since(now()));
            let is_closed = message == Err(RecvTimeoutError::Disconnected);
            if let Ok(message) = message {
                self.obey(message);
                // Beginning a run can wait for its probes, and a cancel that came meanwhile must get in before its first fault.
                inbox.try_iter().take(MAX_ORDERS_A_TURN).for_each(|message| self.obey(message));
                // Starting a run may have taken a while, with heartbeats waiting unread.
                last_heard = now();
            } else if is_closed || now().since(last_heard) >= LEASE {
                self.interrupt(None, &Interruption::LinkLost);
            }
            let running = std::mem::take(&mut self.running).into_iter();
            self.running = running.filter_map(|active| active.step(&mut self, is_closed)).collect();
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
        let ids: Vec<_> = self.site.proxies.iter().map(|proxy| proxy.id).collect();
        // With a shard lost there is nothing left to wait for.
        let _ = self.plane.remove_proxies(&ids, DRAIN);
    }

    /// If nobody is listening, the closed link ends the run at the next turn.
    pub fn tell(&self, message: FromAgent) {
        let _ = self.outbox.send(message);
    }

    /// Takes the shards' tallies, and passes on any trouble, without repeating it too often.
    pub fn collect(&mut self, last: bool) -> Result<Collection, PlaneError> {
        let (collection, now) = (self.plane.collect(last)?, now());
        for proxy in &self.site.proxies {
            let Some(what) =
                collection.proxies.get(&proxy.id).and_then(|tally| tally.trouble.clone())
            else {
                continue;
            };
            let is_news = |(told, when): &(String, Moment)| {
                now.since(*when) >= if *told == what { REPEAT_TROUBLE } else { IDLE_WAKE }
            };
            if self.troubles.get(&proxy.id).is_none_or(is_news) {
                self.troubles.insert(proxy.id, (what.clone(), now));
                self.tell(FromAgent::Trouble { proxy: proxy.policy.name.clone(), what });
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
        self.tell(FromAgent::Frame { run: job.run.clone(), frame: Frame::Finished { run } });
    }

    fn obey(&mut self, message: ToAgent) {
        match message {
            ToAgent::Welcome { name } => self.gate.name = name,
            ToAgent::Start(job) => match self.accept(&job) {
                Ok(reservation) => {
                    self.tell(FromAgent::BudgetWanted {
                        run: job.run.clone(),
                        tokens: job.scenario.cost(),
                    });
                    self.awaiting_budget.push((*job, reservation));
                }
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
            ToAgent::Cancel { run } => self.interrupt(Some(&run), &Interruption::Cancelled),
            ToAgent::LinkLost => self.interrupt(None, &Interruption::LinkLost),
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
        let waiting = self.awaiting_budget.iter().map(|(job, _)| job);
        let others: Vec<_> = waiting.chain(self.running.iter().map(|active| &active.job)).collect();
        self.gate.admit(job, &others, &self.site.policy)?;
        Ok(self.bucket.reserve(job.scenario.cost(), now())?)
    }

    fn begin(&mut self, run: &str, refusal: Option<String>) {
        let Some((job, reservation)) =
            self.awaiting_budget.extract_if(.., |(job, _)| job.run == run).next()
        else {
            return;
        };
        match refusal.map_or_else(|| Active::prepare(&job, self), Err) {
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
            self.awaiting_budget.extract_if(.., |(job, _)| is_meant(job)).collect();
        for (job, reservation) in waiting {
            self.bucket.release(reservation);
            self.finish(&job, why.status(), Some(why.to_string()), |_| {});
        }
    }
}
