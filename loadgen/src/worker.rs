//! One thread of load.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{Failure, Meter, Ticket};
use brownout_proxy::LEASE;
use brownout_proxy::io::{Inbox, Timer, now, spawn, until, yield_now};
use brownout_proxy::upstream::{Client, FetchError};
use crossbeam_channel::Sender;

use crate::timetable::Timetable;
use crate::{LoadTally, Plan};

const LATE_AFTER: Duration = Duration::from_millis(100);
/// Catching up on more than this would be a burst that nobody asked for.
const SKIP_AFTER: Duration = Duration::from_secs(1);
/// Waking costs more than a request, so those that fall due closer together than this go out together.
const BATCH_EVERY: Duration = Duration::from_micros(250);
const STARTS_PER_TURN: usize = 64;

pub(crate) enum Command {
    Follow(Timetable),
    Collect { last: bool, reply: Sender<LoadTally> },
}

struct Worker {
    plan: Arc<Plan>,
    client: Client,
    meter: RefCell<Meter>,
    /// `in_flight` carries over from one collection to the next.
    counts: RefCell<LoadTally>,
}

/// Runs until the mailbox is dropped.
pub(crate) async fn work(
    plan: Arc<Plan>,
    max_in_flight: usize,
    (thread, threads): (usize, usize),
    inbox: Inbox<Command>,
) {
    let client = Client::new(plan.requests.route.clone());
    let worker =
        Rc::new(Worker { plan, client, meter: RefCell::default(), counts: RefCell::default() });
    worker.meter.borrow_mut().restart(worker.plan.success_criteria.slow_after);
    let (mut next_command, mut timer) = (inbox.listen(), Timer::default());
    let (mut timetable, mut lease) = (Timetable::empty(), Moment::ZERO);
    let mut next_batch = Moment::ZERO;
    // They go on from one timetable to the next, so that none is used twice.
    let mut numbers = (thread as u64..).step_by(threads);
    loop {
        let woken = poll_fn(|cx| match next_command(cx) {
            Poll::Ready(command) => Poll::Ready(Some(command)),
            Poll::Pending => {
                timer.poll_until(cx, timetable.next_due().max(next_batch)).map(|()| None)
            }
        });
        let command = woken.await;
        let now = now();
        match command {
            Some(None) => return,
            Some(Some(Command::Follow(next))) => (timetable, lease) = (next, now + LEASE),
            Some(Some(Command::Collect { last, reply })) => {
                lease = now + LEASE;
                // The control thread may have given up waiting.
                let mut collected = worker.collect(now, last);
                collected.in_flight += usize::from(timetable.next_due() <= now);
                let _ = reply.send(collected);
            }
            None => {
                for due in std::iter::from_fn(|| timetable.take_due(now)).take(STARTS_PER_TURN) {
                    let obstacle = if now >= lease {
                        Some("the control thread had stalled")
                    } else if now.since(due) > SKIP_AFTER {
                        Some("this machine could not keep up")
                    } else {
                        // Each open request, streams included, holds one reference.
                        (Rc::strong_count(&worker) > max_in_flight)
                            .then_some("max_in_flight requests were still open")
                    };
                    worker.start(numbers.next().unwrap_or_default(), due, now, obstacle);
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
    fn start(self: &Rc<Self>, number: u64, due: Moment, now: Moment, obstacle: Option<&str>) {
        let counts = &mut *self.counts.borrow_mut();
        counts.due += 1;
        if let Some(obstacle) = obstacle {
            counts.unsent += 1;
            counts.trouble.get_or_insert_with(|| obstacle.into());
            return;
        }
        counts.late += u64::from(now.since(due) > LATE_AFTER);
        let tolerance = self
            .plan
            .success_criteria
            .slow_after
            .map_or(LATE_AFTER, |slow| LATE_AFTER.min(slow / 2));
        counts.lagged += u64::from(now.since(due) > tolerance);
        counts.in_flight += 1;
        let (worker, ticket) = (self.clone(), self.meter.borrow_mut().begin(due));
        spawn(async move { worker.send(number, due, ticket).await });
    }

    async fn send(&self, number: u64, due: Moment, ticket: Ticket) {
        let deadline = due + self.plan.timeout;
        let arrive = async {
            let picked = self
                .plan
                .requests
                .pick(number)
                .map_err(|why| FetchError::Local(format!("was not asked: {why}")))?;
            let mut answer = self.client.send(picked.request()).await?;
            answer.arrive().await.map(|()| answer)
        };
        let arrived = until(deadline, arrive).await;
        self.counts.borrow_mut().in_flight -= 1;
        let judge = |(status, code)| {
            (!self.plan.success_criteria.successes.accept(status, code)).then_some(Failure::Status)
        };
        let failure = match &arrived {
            Some(Ok(answer)) => {
                let (status, grpc_code) = answer.result();
                self.meter.borrow_mut().count_answer(status, grpc_code);
                // A mistyped path would otherwise read as a flawless run.
                if status >= 400 && grpc_code.is_none() {
                    self.counts
                        .borrow_mut()
                        .trouble
                        .get_or_insert_with(|| format!("the server answered {status}"));
                }
                judge(answer.result())
            }
            None => Some(Failure::Timeout),
            Some(Err(error)) => {
                let counts = &mut *self.counts.borrow_mut();
                counts.trouble.get_or_insert_with(|| error.to_string());
                match error {
                    FetchError::Unreachable(_) => Some(Failure::Unreachable),
                    FetchError::Cut(_) => Some(Failure::Cut),
                    FetchError::Local(_) => {
                        counts.unsent += 1;
                        return self.meter.borrow_mut().discard(ticket);
                    }
                }
            }
        };
        self.meter.borrow_mut().finish(ticket, now(), failure);
        // A stream that outlasts the timeout is left, which is no failure.
        if let Some(Ok(answer)) = arrived
            && let Some(finished) = until(deadline, answer.finish()).await
            && let Some(late) = finished.map_or(Some(Failure::Cut), judge)
            && failure.is_none()
        {
            self.meter.borrow_mut().fail_late(due, late);
        }
    }

    fn collect(&self, now: Moment, last: bool) -> LoadTally {
        self.client.sweep(now);
        let collect = if last { Meter::collect_last } else { Meter::collect };
        let fresh = LoadTally { in_flight: self.counts.borrow().in_flight, ..LoadTally::default() };
        LoadTally {
            tally: collect(&mut self.meter.borrow_mut(), now),
            ..self.counts.replace(fresh)
        }
    }
}
