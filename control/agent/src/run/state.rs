//! A run's phases, and what makes it move from one to the next.

use std::ops::Range;
use std::time::Duration;

use brownout_findings::{LoadTick, ProxyTick, StepTick, TrafficTick};
use brownout_loadgen::{LoadTally, StepTally};
use brownout_model::{CommandExit, EndedBy, Frame, Job, Phase};
use brownout_policy::Moment;
use brownout_policy::fault::Fault;
use brownout_policy::findings::ClientWaits;
use brownout_policy::measure::{Failure, Measure, TICK, Verdict};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Load, Scenario, warnings};

use super::action::RunAction;
use super::capacity_search::CapacitySearch;
use super::checks::CheckSchedule;
use super::conditions::ConditionMonitor;
use super::containment::ContainmentMonitor;
use super::environment::RunEnvironment;
use super::fault_timeline::FaultTimeline;
use super::interruption::Interruption;
use super::objective::ObjectiveMonitor;
use super::sample::TickSample;
use super::source::MeasurementSource;
use super::time::millis;
use super::totals::RunTotals;
use super::verdict::{self, FinishedRun, RunConclusion};
use crate::differential::Judgement;
use crate::findings_thread::FindingsThread;

/// How long an interrupted run waits for its load's last responses.
const INTERRUPTED_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct RunState {
    scenario: Scenario,
    with_command: bool,
    /// Whether this agent is one of several in the run.
    is_fleet_part: bool,
    is_production: bool,
    seed: u64,
    driver: &'static str,
    targets: Vec<String>,
    /// The names are in the policy's order.
    proxy_names: Vec<String>,
    /// It is empty unless the load is a journey.
    journey_steps: Vec<String>,

    run_start: Moment,
    baseline_end: Moment,
    last_tick: Option<Moment>,
    phase: Phase,
    /// In the last phase, this is when the run stops waiting for the load's responses.
    drain_deadline: Moment,
    is_over: bool,

    timeline: FaultTimeline,
    totals: RunTotals,
    objective: Option<ObjectiveMonitor>,
    capacity_search: Option<CapacitySearch>,
    checks: CheckSchedule,
    conditions: ConditionMonitor,
    containment: ContainmentMonitor,
    findings_thread: Option<FindingsThread>,
    /// A differential run has this in place of a findings thread.
    pub judgement: Option<Judgement>,

    /// Why the platform ended the faults on all agents of the run.
    fleet_breach: Option<String>,
    command_exit: Option<CommandExit>,
    interruption: Option<Interruption>,
    actions: Vec<RunAction>,
}

impl RunState {
    pub fn new(job: &Job, environment: &RunEnvironment<'_>, run_start: Moment) -> Self {
        let scenario = job.scenario.clone();
        let policy = environment.policy;
        let (is_fleet_part, is_production) = (job.one_of.is_some(), policy.agent.production);
        let baseline_end = run_start + scenario.baseline(job.with_command);
        let totals = RunTotals::new(&scenario, environment, run_start, baseline_end);
        let judged_sources = match scenario.main_measure() {
            // The platform judges the whole load of several agents.
            Measure::Load if !is_fleet_part => {
                MeasurementSource::of_load(&scenario, scenario.judged_steps())
            }
            measure => totals.sources(measure).cloned().collect(),
        };
        // A capacity search breaches the objective on purpose, and judges each trial itself.
        let objective = match &scenario.objective {
            Some(objective) if scenario.capacity.is_none() => Some(ObjectiveMonitor::new(
                objective,
                &judged_sources,
                baseline_end,
                scenario.recovery,
                job.one_of.unwrap_or(1),
                is_production,
            )),
            _ => None,
        };
        let findings_thread = scenario
            .seeks_findings()
            .then(|| FindingsThread::start(environment.detector_config(&scenario, run_start)));
        let mut run = Self {
            with_command: job.with_command,
            is_fleet_part,
            is_production,
            seed: environment.seed,
            driver: environment.driver,
            targets: environment.targets(&scenario),
            proxy_names: environment.proxy_names(),
            journey_steps: scenario
                .load
                .as_ref()
                .filter(|load| load.is_journey())
                .map(Load::step_names)
                .unwrap_or_default(),
            run_start,
            baseline_end,
            last_tick: None,
            phase: Phase::Baseline,
            drain_deadline: Moment::NEVER,
            is_over: false,
            timeline: FaultTimeline::new(&scenario.faults, run_start, baseline_end),
            totals,
            objective,
            capacity_search: CapacitySearch::new(&scenario, judged_sources, policy, baseline_end),
            checks: CheckSchedule::new(&scenario, baseline_end),
            conditions: ConditionMonitor::new(
                &scenario,
                environment,
                run_start..baseline_end,
                is_fleet_part,
            ),
            containment: ContainmentMonitor::new(&scenario, environment),
            findings_thread,
            judgement: None,
            fleet_breach: None,
            command_exit: None,
            interruption: None,
            actions: Vec::new(),
            scenario,
        };
        run.begin(environment);
        run
    }

    fn begin(&mut self, environment: &RunEnvironment<'_>) {
        let warnings = warnings(&self.scenario, self.with_command);
        let objective = self.scenario.objective.as_ref().map(Into::into);
        self.send_frame(Frame::Started { seed: self.seed, warnings, objective });
        self.checks.record(&environment.initial_check_results, &mut self.actions);
        self.checks.blocking_failure = self.checks.describe_first(Verdict::Fail);
        if self.checks.blocking_failure.is_some() {
            self.finish(EndedBy::Abort, self.run_start);
        } else if self.baseline_end > self.run_start {
            self.send_frame(Frame::Phase { at_ms: 0, phase: Phase::Baseline });
        }
    }

    /// When load may be sent. If the end depends on how the run goes, the span is open and
    /// `RunAction::StopLoad` ends it.
    pub fn load_span(&self) -> Range<Moment> {
        if self.checks.blocking_failure.is_some() {
            return self.run_start..self.run_start;
        }
        let length = self.scenario.fixed_load_length(self.with_command);
        let end = length.map_or(Moment::NEVER, |length| self.baseline_end + length);
        let start =
            if self.scenario.replay().is_some() { self.baseline_end } else { self.run_start };
        start..end
    }

    pub fn next_wake(&self) -> Moment {
        if self.phase == Phase::Baseline {
            self.next_tick()
        } else {
            self.next_tick().min(self.timeline.next_change())
        }
    }

    pub fn is_tick_due(&self, now: Moment) -> bool {
        now >= self.next_tick()
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn take_actions(&mut self) -> Vec<RunAction> {
        std::mem::take(&mut self.actions)
    }

    /// Ends and starts the faults whose time has come. None starts until the baseline is judged.
    pub fn advance_timeline(&mut self, now: Moment) {
        self.timeline.end_expired(now, &mut self.actions);
        if self.phase == Phase::Faults {
            self.timeline.start_due(now, &mut self.actions);
        }
    }

    pub fn tick(&mut self, sample: &TickSample, now: Moment) {
        let tick = self.tick_at_or_before(now);
        let previous_tick = self.last_tick.replace(tick).unwrap_or(self.run_start);
        self.totals.add(sample, tick, self.phase == Phase::Finishing, &mut self.actions);
        self.checks.record(&sample.check_results, &mut self.actions);
        self.timeline.record(sample, &mut self.actions);
        if sample.lease_lapsed {
            self.interrupt(Interruption::Stalled, (previous_tick + brownout_proxy::LEASE).min(now));
        }
        self.timeline.end_expired(now, &mut self.actions);

        // The steps below may enter the last phase, but this tick's traffic came before that.
        let was_finishing = self.phase == Phase::Finishing;
        self.containment.tick(sample, self.timeline.first_start().is_some());
        self.send_to_findings_thread(sample, previous_tick, tick);
        self.conditions.tick(sample, tick, was_finishing, &mut self.actions);
        if self.conditions.abort_reason().is_some() {
            self.stop_faults(EndedBy::Abort, now);
        }
        if self.interruption.is_none() {
            self.judge_objective(sample, previous_tick..tick, now, was_finishing);
        }
        if was_finishing {
            self.is_over = self.drain(sample, tick, now);
        } else {
            self.advance_phase(sample, tick, now);
        }
    }

    /// Sends what was measured since the last whole second.
    pub fn flush_tallies(&mut self, now: Moment) {
        self.totals.end_second(self.elapsed_ms(now), false, &mut self.actions);
    }

    pub fn accepts_faults(&self) -> bool {
        self.phase == Phase::Faults
    }

    pub fn unended_faults(&self) -> impl Iterator<Item = &Fault> {
        self.timeline.unended()
    }

    /// Starts a fault now, and returns it with `at` set to its start.
    pub fn add_fault(&mut self, mut fault: Fault, policy: &Policy, now: Moment) -> Fault {
        fault.at = Duration::from_millis(millis(now.since(self.baseline_end)));
        if let Some(index) = policy.proxy_index(&fault.proxy) {
            self.totals.measure_proxy(index, policy);
            self.containment.exclude_proxy(index);
        }
        self.scenario.faults.push(fault.clone());
        self.timeline.add(&fault, self.run_start, self.baseline_end);
        self.advance_timeline(now);
        fault
    }

    pub fn end_fault(&mut self, index: usize, now: Moment) {
        self.timeline.end_expired(now, &mut self.actions);
        self.timeline.cancel(index, now, &mut self.actions);
    }

    /// Ends the faults because of what the platform saw on other agents. The first reason is kept,
    /// and recovery is still measured.
    pub fn on_fleet_breach(&mut self, reason: String, now: Moment) {
        if self.is_fleet_part && self.interruption.is_none() {
            self.fleet_breach.get_or_insert(reason);
            self.stop_faults(EndedBy::Breach, now);
        }
    }

    pub fn on_command_exit(&mut self, exit: CommandExit, now: Moment) {
        self.command_exit = Some(exit);
        self.finish(EndedBy::RunEnd, now);
    }

    pub fn interrupt(&mut self, reason: Interruption, now: Moment) {
        self.finish(reason.ended_by(), now);
        self.drain_deadline = self.drain_deadline.min(now + INTERRUPTED_DRAIN_TIMEOUT);
        self.interruption.get_or_insert(reason);
    }

    /// Waits for the findings, and judges the run. `tokens` is what its faults cost.
    pub fn conclude(self, tokens: u64, now: Moment) -> RunConclusion {
        let analysis = self.findings_thread.map(FindingsThread::conclude);
        let run = FinishedRun {
            scenario: self.scenario,
            with_command: self.with_command,
            is_fleet_part: self.is_fleet_part,
            seed: self.seed,
            driver: self.driver,
            targets: self.targets,
            tokens,
            run_start: self.run_start,
            baseline: self.baseline_end.since(self.run_start),
            duration: now.since(self.run_start),
            timeline: self.timeline,
            totals: self.totals,
            objective: self.objective,
            capacity_search: self.capacity_search,
            checks: self.checks,
            conditions: self.conditions,
            containment: self.containment,
            judgement: self.judgement,
            fleet_breach: self.fleet_breach,
            command_exit: self.command_exit,
            interruption: self.interruption,
        };
        verdict::conclude(run, analysis)
    }

    fn judge_objective(
        &mut self,
        sample: &TickSample,
        tick: Range<Moment>,
        now: Moment,
        is_finishing: bool,
    ) {
        let awaits_first_fault = self.awaits_first_fault();
        let Some(objective) = &mut self.objective else { return };
        // The platform judges the agents of a run together. An agent still judges its own baseline,
        // and in production it also stops at a breach of its own.
        objective.is_enforced = !self.is_fleet_part || self.is_production || awaits_first_fault;
        let is_new_breach = objective.tick(sample, tick.end, is_finishing, &self.timeline);
        objective.track_recovery(
            self.timeline.recovery_start(),
            tick.start,
            now,
            self.scenario.recovery,
        );
        let stops_on_breach = objective.stops_on_breach;
        let has_thin_traffic_abort = objective.thin_traffic_abort.is_some();
        if is_new_breach {
            self.send_frame(Frame::Breach { at_ms: self.elapsed_ms(tick.end) });
        }
        if is_new_breach && awaits_first_fault {
            self.finish(EndedBy::Breach, now);
        } else if is_new_breach && stops_on_breach {
            self.timeline.end_all(EndedBy::Breach, now, &mut self.actions);
        } else if has_thin_traffic_abort {
            self.timeline.end_all(EndedBy::Abort, now, &mut self.actions);
        }
    }

    /// Waits for the load's last responses, and then runs the final checks and probes. Returns
    /// whether all of that is done.
    fn drain(&mut self, sample: &TickSample, tick: Moment, now: Moment) -> bool {
        let has_requests_in_flight = sample.load.as_ref().is_some_and(|load| load.in_flight != 0);
        if has_requests_in_flight && now < self.drain_deadline {
            return false;
        }
        let was_cut_short = self.interruption.is_some()
            || self.checks.blocking_failure.is_some()
            || self.awaits_first_fault();
        if was_cut_short {
            return true;
        }
        self.checks.run_final_checks(&mut self.actions)
            && self.conditions.read_final_probes(tick, &mut self.actions)
    }

    fn advance_phase(&mut self, sample: &TickSample, tick: Moment, now: Moment) {
        if !self.checks.run_initial_checks(&mut self.actions) {
            if self.checks.blocking_failure.is_some() {
                self.finish(EndedBy::Abort, now);
            }
            return;
        }
        if self.phase == Phase::Finishing || tick < self.baseline_end {
            return;
        }
        self.advance_search(sample, now);
        match self.phase_at(now) {
            Phase::Finishing => self.finish(EndedBy::RunEnd, now),
            phase => {
                self.enter(phase, now);
                // A check that is due at the same time as a fault runs after the fault is live.
                self.advance_timeline(now);
                self.checks.run_due_checks(tick, &mut self.actions);
            }
        }
    }

    /// A fault that is varied starts before the first trial, and ends with the search. If it ends first, so does the search.
    fn advance_search(&mut self, sample: &TickSample, now: Moment) {
        let (Some(search), Some(load)) = (&mut self.capacity_search, &sample.load) else { return };
        self.timeline.start_due(now, &mut self.actions);
        search.is_over |= !self.scenario.faults.is_empty() && self.timeline.is_over();
        if !search.is_over {
            search.tick(load, now, &mut self.actions);
        }
        if search.is_over {
            self.timeline.end_all(EndedBy::RunEnd, now, &mut self.actions);
        }
    }

    fn send_to_findings_thread(&self, sample: &TickSample, previous_tick: Moment, tick: Moment) {
        let Some(thread) = &self.findings_thread else { return };
        let mut proxies = Vec::new();
        for (tally, name) in sample.proxies.iter().zip(&self.proxy_names) {
            proxies.push(ProxyTick {
                attempts: tally.attempts.clone(),
                was_faulted: self.timeline.was_live(name, previous_tick),
                skipped: 0,
            });
        }
        let mut added_proxies = Vec::new();
        for (name, attempts) in &sample.added_proxies {
            added_proxies.push(name.clone());
            proxies.push(ProxyTick { attempts: attempts.clone(), ..ProxyTick::default() });
        }
        let load = sample.load.as_ref().map(|load| self.load_tick(load)).unwrap_or_default();
        let tallies = sample.load.iter().flat_map(|load| &load.steps);
        let step = |(name, step): (&String, &StepTally)| StepTick {
            name: name.clone(),
            requests: step.tally.counts.requests,
            spans: step.spans.clone(),
        };
        let steps = self.journey_steps.iter().zip(tallies).map(step).collect();
        thread.tick(TrafficTick { ended: tick, proxies, added_proxies, load, steps });
    }

    fn load_tick(&self, load: &LoadTally) -> LoadTick {
        let timeouts = load.tally.failures.get(&Failure::Timeout).copied().unwrap_or(0);
        LoadTick {
            requests: load.tally.counts.requests,
            failures: load.tally.counts.failures,
            in_flight: load.in_flight as u64,
            client_waits: ClientWaits { longest_wait: self.load_timeout(), gave_up: timeouts },
        }
    }

    /// The phase that the run should be in, once the baseline is over.
    fn phase_at(&self, now: Moment) -> Phase {
        if !self.timeline.is_over() {
            Phase::Faults
        } else if self.with_command {
            Phase::Steady
        } else if self.awaits_recovery(now) {
            Phase::Recovery
        } else if self.has_work_left(now) && !self.was_stopped_early() {
            Phase::Steady
        } else {
            Phase::Finishing
        }
    }

    fn has_work_left(&self, now: Moment) -> bool {
        let load_length = match self.load_duration() {
            Some(duration) => duration,
            None if self.scenario.load.is_some() && self.objective.is_none() => {
                self.loaded_timeline()
            }
            // With an objective, load that has no duration lasts until the service has recovered.
            None => Duration::ZERO,
        };
        now < self.baseline_end + load_length
            || self.checks.has_timed_check_left()
            || self.capacity_search.as_ref().is_some_and(|search| !search.is_over)
    }

    /// How long load without a duration goes on for the sake of the faults. A search offers its own.
    fn loaded_timeline(&self) -> Duration {
        if self.capacity_search.is_some() { Duration::ZERO } else { self.scenario.timeline() }
    }

    fn was_stopped_early(&self) -> bool {
        self.objective.as_ref().is_some_and(ObjectiveMonitor::has_stopped_the_run)
            || self.conditions.abort_reason().is_some()
            || self.fleet_breach.is_some()
    }

    fn awaits_first_fault(&self) -> bool {
        self.timeline.first_start().is_none() && !self.scenario.faults.is_empty()
    }

    fn awaits_recovery(&self, now: Moment) -> bool {
        let (Some(objective), Some(_)) = (&self.objective, self.timeline.recovery_start()) else {
            return false;
        };
        let has_nothing_to_measure =
            objective.measure == Measure::Load && now >= self.load_span().end;
        objective.seeks_recovery() && !has_nothing_to_measure
    }

    /// Ends the faults. If none had started there is no recovery to measure, so the run ends too.
    fn stop_faults(&mut self, ended_by: EndedBy, now: Moment) {
        match self.timeline.first_start() {
            Some(_) => self.timeline.end_all(ended_by, now, &mut self.actions),
            None => self.finish(ended_by, now),
        }
    }

    /// Ends the faults and the load, and enters the last phase.
    fn finish(&mut self, ended_by: EndedBy, now: Moment) {
        self.timeline.end_expired(now, &mut self.actions);
        self.timeline.end_all(ended_by, now, &mut self.actions);
        if self.phase != Phase::Finishing {
            self.drain_deadline = now + self.load_timeout();
            self.actions.push(RunAction::StopLoad);
            self.enter(Phase::Finishing, now);
        }
    }

    fn enter(&mut self, phase: Phase, now: Moment) {
        if self.phase != phase {
            self.phase = phase;
            self.send_frame(Frame::Phase { at_ms: self.elapsed_ms(now), phase });
        }
    }

    fn send_frame(&mut self, frame: Frame) {
        self.actions.push(RunAction::SendFrame(frame));
    }

    fn elapsed_ms(&self, now: Moment) -> u64 {
        millis(now.since(self.run_start))
    }

    fn load_timeout(&self) -> Duration {
        self.scenario.load.as_ref().map_or(Duration::ZERO, |load| load.timeout)
    }

    fn load_duration(&self) -> Option<Duration> {
        self.scenario.load.as_ref()?.duration
    }

    fn next_tick(&self) -> Moment {
        let after_last = self.tick_at_or_before(self.last_tick.unwrap_or(self.run_start) + TICK);
        if self.last_tick.is_none() { after_last.min(self.baseline_end) } else { after_last }
    }

    /// Ticks are aligned to the end of the baseline, so that a window holds a whole number of them.
    fn tick_at_or_before(&self, moment: Moment) -> Moment {
        let tick = TICK.as_nanos() as u64;
        let past_grid =
            (moment.as_nanos() % tick + tick - self.baseline_end.as_nanos() % tick) % tick;
        moment - Duration::from_nanos(past_grid)
    }
}
