//! All that a run has learned about one endpoint. It holds counts and times, and nothing of a request.

use std::time::Duration;

use brownout_model::Sureness;
use brownout_policy::Moment;
use brownout_policy::findings::{ClientOutcome, Touch, UpstreamProgress};
use brownout_policy::measure::Latencies;

use crate::call::{Call, Effect};
use crate::link::{Confidence, Link, PROMPT, Tally};
use crate::rate::Rate;
use crate::writes::{Chain, Seen, Writes};

/// Timers ring a little early in some runtimes.
const RETRY_AFTER_SLACK: Duration = Duration::from_millis(20);
/// Waits shorter than this are scheduling noise, whatever their ratio.
const LEAST_BACKOFF: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Evidence {
    /// Requests name a procedure, so that one path serves several.
    pub has_procedures: bool,
    pub rate: Rate,
    pub writes: Writes,
    /// Calls that ended well, and how many of them came again.
    pub ended_well: u64,
    pub came_again: u64,
    pub harmed: Seen,
    /// Attempts that the upstream finished.
    pub done: u64,
    /// Writes that the upstream finished after their caller had left.
    pub late_writes: Seen,
    /// How long callers waited for what faults slowed, and when.
    pub slowed_waits: Latencies,
    pub slowed: Seen,
    pub given_up: u64,
    pub retried: Signal,
    pub stormed: Signal,
    pub most_attempts: u64,
    pub attempts_when_harmed: u64,
    pub storms_backed_off: u64,
    pub hasty: Signal,
    /// The wait asked for and the wait taken, in the hastiest retry.
    pub hastiest: Option<(Duration, Duration)>,
    /// Writes that never got past a fault, and were watched for longer than a retry takes.
    pub never_done: Seen,
}

/// Of the operations that a fault gave the occasion to, those that did something.
#[derive(Default)]
pub(crate) struct Signal {
    pub occasions: u64,
    pub seen: Seen,
    /// The best among those that no chance twin can have lengthened or hastened.
    beyond_twins: Option<Sureness>,
    among_twins: Option<Sureness>,
}

impl Evidence {
    pub fn count(&mut self, call: &Call) {
        let course = &call.course;
        self.rate.count();
        self.writes.count(call);
        self.done += u64::from(course.reach.is_done());
        if course.reach == UpstreamProgress::DoneTooLate && call.effect >= Effect::Idempotent {
            self.late_writes.add(course.ended);
        }
        if course.touch == Touch::Slowed {
            self.slowed_waits.record(course.waited());
            self.slowed.add(course.ended);
            self.given_up += u64::from(course.client_outcome == ClientOutcome::Left);
        }
        if course.was_harmed() {
            self.harmed.add(course.began);
        }
    }

    pub fn add_control(&mut self, control: Tally) {
        self.ended_well += control.calls;
        self.came_again += control.repeated;
    }

    /// `now` is how long the traffic has been watched.
    pub fn add_retries(&mut self, chain: &Chain<'_>, max_attempts: usize, now: Moment) {
        if !chain.iter().any(|(call, _)| call.course.was_harmed()) {
            return;
        }
        self.add_never_done(chain, now);
        // What cannot be told from a new operation is counted as one.
        let is_unsure = |(_, link): &(&Call, Option<Link>)| {
            link.is_none_or(|link| link.confidence == Confidence::Possible)
        };
        for attempts in chain.split_inclusive(is_unsure) {
            if attempts.iter().any(|(call, _)| call.course.was_harmed()) {
                self.most_attempts = self.most_attempts.max(attempts.len() as u64);
                self.attempts_when_harmed += attempts.len() as u64;
                self.retried.add(attempts.get(..2));
                self.add_storm(attempts, max_attempts);
                self.add_haste(attempts);
            }
        }
    }

    fn add_never_done(&mut self, chain: &Chain<'_>, now: Moment) {
        let is_turned_away = |call: &Call| {
            call.course.was_harmed()
                && call.course.reach == UpstreamProgress::Nothing
                && !call.is_partial
        };
        let Some((last, _)) = chain.last() else { return };
        let retry_due = Duration::from_millis(last.course.retry_after_ms.into()) + PROMPT;
        if last.effect != Effect::Read
            && chain.iter().all(|(call, _)| is_turned_away(call))
            && now.since(last.course.ended) >= retry_due
        {
            self.never_done.add(last.course.began);
        }
    }

    fn add_storm(&mut self, attempts: &Chain<'_>, max_attempts: usize) {
        let storm = attempts.get(..=max_attempts);
        self.stormed.add(storm);
        if let (Some(_), [first, second, ..], [.., before_last, last]) = (storm, attempts, attempts)
        {
            let (first_wait, last_wait) = (wait(first.0, second.0), wait(before_last.0, last.0));
            self.storms_backed_off += u64::from(last_wait >= first_wait * 3 / 2 + LEAST_BACKOFF);
        }
    }

    fn add_haste(&mut self, attempts: &Chain<'_>) {
        if attempts.iter().all(|(call, _)| call.course.retry_after_ms == 0) {
            return;
        }
        let waits = |pair: &Chain<'_>| {
            (
                Duration::from_millis(pair[0].0.course.retry_after_ms.into()),
                wait(pair[0].0, pair[1].0),
            )
        };
        let hasty =
            attempts.windows(2).find(|pair| waits(pair).1 + RETRY_AFTER_SLACK < waits(pair).0);
        self.hasty.add(hasty);
        self.hastiest =
            self.hastiest.into_iter().chain(hasty.map(waits)).min_by_key(|(_, taken)| *taken);
    }
}

fn wait(earlier: &Call, later: &Call) -> Duration {
    later.course.began.since(earlier.course.ended)
}

impl Signal {
    /// `attempts` are those that show it, if any do.
    fn add(&mut self, attempts: Option<&Chain<'_>>) {
        self.occasions += 1;
        let Some([earlier @ .., (last, _)]) = attempts else { return };
        self.seen.add(last.course.began);
        let links = || earlier.iter().filter_map(|(_, link)| *link);
        // One operation that comes again and again may be a poller's.
        let may_be_poller = earlier.len() > 1 && links().any(|link| link.is_thin);
        let is_sure = !may_be_poller && links().all(|link| link.confidence == Confidence::Sure);
        let best = if links().all(|link| link.control.repeated == 0) {
            &mut self.beyond_twins
        } else {
            &mut self.among_twins
        };
        *best = (*best).max(Some(if is_sure { Sureness::Sure } else { Sureness::Likely }));
    }

    /// Where requests also come twice by chance, it has to be the rule and not the exception.
    pub fn sureness(&self) -> Option<Sureness> {
        let is_usual = self.seen.count >= 3 && self.seen.count * 2 > self.occasions;
        self.beyond_twins.max(self.among_twins.filter(|_| is_usual))
    }
}
