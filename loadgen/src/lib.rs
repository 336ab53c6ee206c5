//! Open-loop load: requests follow a timetable whatever the answers do, and each is timed from
//! when it was due. Probes use the same client.

mod probes;
mod timetable;
mod worker;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{Tally, Yardstick};
use brownout_proxy::io::{Driver, Mailbox, start_thread};
use brownout_proxy::upstream::{Prepared, Route};
pub use probes::{ProbePlan, Prober, Reading};
use timetable::Timetable;
use worker::Command;

/// One more thread is started for each this many requests a second.
const RATE_PER_THREAD: f64 = 25_000.0;
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Plan {
    pub route: Route,
    pub request: Prepared,
    /// Requests per second.
    pub rate: f64,
    pub timeout: Duration,
    pub max_in_flight: usize,
    pub yardstick: Yardstick,
}

/// What the load did since the last collection.
#[derive(Debug, Default)]
pub struct LoadTally {
    pub tally: Tally,
    pub due: u64,
    /// Sent, but more than 100 ms after they were due.
    pub late: u64,
    /// Not sent: too many were in flight, or this machine could not keep up.
    pub unsent: u64,
    /// Still without a result.
    pub in_flight: usize,
    /// Why some request got no answer or an error status, or was not sent.
    pub trouble: Option<String>,
}

/// Dropping it ends the load, and closes its connections.
pub struct Generator {
    workers: Vec<Mailbox<Command>>,
    rate: f64,
}

impl Generator {
    /// Starts the threads. They send nothing until `begin`.
    pub fn start(plan: Plan, driver: Driver) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads =
            ((plan.rate / RATE_PER_THREAD).ceil() as usize).clamp(1, cores.min(plan.max_in_flight));
        let (mut generator, plan) = (Self { workers: Vec::new(), rate: plan.rate }, Arc::new(plan));
        for index in 0..threads {
            let (plan, max_in_flight) = (plan.clone(), (plan.max_in_flight + index) / threads);
            let work = move |inbox| worker::work(plan, max_in_flight, inbox);
            generator.workers.push(start_thread(format!("load-{index}"), driver, None, work)?.0);
        }
        Ok(generator)
    }

    /// Sends what falls due from `start` up to, but not at, `end`.
    pub fn begin(&self, start: Moment, end: Moment) {
        for (index, worker) in self.workers.iter().enumerate() {
            worker.send(Command::Follow(Timetable::new(
                self.rate,
                start..end,
                index,
                self.workers.len(),
            )));
        }
    }

    /// Sends nothing more. Requests in flight still finish.
    pub fn stop(&self) {
        self.begin(Moment::ZERO, Moment::ZERO);
    }

    /// Load pauses if nobody collects for [`brownout_proxy::LEASE`]. `last` ends a run.
    pub fn collect(&self, last: bool) -> io::Result<LoadTally> {
        let (reply, replies) = crossbeam_channel::bounded(self.workers.len());
        self.workers
            .iter()
            .for_each(|worker| worker.send(Command::Collect { last, reply: reply.clone() }));
        drop(reply);
        let mut all = LoadTally::default();
        for _ in &self.workers {
            let part = (replies.recv_timeout(REPLY_TIMEOUT))
                .map_err(|_| io::Error::other("a load thread has stopped answering"))?;
            all.tally.merge(&part.tally);
            all.due += part.due;
            all.late += part.late;
            all.unsent += part.unsent;
            all.in_flight += part.in_flight;
            all.trouble = all.trouble.or(part.trouble);
        }
        Ok(all)
    }
}
