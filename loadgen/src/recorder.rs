//! Times and counts what one thread of load sends.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use brownout_policy::measure::{Failure, Meter, MeterTicket, SuccessCriteria};
use brownout_policy::{GrpcCode, Moment};
use brownout_proxy::io::now;
use brownout_proxy::upstream::FetchError;

use crate::tally::{LoadTally, StepTally};

const LATE_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Recorder {
    pub timeout: Duration,
    pub criteria: SuccessCriteria,
    /// It is empty for a load of one request.
    step_names: Vec<String>,
    records_spans: bool,
    /// There is one for each step, and at least one.
    steps: RefCell<Vec<StepMeter>>,
    counts: RefCell<LoadTally>,
    /// The requests and journeys that have no result yet.
    in_flight: Cell<usize>,
}

#[derive(Default)]
struct StepMeter {
    meter: Meter,
    spans: Vec<(Moment, Moment)>,
}

/// A request that has begun. It must be ended exactly once.
pub(crate) struct OpenRequest {
    step: usize,
    began: Moment,
    ticket: MeterTicket,
}

impl Recorder {
    pub fn new(
        timeout: Duration,
        criteria: SuccessCriteria,
        step_names: Vec<String>,
        records_spans: bool,
    ) -> Self {
        let mut steps = Vec::from_iter((0..step_names.len().max(1)).map(|_| StepMeter::default()));
        steps.iter_mut().for_each(|step| step.meter.restart(criteria.slow_after));
        Self {
            timeout,
            criteria,
            step_names,
            records_spans,
            steps: steps.into(),
            counts: RefCell::default(),
            in_flight: Cell::default(),
        }
    }

    /// A request or a journey that fell due starts this late.
    #[inline]
    pub fn count_start(&self, lateness: Duration) {
        let tolerated_lag = self
            .criteria
            .slow_after
            .map_or(LATE_AFTER, |slow_after| LATE_AFTER.min(slow_after / 2));
        let mut counts = self.counts.borrow_mut();
        counts.due += 1;
        counts.late += u64::from(lateness > LATE_AFTER);
        counts.lagged += u64::from(lateness > tolerated_lag);
    }

    pub fn count_skip(&self, reason: &str) {
        let mut counts = self.counts.borrow_mut();
        counts.due += 1;
        counts.unsent += 1;
        counts.trouble.get_or_insert_with(|| reason.into());
    }

    /// Keeps the run from ending until `work` has.
    #[inline]
    pub async fn while_in_flight(&self, work: impl Future<Output = ()>) {
        self.in_flight.update(|count| count + 1);
        work.await;
        self.in_flight.update(|count| count - 1);
    }

    #[inline]
    pub fn begin(&self, step: usize, began: Moment) -> OpenRequest {
        self.in_flight.update(|count| count + 1);
        OpenRequest { step, began, ticket: self.steps.borrow_mut()[step].meter.begin(began) }
    }

    #[inline]
    pub fn count_response(&self, open: &OpenRequest, status: u16, grpc_code: Option<GrpcCode>) {
        self.steps.borrow_mut()[open.step].meter.count_response(status, grpc_code);
    }

    #[inline]
    pub fn count_database_reply(&self, open: &OpenRequest, is_success: bool) {
        self.steps.borrow_mut()[open.step].meter.count_database_reply(is_success);
    }

    /// Returns the time.
    #[inline]
    pub fn end(&self, open: OpenRequest, failure: Option<Failure>) -> Moment {
        let (step, now) = (&mut self.steps.borrow_mut()[open.step], now());
        self.in_flight.update(|count| count - 1);
        step.meter.finish(open.ticket, now, failure);
        if self.records_spans {
            step.spans.push((open.began, now));
        }
        now
    }

    /// Without an error, it has timed out.
    pub fn end_unanswered(&self, open: OpenRequest, error: Option<FetchError>) {
        if let Some(error) = &error {
            self.note_trouble(&open, || error.to_string());
        }
        let failure = match error {
            None => Failure::Timeout,
            Some(FetchError::Unreachable(_)) => Failure::Unreachable,
            Some(FetchError::Cut(_)) => Failure::Cut,
            Some(FetchError::Local(_)) => {
                self.in_flight.update(|count| count - 1);
                self.counts.borrow_mut().unsent += 1;
                return self.steps.borrow_mut()[open.step].meter.discard(open.ticket);
            }
        };
        self.end(open, Some(failure));
    }

    pub fn fail_late(&self, step: usize, began: Moment, failure: Failure) {
        self.steps.borrow_mut()[step].meter.fail_late(began, failure);
    }

    /// Only the first trouble of a collection is kept.
    pub fn note_trouble(&self, open: &OpenRequest, describe: impl FnOnce() -> String) {
        self.counts.borrow_mut().trouble.get_or_insert_with(|| {
            match self.step_names.get(open.step) {
                Some(name) => format!("at `{name}`, {}", describe()),
                None => describe(),
            }
        });
    }

    pub fn collect(&self, now: Moment, is_last: bool) -> LoadTally {
        let mut collected = LoadTally { in_flight: self.in_flight.get(), ..self.counts.take() };
        for StepMeter { meter, spans } in self.steps.borrow_mut().iter_mut() {
            let tally = if is_last { meter.collect_last(now) } else { meter.collect(now) };
            if self.step_names.is_empty() {
                collected.tally = tally;
            } else {
                collected.tally.merge(&tally);
                collected.steps.push(StepTally { tally, spans: std::mem::take(spans) });
            }
        }
        collected
    }
}
