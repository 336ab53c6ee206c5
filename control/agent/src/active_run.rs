//! Feeds measurements to a run's state machine, and carries out the actions that it returns.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use brownout_loadgen::{CheckPlan, OnDemandRequests, ProbePlan};
use brownout_model::{AddFaultOutcome, Frame, FromAgent, Job};
use brownout_policy::Moment;
use brownout_policy::budget::Reservation;
use brownout_policy::fault::Fault;
use brownout_policy::scenario::{MAX_FAULTS, RateSchedule, Refusal, Scenario, admit};
use brownout_proxy::io::now;
use brownout_proxy::{LiveFault, RunSettings};

use crate::load::RunningLoad;
use crate::measured_runs::RunTallies;
use crate::metrics::FaultLabels;
use crate::prepared_run::PreparedRun;
use crate::run::{
    Interruption, OtherRuns, RunAction, RunConclusion, RunEnvironment, RunState, TickSample,
};
use crate::run_resources::RunResources;
use crate::served_policy::ServedPolicy;
use crate::sync::lock;

pub(crate) struct ActiveRun {
    pub job: Job,
    pub state: RunState,
    /// The policy that the run started with. A reload does not change it.
    served: Arc<ServedPolicy>,
    reservation: Reservation,
    load: Option<RunningLoad>,
    prober: Option<OnDemandRequests<ProbePlan>>,
    checker: Option<OnDemandRequests<CheckPlan>>,
    /// The keys of both maps are positions in the scenario.
    live_faults: BTreeMap<usize, Arc<LiveFault>>,
    /// The started faults that have a `count`, including those that have ended.
    count_limited_faults: BTreeMap<usize, Arc<LiveFault>>,
    /// The position in the scenario of each fault that has started, by its id on the shards.
    fault_positions: BTreeMap<u64, usize>,
    /// `None` for a run that only checks.
    settings: Option<RunSettings>,
    /// When the fault that a search varies must end. It is set while that fault is paid for.
    search_deadline: Option<Moment>,
}

impl ActiveRun {
    pub fn start(
        job: Job,
        reservation: Reservation,
        prepared: PreparedRun,
        resources: &mut RunResources,
    ) -> Self {
        let served = resources.proxies.served.clone();
        let PreparedRun { seed, mut load, checks, probes, settings } = prepared;
        let (checker, check_results) =
            checks.map(|checks| (checks.checker, checks.initial_results)).unzip();
        let (prober, readings) =
            probes.map(|probes| (probes.prober, probes.initial_readings)).unzip();
        let load_url = load.as_ref().map(|load| load.url.clone());
        let load_proxy = load.as_ref().and_then(|load| {
            served.proxies.iter().position(|proxy| load.endpoint.reaches(proxy.address))
        });
        let environment = RunEnvironment {
            wall_clock: SystemTime::now(),
            hash_key: random_hash_key(),
            policy: &served.policy,
            driver: served.driver(),
            seed,
            load_proxy,
            load_url,
            initial_readings: readings.unwrap_or_default(),
            initial_check_results: check_results.unwrap_or_default(),
        };
        let state = RunState::new(&job, &environment, now());
        if let (Some(load), Some(settings)) = (&mut load, &job.scenario.load) {
            load.offer(settings.pace(job.scenario.baseline(job.with_command)), state.load_span());
        }
        Self {
            fault_positions: BTreeMap::new(),
            search_deadline: None,
            settings,
            job,
            state,
            served,
            reservation,
            load,
            prober,
            checker,
            live_faults: BTreeMap::new(),
            count_limited_faults: BTreeMap::new(),
        }
    }

    /// Does whatever is due, and returns `None` once the run is over. With `must_end`, the run ends
    /// in this step.
    pub fn step(mut self, resources: &mut RunResources, must_end: bool) -> Option<Self> {
        let outcome = self.advance(resources);
        if outcome.is_ok() && !must_end && !self.state.is_over() {
            return Some(self);
        }
        if let Err(error) = outcome.and_then(|()| self.tick(resources, true)) {
            self.state.interrupt(Interruption::AgentError(error), now());
            // Shards that cannot be reached end their faults when the lease runs out.
            let _ = self.apply_actions(resources);
        }
        self.finish(resources);
        None
    }

    /// Makes the one fault of `addition` live now, if the policy allows it beside the live ones.
    pub fn add_fault(
        &mut self,
        addition: &Scenario,
        resources: &mut RunResources,
    ) -> AddFaultOutcome {
        self.served = self.served.with_proxies_from(&resources.proxies.served).into();
        let started = now();
        let ([fault], true) = (&addition.faults[..], self.job.is_open) else {
            return AddFaultOutcome::Refused(
                "only an open run takes faults, and one at a time".into(),
            );
        };
        if !self.state.accepts_faults() {
            return AddFaultOutcome::NotNow;
        }
        if let Err(Refusal(reason)) = self.reserve_budget_for(fault, resources, started) {
            return AddFaultOutcome::Refused(reason);
        }
        let scheduled = self.state.add_fault(fault.clone(), &self.served.policy, started);
        self.job.scenario.faults.push(scheduled);
        if let Err(error) =
            self.widen_claims(resources).and_then(|()| self.apply_actions(resources))
        {
            self.state.interrupt(Interruption::AgentError(error), now());
        }
        AddFaultOutcome::Live(self.job.scenario.clone().into())
    }

    pub fn live_fault_labels(&self) -> impl Iterator<Item = FaultLabels> {
        self.live_faults.values().map(|live| self.metric_labels(&live.fault))
    }

    /// The run takes the traffic of the faults that it has gained.
    fn widen_claims(&mut self, resources: &mut RunResources) -> Result<(), String> {
        let Some(settings) = &mut self.settings else { return Ok(()) };
        settings.claims = resources.proxies.served.claims(&self.job);
        resources.measure(settings.clone(), None).map_err(|error| error.to_string())
    }

    fn reserve_budget_for(
        &mut self,
        fault: &Fault,
        resources: &mut RunResources,
        now: Moment,
    ) -> Result<(), Refusal> {
        if self.job.scenario.faults.len() >= MAX_FAULTS {
            return Err(Refusal(format!(
                "the open run has had its {MAX_FAULTS} faults; let it end, or stop it"
            )));
        }
        let mut combined = self.job.scenario.clone();
        combined.faults = vec![fault.clone()];
        for mut earlier in self.state.unended_faults().cloned() {
            // The earlier faults are paid for, so only their overlap with the new one matters.
            earlier.ttl = earlier.ttl.min(Duration::from_secs(1));
            combined.faults.push(earlier);
        }
        for fault in &mut combined.faults {
            fault.at = Duration::ZERO;
        }
        admit(&combined, &self.served.policy)?;
        self.reservation.absorb(resources.budget.reserve(fault.cost(), now)?);
        Ok(())
    }

    fn advance(&mut self, resources: &mut RunResources) -> Result<(), String> {
        // Actions come first, so that the end of a fault never waits for a collection.
        self.apply_actions(resources)?;
        if self.state.is_tick_due(now()) {
            self.tick(resources, false)?;
        }
        self.state.advance_timeline(now());
        self.apply_actions(resources)
    }

    fn tick(&mut self, resources: &mut RunResources, is_last: bool) -> Result<(), String> {
        let taken_at = now();
        let sample = self.collect_sample(resources, is_last)?;
        for (index, counts) in &sample.faults {
            let Some(fault) = self.job.scenario.faults.get(*index) else { continue };
            let labels = self.metric_labels(fault);
            resources
                .monitor
                .update(|metrics| *metrics.fault_hits.entry(labels).or_default() += counts.hits);
        }
        self.state.tick(&sample, taken_at);
        Ok(())
    }

    fn collect_sample(
        &self,
        resources: &mut RunResources,
        is_last: bool,
    ) -> Result<TickSample, String> {
        let mut sample = TickSample::default();
        // These are read first, so that the collection includes every hit of an exhausted fault.
        for (index, fault) in &self.count_limited_faults {
            if let Some(exhausted_at) = fault.spent_at() {
                sample.exhausted_faults.push((*index, exhausted_at));
            }
        }
        let mut collection = RunTallies::default();
        if let Some(RunSettings { id, .. }) = self.settings {
            resources.collect_tallies(is_last.then_some(id)).map_err(|error| error.to_string())?;
            collection = resources.measured_runs.take(id);
        }
        if let Some(load) = &self.load {
            sample.load = Some(load.generator.collect(is_last).map_err(|error| error.to_string())?);
        }
        sample.lease_lapsed = collection.lease_lapsed;
        for proxy in &self.served.proxies {
            sample.proxies.push(collection.proxies.remove(&proxy.id).unwrap_or_default());
        }
        if self.served.policy.captures {
            for proxy in resources.proxies.served.proxies.iter().skip(self.served.proxies.len()) {
                let tally = collection.proxies.remove(&proxy.id).unwrap_or_default();
                sample.added_proxies.push((proxy.policy.name.clone(), tally.attempts));
            }
        }
        for (id, counts) in collection.faults {
            match self.fault_positions.get(&id) {
                Some(index) => sample.faults.push((*index, counts)),
                None if counts.hits > 0 => {
                    let is_for_callers = resources.is_for_callers(id);
                    sample.other_runs = sample.other_runs.max(if is_for_callers {
                        OtherRuns::OnTheirCallers
                    } else {
                        OtherRuns::OnAnyone
                    });
                }
                None => {}
            }
        }
        if let Some(prober) = &self.prober {
            sample.readings.extend(prober.outcomes().try_iter());
        }
        if let Some(checker) = &self.checker {
            sample.check_results.extend(checker.outcomes().try_iter());
        }
        Ok(sample)
    }

    /// Checks and messages go out only after every shard has confirmed the faults of the same moment.
    fn apply_actions(&mut self, resources: &mut RunResources) -> Result<(), String> {
        let (mut messages, mut due_checks) = (Vec::new(), Vec::new());
        let mut have_faults_changed = false;
        for action in self.state.take_actions() {
            match action {
                RunAction::StartFault { index, deadline } => {
                    self.start_fault(index, deadline, resources)?;
                    have_faults_changed = true;
                }
                RunAction::EndFault { index, refund } => {
                    resources.budget.refund(&mut self.reservation, refund, now());
                    self.search_deadline = None;
                    have_faults_changed |= self.lift_fault(index, resources);
                }
                RunAction::OfferLoad { rate, span } => {
                    if let Some(load) = &mut self.load {
                        load.offer(RateSchedule::steady(rate), span);
                    }
                }
                RunAction::SetFaultLevel { level } => {
                    self.set_fault_level(level, resources)?;
                }
                RunAction::StopLoad => {
                    if let Some(load) = &self.load {
                        load.generator.stop();
                    }
                }
                RunAction::RunCheck { index } => due_checks.push(index),
                RunAction::ReadProbe { condition } => {
                    if let Some(prober) = &self.prober {
                        prober.send(condition);
                    }
                }
                RunAction::SendFrame(frame) => {
                    messages.push(FromAgent::Frame { run: self.job.run.clone(), frame });
                }
                RunAction::SendTallies { at_ms, tallies } => {
                    messages.push(FromAgent::Tallies { run: self.job.run.clone(), at_ms, tallies });
                }
            }
        }
        if have_faults_changed {
            resources.publish_faults().map_err(|error| error.to_string())?;
        }
        if let Some(checker) = &self.checker {
            for index in due_checks {
                checker.send(index);
            }
        }
        for message in messages {
            resources.outbox.send(message);
        }
        Ok(())
    }

    fn start_fault(
        &mut self,
        index: usize,
        deadline: Moment,
        resources: &mut RunResources,
    ) -> Result<(), String> {
        let fault = self.job.scenario.faults[index].clone();
        resources.budget.take(&mut self.reservation, fault.cost(), now());
        // A search pays for its fault throughout, and makes it live only for each trial.
        if self.job.scenario.capacity.is_some() {
            self.search_deadline = Some(deadline);
            return Ok(());
        }
        self.make_live(index, fault, deadline, resources)
    }

    /// With `None`, the fault that a search varies is lifted. This takes effect before the trial's load.
    fn set_fault_level(
        &mut self,
        level: Option<f64>,
        resources: &mut RunResources,
    ) -> Result<(), String> {
        self.lift_fault(0, resources);
        if let (Some(level), Some(capacity), Some(deadline)) =
            (level, &self.job.scenario.capacity, self.search_deadline)
        {
            self.make_live(
                0,
                capacity.varied.fault_at(&self.job.scenario.faults[0], level),
                deadline,
                resources,
            )?;
        }
        resources.publish_faults().map_err(|error| error.to_string())
    }

    fn make_live(
        &mut self,
        index: usize,
        fault: Fault,
        deadline: Moment,
        resources: &mut RunResources,
    ) -> Result<(), String> {
        let proxy_index =
            self.served.policy.proxy_index(&fault.proxy).ok_or("a fault has no proxy")?;
        let live = LiveFault::new(
            resources.new_fault_id(&fault),
            self.served.proxies[proxy_index].id,
            fault,
            deadline,
        );
        self.fault_positions.insert(live.id, index);
        lock(&resources.live_faults).insert(live.id, live.clone());
        if live.fault.count.is_some() {
            self.count_limited_faults.insert(index, live.clone());
        }
        self.live_faults.insert(index, live);
        Ok(())
    }

    /// Returns whether it was live.
    fn lift_fault(&mut self, index: usize, resources: &RunResources) -> bool {
        self.live_faults
            .remove(&index)
            .and_then(|ended| lock(&resources.live_faults).remove(&ended.id))
            .is_some()
    }

    /// Releases the unused budget, and sends the run's last frames.
    fn finish(mut self, resources: &mut RunResources) {
        self.state.flush_tallies(now());
        let _ = self.apply_actions(resources);
        if let Some(settings) = &self.settings {
            let _ = resources.stop_measuring(settings.id);
        }
        let tokens = resources.budget.release(self.reservation);
        let RunConclusion { status, reason, result, units } = self.state.conclude(tokens, now());
        for invariant in &result.invariants {
            resources.outbox.send_frame(&self.job.run, Frame::Check { check: invariant.clone() });
        }
        let mut run = resources.run_record(&self.job, status, reason);
        for finding in &result.findings {
            run.findings.push(finding.id.clone());
            resources
                .outbox
                .send_frame(&run.id, Frame::Finding { finding: finding.clone().into() });
        }
        run.result = Some(result);
        run.units = units;
        resources.report_finished(run);
    }

    /// Spells the proxy's name as the policy does, since a scenario may use another letter case.
    fn metric_labels(&self, fault: &Fault) -> FaultLabels {
        let policy = &self.served.policy;
        let proxy = match policy.proxy_index(&fault.proxy) {
            Some(index) => &policy.proxies[index].name,
            None => &fault.proxy,
        };
        (proxy.clone(), fault.effect.kind().name())
    }
}

/// The standard library seeds its hashers from the system's source of randomness.
fn random_hash_key() -> [u8; 16] {
    let hasher = RandomState::new();
    std::array::from_fn(|index| hasher.hash_one(index) as u8)
}
