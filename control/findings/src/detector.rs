//! One run's findings: ticks of attempts go in, and findings come out at the end.

use std::time::{Duration, SystemTime};

use brownout_model::Finding;
use brownout_policy::Moment;
use brownout_policy::findings::{Attempts, ClientWaits, FindingsSettings};

use crate::endpoints::Endpoints;
use crate::outcome::Doubt;
use crate::read::{Context, Reader, Sighting};
use crate::rules::{Case, FrontLoad};
use crate::sketch::Key;
use crate::window::Circumstances;

/// What a detector's thread needs. The parsers bound their depth, and this fits the deepest.
pub const STACK_BYTES: usize = 8 << 20;
/// For the sketches of all proxies together.
const MAX_MEMORY_BYTES: usize = 24 << 20;
const MAX_FINDINGS: usize = 100;

/// Proxies are named by their position in `Setting::proxies`.
pub struct Detector {
    context: Context,
    last_tick: Moment,
    has_faults_begun: bool,
    proxies: Vec<Watched>,
    load: Load,
    load_totals: LoadTick,
    load_requests_in_baseline: u64,
    load_front: Front,
}

pub struct Setting {
    pub findings_settings: FindingsSettings,
    pub proxies: Vec<String>,
    pub load: Load,
    pub origin: Moment,
    /// The time of day at `origin`, by which timestamps are recognised.
    pub wall_clock: SystemTime,
    /// The key of every hash. It should be random, and is never shown.
    pub secret: [u8; 16],
}

/// Where the run's own load goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    None,
    /// To a service, which makes the calls that meet the faults.
    AtService,
    /// Straight into this faulted proxy.
    Through(usize),
}

pub struct Tick {
    pub ended: Moment,
    pub proxies: Vec<ProxyTick>,
    pub load: LoadTick,
}

#[derive(Default)]
pub struct ProxyTick {
    pub attempts: Attempts,
    /// Some fault was live on it.
    pub was_faulted: bool,
    /// Attempts that no fault touched, and that were left out because the analysis lagged.
    pub skipped: u64,
}

#[derive(Clone, Copy, Default)]
pub struct LoadTick {
    pub requests: u64,
    pub failures: u64,
    pub patience: ClientWaits,
}

/// What the scorecard needs beyond the findings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Operations that were tried again after a fault.
    pub retried: u64,
    /// Attempts beyond what the load brings, where retries could not be told apart.
    pub extra_attempts: u64,
    /// Attempts that their caller left while a fault slowed them.
    pub given_up: u64,
    /// Writes that reached the upstream, and whose answer a fault kept from the caller.
    pub lost_writes: u64,
    /// Those that came again with the same idempotency key, and answers that could not test it.
    pub same_key_writes: u64,
    /// Why it cannot be told whether a lost write was done again, and what would settle it.
    pub doubt: Option<String>,
}

#[derive(Default)]
struct Watched {
    name: String,
    reader: Reader,
    endpoints: Endpoints,
    front: Front,
    under_fault: Duration,
    /// All attempts, and those of them that were not read.
    attempts: u64,
    unread: u64,
    last_gap: Option<Moment>,
    /// An attempt that a fault may have touched was not read.
    is_blind: bool,
}

/// A place that may be in front of a faulted proxy.
#[derive(Clone, Copy, Default)]
struct Front {
    patience: ClientWaits,
    gave_up_in_baseline: u64,
}

impl Detector {
    pub fn new(
        Setting { findings_settings, proxies, load, origin, wall_clock, secret }: Setting,
    ) -> Self {
        let since_1970 = wall_clock.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (key, origin_seconds) = (Key::new(&secret), since_1970.as_secs_f64());
        Self {
            context: Context { findings_settings, key, origin, origin_seconds },
            last_tick: origin,
            has_faults_begun: false,
            proxies: proxies
                .into_iter()
                .map(|name| Watched { name, ..Watched::default() })
                .collect(),
            load,
            load_totals: LoadTick::default(),
            load_requests_in_baseline: 0,
            load_front: Front::default(),
        }
    }

    pub fn tick(&mut self, tick: &Tick) {
        let length = tick.ended.since(std::mem::replace(&mut self.last_tick, tick.ended));
        self.has_faults_begun |= tick.proxies.iter().any(|proxy| proxy.was_faulted);
        let baseline = (!self.has_faults_begun).then(|| tick.ended.since(self.context.origin));
        self.load_front.add(tick.load.patience, baseline.is_some());
        self.load_totals.requests += tick.load.requests;
        self.load_totals.failures += tick.load.failures;
        if baseline.is_some() {
            self.load_requests_in_baseline = self.load_totals.requests;
        }
        for (watched, heard) in self.proxies.iter_mut().zip(&tick.proxies) {
            watched.front.add(heard.attempts.patience, baseline.is_some());
            watched.under_fault += if heard.was_faulted { length } else { Duration::ZERO };
            let weight = watched.read(heard, &self.context, tick.ended);
            for entry in watched.endpoints.entries_mut() {
                entry.evidence.rate.end_tick(baseline, heard.was_faulted, weight, tick.ended);
            }
        }
        while self.memory_bytes() > MAX_MEMORY_BYTES {
            let fullest =
                self.proxies.iter_mut().max_by_key(|watched| watched.endpoints.memory_bytes);
            if let Some(watched) = fullest {
                watched.endpoints.make_room(watched.circumstances(&self.context, tick.ended));
            }
        }
    }

    /// How much the sketches of recent calls take.
    pub fn memory_bytes(&self) -> usize {
        self.proxies.iter().map(|watched| watched.endpoints.memory_bytes).sum()
    }

    pub fn conclude(mut self) -> (Vec<Finding>, Summary) {
        for watched in &mut self.proxies {
            watched.endpoints.retire_all(watched.circumstances(&self.context, self.last_tick));
        }
        let (mut findings, mut summary, mut doubts) = (Vec::new(), Summary::default(), Vec::new());
        for (index, watched) in self.proxies.iter().enumerate() {
            // Our own load never retries.
            let is_all_our_load =
                self.load == Load::Through(index) && watched.attempts <= self.load_totals.requests;
            for case in self.cases(index) {
                findings.extend(case.other_findings());
                summary.given_up += case.evidence.given_up;
                summary.lost_writes += case.evidence.writes.lost;
                if is_all_our_load {
                    continue;
                }
                findings.extend(case.retry_findings());
                summary.retried += case.retried();
                summary.extra_attempts +=
                    case.extra_attempts().map_or(0, |(extra, _)| extra as u64);
                summary.same_key_writes +=
                    case.evidence.writes.doubts.get(&Doubt::UntestedKey).unwrap_or(&0);
                doubts.extend(case.doubt());
                if watched.is_blind && case.evidence.writes.distinct() > 0 {
                    doubts.push(format!(
                        "some requests at `{}` were not copied, for lack of memory. Run it at a lower rate",
                        watched.name
                    ));
                }
            }
        }
        summary.doubt = doubts.into_iter().min();
        let fails =
            |finding: &Finding| self.context.findings_settings.fail_on.contains(&finding.kind);
        findings.sort_by_cached_key(|finding| {
            use std::cmp::Reverse;
            (
                Reverse((finding.sureness, fails(finding))),
                finding.kind,
                Reverse(finding.count),
                finding.place(),
            )
        });
        findings.truncate(MAX_FINDINGS);
        (findings, summary)
    }

    fn cases(&self, index: usize) -> impl Iterator<Item = Case<'_>> {
        let (watched, has_front_load) = (&self.proxies[index], self.load == Load::AtService);
        let others = self.proxies.iter().enumerate().filter(|(other, _)| *other != index);
        let front = others
            .map(|(_, other)| (Some(&*other.name), other.front))
            .chain(has_front_load.then_some((None, self.load_front)))
            .filter(|(_, front)| front.gave_up_under_fault())
            .map(|(name, front)| (name, front.patience))
            .min_by_key(|(_, patience)| patience.longest_wait);
        let load = has_front_load.then_some(FrontLoad {
            requests: self.load_totals.requests,
            failures: self.load_totals.failures,
            requests_in_baseline: self.load_requests_in_baseline,
            under_fault: watched.under_fault,
            is_count_exact: watched.unread == 0,
        });
        watched.endpoints.entries().map(move |entry| Case {
            proxy: &watched.name,
            endpoint: &entry.endpoint,
            evidence: &entry.evidence,
            origin: self.context.origin,
            max_attempts: self.context.findings_settings.max_attempts,
            trusts_keys: self.context.findings_settings.trusts_idempotency_keys,
            load,
            front,
        })
    }
}

impl Watched {
    /// Returns how many attempts each that was read stands for.
    fn read(&mut self, heard: &ProxyTick, context: &Context, now: Moment) -> f64 {
        let (mut read, mut unreadable) = (0, 0);
        for attempt in heard.attempts.batches.iter().flat_map(|batch| batch.iter()) {
            let emit = |sighting: Sighting<'_>| self.endpoints.add(sighting, context);
            if self.reader.read(attempt, context, emit).is_err() {
                unreadable += 1;
                self.is_blind |= attempt.course.was_harmed();
            }
            read += 1;
        }
        let Attempts { sampled_out, missed, .. } = heard.attempts;
        let left_out = sampled_out + missed + heard.skipped;
        self.attempts += read + left_out;
        self.unread += unreadable + left_out;
        self.is_blind |= heard.was_faulted && missed > 0;
        if unreadable + missed + heard.skipped > 0 {
            self.last_gap = Some(now);
        }
        (read + left_out) as f64 / read.max(1) as f64
    }

    fn circumstances(&self, context: &Context, now: Moment) -> Circumstances {
        Circumstances {
            now,
            max_attempts: context.findings_settings.max_attempts,
            key: context.key,
            last_gap: self.last_gap,
        }
    }
}

impl Front {
    fn add(&mut self, patience: ClientWaits, is_baseline: bool) {
        self.patience.merge(patience);
        self.gave_up_in_baseline += if is_baseline { patience.gave_up } else { 0 };
    }

    /// Callers that give up anyway say nothing about the fault.
    fn gave_up_under_fault(&self) -> bool {
        self.patience.gave_up > 10 * self.gave_up_in_baseline
    }
}
