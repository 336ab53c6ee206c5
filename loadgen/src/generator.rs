//! Starts the load threads, and gathers what they measured.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_proxy::io::{Driver, Mailbox, start_thread};

use crate::plan::{LoadPlan, Workload};
use crate::session::{ClosedLoop, ThreadShare};
use crate::tally::LoadTally;
use crate::timetable::{Arrivals, Timetable};
use crate::worker::{self, Command};

/// One more thread is started for each this many requests a second.
const RATE_PER_THREAD: f64 = 25_000.0;
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle to the load threads. Dropping it ends the load, and closes its connections.
pub struct Generator {
    workers: Vec<Mailbox<Command>>,
}

impl Generator {
    /// Starts the threads. They send nothing until `begin`.
    pub fn start(plan: LoadPlan, driver: Driver) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads_for_rate = (plan.peak_rate / RATE_PER_THREAD).ceil() as usize;
        let connections = match &plan.workload {
            Workload::Statements(statements) => statements.connections,
            _ => usize::MAX,
        };
        let threads = threads_for_rate.clamp(1, cores.min(plan.max_in_flight).min(connections));
        let plan = Arc::new(plan);
        let mut workers = Vec::new();
        for index in 0..threads {
            let share = ThreadShare { index, threads };
            let plan = plan.clone();
            let run = move |inbox| worker::run(plan, share, inbox);
            let (mailbox, _) = start_thread(format!("load-{index}"), driver, None, run)?;
            workers.push(mailbox);
        }
        Ok(Self { workers })
    }

    /// Sends what falls due within `span`, in place of whatever was still to come.
    pub fn begin(&self, arrivals: &Arrivals, span: Range<Moment>) {
        for (index, worker) in self.workers.iter().enumerate() {
            let timetable =
                Timetable::new(arrivals.clone(), span.clone(), index, self.workers.len());
            worker.send(Command::Follow(timetable));
        }
    }

    /// Has users send requests during `span`, or until the load is stopped.
    pub fn begin_closed_loop(&self, closed_loop: ClosedLoop, span: Range<Moment>) {
        for worker in &self.workers {
            worker.send(Command::StartUsers(closed_loop, span.clone()));
        }
    }

    /// Sends nothing more. Requests in flight still finish.
    pub fn stop(&self) {
        for worker in &self.workers {
            worker.send(Command::Follow(Timetable::empty()));
        }
    }

    /// Takes what was measured since the last call. The load pauses if nobody calls this for
    /// [`brownout_proxy::LEASE`]. `is_last` marks the collection that ends a run.
    pub fn collect(&self, is_last: bool) -> io::Result<LoadTally> {
        let (reply, replies) = crossbeam_channel::bounded(self.workers.len());
        for worker in &self.workers {
            worker.send(Command::Collect { is_last, reply: reply.clone() });
        }
        // Without our own sender, a dead thread is noticed at once rather than after the timeout.
        drop(reply);
        let mut total = LoadTally::default();
        for _ in &self.workers {
            let Ok(part) = replies.recv_timeout(REPLY_TIMEOUT) else {
                return Err(io::Error::other("a load thread has stopped answering"));
            };
            total.merge(part);
        }
        Ok(total)
    }
}
