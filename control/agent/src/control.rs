//! The control thread: takes jobs, charges for them, and keeps time for the one that runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brownout_model::{Frame, FromAgent, Job, Kind, Run, Status, ToAgent, Units};
use brownout_policy::Moment;
use brownout_policy::budget::{Bucket, Reservation};
use brownout_policy::scenario::{Refusal, admit};
use brownout_proxy::io::now;
use brownout_proxy::{Collection, LEASE, Plane, PlaneError, ProxyId};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::Site;
use crate::active::Active;
use crate::run::Interruption;

/// How long what is under way may take to finish when the agent stops.
const DRAIN: Duration = Duration::from_secs(5);
const REPEAT_TROUBLE: Duration = Duration::from_secs(60);
const IDLE_WAKE: Duration = Duration::from_secs(1);

pub(crate) struct Control {
    pub site: Arc<Site>,
    pub plane: Plane,
    pub bucket: Bucket,
    pub next_fault_id: u64,
    outbox: Sender<FromAgent>,
    /// For each proxy, the trouble that was last passed on, and when.
    troubles: BTreeMap<ProxyId, (String, Moment)>,
}

/// Runs with load or faults would disturb each other's figures, so there is one at a time.
enum Work {
    Idle,
    AwaitingBudget(Box<Job>, Reservation),
    Running(Box<Active>),
}

impl Control {
    pub fn new(site: Arc<Site>, plane: Plane, outbox: Sender<FromAgent>) -> Self {
        Self {
            bucket: Bucket::full(site.policy.budget, now()),
            site,
            plane,
            next_fault_id: 0,
            outbox,
            troubles: BTreeMap::new(),
        }
    }

    /// Runs until the link closes, or a shard is lost.
    pub fn serve(mut self, inbox: &Receiver<ToAgent>) {
        let (mut work, mut last_heard) = (Work::Idle, now());
        loop {
            let wake = match &work {
                Work::Running(active) => active.run.next_wake(),
                Work::Idle | Work::AwaitingBudget(..) => now() + IDLE_WAKE,
            };
            let message = inbox.recv_timeout(wake.since(now()));
            let is_closed = message == Err(RecvTimeoutError::Disconnected);
            if let Ok(message) = message {
                work = self.obey(work, message);
                // Starting a run may have taken a while, with heartbeats waiting unread.
                last_heard = now();
            } else if is_closed || now().since(last_heard) >= LEASE {
                work = self.interrupt(work, Interruption::LinkLost);
            }
            work = match work {
                Work::Running(active) => {
                    active.step(&mut self, is_closed).map_or(Work::Idle, Work::Running)
                }
                // An idle agent still collects, which finds a dead shard and empties the tallies.
                _ if is_closed || self.collect(false).is_err() => break,
                waiting => waiting,
            };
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
        let mut run = Box::new(Run {
            id: job.run.clone(),
            kind: Kind::of(&job.scenario),
            status,
            reason,
            scenario: (&job.scenario).into(),
            environment: self.site.policy.agent.environment.clone(),
            executor: self.site.executor.clone(),
            started_by: job.started_by.clone(),
            result: None,
            findings: Vec::new(),
            units: Units::default(),
        });
        fill(&mut run);
        self.tell(FromAgent::Frame { run: job.run.clone(), frame: Frame::Finished { run } });
    }

    fn obey(&mut self, work: Work, message: ToAgent) -> Work {
        match (work, message) {
            (Work::Idle, ToAgent::Start(job)) => match self.accept(&job, now()) {
                Ok(reservation) => {
                    self.tell(FromAgent::BudgetWanted {
                        run: job.run.clone(),
                        tokens: job.scenario.cost(),
                    });
                    Work::AwaitingBudget(job, reservation)
                }
                Err(Refusal(why)) => self.never_started(&job, Status::Refused, why),
            },
            (busy, ToAgent::Start(job)) => {
                self.never_started(&job, Status::Refused, "another run is using this agent".into());
                busy
            }
            (Work::AwaitingBudget(job, reservation), ToAgent::BudgetGranted { run, refusal })
                if run == job.run =>
            {
                let why = match refusal.map_or_else(|| Active::prepare(&job, self), Err) {
                    Ok(prepared) => {
                        return Work::Running(Active::begin(*job, reservation, prepared, self));
                    }
                    Err(why) => why,
                };
                self.give_back(&job, reservation);
                self.never_started(&job, Status::Refused, why)
            }
            (work, ToAgent::Cancel { run }) if work.is_for(&run) => {
                self.interrupt(work, Interruption::Cancelled)
            }
            (Work::Running(mut active), ToAgent::CommandExited { run, exit })
                if run == active.job.run =>
            {
                active.run.command_exited(exit, now());
                Work::Running(active)
            }
            (work, _) => work,
        }
    }

    /// Every job is checked against this agent's own policy, whoever sent it.
    fn accept(&mut self, job: &Job, now: Moment) -> Result<Reservation, Refusal> {
        admit(&job.scenario, &self.site.policy)?;
        if !job.with_command && !job.scenario.ends_by_itself() {
            return Err(Refusal(
                "nothing ends this run: give [load] a duration, add a fault, or run a command"
                    .into(),
            ));
        }
        if job.with_command && job.scenario.recovery_target.is_some() {
            return Err(Refusal(
                "a run with a command has no recovery phase, so it cannot judge `recovery_target`"
                    .into(),
            ));
        }
        Ok(self.bucket.reserve(job.scenario.cost(), now)?)
    }

    fn interrupt(&mut self, work: Work, why: Interruption) -> Work {
        match work {
            Work::Idle => Work::Idle,
            Work::AwaitingBudget(job, reservation) => {
                self.give_back(&job, reservation);
                self.never_started(&job, why.status(), why.to_string())
            }
            Work::Running(mut active) => {
                active.run.interrupt(why, now());
                Work::Running(active)
            }
        }
    }

    /// Settles a reservation, and returns what the run cost.
    pub fn give_back(&mut self, job: &Job, reservation: Reservation) -> u64 {
        let spent = self.bucket.release(reservation);
        if spent < job.scenario.cost() {
            self.tell(FromAgent::Refund {
                run: job.run.clone(),
                tokens: job.scenario.cost() - spent,
            });
        }
        spent
    }

    fn never_started(&self, job: &Job, status: Status, why: String) -> Work {
        self.finish(job, status, Some(why), |_| {});
        Work::Idle
    }
}

impl Work {
    fn is_for(&self, run: &str) -> bool {
        match self {
            Self::Idle => false,
            Self::AwaitingBudget(job, _) => job.run == run,
            Self::Running(active) => active.job.run == run,
        }
    }
}
