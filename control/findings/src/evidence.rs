//! What a run has learned about one endpoint. It holds counts and times, and nothing from a
//! request.

use std::time::Duration;

use brownout_model::Sureness;
use brownout_policy::Moment;
use brownout_policy::findings::{ClientOutcome, FaultInvolvement, UpstreamProgress};
use brownout_policy::measure::Latencies;

use crate::call::{Call, RepeatEffect};
use crate::linkage::{LinkConfidence, RepeatCounts, TYPICAL_RETRY_DELAY};
use crate::occurrences::Occurrences;
use crate::rate::CallRate;
use crate::writes::{AttemptChain, WriteEvidence, split_operations};

/// Timers fire a little early in some runtimes.
const RETRY_AFTER_SLACK: Duration = Duration::from_millis(20);
/// Waits shorter than this are scheduling noise, whatever their ratio.
const MIN_BACKOFF: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct EndpointEvidence {
    /// Whether requests name a procedure, so that one path serves several.
    pub has_procedures: bool,
    pub rate: CallRate,
    pub writes: WriteEvidence,
    pub attempts: u64,
    /// How many calls succeeded, and how many of those were repeated all the same.
    pub succeeded: u64,
    pub repeated_successes: u64,
    /// The calls that a fault made fail.
    pub harmed: Occurrences,
    /// Attempts that the upstream finished.
    pub completed: u64,
    /// Writes that the upstream finished after their client had left.
    pub late_writes: Occurrences,
    /// How long clients waited for the calls that a fault slowed.
    pub slowed_waits: Latencies,
    pub slowed: Occurrences,
    /// The slowed calls that their client abandoned.
    pub timed_out: u64,
    pub retried: RetryPattern,
    pub storms: RetryPattern,
    pub most_attempts: u64,
    /// All the attempts of the operations that a fault made fail.
    pub attempts_when_harmed: u64,
    pub storms_backed_off: u64,
    /// Operations that a fault made fail, and after whose last failure no retry was recognised.
    pub ended_harmed: u64,
    /// Failed calls whose retries look like new operations. They may all belong to one operation.
    pub ambiguous_failures: u64,
    /// Chains of calls with a retry sooner than `Retry-After` asked, if each call that may be a retry is one.
    pub possible_early_retries: u64,
    /// Retries that came sooner than `Retry-After` asked.
    pub early_retries: RetryPattern,
    /// The wait that was asked for and the wait that was taken, in the earliest of those retries.
    pub earliest_retry: Option<(Duration, Duration)>,
    /// Writes that never got past a fault, although there was time for a retry.
    pub never_completed: Occurrences,
    /// The same, where a later call may be the retry or a new operation. The load's counts may settle that.
    pub perhaps_never_completed: Occurrences,
    /// Rejected writes whose retry may have come after the run had ended.
    pub awaiting_retry: u64,
    /// Rejected writes that were not copied whole, so that their retry would not be recognised.
    pub rejected_uncopied: u64,
}

/// How often the operations that met a fault showed one pattern of retrying, such as a storm.
#[derive(Default)]
pub(crate) struct RetryPattern {
    pub opportunities: u64,
    pub seen: Occurrences,
    /// The best sureness among the cases whose requests never repeat by chance.
    without_duplicates: Option<Sureness>,
    /// The best sureness among the other cases.
    among_duplicates: Option<Sureness>,
}

impl EndpointEvidence {
    pub fn count(&mut self, call: &Call) {
        let history = &call.history;
        self.attempts += 1;
        self.rate.count();
        self.writes.count(call);
        self.completed += u64::from(history.upstream_progress.is_done());
        if history.upstream_progress == UpstreamProgress::DoneTooLate
            && call.effect >= RepeatEffect::Idempotent
        {
            self.late_writes.add(history.ended);
        }
        if history.fault_involvement == FaultInvolvement::Slowed {
            self.slowed_waits.record(history.waited());
            self.slowed.add(history.ended);
            self.timed_out += u64::from(history.client_outcome == ClientOutcome::Left);
        }
        if history.was_harmed() {
            self.harmed.add(history.began);
        }
    }

    pub fn add_control(&mut self, control: RepeatCounts) {
        self.succeeded += control.calls;
        self.repeated_successes += control.repeated;
    }

    /// `now` is the time up to which the traffic has been seen.
    pub fn add_retries(&mut self, chain: &AttemptChain<'_>, max_attempts: usize, now: Moment) {
        if !chain.iter().any(|(call, _)| call.history.was_harmed()) {
            return;
        }
        self.add_never_completed(chain, now);
        if split_operations(chain).count() > 1 {
            let failures = chain.iter().filter(|(call, _)| call.history.was_harmed());
            self.ambiguous_failures += failures.count() as u64;
        }
        self.possible_early_retries += u64::from(first_early_retry(chain).is_some());
        for attempts in split_operations(chain) {
            if attempts.iter().any(|(call, _)| call.history.was_harmed()) {
                self.most_attempts = self.most_attempts.max(attempts.len() as u64);
                self.attempts_when_harmed += attempts.len() as u64;
                self.ended_harmed +=
                    u64::from(attempts.last().is_some_and(|(call, _)| call.history.was_harmed()));
                self.retried.add(attempts.get(..2));
                self.add_storm(attempts, max_attempts);
                self.add_early_retry(attempts);
            }
        }
    }

    fn add_never_completed(&mut self, chain: &AttemptChain<'_>, now: Moment) {
        let are_all_rejected = |attempts: &AttemptChain<'_>| {
            attempts.iter().all(|(call, _)| {
                call.history.was_harmed()
                    && call.history.upstream_progress == UpstreamProgress::Nothing
            })
        };
        let has_partial =
            |attempts: &AttemptChain<'_>| attempts.iter().any(|(call, _)| call.is_partial);
        for attempts in split_operations(chain).filter(|attempts| are_all_rejected(attempts)) {
            let Some((last, link)) = attempts.last() else { continue };
            let retry_due = asked_wait(last) + TYPICAL_RETRY_DELAY;
            if last.effect == RepeatEffect::Read {
                continue;
            }
            if has_partial(attempts) {
                self.rejected_uncopied += 1;
            } else if now.since(last.history.ended) < retry_due {
                self.awaiting_retry += 1;
            } else if link.is_none() && are_all_rejected(chain) && !has_partial(chain) {
                self.never_completed.add(last.history.began);
            } else {
                self.perhaps_never_completed.add(last.history.began);
            }
        }
    }

    fn add_storm(&mut self, attempts: &AttemptChain<'_>, max_attempts: usize) {
        let storm = attempts.get(..=max_attempts);
        self.storms.add(storm);
        if let (Some(_), [first, second, ..], [.., before_last, last]) = (storm, attempts, attempts)
        {
            let (first_wait, last_wait) =
                (gap_between(first.0, second.0), gap_between(before_last.0, last.0));
            self.storms_backed_off += u64::from(last_wait >= first_wait * 3 / 2 + MIN_BACKOFF);
        }
    }

    fn add_early_retry(&mut self, attempts: &AttemptChain<'_>) {
        if attempts.iter().all(|(call, _)| call.history.retry_after_ms == 0) {
            return;
        }
        let pair = first_early_retry(attempts);
        self.early_retries.add(pair);
        if let Some([(call, _), (retry, _)]) = pair {
            let taken = gap_between(call, retry);
            if self.earliest_retry.is_none_or(|(_, shortest)| taken < shortest) {
                self.earliest_retry = Some((asked_wait(call), taken));
            }
        }
    }

    /// How many attempts were recognised as retries.
    pub fn linked_retries(&self) -> u64 {
        self.attempts_when_harmed - self.retried.opportunities
    }
}

/// The first call that was followed sooner than its `Retry-After` asked, with the call that followed it.
fn first_early_retry<'a, 'b>(attempts: &'a AttemptChain<'b>) -> Option<&'a AttemptChain<'b>> {
    attempts
        .windows(2)
        .find(|pair| gap_between(pair[0].0, pair[1].0) + RETRY_AFTER_SLACK < asked_wait(pair[0].0))
}

fn asked_wait(call: &Call) -> Duration {
    Duration::from_millis(call.history.retry_after_ms.into())
}

fn gap_between(earlier: &Call, later: &Call) -> Duration {
    later.history.began.since(earlier.history.ended)
}

impl RetryPattern {
    /// Counts one operation. `attempts` are those that show the pattern, if it has any.
    fn add(&mut self, attempts: Option<&AttemptChain<'_>>) {
        self.opportunities += 1;
        let Some([earlier @ .., (last, _)]) = attempts else { return };
        self.seen.add(last.history.began);
        let links = || earlier.iter().filter_map(|(_, link)| *link);
        // A single operation that comes again and again may be a client that polls.
        let may_be_poller = earlier.len() > 1 && links().any(|link| link.has_small_control);
        let is_sure = !may_be_poller && links().all(|link| link.confidence == LinkConfidence::Sure);
        let best = if links().all(|link| link.control.repeated == 0) {
            &mut self.without_duplicates
        } else {
            &mut self.among_duplicates
        };
        *best = (*best).max(Some(if is_sure { Sureness::Sure } else { Sureness::Likely }));
    }

    /// Where requests also repeat by chance, the pattern counts only if most operations show it.
    pub fn sureness(&self) -> Option<Sureness> {
        let is_usual = self.seen.count >= 3 && self.seen.count * 2 > self.opportunities;
        self.without_duplicates.max(self.among_duplicates.filter(|_| is_usual))
    }
}
