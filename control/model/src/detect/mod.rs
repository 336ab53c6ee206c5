//! From the attempts that shards noted to findings.
//!
//! A retry and a second caller's identical request look the same. What tells them apart is the
//! control: how often operations come again when nothing went wrong.

mod chance;
mod history;
mod memory;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::VecDeque;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::findings::{
    Attempt, Attempts, Endpoint, Fate, Lookout, Nature, Patience, Reach, Touch,
};
use brownout_policy::measure::{Counts, Latencies};
use history::{Repeats, Seen};
use memory::Memory;
use nohash_hasher::IntMap;

use crate::Finding;

/// For each proxy, over all shards.
const MAX_ENDPOINTS: usize = 4_000;
const MAX_FINDINGS: usize = 100;
/// The baseline's rate is that of its busiest stretch of this length.
const PEAK_OVER: Duration = Duration::from_secs(1);

/// One run's. Proxies are named by their position in the list that it is given.
pub struct Detector {
    lookout: Lookout,
    origin: Moment,
    last_tick: Moment,
    has_faults_begun: bool,
    memory: Memory,
    proxies: Vec<Watched>,
    /// `None` unless our own load drives a service at a fixed rate.
    load: Option<Front>,
}

/// What one proxy noted during a tick.
pub struct Heard<'a> {
    pub attempts: &'a Attempts,
    /// Some fault was live on it.
    pub was_faulted: bool,
}

/// What was seen, and makes no finding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Untold {
    /// Operations that were tried again after a fault.
    pub retried: u64,
    /// Attempts that their caller left while a fault slowed them.
    pub given_up: u64,
    /// Writes that reached the upstream, and whose answer a fault kept from the caller.
    pub lost_writes: u64,
    /// Those of them that were plainly not done again.
    pub cleared_writes: u64,
}

struct Watched {
    name: String,
    endpoints: IntMap<u64, Stats>,
    front: Front,
    under_fault: Duration,
}

/// A place that may be in front of a faulted proxy.
#[derive(Clone, Copy, Default)]
struct Front {
    patience: Patience,
    gave_up_in_baseline: u64,
}

struct Stats {
    endpoint: Endpoint,
    repeats: Repeats,
    rate: Rate,
    /// Writes that the upstream finished after their caller had left.
    late_writes: Seen,
    /// How long callers waited for what faults slowed, and when.
    slowed_waits: Latencies,
    slowed: Seen,
    harmed: Seen,
    given_up: u64,
    lost_writes: u64,
    /// Attempts that the upstream finished.
    done: u64,
}

#[derive(Default)]
struct Rate {
    this_tick: u64,
    /// The baseline's ticks within `PEAK_OVER`.
    recent: VecDeque<(Moment, u64)>,
    baseline_peak: u64,
    /// How long the baseline lasted, up to `PEAK_OVER`.
    peak_over: Duration,
    under_fault: u64,
}

impl Detector {
    /// `has_front_load` if our load goes to a service, and not straight to a faulted proxy.
    pub fn new(
        lookout: Lookout,
        proxies: impl Iterator<Item = String>,
        has_front_load: bool,
        origin: Moment,
    ) -> Self {
        let watch = |name| Watched {
            name,
            endpoints: IntMap::default(),
            front: Front::default(),
            under_fault: Duration::ZERO,
        };
        Self {
            lookout,
            origin,
            last_tick: origin,
            has_faults_begun: false,
            memory: Memory::new(origin),
            proxies: proxies.map(watch).collect(),
            load: has_front_load.then(Front::default),
        }
    }

    /// Takes the tick that ended at `now`: each proxy's part in turn, and the load's waits.
    pub fn tick(&mut self, heard: &[Heard<'_>], load: Patience, now: Moment) {
        self.has_faults_begun |= heard.iter().any(|heard| heard.was_faulted);
        let (is_baseline, length) =
            (!self.has_faults_begun, now.since(std::mem::replace(&mut self.last_tick, now)));
        self.load.iter_mut().for_each(|front| front.add(load, is_baseline));
        for (index, Heard { attempts, was_faulted }) in
            heard.iter().enumerate().take(self.proxies.len())
        {
            let watched = &mut self.proxies[index];
            watched.front.add(attempts.patience, is_baseline);
            watched.under_fault += if *was_faulted { length } else { Duration::ZERO };
            for (id, endpoint) in &attempts.endpoints {
                if watched.endpoints.len() < MAX_ENDPOINTS {
                    watched.endpoints.entry(*id).or_insert_with(|| Stats::new(endpoint.clone()));
                }
            }
            for attempt in &attempts.attempts {
                let Some(stats) = self.proxies[index].endpoints.get_mut(&attempt.endpoint) else {
                    continue;
                };
                stats.add(attempt);
                self.memory.add(index, attempt);
                if self.memory.is_full() {
                    self.retire(now);
                }
            }
            for stats in self.proxies[index].endpoints.values_mut() {
                stats.rate.end_tick(is_baseline.then(|| now.since(self.origin)), *was_faulted, now);
            }
        }
        if self.memory.is_old(now) {
            self.retire(now);
        }
    }

    /// `load` is what our load got over the whole run.
    pub fn conclude(mut self, load: Counts) -> (Vec<Finding>, Untold) {
        // There are two generations to retire.
        (0..2).for_each(|_| self.retire(self.last_tick));
        let (mut findings, mut untold) = (Vec::new(), Untold::default());
        for (index, watched) in self.proxies.iter().enumerate() {
            let others = self.proxies.iter().enumerate().filter(|(other, _)| *other != index);
            let fronts = others
                .map(|(_, other)| (Some(&*other.name), other.front))
                .chain(self.load.map(|front| (None, front)));
            let case = wording::Case {
                proxy: &watched.name,
                origin: self.origin,
                max_attempts: self.lookout.max_attempts,
                under_steady_load: self.load.map(|_| watched.under_fault),
                answered: self.load.map(|_| load),
                front: fronts
                    .filter(|(_, front)| front.gave_up_under_fault())
                    .min_by_key(|(_, front)| front.patience.longest_wait),
            };
            for stats in watched.endpoints.values() {
                let found = case.findings(stats);
                let repeats = &stats.repeats;
                untold.retried +=
                    repeats.sureness(&repeats.retried).map_or(0, |_| repeats.retried.seen.count);
                untold.given_up += stats.given_up;
                untold.lost_writes += stats.lost_writes;
                untold.cleared_writes += repeats.cleared_writes;
                findings.extend(found);
            }
        }
        let fails = |finding: &Finding| self.lookout.fail_on.contains(&finding.kind);
        findings.sort_by_cached_key(|finding| {
            (
                std::cmp::Reverse((finding.sureness, fails(finding))),
                finding.kind,
                std::cmp::Reverse(finding.count),
                finding.place(),
            )
        });
        findings.truncate(MAX_FINDINGS);
        (findings, untold)
    }

    fn retire(&mut self, now: Moment) {
        let (proxies, max_attempts) = (&mut self.proxies, self.lookout.max_attempts);
        self.memory.retire_older(now, |proxy, endpoint, history| {
            if let Some(stats) = proxies[proxy].endpoints.get_mut(&endpoint) {
                stats.repeats.add(history, max_attempts, now);
            }
        });
    }
}

impl Front {
    fn add(&mut self, patience: Patience, is_baseline: bool) {
        self.patience.merge(patience);
        self.gave_up_in_baseline += if is_baseline { patience.gave_up } else { 0 };
    }

    /// Callers that give up anyway say nothing about the fault.
    fn gave_up_under_fault(&self) -> bool {
        self.patience.gave_up > 10 * self.gave_up_in_baseline
    }
}

impl Stats {
    fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            repeats: Repeats::default(),
            rate: Rate::default(),
            late_writes: Seen::default(),
            slowed_waits: Latencies::default(),
            slowed: Seen::default(),
            harmed: Seen::default(),
            given_up: 0,
            lost_writes: 0,
            done: 0,
        }
    }

    #[inline]
    fn add(&mut self, attempt: &Attempt) {
        self.rate.this_tick += 1;
        self.done += u64::from(attempt.reach.is_done());
        if attempt.reach == Reach::DoneTooLate && attempt.nature != Nature::Read {
            self.late_writes.add(attempt.ended);
        }
        if attempt.touch == Touch::Slowed {
            self.slowed_waits.record(attempt.waited());
            self.slowed.add(attempt.ended);
            self.given_up += u64::from(attempt.fate == Fate::Left);
        }
        if attempt.was_harmed() {
            self.harmed.add(attempt.began);
            self.lost_writes += u64::from(history::is_lost_write(attempt));
        }
    }
}

impl Rate {
    /// `baseline` is how long that has lasted, while it still does.
    fn end_tick(&mut self, baseline: Option<Duration>, was_faulted: bool, now: Moment) {
        let count = std::mem::take(&mut self.this_tick);
        self.under_fault += if was_faulted { count } else { 0 };
        let Some(baseline) = baseline else { return };
        self.peak_over = baseline.min(PEAK_OVER);
        self.recent.push_back((now, count));
        while self.recent.pop_front_if(|(ended, _)| now.since(*ended) >= PEAK_OVER).is_some() {}
        self.baseline_peak =
            self.baseline_peak.max(self.recent.iter().map(|(_, count)| count).sum());
    }
}
