//! One operation's attempts, and what they add to the evidence about its endpoint.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::findings::{Attempt, Fate, Lookout, Nature, Reach, Touch};

use super::chance::Gaps;

/// Later attempts are only counted.
const MAX_ATTEMPTS: usize = Lookout::MOST_ATTEMPTS + 14;
/// No caller loses patience sooner, so a twin that comes within this of a held request is its own.
const LEAST_PATIENCE: Duration = Duration::from_millis(20);
const PROMPT: Duration = Duration::from_secs(2);
/// Timers ring a little early in some runtimes.
const RETRY_AFTER_SLACK: Duration = Duration::from_millis(20);
/// Waits shorter than this are scheduling noise, whatever their ratio.
const LEAST_BACKOFF: Duration = Duration::from_millis(5);

pub(super) struct History {
    first: Attempt,
    /// Most operations come once, and need no allocation.
    later: Option<Box<Later>>,
}

#[derive(Default)]
struct Later {
    attempts: Vec<Attempt>,
    uncounted: u64,
    /// It came again, this long after, although its caller had been answered.
    natural_gap: Option<Duration>,
}

/// How often something was seen, and when.
#[derive(Clone, Copy, Default)]
pub(super) struct Seen {
    pub count: u64,
    pub first: Moment,
    pub last: Moment,
}

/// Of the operations that a fault gave the occasion to, those that did something.
#[derive(Default)]
pub(super) struct Signal {
    pub occasions: u64,
    pub gaps: Gaps,
    pub seen: Seen,
}

/// The evidence about one endpoint.
#[derive(Default)]
pub(super) struct Repeats {
    /// The control: operations that came again by themselves, or had no reason to come again.
    pub control: Signal,
    /// Operations that ended well after a fault, and then stayed away.
    pub settled_after_fault: u64,
    /// Operations that never ended well, and when each of the first few was last tried.
    pub given_up_at: Vec<Moment>,
    pub newest_operation_at: Moment,
    pub most_attempts: u64,
    pub retried: Signal,
    pub doubled: Signal,
    /// Those of `doubled` where the upstream was seen to take both writes, and with a new key.
    pub doubled_for_certain: u64,
    pub doubled_with_new_key: u64,
    /// Those that came as soon after the loss as a retry does.
    pub doubled_promptly: u64,
    /// Writes that were sent again while we held the first, whose caller had not left.
    pub hedged: Signal,
    pub cleared_writes: u64,
    pub stormed: Signal,
    pub attempts_when_harmed: u64,
    pub storms_backed_off: u64,
    pub hasty: Signal,
    /// The wait asked for and the wait taken, in the hastiest retry.
    pub hastiest: Option<(Duration, Duration)>,
    /// Writes that never got past a fault, and were watched for longer than a retry takes.
    pub never_done: Seen,
}

pub(super) fn is_lost_write(attempt: &Attempt) -> bool {
    attempt.was_harmed() && attempt.nature == Nature::Write && attempt.reach != Reach::Nothing
}

impl History {
    #[inline]
    pub fn new(first: &Attempt) -> Self {
        Self { first: *first, later: None }
    }

    pub fn endpoint(&self) -> u64 {
        self.first.endpoint
    }

    #[inline]
    pub fn len(&self) -> usize {
        1 + self.later.as_ref().map_or(0, |later| later.attempts.len())
    }

    /// Says whether the attempt was kept. Attempts may come in any order.
    #[inline]
    pub fn push(&mut self, attempt: &Attempt) -> bool {
        let later = self.later.get_or_insert_default();
        if later.natural_gap.is_some() {
            return false;
        }
        let follows = |a: &Attempt, b: &Attempt| {
            (a.fate == Fate::Settled && a.ended <= b.began).then(|| b.began.since(a.began))
        };
        let earlier = std::iter::once(&self.first).chain(&later.attempts);
        later.natural_gap =
            earlier.filter_map(|other| follows(other, attempt).or(follows(attempt, other))).min();
        if later.natural_gap.is_some() {
            later.attempts = Vec::new();
            return false;
        }
        if later.attempts.len() == MAX_ATTEMPTS {
            // The newest is kept, so that a stream of identical requests shows itself in the end.
            later.attempts.pop();
            later.uncounted += 1;
        }
        later.attempts.push(*attempt);
        later.uncounted == 0
    }
}

/// The gap after which an operation came again for no reason that a fault gave.
fn natural_gap(attempts: &[Attempt]) -> Option<Duration> {
    let mut was_touched = false;
    attempts.iter().zip(&attempts[1..]).find_map(|(earlier, later)| {
        let (gap, overlaps) = (later.began.since(earlier.began), later.began < earlier.ended);
        let outwaited = overlaps && earlier.touch == Touch::Slowed && gap >= LEAST_PATIENCE;
        was_touched |= earlier.was_harmed() || outwaited;
        let is_concurrent = overlaps && !outwaited && earlier.fate != Fate::Left;
        (is_concurrent || !was_touched).then_some(gap)
    })
}

impl Repeats {
    #[inline]
    pub fn add(&mut self, History { first, later }: History, max_attempts: usize, now: Moment) {
        let Some(later) = later else { return self.add_sorted(&[first], 0, max_attempts, now) };
        let Later { mut attempts, uncounted, natural_gap: known_gap } = *later;
        attempts.push(first);
        attempts.sort_unstable_by_key(|attempt| attempt.began);
        match known_gap.or_else(|| natural_gap(&attempts)) {
            Some(gap) => self.control.add(Some((first.began, gap))),
            None => self.add_sorted(&attempts, uncounted, max_attempts, now),
        }
    }

    #[inline]
    fn add_sorted(
        &mut self,
        attempts: &[Attempt],
        uncounted: u64,
        max_attempts: usize,
        now: Moment,
    ) {
        self.newest_operation_at = self.newest_operation_at.max(attempts[0].began);
        if attempts[0].touch == Touch::Slowed
            && attempts[0].fate == Fate::Settled
            && attempts[0].nature == Nature::Write
        {
            self.hedged.add(
                repeat_of(attempts)
                    .filter(|repeat| repeat.reach.is_done() && attempts[0].reach.is_done())
                    .map(|repeat| since(&attempts[0], repeat)),
            );
        }
        if !attempts.iter().any(Attempt::was_harmed) {
            if attempts.len() == 1 {
                self.control.add(None);
            }
            return;
        }
        let (count, last) = (attempts.len() as u64 + uncounted, &attempts[attempts.len() - 1]);
        if last.fate == Fate::Settled {
            self.settled_after_fault += 1;
        } else if self.given_up_at.len() < 64 {
            self.given_up_at.push(last.began);
        }
        self.most_attempts = self.most_attempts.max(count);
        self.attempts_when_harmed += count;
        self.retried.add(attempts.get(1).map(|second| since(&attempts[0], second)));
        self.add_storm(attempts, max_attempts);
        self.add_haste(attempts);
        let is_turned_away =
            |attempt: &Attempt| attempt.was_harmed() && attempt.reach == Reach::Nothing;
        let retry_due = Duration::from_millis(last.retry_after_ms.into()) + PROMPT;
        if last.nature != Nature::Read
            && attempts.iter().all(is_turned_away)
            && now.since(last.ended) >= retry_due
        {
            self.never_done.add(last.began);
        }
        if let Some(lost) = attempts.iter().position(is_lost_write) {
            self.add_lost_write(&attempts[lost..]);
        }
    }

    fn add_lost_write(&mut self, attempts: &[Attempt]) {
        let (lost, repeat) = (&attempts[0], repeat_of(attempts));
        self.doubled.add(repeat.map(|repeat| since(lost, repeat)));
        match repeat {
            Some(repeat) => {
                self.doubled_for_certain += u64::from(
                    attempts.iter().filter(|attempt| attempt.reach.is_done()).count() >= 2,
                );
                self.doubled_promptly += u64::from(repeat.began.since(lost.ended) <= PROMPT);
                self.doubled_with_new_key += u64::from(repeat.key.is_some());
            }
            None => {
                self.cleared_writes +=
                    attempts.iter().filter(|attempt| is_lost_write(attempt)).count() as u64
            }
        }
    }

    fn add_storm(&mut self, attempts: &[Attempt], max_attempts: usize) {
        // Two callers' retries could add up to one storm, so the longest gap is the one to test.
        let steps =
            attempts.get(..=max_attempts).into_iter().flat_map(|attempts| attempts.windows(2));
        let longest = steps.map(|pair| since(&pair[0], &pair[1])).max_by_key(|(_, gap)| *gap);
        self.stormed.add(longest);
        if let (Some(_), [first, second, ..], [.., before_last, last]) =
            (longest, attempts, attempts)
        {
            let (first_wait, last_wait) =
                (second.began.since(first.ended), last.began.since(before_last.ended));
            self.storms_backed_off += u64::from(last_wait >= first_wait * 3 / 2 + LEAST_BACKOFF);
        }
    }

    fn add_haste(&mut self, attempts: &[Attempt]) {
        if attempts.iter().all(|attempt| attempt.retry_after_ms == 0) {
            return;
        }
        let waits = |pair: &[Attempt]| {
            (
                Duration::from_millis(pair[0].retry_after_ms.into()),
                pair[1].began.since(pair[0].ended),
            )
        };
        let hasty =
            attempts.windows(2).find(|pair| waits(pair).1 + RETRY_AFTER_SLACK < waits(pair).0);
        self.hasty.add(hasty.map(|pair| since(&pair[0], &pair[1])));
        self.hastiest =
            self.hastiest.into_iter().chain(hasty.map(waits)).min_by_key(|(_, taken)| *taken);
    }
}

/// The attempt that did the first one's write again, with nothing to tell the upstream so.
fn repeat_of(attempts: &[Attempt]) -> Option<&Attempt> {
    let (first, later) = attempts.split_first()?;
    if first.key.is_some() && later.iter().any(|attempt| attempt.key == first.key) {
        return None;
    }
    later.iter().find(|attempt| attempt.reach != Reach::Nothing)
}

/// When `later` began, and how long after `earlier` did.
fn since(earlier: &Attempt, later: &Attempt) -> (Moment, Duration) {
    (later.began, later.began.since(earlier.began))
}

impl Signal {
    #[inline]
    fn add(&mut self, repeat: Option<(Moment, Duration)>) {
        self.occasions += 1;
        if let Some((at, gap)) = repeat {
            self.gaps.add(gap);
            self.seen.add(at);
        }
    }
}

impl Seen {
    #[inline]
    pub fn add(&mut self, at: Moment) {
        self.first = if self.count == 0 { at } else { self.first.min(at) };
        self.last = self.last.max(at);
        self.count += 1;
    }
}
