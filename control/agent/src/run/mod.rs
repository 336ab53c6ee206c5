//! A run as a state machine: a time and a sample go in, effects come out. It has no clock.

mod checks;
mod conclude;
mod conditions;
mod doubts;
mod guard;
mod judge;
mod ledger;
mod score;
mod series;
mod setting;
mod spread;
mod sweep;
#[cfg(test)]
mod tests;
mod timeline;

use std::ops::Range;
use std::time::Duration;

use brownout_findings::{LoadTick, ProxyTick, Tick};
use brownout_loadgen::{Checked, LoadTally, Reading};
use brownout_model::{CommandExit, EndedBy, Frame, Job, Phase, SourceTally, Status};
use brownout_policy::Moment;
use brownout_policy::fault::Fault;
use brownout_policy::findings::ClientWaits;
use brownout_policy::measure::{Counts, Failure, Measure, TICK, Verdict};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::{Scenario, warnings};
use brownout_proxy::{FaultCounts, ProxyTally};
use checks::Checks;
use conditions::Conditions;
use judge::Judge;
use ledger::Ledger;
pub(crate) use setting::Setting;
use spread::Spread;
use sweep::Sweep;
use timeline::Timeline;

use crate::analysis::Analysis;

/// How long an interrupted run waits for its load's last answers.
const HURRIED_FINISH: Duration = Duration::from_secs(1);

pub(crate) struct RunState {
    scenario: Scenario,
    with_command: bool,
    part: Option<Part>,
    seed: u64,
    driver: &'static str,
    origin: Moment,
    baseline_end: Moment,
    last_tick: Option<Moment>,
    phase: Phase,
    timeline: Timeline,
    ledger: Ledger,
    judge: Option<Judge>,
    sweep: Option<Sweep>,
    checks: Checks,
    targets: Vec<String>,
    conditions: Conditions,
    spread: Spread,
    /// `None` if the run seeks no findings.
    analysis: Option<Analysis>,
    /// In the policy's order.
    proxy_names: Vec<String>,
    command: Option<CommandExit>,
    interruption: Option<Interruption>,
    /// In the last phase: when to stop waiting for the load's answers.
    finish_by: Moment,
    is_over: bool,
    effects: Vec<Effect>,
}

/// This agent is one of several in the run.
struct Part {
    /// In production it still stops at a breach of its own.
    guards_itself: bool,
    /// What the platform saw.
    breach: Option<String>,
}

/// What was measured during one tick. Faults are named by their position in the scenario.
#[derive(Default)]
pub(crate) struct Sample {
    /// In the policy's order.
    pub proxies: Vec<ProxyTally>,
    pub load: Option<LoadTally>,
    pub faults: Vec<(usize, FaultCounts)>,
    /// Faults that have used up their `count`, and when.
    pub spent: Vec<(usize, Moment)>,
    pub lease_lapsed: bool,
    /// By position in [`Scenario::conditions`].
    pub readings: Vec<(usize, Reading)>,
    pub checked: Vec<(usize, Checked)>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    StartFault { index: usize, deadline: Moment },
    EndFault { index: usize, refund: u64 },
    Offer { rate: f64, span: Range<Moment> },
    Check { index: usize },
    StopLoad,
    Look { condition: usize },
    Frame(Frame),
    Tallies { at_ms: u64, tallies: Vec<SourceTally> },
}

/// Why a run was stopped before it could be judged in full.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Interruption {
    #[error("cancelled")]
    Cancelled,
    #[error("the agent lost contact with whoever started the run, and ended every fault")]
    LinkLost,
    #[error("the control thread stalled, so the shards ended every fault")]
    Stalled,
    #[error("{0}")]
    Broken(String),
}

impl RunState {
    pub fn new(job: &Job, setting: &Setting<'_>, origin: Moment) -> Self {
        let scenario = job.scenario.clone();
        let baseline_end = origin + scenario.baseline(job.with_command);
        let ledger = Ledger::new(&scenario, setting, origin, baseline_end);
        let proxy_names: Vec<_> =
            setting.policy.proxies.iter().map(|proxy| proxy.name.clone()).collect();
        let mut run = Self {
            with_command: job.with_command,
            part: job
                .one_of
                .is_some()
                .then_some(Part { guards_itself: setting.policy.agent.production, breach: None }),
            seed: setting.seed,
            driver: setting.driver,
            origin,
            baseline_end,
            last_tick: None,
            phase: Phase::Baseline,
            timeline: Timeline::new(&scenario.faults, origin, baseline_end),
            judge: scenario.objective.as_ref().filter(|_| scenario.capacity.is_none()).map(
                |objective| {
                    Judge::new(
                        objective,
                        &ledger,
                        baseline_end,
                        scenario.recovery,
                        job.one_of.unwrap_or(1),
                        setting.policy.agent.production,
                    )
                },
            ),
            conditions: Conditions::new(
                &scenario,
                setting.policy,
                &setting.readings,
                (origin, baseline_end),
                job.one_of.is_some(),
            ),
            spread: Spread::new(&scenario, setting),
            sweep: Sweep::new(&scenario, setting.policy, baseline_end),
            checks: Checks::new(&scenario, baseline_end),
            targets: setting.targets(&scenario),
            analysis: scenario
                .seeks_findings()
                .then(|| Analysis::start(setting.for_findings(&scenario, origin))),
            proxy_names,
            ledger,
            command: None,
            interruption: None,
            finish_by: Moment::NEVER,
            is_over: false,
            effects: Vec::new(),
            scenario,
        };
        let warnings = warnings(&run.scenario, run.with_command);
        let objective = run.scenario.objective.as_ref().map(Into::into);
        run.effects.push(Effect::Frame(Frame::Started { seed: run.seed, warnings, objective }));
        run.checks.note(&setting.checked, &mut run.effects);
        run.checks.obstacle = run.checks.first(Verdict::Fail);
        if run.checks.obstacle.is_some() {
            run.finish(EndedBy::Abort, origin);
        } else if baseline_end > origin {
            run.effects.push(Effect::Frame(Frame::Phase { at_ms: 0, phase: Phase::Baseline }));
        }
        run
    }

    /// When load may be sent. Where the end depends on how the run goes, `StopLoad` brings it.
    pub fn load_span(&self) -> Range<Moment> {
        let timeline = self.scenario.timeline();
        let may_recover = self.judge.is_some() && !timeline.is_zero();
        let length = match self.load_duration() {
            _ if self.checks.obstacle.is_some() => return self.origin..self.origin,
            Some(duration) if self.with_command || duration < timeline || !may_recover => {
                Some(duration)
            }
            None if !self.with_command && !may_recover => Some(timeline),
            _ => None,
        };
        let start = if self.scenario.replay().is_some() { self.baseline_end } else { self.origin };
        start..length.map_or(Moment::NEVER, |length| self.baseline_end + length)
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

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// Ends and starts the faults whose time has come. None starts until the baseline is judged.
    pub fn follow_timeline(&mut self, now: Moment) {
        self.timeline.end_expired(now, &mut self.effects);
        if self.phase == Phase::Faults {
            self.timeline.start_due(now, &mut self.effects);
        }
    }

    pub fn tick(&mut self, sample: &Sample, now: Moment) {
        let tick = self.tick_at_or_before(now);
        let previous = self.last_tick.replace(tick).unwrap_or(self.origin);
        self.ledger.add(sample, tick, self.phase == Phase::Finishing, &mut self.effects);
        self.checks.note(&sample.checked, &mut self.effects);
        self.timeline.note(sample, &mut self.effects);
        if sample.lease_lapsed {
            self.interrupt(Interruption::Stalled, (previous + brownout_proxy::LEASE).min(now));
        }
        self.timeline.end_expired(now, &mut self.effects);

        let is_finishing = self.phase == Phase::Finishing;
        let first_fault = self.timeline.first_start();
        self.spread.tick(sample, first_fault.is_some());
        self.detect(sample, previous, tick);
        self.conditions.tick(sample, tick, is_finishing, &mut self.effects);
        if self.conditions.abort().is_some() && first_fault.is_none() {
            self.finish(EndedBy::Abort, now);
        } else if self.conditions.abort().is_some() {
            self.timeline.end_all(EndedBy::Abort, now, &mut self.effects);
        }
        if let Some(judge) = self.judge.as_mut().filter(|_| self.interruption.is_none()) {
            let awaits_faults = first_fault.is_none() && !self.scenario.faults.is_empty();
            judge.is_binding =
                self.part.as_ref().is_none_or(|part| part.guards_itself || awaits_faults);
            let is_new_breach = judge.tick(sample, tick, is_finishing, &self.timeline);
            judge.follow_recovery(
                self.timeline.ended_having_hit(),
                previous,
                now,
                self.scenario.recovery,
            );
            if is_new_breach {
                let at_ms = millis(tick.since(self.origin));
                self.effects.push(Effect::Frame(Frame::Breach { at_ms }));
            }
            if is_new_breach && awaits_faults {
                self.finish(EndedBy::Breach, now);
            } else if is_new_breach && judge.stops_on_breach {
                self.timeline.end_all(EndedBy::Breach, now, &mut self.effects);
            } else if judge.unguarded.is_some() {
                self.timeline.end_all(EndedBy::Abort, now, &mut self.effects);
            }
        }
        if is_finishing {
            let is_quiet = now >= self.finish_by
                || sample.load.as_ref().is_none_or(|load| load.in_flight == 0);
            let is_moot = self.interruption.is_some()
                || self.checks.obstacle.is_some()
                || (first_fault.is_none() && !self.scenario.faults.is_empty());
            self.is_over = is_quiet
                && (is_moot
                    || (self.checks.close(&mut self.effects)
                        && self.conditions.close(tick, &mut self.effects)));
        } else if !self.checks.open(&mut self.effects) {
            if self.checks.obstacle.is_some() {
                self.finish(EndedBy::Abort, now);
            }
        } else if self.phase != Phase::Finishing && tick >= self.baseline_end {
            if let Some((sweep, load)) = self.sweep.as_mut().zip(sample.load.as_ref()) {
                sweep.tick(load, now, &mut self.effects);
            }
            match self.phase_at(now) {
                Phase::Finishing => self.finish(EndedBy::RunEnd, now),
                phase => {
                    self.enter(phase, now);
                    // A check at a fault's own time comes after that fault is live.
                    self.follow_timeline(now);
                    self.checks.send_due(tick, &mut self.effects);
                }
            }
        }
    }

    /// Hands over what was measured since the last whole second.
    pub fn tell_rest(&mut self, now: Moment) {
        self.ledger.hand_over(millis(now.since(self.origin)), false, &mut self.effects);
    }

    pub fn takes_faults(&self) -> bool {
        self.phase == Phase::Faults
    }

    pub fn unended_faults(&self) -> impl Iterator<Item = &Fault> {
        self.timeline.unended()
    }

    /// Starts a fault now, and returns it with its place in the timeline.
    pub fn add_fault(&mut self, mut fault: Fault, policy: &Policy, now: Moment) -> Fault {
        fault.at = Duration::from_millis(millis(now.since(self.baseline_end)));
        if let Some(index) = policy.proxy_index(&fault.proxy) {
            self.ledger.measure_proxy(index, policy);
            self.spread.leave_out(index);
        }
        self.scenario.faults.push(fault.clone());
        self.timeline.add(&fault, self.origin, self.baseline_end);
        self.follow_timeline(now);
        fault
    }

    pub fn end_fault(&mut self, index: usize, now: Moment) {
        self.timeline.end_expired(now, &mut self.effects);
        self.timeline.end_one(index, now, &mut self.effects);
    }

    /// The first reason stands. Recovery is still watched.
    pub fn breach_of_whole(&mut self, why: String, now: Moment) {
        let Some(part) = self.part.as_mut().filter(|_| self.interruption.is_none()) else { return };
        part.breach.get_or_insert(why);
        match self.timeline.first_start() {
            Some(_) => self.timeline.end_all(EndedBy::Breach, now, &mut self.effects),
            None => self.finish(EndedBy::Breach, now),
        }
    }

    pub fn command_exited(&mut self, exit: CommandExit, now: Moment) {
        self.command = Some(exit);
        self.finish(EndedBy::RunEnd, now);
    }

    pub fn interrupt(&mut self, why: Interruption, now: Moment) {
        self.finish(why.ended_by(), now);
        self.finish_by = self.finish_by.min(now + HURRIED_FINISH);
        self.interruption.get_or_insert(why);
    }

    fn detect(&mut self, sample: &Sample, previous: Moment, tick: Moment) {
        let Some(analysis) = &self.analysis else { return };
        let proxies = sample.proxies.iter().zip(&self.proxy_names).map(|(proxy, name)| ProxyTick {
            attempts: proxy.attempts.clone(),
            was_faulted: self.timeline.was_live(name, previous),
            skipped: 0,
        });
        let load = sample.load.as_ref().map(|load| {
            let Counts { requests, failures, .. } = load.tally.counts;
            let patience = ClientWaits {
                longest_wait: self
                    .scenario
                    .load
                    .as_ref()
                    .map_or(Duration::ZERO, |load| load.timeout),
                gave_up: load.tally.failures.get(&Failure::Timeout).copied().unwrap_or(0),
            };
            LoadTick { requests, failures, patience }
        });
        analysis.tick(Tick {
            ended: tick,
            proxies: proxies.collect(),
            load: load.unwrap_or_default(),
        });
    }

    /// What the run is waiting for, once the baseline is over.
    fn phase_at(&self, now: Moment) -> Phase {
        let was_stopped = self.judge.as_ref().is_some_and(Judge::has_stopped_the_run)
            || self.conditions.abort().is_some()
            || self.part.as_ref().is_some_and(|part| part.breach.is_some());
        // With an objective, recovery decides how long load without a duration lasts.
        let timeline = (self.scenario.load.is_some() && self.judge.is_none())
            .then(|| self.scenario.timeline());
        let load_end = self.baseline_end + self.load_duration().or(timeline).unwrap_or_default();
        if !self.timeline.is_over() {
            Phase::Faults
        } else if self.with_command {
            Phase::Steady
        } else if self.awaits_recovery(now) {
            Phase::Recovery
        } else if (now < load_end
            || self.checks.awaits_a_time()
            || self.sweep.as_ref().is_some_and(|sweep| !sweep.is_over))
            && !was_stopped
        {
            Phase::Steady
        } else {
            Phase::Finishing
        }
    }

    fn awaits_recovery(&self, now: Moment) -> bool {
        let (Some(judge), Some(_)) = (&self.judge, self.timeline.ended_having_hit()) else {
            return false;
        };
        let has_nothing_to_measure = judge.measure == Measure::Load && now >= self.load_span().end;
        judge.seeks_recovery() && !has_nothing_to_measure
    }

    fn finish(&mut self, ended_by: EndedBy, now: Moment) {
        self.timeline.end_expired(now, &mut self.effects);
        self.timeline.end_all(ended_by, now, &mut self.effects);
        if self.phase != Phase::Finishing {
            self.finish_by =
                now + self.scenario.load.as_ref().map_or(Duration::ZERO, |load| load.timeout);
            self.effects.push(Effect::StopLoad);
            self.enter(Phase::Finishing, now);
        }
    }

    fn enter(&mut self, phase: Phase, now: Moment) {
        if std::mem::replace(&mut self.phase, phase) != phase {
            self.effects
                .push(Effect::Frame(Frame::Phase { at_ms: millis(now.since(self.origin)), phase }));
        }
    }

    fn load_duration(&self) -> Option<Duration> {
        self.scenario.load.as_ref()?.duration
    }

    fn next_tick(&self) -> Moment {
        let after_last = self.tick_at_or_before(self.last_tick.unwrap_or(self.origin) + TICK);
        if self.last_tick.is_none() { after_last.min(self.baseline_end) } else { after_last }
    }

    /// Ticks lie on a grid through the end of the baseline, so a window holds an exact number.
    fn tick_at_or_before(&self, moment: Moment) -> Moment {
        let tick = TICK.as_nanos() as u64;
        let past_grid =
            (moment.as_nanos() % tick + tick - self.baseline_end.as_nanos() % tick) % tick;
        moment - Duration::from_nanos(past_grid)
    }
}

impl Interruption {
    pub fn status(&self) -> Status {
        if *self == Self::Cancelled { Status::Cancelled } else { Status::Error }
    }

    fn ended_by(&self) -> EndedBy {
        match self {
            Self::Cancelled => EndedBy::Cancel,
            Self::LinkLost => EndedBy::LinkLost,
            Self::Stalled | Self::Broken(_) => EndedBy::Abort,
        }
    }
}

fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}
