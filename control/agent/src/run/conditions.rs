//! Evaluates a run's invariants and abort conditions, from probes or from measured figures.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use brownout_loadgen::ProbeOutcome;
use brownout_model::{ConditionResult, ConditionState};
use brownout_policy::Moment;
use brownout_policy::measure::{SuccessRules, TICK, Tally};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Condition, MeasuredCondition, Observation, Scenario, Subject};

use super::action::RunAction;
use super::environment::RunEnvironment;
use super::sample::TickSample;
use super::source::MeasurementSource;
use super::time::millis;

/// An abort condition that cannot be read this many times in a row protects nothing, so the faults end.
const MAX_FAILED_READS: u32 = 3;
/// A figure's window slides in this many steps, which bounds its memory and its work.
const WINDOW_STEPS: u32 = 10;

pub(super) struct ConditionMonitor {
    /// The invariants come first, and then the abort conditions.
    conditions: Vec<TrackedCondition>,
    baseline: Range<Moment>,
    /// When the traffic ended and the final probes began.
    final_probes_start: Option<Moment>,
}

/// Why an abort condition ends the faults.
pub(super) enum AbortReason {
    CameTrue(String),
    Unreadable(String),
}

struct TrackedCondition {
    condition: Condition,
    is_abort: bool,
    /// Whether it held when it was last evaluated, or why that is unknown. An abort condition holds
    /// while it is false.
    held: Result<bool, String>,
    value: Option<f64>,
    broken_at: Option<Moment>,
    /// Whether the result is settled, so that later readings are ignored.
    is_final: bool,

    /// When the probe that is in flight was sent.
    probe_sent_at: Option<Moment>,
    next_probe_at: Moment,
    failed_reads: u32,
    was_broken_before_run: bool,
    /// Describes the values that the probe read, while it is broken.
    probe_values: Option<String>,

    sources: Vec<MeasurementSource>,
    /// The steps of a figure's window, each with its start. A figure for the whole run has one step.
    steps: VecDeque<(Moment, Tally)>,
    /// Whether a figure counts as unknown while no request supports it. That is not so for one of
    /// several agents, which may see no traffic, or for an abort condition, which may test for that.
    needs_evidence: bool,
    /// Whether any request that the figure covers was served, including during the baseline.
    has_served: bool,
    successes: SuccessRules,
}

impl ConditionMonitor {
    pub fn new(
        scenario: &Scenario,
        environment: &RunEnvironment<'_>,
        baseline: Range<Moment>,
        is_fleet_part: bool,
    ) -> Self {
        let mut conditions = Vec::new();
        for (index, condition) in scenario.conditions().enumerate() {
            let is_abort = index >= scenario.invariants.len();
            let (sources, next_probe_at) = match &condition.subject {
                Subject::Figure(test) => {
                    (figure_sources(test, scenario, environment.policy), Moment::NEVER)
                }
                Subject::Probe(probe) => (Vec::new(), baseline.start + probe.every),
            };
            conditions.push(TrackedCondition {
                condition: condition.clone(),
                is_abort,
                held: Err("nothing was measured that gives it a value".into()),
                value: None,
                broken_at: None,
                is_final: false,
                probe_sent_at: None,
                next_probe_at,
                failed_reads: 0,
                was_broken_before_run: false,
                probe_values: None,
                sources,
                steps: VecDeque::new(),
                needs_evidence: !is_abort && !is_fleet_part,
                has_served: false,
                successes: scenario.successes(),
            });
        }
        for (index, reading) in &environment.initial_readings {
            conditions[*index].record_initial_reading(reading, baseline.start);
        }
        Self { conditions, baseline, final_probes_start: None }
    }

    /// While the run finishes, the windows stop sliding, as the objective's window does.
    pub fn tick(
        &mut self,
        sample: &TickSample,
        tick: Moment,
        is_finishing: bool,
        actions: &mut Vec<RunAction>,
    ) {
        for (index, reading) in &sample.readings {
            let tracked = &mut self.conditions[*index];
            let sent_at = tracked.probe_sent_at.take().unwrap_or(tick);
            tracked.record_reading(reading, tick);
            if let (Some(start), Some(probe)) = (self.final_probes_start, tracked.condition.probe())
                && sent_at >= start
            {
                tracked.is_final |= tracked.held == Ok(true) || sent_at >= start + probe.settle;
            }
        }
        for (index, tracked) in self.conditions.iter_mut().enumerate() {
            if tracked.is_final {
                continue;
            }
            let Some(probe) = tracked.condition.probe() else {
                tracked.measure_figure(sample, &self.baseline, tick, is_finishing);
                continue;
            };
            if tracked.condition.always && !is_finishing && tick >= tracked.next_probe_at {
                tracked.next_probe_at = tick + probe.every;
                tracked.send_probe(index, tick, actions);
            }
        }
    }

    /// After the traffic has ended, reads each invariant's probe until it holds or its time to
    /// settle is up. Returns whether every probe is done.
    pub fn read_final_probes(&mut self, tick: Moment, actions: &mut Vec<RunAction>) -> bool {
        self.final_probes_start.get_or_insert(tick);
        let mut are_all_done = true;
        for (index, tracked) in self.conditions.iter_mut().enumerate() {
            if !tracked.is_abort && !tracked.is_final && tracked.condition.probe().is_some() {
                tracked.send_probe(index, tick, actions);
                are_all_done = false;
            }
        }
        are_all_done
    }

    pub fn abort_reason(&self) -> Option<AbortReason> {
        let triggered = || self.abort_conditions().filter(|tracked| tracked.is_final);
        let came_true = triggered().filter(|tracked| tracked.held.is_ok());
        if let Some(first) = came_true.min_by_key(|tracked| tracked.broken_at) {
            let reason =
                format!("abort condition `{}` came true{}", first.condition, first.values_suffix());
            return Some(AbortReason::CameTrue(reason));
        }
        triggered().find_map(TrackedCondition::describe_unknown).map(AbortReason::Unreadable)
    }

    pub fn broken_invariant(&self) -> Option<String> {
        let broken = self.invariants().find(|tracked| tracked.is_broken())?;
        let before = if broken.was_broken_before_run { ", as it was before the run" } else { "" };
        Some(format!(
            "invariant `{}` is broken{before}{}",
            broken.condition,
            broken.values_suffix()
        ))
    }

    pub fn unknown_invariant(&self) -> Option<String> {
        self.invariants().find_map(TrackedCondition::describe_unknown)
    }

    pub fn invariant_results(&self) -> Vec<ConditionResult> {
        self.invariants().map(|tracked| tracked.result(self.baseline.start)).collect()
    }

    pub fn abort_results(&self) -> Vec<ConditionResult> {
        self.abort_conditions().map(|tracked| tracked.result(self.baseline.start)).collect()
    }

    fn invariants(&self) -> impl Iterator<Item = &TrackedCondition> {
        self.conditions.iter().filter(|tracked| !tracked.is_abort)
    }

    fn abort_conditions(&self) -> impl Iterator<Item = &TrackedCondition> {
        self.conditions.iter().filter(|tracked| tracked.is_abort)
    }
}

impl TrackedCondition {
    fn is_broken(&self) -> bool {
        self.held == Ok(false)
    }

    fn send_probe(&mut self, index: usize, tick: Moment, actions: &mut Vec<RunAction>) {
        if self.probe_sent_at.is_none() {
            self.probe_sent_at = Some(tick);
            actions.push(RunAction::ReadProbe { condition: index });
        }
    }

    fn record_initial_reading(&mut self, reading: &ProbeOutcome, run_start: Moment) {
        // An abort condition that cannot be read at the start gets no second chance.
        self.failed_reads = MAX_FAILED_READS - 1;
        self.record_reading(reading, run_start);
        self.was_broken_before_run = self.is_broken();
        if !self.condition.always {
            self.held = Err("the run ended before it was looked at".into());
            self.value = None;
            self.probe_values = None;
        }
    }

    fn record_reading(&mut self, reading: &ProbeOutcome, at: Moment) {
        if self.is_final {
            return;
        }
        self.record_outcome(reading.clone().map(|observation| observation.is_true), at);
        (self.value, self.probe_values) = match reading {
            Ok(Observation { value, compared, .. }) if self.is_broken() => {
                (*value, Some(compared.clone()))
            }
            _ => (None, None),
        };
    }

    fn record_outcome(&mut self, is_true: Result<bool, String>, at: Moment) {
        self.held = is_true.map(|is_true| is_true != self.is_abort);
        self.failed_reads = if self.held.is_ok() { 0 } else { self.failed_reads + 1 };
        self.broken_at = if self.is_broken() { self.broken_at.or(Some(at)) } else { None };
        let is_unreadable = self.is_abort && self.failed_reads >= MAX_FAILED_READS;
        self.is_final = (self.condition.always && self.is_broken()) || is_unreadable;
    }

    fn measure_figure(
        &mut self,
        sample: &TickSample,
        baseline: &Range<Moment>,
        tick: Moment,
        is_finishing: bool,
    ) {
        let mut this_tick = Tally::default();
        for tally in self.sources.iter().filter_map(|source| source.tally_in(sample)) {
            this_tick.merge(tally);
        }
        self.has_served |= this_tick.has_served(&self.successes);
        let is_ignored = if self.condition.always { is_finishing } else { tick <= baseline.end };
        if !is_ignored {
            let total = self.slide_window(&this_tick, tick);
            self.judge_figure(&total, baseline, tick);
        }
    }

    /// Adds a tick to the window, and returns the window's total.
    fn slide_window(&mut self, this_tick: &Tally, tick: Moment) -> Tally {
        let Condition { always, window, .. } = self.condition;
        let step = if always { (window / WINDOW_STEPS).max(TICK) } else { Duration::MAX };
        if self.steps.back().is_none_or(|(start, _)| tick.since(*start) >= step) {
            self.steps.push_back((tick, Tally::default()));
        }
        if always {
            self.steps.retain(|(start, _)| tick.since(*start) < window);
        }
        if let Some((_, latest)) = self.steps.back_mut() {
            latest.accumulate(this_tick);
        }
        let mut total = Tally::default();
        for (_, tally) in &self.steps {
            total.accumulate(tally);
        }
        total
    }

    fn judge_figure(&mut self, total: &Tally, baseline: &Range<Moment>, tick: Moment) {
        let Condition { subject: Subject::Figure(test), always, window, .. } = &self.condition
        else {
            return;
        };
        let is_window_short = test.needs_whole_window() && tick.since(baseline.start) < *window;
        if *always && (tick < baseline.end || is_window_short) {
            return;
        }
        let Some((value, is_true)) = test.judge(total) else { return };
        if is_true
            && self.needs_evidence
            && let Some(reason) = test.lacks_evidence(total, self.has_served)
        {
            // An empty window does not undo the result of the windows before it.
            if !*always || self.held.is_err() {
                self.value = None;
                self.record_outcome(Err(reason.into()), tick);
            }
            return;
        }
        // The value shown is from the window that broke the condition, or else came closest to it.
        let holds = is_true != self.is_abort;
        let was_closer =
            self.value.is_some_and(|earlier| test.margin(earlier) < test.margin(value));
        if !(*always && holds && was_closer) {
            self.value = Some(value);
        }
        self.record_outcome(Ok(is_true), tick);
    }

    fn result(&self, run_start: Moment) -> ConditionResult {
        let (state, note) = match &self.held {
            Ok(true) => (ConditionState::Held, None),
            Ok(false) if self.was_broken_before_run => {
                (ConditionState::Broken, Some("it was already so before the run".into()))
            }
            Ok(false) => (ConditionState::Broken, None),
            Err(reason) => (ConditionState::Unknown, Some(reason.clone())),
        };
        ConditionResult {
            name: self.condition.to_string(),
            state,
            at_ms: self.broken_at.map(|at| millis(at.since(run_start))),
            value: self.value,
            compared: self.breaking_values(),
            note,
        }
    }

    fn values_suffix(&self) -> String {
        self.breaking_values().map(|values| format!(": {values}")).unwrap_or_default()
    }

    /// Describes the values that broke the condition.
    fn breaking_values(&self) -> Option<String> {
        match &self.condition.subject {
            Subject::Figure(test) if self.is_broken() => Some(test.describe(self.value?)),
            _ => self.probe_values.clone(),
        }
    }

    fn describe_unknown(&self) -> Option<String> {
        let Err(why) = &self.held else { return None };
        let what = if self.is_abort { "abort condition" } else { "invariant" };
        Some(format!("{what} `{}` could not be judged: {why}", self.condition))
    }
}

fn figure_sources(
    test: &MeasuredCondition,
    scenario: &Scenario,
    policy: &Policy,
) -> Vec<MeasurementSource> {
    if let Some(step) = &test.step {
        return MeasurementSource::of_load(
            scenario,
            scenario.load.as_ref().and_then(|load| load.step_index(step)),
        );
    }
    let proxies = match test.proxy.as_ref().and_then(|name| policy.proxy_index(name)) {
        Some(index) => vec![index],
        None => scenario.measured_proxies(policy),
    };
    MeasurementSource::all(test.measure.unwrap_or(scenario.main_measure()), &proxies, policy)
}
