//! What the tasks of one load thread share, and the task of one user in a closed loop.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::scenario::PlaceholderValues;
use brownout_proxy::io::{now, sleep_until, yield_now};
use brownout_proxy::upstream::{Client, DatabaseClient};

use crate::plan::{LoadPlan, Workload};
use crate::recorder::Recorder;
use crate::requests::placeholder_values;

/// A user that thinks notices this soon that the load has been stopped.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Users may get this far ahead of `max_rate`, which saves a timer for each request.
const ALLOWED_BURST: Duration = Duration::from_millis(2);

/// One thread's part of the load.
#[derive(Clone, Copy)]
pub(crate) struct ThreadShare {
    pub index: usize,
    pub threads: usize,
}

/// Users who each wait for one response before they go on.
#[derive(Clone, Copy)]
pub struct ClosedLoop {
    pub users: usize,
    /// The pause after a request. A journey's steps have their own.
    pub think: Duration,
    /// The most requests or journeys that may start in a second.
    pub max_rate: f64,
}

/// Each open request or journey, streams included, holds one reference.
pub(crate) struct Session {
    plan: Arc<LoadPlan>,
    share: ThreadShare,
    pub client: Client,
    database: Option<DatabaseClient>,
    pub recorder: Recorder,
    /// The numbers carry on from one timetable to the next, so that none is used twice.
    next_number: Cell<u64>,
    /// It rises whenever the load is stopped or begun anew.
    pub generation: Cell<u64>,
    pub lease_end: Cell<Moment>,
    /// When `max_rate` lets the next user start.
    next_start: Cell<Moment>,
}

impl ThreadShare {
    /// Adding the index spreads the remainder, so that the shares add up to the whole.
    pub fn of(self, total: usize) -> usize {
        (total + self.index) / self.threads
    }
}

impl Session {
    pub fn new(plan: Arc<LoadPlan>, share: ThreadShare) -> Self {
        let database = match &plan.workload {
            Workload::Statements(statements) => Some(DatabaseClient::new(
                plan.route.clone(),
                statements.login.clone(),
                share.of(statements.connections),
            )),
            Workload::Requests(_) | Workload::Journey(_) => None,
        };
        Self {
            client: Client::new(plan.route.clone()),
            database,
            recorder: Recorder::new(
                plan.timeout,
                plan.success_criteria.clone(),
                plan.step_names.clone(),
                plan.records_spans,
            ),
            next_number: Cell::new(share.index as u64),
            generation: Cell::default(),
            lease_end: Cell::default(),
            next_start: Cell::default(),
            plan,
            share,
        }
    }

    #[inline]
    pub fn take_number(&self) -> u64 {
        self.next_number.replace(self.next_number.get() + self.share.threads as u64)
    }

    /// Sends one request, statement or journey. Returns the pause that a journey's last step asks for.
    #[inline]
    pub async fn perform(&self, number: u64, due: Moment) -> Option<Duration> {
        let row = self.plan.data.as_ref().map_or(&[][..], |table| table.row(number));
        let (values, recorder) =
            (PlaceholderValues { row, ..placeholder_values(number) }, &self.recorder);
        match (&self.plan.workload, &self.database) {
            (Workload::Requests(requests), _) => {
                requests.send(&self.client, recorder, values, due).await
            }
            (Workload::Statements(statements), Some(client)) => {
                statements.send(client, recorder, values, due).await
            }
            (Workload::Statements(_), None) => {}
            (Workload::Journey(journey), _) => {
                // Once the load is stopped, a journey ends at its next pause. To hurry on would be a burst.
                let generation = self.generation.get();
                let think = async |pause| {
                    recorder.while_in_flight(self.pause_until(now() + pause, generation)).await;
                    self.generation.get() == generation
                };
                return Some(
                    Box::pin(journey.travel(&self.client, recorder, values, due, think)).await,
                );
            }
        }
        None
    }

    /// One user's task, which ends with `span` or when the load is stopped.
    pub async fn act_as_user(
        self: Rc<Self>,
        closed_loop: ClosedLoop,
        span: Range<Moment>,
        generation: u64,
    ) {
        let interval = Duration::from_secs_f64(self.share.threads as f64 / closed_loop.max_rate);
        // Users who all began at once would go on in step.
        self.pause_until(span.start + closed_loop.think.mul_f64(fastrand::f64()), generation).await;
        for turn in 1_u64.. {
            let turn_at = self.next_start.get().max(now());
            self.next_start.set(turn_at + interval);
            self.pause_until(turn_at - ALLOWED_BURST, generation).await;
            let started = now();
            if self.generation.get() != generation || started >= span.end {
                return;
            }
            let pause = if started < self.lease_end.get() {
                self.recorder.count_start(Duration::ZERO);
                self.perform(self.take_number(), started).await.unwrap_or(closed_loop.think)
            } else {
                STOP_CHECK_INTERVAL
            };
            if !pause.is_zero() {
                self.pause_until(now() + pause, generation).await;
            } else if turn.is_multiple_of(64) {
                // A request that cannot be sent never waits, so other tasks have to be given a turn.
                yield_now().await;
            }
        }
    }

    async fn pause_until(&self, end: Moment, generation: u64) {
        while self.generation.get() == generation && now() < end {
            sleep_until(end.min(now() + STOP_CHECK_INTERVAL)).await;
        }
    }
}
