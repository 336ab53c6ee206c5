//! Which calls are retries of which. This is record linkage.
//!
//! A retry and a second caller's similar request can look the same. What tells them apart is the
//! control: whether calls that ended well are followed by requests that differ in just those fields.

mod chance;
mod control;
mod difference;
mod pairing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use brownout_policy::findings::Touch;
pub(crate) use control::Tally;
use control::Twins;
use difference::{Kind, shared_identities, shared_rarities, shares_identifier};
use pairing::Pair;

use crate::call::Call;
use crate::profile::Profile;
use crate::sketch::Role;

/// A retry usually comes within this of the failure, or of the time that it was told to wait.
pub(crate) const PROMPT: Duration = Duration::from_secs(2);
const SURE_BELOW: f64 = 0.001;
/// Where most failures are followed by a repeat, and no call that ended well ever was.
const SURE_WITHOUT_TWINS_BELOW: f64 = 0.005;
const LIKELY_BELOW: f64 = 0.002;
const CHANCE_ABOVE: f64 = 0.05;
/// Fewer calls than this are hardly a control.
const THIN_CONTROL: u64 = 3;
/// With a thin control, more attempts than this could be a steady stream of identical requests.
const PLAUSIBLE_ATTEMPTS: usize = 12;
/// Each way of differing costs a pass over all calls, so only the commonest are tested.
const MAX_TESTED_DIFFERENCES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Confidence {
    /// It cannot be told from a new operation.
    Possible,
    Likely,
    Sure,
}

/// From a call to its retry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub retry: usize,
    pub confidence: Confidence,
    pub control: Tally,
    /// There was next to nothing to compare with.
    pub is_thin: bool,
}

pub(crate) struct Links {
    /// One for each call.
    pub next: Vec<Option<Link>>,
    /// The control for requests that differ only in what a client stamps anew.
    pub control: Tally,
}

/// What the calls that first met a fault went on to do.
struct Habit {
    operations: usize,
    retried: usize,
    longest: usize,
    /// Most of them made the same number of attempts, as a caller with a limit does.
    is_regular: bool,
}

/// The pairs that differ in the same fields, and what they are compared with.
struct Test<'a> {
    calls: &'a [Call],
    usual: &'a Profile,
    habit: &'a Habit,
    control: Tally,
    chance: f64,
    is_routine: bool,
}

/// One endpoint's calls, with what is known of them before any pair is tested.
struct Traffic<'a> {
    calls: &'a [Call],
    /// Of the requests that ended well.
    usual: Profile,
    habit: Habit,
    /// For each call, the first attempt of its operation if all the pairs are right.
    first_attempts: Vec<usize>,
    is_paired: Vec<bool>,
    /// The fields that clients stamp anew.
    stamps: BTreeSet<u32>,
}

/// `calls` are one endpoint's, in the order in which they began.
pub(crate) fn link(calls: &[Call]) -> Links {
    let usual =
        Profile::learn(calls.iter().filter(|call| call.ended_well()).map(|call| &call.request));
    let pairs = pairing::pair(calls, &usual);
    let traffic = Traffic::new(calls, usual, &pairs);
    let mut by_difference: BTreeMap<Vec<u32>, Vec<&Pair>> = BTreeMap::new();
    let coarse_stamps = traffic.coarse_stamps();
    for pair in &pairs {
        let names: BTreeSet<u32> =
            pair.difference.names.iter().chain(&coarse_stamps).copied().collect();
        by_difference.entry(Vec::from_iter(names)).or_default().push(pair);
    }
    let mut by_difference = Vec::from_iter(by_difference);
    by_difference.sort_by_key(|(_, pairs)| std::cmp::Reverse(pairs.len()));

    let mut next = vec![None; calls.len()];
    for (place, (names, pairs)) in by_difference.iter().enumerate() {
        if place < MAX_TESTED_DIFFERENCES {
            traffic.test(pairs, &Twins::ignoring(names, calls), &mut next);
            continue;
        }
        for pair in pairs.iter().filter(|pair| !is_hedge(&calls[pair.earlier])) {
            let (confidence, control) = (Confidence::Possible, Tally::default());
            next[pair.earlier] =
                Some(Link { retry: pair.later, confidence, control, is_thin: true });
        }
    }
    Links { next, control: traffic.usual_control() }
}

impl<'a> Traffic<'a> {
    fn new(calls: &'a [Call], usual: Profile, pairs: &[Pair]) -> Self {
        let (mut first_attempts, mut is_paired) =
            (Vec::from_iter(0..calls.len()), vec![false; calls.len()]);
        for pair in pairs {
            (first_attempts[pair.later], is_paired[pair.earlier]) =
                (first_attempts[pair.earlier], true);
        }
        let fields = calls.iter().flat_map(|call| call.request.fields());
        let mut stamps = BTreeSet::new();
        stamps.extend(fields.filter(|field| field.is_stamp()).map(|field| field.name));
        Self { calls, usual, habit: Habit::of(calls, pairs), first_attempts, is_paired, stamps }
    }

    /// Two calls share a time in whole seconds by luck, so it must not make them look distinctive.
    fn coarse_stamps(&self) -> Vec<u32> {
        self.stamps.iter().copied().filter(|name| !self.usual.of(*name).is_unique()).collect()
    }

    /// Gives a link to each of the pairs that may be a retry. They differ in the same fields.
    fn test(&self, pairs: &[&Pair], twins: &Twins, next: &mut [Option<Link>]) {
        let stratum_of = |at: usize| (twins.is_routine(at), is_hedge(&self.calls[at]));
        let strata: BTreeSet<_> = pairs.iter().map(|pair| stratum_of(pair.earlier)).collect();
        for stratum @ (is_routine, are_hedges) in strata {
            let pairs = pairs.iter().filter(|pair| stratum_of(pair.earlier) == stratum);
            let control = twins.control(self.calls, is_routine, are_hedges);
            let calls_after = |at: usize| self.calls.len() - at - 1;
            // With no twins in the control, one popular request could pass for many retries. So
            // each operation then counts once. Otherwise each call counts, as in the control.
            let counts_calls = control.repeated > 0;
            let (mut suspects, mut counted) = (Tally::default(), BTreeSet::new());
            for pair in pairs.clone() {
                if counted.insert(self.first_attempts[pair.earlier]) || counts_calls {
                    suspects.add(Some(pair.later - pair.earlier), calls_after(pair.earlier));
                }
            }
            for (at, call) in self.calls.iter().enumerate() {
                let is_counted =
                    !self.is_paired[at] && (counts_calls || self.first_attempts[at] == at);
                if is_counted
                    && (call.course.was_harmed() || is_hedge(call))
                    && stratum_of(at) == stratum
                {
                    suspects.add(None, calls_after(at));
                }
            }
            let chance = suspects.chance_against(&control);
            let test = Test {
                calls: self.calls,
                usual: &self.usual,
                habit: &self.habit,
                control,
                chance,
                is_routine,
            };
            let is_thin =
                control.calls < THIN_CONTROL && self.habit.operations < THIN_CONTROL as usize;
            for pair in pairs {
                let link = |confidence| Link { retry: pair.later, confidence, control, is_thin };
                next[pair.earlier] = test.confidence(pair).map(link);
            }
        }
    }

    fn usual_control(&self) -> Tally {
        let twins = Twins::ignoring(&Vec::from_iter(self.stamps.iter().copied()), self.calls);
        let [mut control, routine] =
            [false, true].map(|is_routine| twins.control(self.calls, is_routine, false));
        control.calls += routine.calls;
        control.repeated += routine.repeated;
        control
    }
}

/// Whether a twin of this call would be a hedge: its caller waited, and was answered.
fn is_hedge(call: &Call) -> bool {
    call.ended_well() && call.course.touch == Touch::Slowed
}

impl Habit {
    fn of(calls: &[Call], pairs: &[Pair]) -> Self {
        let (mut next, mut is_retry) = (vec![None; calls.len()], vec![false; calls.len()]);
        for pair in pairs.iter().filter(|pair| calls[pair.earlier].course.was_harmed()) {
            (next[pair.earlier], is_retry[pair.later]) = (Some(pair.later), true);
        }
        let mut by_attempts: BTreeMap<usize, usize> = BTreeMap::new();
        for first in (0..calls.len()).filter(|at| calls[*at].course.was_harmed() && !is_retry[*at])
        {
            let attempts = std::iter::successors(Some(first), |at| next[*at]).count();
            *by_attempts.entry(attempts).or_default() += 1;
        }
        let operations = by_attempts.values().sum();
        Self {
            operations,
            retried: operations - by_attempts.get(&1).unwrap_or(&0),
            longest: by_attempts.keys().next_back().copied().unwrap_or(0),
            is_regular: by_attempts
                .iter()
                .any(|(attempts, count)| *attempts > 1 && count * 2 >= operations),
        }
    }

    fn is_to_retry(&self) -> bool {
        self.retried * 2 > self.operations
    }
}

impl Test<'_> {
    /// `None` if the later call is an operation of its own.
    fn confidence(&self, pair: &Pair) -> Option<Confidence> {
        let (kind, has_twins) =
            (pair.difference.kind, self.control.repeated > 0 || self.is_routine);
        let sure_below = if has_twins || !self.habit.is_to_retry() {
            SURE_BELOW
        } else {
            SURE_WITHOUT_TWINS_BELOW
        };
        let confidence = if kind == Kind::Declared || self.chance < sure_below {
            Some(Confidence::Sure)
        } else if has_twins {
            self.among_twins(pair)
        } else if self.control.calls < THIN_CONTROL {
            self.with_thin_control(pair)
        } else {
            self.without_twins(pair)
        };
        if is_hedge(&self.calls[pair.earlier]) {
            // Nothing went wrong for its caller, so only the figures can make it a repeat.
            return confidence.filter(|_| self.chance < sure_below || kind == Kind::Declared);
        }
        confidence
    }

    /// Requests like these also follow calls that ended well.
    fn among_twins(&self, pair: &Pair) -> Option<Confidence> {
        let (earlier, later) = (&self.calls[pair.earlier], &self.calls[pair.later]);
        // The id that differs is all that tells operations apart here.
        let is_named_anew = pair.difference.kind >= Kind::Renamed
            && shared_rarities(earlier, later, self.usual) == 0;
        let is_shown_not_to_retry = self.habit.operations >= 5
            && !self.habit.is_to_retry()
            && !self.is_routine
            && self.chance > CHANCE_ABOVE;
        if self.chance < LIKELY_BELOW {
            Some(Confidence::Likely)
        } else if is_named_anew || is_shown_not_to_retry {
            None
        } else {
            Some(Confidence::Possible)
        }
    }

    /// No call that ended well was followed by one like it, but there are too few to rule out luck.
    fn without_twins(&self, pair: &Pair) -> Option<Confidence> {
        let (earlier, later) = (&self.calls[pair.earlier], &self.calls[pair.later]);
        if !self.habit.is_to_retry() {
            return Some(Confidence::Possible).filter(|_| pair.difference.kind < Kind::Unexpected);
        }
        let pairs_in_control = self.control.calls * (self.control.calls - 1) / 2;
        let is_distinctive = shared_identities(earlier, later, self.usual) > 0
            || (pair.later - pair.earlier) as u64 * 200 <= pairs_in_control;
        Some(match pair.difference.kind {
            Kind::Unexpected => Confidence::Possible,
            Kind::Renamed if !is_prompt(earlier, later) => Confidence::Possible,
            _ if is_distinctive => Confidence::Sure,
            _ => Confidence::Possible,
        })
    }

    fn with_thin_control(&self, pair: &Pair) -> Option<Confidence> {
        let (earlier, later) = (&self.calls[pair.earlier], &self.calls[pair.later]);
        let is_many = self.habit.operations >= THIN_CONTROL as usize;
        let is_stream = !is_many && self.habit.longest > PLAUSIBLE_ATTEMPTS;
        let is_convincing = if is_many { self.habit.is_regular } else { is_prompt(earlier, later) };
        let has_new_token =
            earlier.request.fields().iter().any(|field| {
                field.role == Role::Token && pair.difference.names.contains(&field.name)
            });
        let is_identified = shares_identifier(earlier, later);
        match pair.difference.kind {
            Kind::Unexpected => None,
            Kind::Renamed if has_new_token && !is_identified => None,
            Kind::Renamed => Some(Confidence::Possible),
            // A statement's values have no names, so a random one is as likely to be an id.
            Kind::Opaque if !is_identified && !earlier.is_to_service => Some(Confidence::Possible),
            _ if is_stream || !self.habit.is_to_retry() => Some(Confidence::Possible),
            _ if is_convincing => Some(Confidence::Sure),
            _ => Some(Confidence::Likely),
        }
    }
}

fn is_prompt(earlier: &Call, later: &Call) -> bool {
    let asked = Duration::from_millis(earlier.course.retry_after_ms.into());
    later.course.began.since(earlier.course.ended) <= asked + PROMPT
}
