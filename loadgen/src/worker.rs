//! One thread of load.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::measure::{Failure, Meter, MeterTicket};
use brownout_policy::{GrpcCode, Moment};
use brownout_proxy::LEASE;
use brownout_proxy::io::{Inbox, Timer, now, spawn, until, yield_now};
use brownout_proxy::upstream::{Client, FetchError};
use crossbeam_channel::Sender;

use crate::plan::LoadPlan;
use crate::tally::LoadTally;
use crate::timetable::Timetable;

const LATE_AFTER: Duration = Duration::from_millis(100);
/// A request that is later than this is skipped, because catching up would send an unplanned burst.
const SKIP_AFTER: Duration = Duration::from_secs(1);
/// Waking up costs more than sending a request, so requests that are closer than this are batched.
const BATCH_EVERY: Duration = Duration::from_micros(250);
/// After starting this many requests, the thread lets responses be read.
const STARTS_PER_TURN: usize = 64;

pub(crate) enum Command {
    Follow(Timetable),
    Collect { is_last: bool, reply: Sender<LoadTally> },
}

/// One thread's part of the load.
#[derive(Clone, Copy)]
pub(crate) struct WorkerShare {
    pub index: usize,
    pub threads: usize,
    pub max_in_flight: usize,
}

/// Why the thread woke up.
enum Wakeup {
    Command(Command),
    RequestDue,
    MailboxClosed,
}

/// What the tasks of one thread share. Each open request, streams included, holds one reference.
struct Worker {
    max_in_flight: usize,
    plan: Arc<LoadPlan>,
    client: Client,
    meter: RefCell<Meter>,
    /// `in_flight` carries over from one collection to the next.
    counts: RefCell<LoadTally>,
}

/// Runs until the mailbox is dropped.
pub(crate) async fn run(plan: Arc<LoadPlan>, share: WorkerShare, inbox: Inbox<Command>) {
    let worker = Rc::new(Worker::new(plan, share.max_in_flight));
    let mut next_command = inbox.listen();
    let mut timer = Timer::default();
    let mut timetable = Timetable::empty();
    let mut lease_end = Moment::ZERO;
    let mut next_batch = Moment::ZERO;
    // The numbers carry on from one timetable to the next, so that none is used twice.
    let mut numbers = (share.index as u64..).step_by(share.threads);
    loop {
        let wake_at = timetable.next_due().max(next_batch);
        let wakeup = poll_fn(|cx| match next_command(cx) {
            Poll::Ready(Some(command)) => Poll::Ready(Wakeup::Command(command)),
            Poll::Ready(None) => Poll::Ready(Wakeup::MailboxClosed),
            Poll::Pending => timer.poll_until(cx, wake_at).map(|()| Wakeup::RequestDue),
        })
        .await;
        let now = now();
        match wakeup {
            Wakeup::MailboxClosed => return,
            Wakeup::Command(Command::Follow(next)) => {
                timetable = next;
                lease_end = now + LEASE;
            }
            Wakeup::Command(Command::Collect { is_last, reply }) => {
                lease_end = now + LEASE;
                let mut collected = worker.collect(now, is_last);
                // A request that is due and not yet started must also keep the run from ending.
                collected.in_flight += usize::from(timetable.next_due() <= now);
                // The control thread may have given up waiting.
                let _ = reply.send(collected);
            }
            Wakeup::RequestDue => {
                for _ in 0..STARTS_PER_TURN {
                    let Some(due) = timetable.take_due(now) else { break };
                    let number = numbers.next().unwrap_or_default();
                    match worker.reason_to_skip(due, now, lease_end) {
                        Some(reason) => worker.skip(reason),
                        None => worker.start(number, due, now),
                    }
                }
                if timetable.next_due() <= now {
                    yield_now().await;
                } else {
                    next_batch = now + BATCH_EVERY;
                }
            }
        }
    }
}

impl Worker {
    fn new(plan: Arc<LoadPlan>, max_in_flight: usize) -> Self {
        let client = Client::new(plan.requests.route.clone());
        let mut meter = Meter::default();
        meter.restart(plan.success_criteria.slow_after);
        Self { max_in_flight, plan, client, meter: RefCell::new(meter), counts: RefCell::default() }
    }

    fn reason_to_skip(
        self: &Rc<Self>,
        due: Moment,
        now: Moment,
        lease_end: Moment,
    ) -> Option<&'static str> {
        if now >= lease_end {
            Some("the control thread had stalled")
        } else if now.since(due) > SKIP_AFTER {
            Some("this machine could not keep up")
        } else if Rc::strong_count(self) > self.max_in_flight {
            Some("max_in_flight requests were still open")
        } else {
            None
        }
    }

    fn skip(&self, reason: &str) {
        let mut counts = self.counts.borrow_mut();
        counts.due += 1;
        counts.unsent += 1;
        counts.trouble.get_or_insert_with(|| reason.into());
    }

    fn start(self: &Rc<Self>, number: u64, due: Moment, now: Moment) {
        let lateness = now.since(due);
        let tolerated_lag = match self.plan.success_criteria.slow_after {
            Some(slow_after) => LATE_AFTER.min(slow_after / 2),
            None => LATE_AFTER,
        };
        let mut counts = self.counts.borrow_mut();
        counts.due += 1;
        counts.late += u64::from(lateness > LATE_AFTER);
        counts.lagged += u64::from(lateness > tolerated_lag);
        counts.in_flight += 1;
        let ticket = self.meter.borrow_mut().begin(due);
        let worker = self.clone();
        spawn(async move { worker.send(number, due, ticket).await });
    }

    async fn send(&self, number: u64, due: Moment, ticket: MeterTicket) {
        let deadline = due + self.plan.timeout;
        let fetch = async {
            let picked = self.plan.requests.pick(number);
            let picked =
                picked.map_err(|why| FetchError::Local(format!("was not asked: {why}")))?;
            let mut response = self.client.send(picked.request()).await?;
            response.read_timed_part().await.map(|()| response)
        };
        let outcome = until(deadline, fetch).await;
        self.counts.borrow_mut().in_flight -= 1;
        let failure = match &outcome {
            Some(Ok(response)) => self.record_status(response.result()),
            None => Some(Failure::Timeout),
            Some(Err(error)) => {
                self.note_error(|| error.to_string());
                match error {
                    FetchError::Unreachable(_) => Some(Failure::Unreachable),
                    FetchError::Cut(_) => Some(Failure::Cut),
                    FetchError::Local(_) => {
                        self.counts.borrow_mut().unsent += 1;
                        self.meter.borrow_mut().discard(ticket);
                        return;
                    }
                }
            }
        };
        self.meter.borrow_mut().finish(ticket, now(), failure);

        // A streamed response was judged at its first byte, and can still fail.
        let Some(Ok(response)) = outcome else { return };
        let late_failure = match until(deadline, response.finish()).await {
            Some(Ok(status)) => self.judge(status),
            Some(Err(_)) => Some(Failure::Cut),
            // A stream that outlasts the timeout is abandoned, which is no failure.
            None => None,
        };
        if let (None, Some(late_failure)) = (failure, late_failure) {
            self.meter.borrow_mut().fail_late(due, late_failure);
        }
    }

    fn record_status(&self, (status, grpc_code): (u16, Option<GrpcCode>)) -> Option<Failure> {
        self.meter.borrow_mut().count_response(status, grpc_code);
        // A 4xx is no failure, so a mistyped path would otherwise look like a flawless run.
        if status >= 400 && grpc_code.is_none() {
            self.note_error(|| format!("the server answered {status}"));
        }
        self.judge((status, grpc_code))
    }

    fn judge(&self, (status, grpc_code): (u16, Option<GrpcCode>)) -> Option<Failure> {
        let is_success = self.plan.success_criteria.successes.accept(status, grpc_code);
        if is_success { None } else { Some(Failure::Status) }
    }

    /// Only the first error of a collection is kept.
    fn note_error(&self, describe: impl FnOnce() -> String) {
        self.counts.borrow_mut().trouble.get_or_insert_with(describe);
    }

    fn collect(&self, now: Moment, is_last: bool) -> LoadTally {
        self.client.sweep(now);
        let mut meter = self.meter.borrow_mut();
        let tally = if is_last { meter.collect_last(now) } else { meter.collect(now) };
        let in_flight = self.counts.borrow().in_flight;
        let counts = self.counts.replace(LoadTally { in_flight, ..LoadTally::default() });
        LoadTally { tally, ..counts }
    }
}
