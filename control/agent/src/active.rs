//! Carries out what a run's state machine decides, on the shards and the load.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;
use std::time::SystemTime;

use brownout_loadgen::{CheckPlan, OnDemandRequests, ProbePlan};
use brownout_model::{Addition, Frame, FromAgent, Job};
use brownout_policy::budget::Reservation;
use brownout_policy::fault::Fault;
use brownout_policy::measure::{Objective, SuccessCriteria};
use brownout_policy::scenario::{MAX_FAULTS, Pace, Refusal, Scenario, admit};
use brownout_proxy::io::now;
use brownout_proxy::{CaptureSettings, Collection, LiveFault};

use crate::checks::{Checking, start_checks};
use crate::control::Control;
use crate::load::Loading;
use crate::probes::{Probing, start_probes};
use crate::run::{Effect, Interruption, RunState, Sample, Setting};
use crate::{Listening, Site};

pub(crate) struct Active {
    pub job: Job,
    pub run: RunState,
    site: Arc<Site>,
    reservation: Reservation,
    loading: Option<Loading>,
    prober: Option<OnDemandRequests<ProbePlan>>,
    checker: Option<OnDemandRequests<CheckPlan>>,
    /// By position in the scenario.
    live: BTreeMap<usize, Arc<LiveFault>>,
    /// Those with a `count`, live or not.
    counted: BTreeMap<usize, Arc<LiveFault>>,
    first_fault_id: u64,
}

/// The part of starting that can fail.
pub(crate) struct Prepared {
    seed: u64,
    loading: Option<Loading>,
    checking: Option<Checking>,
    probing: Option<Probing>,
}

impl Prepared {
    /// A check that comes before the run has failed, so nothing will be injected.
    pub fn is_held_back(&self) -> bool {
        self.checking
            .iter()
            .flat_map(|checking| &checking.first)
            .any(|(_, checked)| checked.failure.is_some())
    }
}

fn success_criteria(scenario: &Scenario) -> SuccessCriteria {
    scenario.objective.as_ref().map(Objective::success_criteria).unwrap_or_default()
}

impl Active {
    pub fn prepare(job: &Job, control: &Control) -> Result<Prepared, String> {
        let scenario = &job.scenario;
        let success_criteria = success_criteria(scenario);
        // Small enough to be exact in any reader of JSON.
        let seed = job.seed.or(scenario.seed).unwrap_or_else(|| fastrand::u32(..).into());
        let start_load =
            |load| Loading::start(load, scenario, &success_criteria, seed, &control.site);
        let loading = scenario.load.as_ref().map(start_load).transpose()?;
        let checking = start_checks(scenario, &control.site)?;
        let mut prepared = Prepared { seed, loading, checking, probing: None };
        if !prepared.is_held_back() {
            prepared.probing = start_probes(scenario, &control.site)?;
        }
        Ok(prepared)
    }

    /// Has the shards measure for this run from now on.
    pub fn arm(job: &Job, prepared: Prepared, control: &mut Control) -> Result<Prepared, String> {
        let scenario = &job.scenario;
        if scenario.is_exclusive() {
            // An open run may gain a fault on any proxy.
            let measured = scenario.measured_proxies(&control.site.policy);
            let faulted = control
                .site
                .proxies
                .iter()
                .enumerate()
                .filter(|(index, _)| job.is_open || measured.contains(index));
            let recognition = scenario
                .seeks_findings()
                .then(|| CaptureSettings::new(faulted.map(|(_, proxy)| proxy.id).collect()));
            // Beginning forgets what the shards hold, and the metrics want that too.
            control.collect(false).map_err(|error| error.to_string())?;
            control
                .plane
                .begin_run(&success_criteria(scenario), prepared.seed, recognition)
                .map_err(|error| error.to_string())?;
        }
        Ok(prepared)
    }

    pub fn begin(
        job: Job,
        reservation: Reservation,
        prepared: Prepared,
        control: &mut Control,
    ) -> Self {
        let mut loading = prepared.loading;
        let load_url = loading.as_ref().map(|loading| loading.url.clone());
        let (checker, checked) =
            prepared.checking.map(|checking| (checking.checker, checking.first)).unzip();
        let (policy, driver) = (&control.site.policy, control.site.driver());
        let (prober, readings) =
            prepared.probing.map(|probing| (probing.prober, probing.first)).unzip();
        let is_aimed_at = |proxy: &Listening| {
            load_url.as_ref().is_some_and(|url| url.endpoint.reaches(proxy.address))
        };
        let setting = Setting {
            wall_clock: SystemTime::now(),
            secret: new_secret(),
            policy,
            driver,
            seed: prepared.seed,
            load_proxy: control.site.proxies.iter().position(is_aimed_at),
            load_url,
            readings: readings.unwrap_or_default(),
            checked: checked.unwrap_or_default(),
        };
        let run = RunState::new(&job, &setting, now());
        if let Some((loading, load)) = loading.as_mut().zip(job.scenario.load.as_ref()) {
            loading.offer(load.pace(job.scenario.baseline(job.with_command)), run.load_span());
        }
        let first_fault_id = control.next_fault_id;
        control.next_fault_id += job.scenario.faults.len() as u64;
        Self {
            site: control.site.clone(),
            job,
            run,
            reservation,
            loading,
            prober,
            checker,
            live: BTreeMap::new(),
            counted: BTreeMap::new(),
            first_fault_id,
        }
    }

    /// Makes the scenario's fault live now, within the bounds that hold for it and the live ones together.
    pub fn add_fault(&mut self, addition: &Scenario, control: &mut Control) -> Addition {
        self.site = self.site.grown_to(&control.site).into();
        let (site, started) = (self.site.clone(), now());
        let ([fault], true) = (&addition.faults[..], self.job.is_open) else {
            return Addition::Refused("only an open run takes faults, and one at a time".into());
        };
        if !self.run.takes_faults() {
            return Addition::NotNow;
        }
        let mut together = self.job.scenario.clone();
        together.faults = self.run.unended_faults().cloned().collect();
        // These are paid for, so only their overlap with the new one matters.
        together.faults.iter_mut().for_each(|live| live.ttl = live.ttl.min(Duration::from_secs(1)));
        together.faults.insert(0, fault.clone());
        together.faults.iter_mut().for_each(|fault| fault.at = Duration::ZERO);
        let reserved = match admit(&together, &site.policy) {
            _ if self.job.scenario.faults.len() >= MAX_FAULTS => Err(Refusal(format!(
                "the open run has had its {MAX_FAULTS} faults; let it end, or stop it"
            ))),
            Ok(()) => control.bucket.reserve(fault.cost(), started).map_err(Refusal::from),
            Err(refusal) => Err(refusal),
        };
        match reserved {
            Ok(reservation) => self.reservation.absorb(reservation),
            Err(Refusal(why)) => return Addition::Refused(why),
        }
        // No other run has taken an id since this one began, so its ids stay in one row.
        control.next_fault_id += 1;
        self.job.scenario.faults.push(self.run.add_fault(fault.clone(), &site.policy, started));
        if let Err(why) = self.apply_effects(control) {
            self.run.interrupt(Interruption::Broken(why), now());
        }
        Addition::Live(self.job.scenario.clone().into())
    }

    /// Each one's proxy and kind.
    pub fn live_faults(&self) -> impl Iterator<Item = (String, &'static str)> {
        self.live.values().map(|live| self.labels(&live.fault))
    }

    fn labels(&self, fault: &Fault) -> (String, &'static str) {
        let proxy = self
            .site
            .policy
            .proxy_index(&fault.proxy)
            .map_or(&fault.proxy, |index| &self.site.policy.proxies[index].name);
        (proxy.clone(), fault.effect.kind().name())
    }

    /// Does whatever is due. Returns `None` once the run is over, which `hurry` brings about.
    pub fn step(mut self, control: &mut Control, hurry: bool) -> Option<Self> {
        let mut worked = self.advance(control);
        if worked.is_ok() && !hurry && !self.run.is_over() {
            return Some(self);
        }
        worked = worked.and_then(|()| self.sample(control, true));
        if let Err(why) = worked {
            self.run.interrupt(Interruption::Broken(why), now());
            // Shards that cannot be told end their faults when the lease runs out.
            let _ = self.apply_effects(control);
        }
        self.run.tell_rest(now());
        let _ = self.apply_effects(control);
        let tokens = control.bucket.release(self.reservation);
        let (status, reason, result, units) = self.run.conclude(tokens, now());
        let checks = result.invariants.iter().map(|check| Frame::Check { check: check.clone() });
        let findings = result
            .findings
            .iter()
            .map(|finding| Frame::Finding { finding: finding.clone().into() });
        checks
            .chain(findings)
            .for_each(|frame| control.tell(FromAgent::Frame { run: self.job.run.clone(), frame }));
        control.finish(&self.job, status, reason, |run| {
            run.findings = result.findings.iter().map(|finding| finding.id.clone()).collect();
            (run.result, run.units) = (Some(result), units)
        });
        None
    }

    fn advance(&mut self, control: &mut Control) -> Result<(), String> {
        // Ending faults must not wait behind a collection.
        self.apply_effects(control)?;
        if self.run.is_tick_due(now()) {
            self.sample(control, false)?;
        }
        self.run.follow_timeline(now());
        self.apply_effects(control)
    }

    fn sample(&mut self, control: &mut Control, last: bool) -> Result<(), String> {
        let taken = now();
        // Read first, so that the hits of a fault found spent are in this collection.
        let spent = self
            .counted
            .iter()
            .filter_map(|(index, fault)| Some((*index, fault.spent_at()?)))
            .collect();
        let mut collection = if self.job.scenario.is_exclusive() {
            control.collect(last).map_err(|error| error.to_string())?
        } else {
            Collection::default()
        };
        let load = self.loading.as_ref().map(|loading| loading.generator.collect(last)).transpose();
        let position = |id: u64| Some(id.checked_sub(self.first_fault_id)? as usize);
        let sample = Sample {
            proxies: (self.site.proxies.iter())
                .map(|proxy| collection.proxies.remove(&proxy.id).unwrap_or_default())
                .collect(),
            load: load.map_err(|error| error.to_string())?,
            faults: collection
                .faults
                .into_iter()
                .filter_map(|(id, counts)| Some((position(id)?, counts)))
                .collect(),
            spent,
            lease_lapsed: collection.lease_lapsed,
            readings: self.prober.iter().flat_map(|prober| prober.outcomes().try_iter()).collect(),
            checked: self
                .checker
                .iter()
                .flat_map(|checker| checker.outcomes().try_iter())
                .collect(),
        };
        for (fault, counts) in sample
            .faults
            .iter()
            .filter_map(|(index, counts)| Some((self.job.scenario.faults.get(*index)?, counts)))
        {
            control.monitor.edit(|metrics| {
                *metrics.hits.entry(self.labels(fault)).or_default() += counts.hits
            });
        }
        self.run.tick(&sample, taken);
        Ok(())
    }

    /// News and checks go out only after every shard has confirmed the faults of the same moment.
    fn apply_effects(&mut self, control: &mut Control) -> Result<(), String> {
        let (mut news, mut checks, mut faults_changed) = (Vec::new(), Vec::new(), false);
        for effect in self.run.take_effects() {
            match effect {
                Effect::StartFault { index, deadline } => {
                    let fault = &self.job.scenario.faults[index];
                    let proxy =
                        self.site.policy.proxy_index(&fault.proxy).ok_or("a fault has no proxy")?;
                    let (id, proxy) =
                        (self.first_fault_id + index as u64, self.site.proxies[proxy].id);
                    control.bucket.take(&mut self.reservation, fault.cost(), now());
                    let live = LiveFault::new(id, proxy, fault.clone(), deadline);
                    self.counted.extend(fault.count.map(|_| (index, live.clone())));
                    self.live.insert(index, live);
                    faults_changed = true;
                }
                Effect::EndFault { index, refund } => {
                    control.bucket.refund(&mut self.reservation, refund, now());
                    faults_changed |= self.live.remove(&index).is_some();
                }
                Effect::Offer { rate, span } => self
                    .loading
                    .iter_mut()
                    .for_each(|loading| loading.offer(Pace::steady(rate), span.clone())),
                Effect::StopLoad => {
                    self.loading.iter().for_each(|loading| loading.generator.stop())
                }
                Effect::Check { index } => checks.push(index),
                Effect::Look { condition } => {
                    self.prober.iter().for_each(|prober| prober.send(condition))
                }
                Effect::Frame(frame) => {
                    news.push(FromAgent::Frame { run: self.job.run.clone(), frame })
                }
                Effect::Tallies { at_ms, tallies } => {
                    news.push(FromAgent::Tallies { run: self.job.run.clone(), at_ms, tallies });
                }
            }
        }
        if faults_changed {
            let live: Vec<_> = self.live.values().cloned().collect();
            control.plane.set_faults(&live).map_err(|error| error.to_string())?;
        }
        self.checker
            .iter()
            .for_each(|checker| checks.iter().for_each(|index| checker.send(*index)));
        news.into_iter().for_each(|message| control.tell(message));
        Ok(())
    }
}

/// The standard library seeds its hashers from the system's source of randomness.
fn new_secret() -> [u8; 16] {
    let hasher = RandomState::new();
    std::array::from_fn(|index| hasher.hash_one(index) as u8)
}
