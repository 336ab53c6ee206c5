//! Open-loop load: requests follow a timetable whatever the answers do, and each is timed from
//! when it was due. Checks and probes use the same client.

mod checks;
mod on_demand;
mod probes;
mod requests;
mod timetable;
mod worker;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{SuccessCriteria, Tally};
use brownout_proxy::io::{Driver, Mailbox, start_thread};
pub use checks::{CheckPlan, Checked};
pub use on_demand::{OnDemandRequest, OnDemandRequests};
pub use probes::{ProbePlan, Reading};
pub use requests::Requests;
pub use timetable::Arrivals;
use timetable::Timetable;
use worker::Command;

/// One more thread is started for each this many requests a second.
const RATE_PER_THREAD: f64 = 25_000.0;
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Plan {
    pub requests: Requests,
    /// Requests per second.
    pub peak_rate: f64,
    pub timeout: Duration,
    pub max_in_flight: usize,
    pub success_criteria: SuccessCriteria,
}

/// What the load did since the last collection.
#[derive(Debug, Default)]
pub struct LoadTally {
    pub tally: Tally,
    pub due: u64,
    /// Sent, but more than 100 ms after they were due.
    pub late: u64,
    /// Sent so long after they were due that they were half way to being slow, or late.
    pub lagged: u64,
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
}

impl Generator {
    /// Starts the threads. They send nothing until `begin`.
    pub fn start(plan: Plan, driver: Driver) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = ((plan.peak_rate / RATE_PER_THREAD).ceil() as usize)
            .clamp(1, cores.min(plan.max_in_flight));
        let (mut generator, plan) = (Self { workers: Vec::new() }, Arc::new(plan));
        for index in 0..threads {
            let (plan, max_in_flight) = (plan.clone(), (plan.max_in_flight + index) / threads);
            let work = move |inbox| worker::work(plan, max_in_flight, (index, threads), inbox);
            generator.workers.push(start_thread(format!("load-{index}"), driver, None, work)?.0);
        }
        Ok(generator)
    }

    /// Sends what falls due within `span`, in place of whatever was still to come.
    pub fn begin(&self, arrivals: &Arrivals, span: Range<Moment>) {
        for (index, worker) in self.workers.iter().enumerate() {
            worker.send(Command::Follow(Timetable::new(
                arrivals.clone(),
                span.clone(),
                index,
                self.workers.len(),
            )));
        }
    }

    /// Sends nothing more. Requests in flight still finish.
    pub fn stop(&self) {
        self.workers.iter().for_each(|worker| worker.send(Command::Follow(Timetable::empty())));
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
            all.lagged += part.lagged;
            all.unsent += part.unsent;
            all.in_flight += part.in_flight;
            all.trouble = all.trouble.or(part.trouble);
        }
        Ok(all)
    }
}
