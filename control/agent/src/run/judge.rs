//! The objective during a run: each source's window, the first breach, and recovery.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{
    Counts, Coverage, Measure, Objective, Recovery, Standard, Step, Window,
};

use super::Sample;
use super::guard::ThinTrafficGuard;
use super::ledger::{Ledger, Source};
use super::timeline::Timeline;

pub(super) struct Judge {
    pub measure: Measure,
    pub stops_on_breach: bool,
    /// Off while the platform judges this agent together with others.
    pub is_binding: bool,
    pub watched: Vec<Watched>,
    pub breach: Option<Breached>,
    /// In production: why the faults had to end, although the objective was not breached.
    pub unguarded: Option<String>,
    pub recovered_after: Option<Duration>,
    /// What the time to recover is known not to be below.
    pub unrecovered_for: Duration,
    /// The end of the wait for recovery, if that breached.
    pub still_failing: Option<Breached>,
    /// Why the end of that wait shows an outage, which a bound on latency alone cannot breach on.
    pub still_down: Option<String>,
    /// How much of that wait is looked at: no more than its second half.
    pub last_window: Duration,
    /// `None` once the search is over.
    recovery: Option<Recovery>,
    baseline_end: Moment,
    window_end: Moment,
}

pub(super) struct Watched {
    pub source: Source,
    pub standard: Standard,
    pub coverage: Coverage,
    /// `None` outside production.
    guard: Option<ThinTrafficGuard>,
    hits_so_far: u64,
    window: Window,
    latest: Window,
    ended_after_baseline: u64,
    open_connections: u64,
}

pub(super) struct Breached {
    pub at: Moment,
    /// `None` if no fault had started.
    pub after_first_fault: Option<Duration>,
    /// The position in `watched`.
    pub watched: usize,
    pub counts: Counts,
}

impl Judge {
    pub fn new(
        objective: &Objective,
        ledger: &Ledger,
        baseline_end: Moment,
        patience: Duration,
        agents: u64,
        is_production: bool,
    ) -> Self {
        let last_window = objective.standard(true).recovery_span().min(patience / 2);
        let watch = |source: &Source| {
            let standard = objective.standard(source.has_requests);
            let window = Window::new(standard);
            Watched {
                source: source.clone(),
                standard,
                coverage: Coverage::new(standard, baseline_end),
                guard: is_production.then(|| ThinTrafficGuard::new(standard.shared_among(agents))),
                hits_so_far: 0,
                window,
                latest: Window::new(standard.over(last_window)),
                ended_after_baseline: 0,
                open_connections: 0,
            }
        };
        let watched: Vec<Watched> = ledger.sources(objective.measure).map(watch).collect();
        Self {
            measure: objective.measure,
            is_binding: true,
            stops_on_breach: objective.stop_on_breach,
            recovery: Some(Recovery::new(
                watched.iter().map(|watched| watched.standard.shared_among(agents)),
            )),
            watched,
            breach: None,
            unguarded: None,
            recovered_after: None,
            unrecovered_for: Duration::ZERO,
            still_failing: None,
            still_down: None,
            last_window,
            baseline_end,
            window_end: Moment::ZERO,
        }
    }

    /// Says whether this tick is the first to breach. While the run finishes, the window stands
    /// still: with no new traffic, stragglers would be judged against an empty one.
    pub fn tick(
        &mut self,
        sample: &Sample,
        tick: Moment,
        is_finishing: bool,
        timeline: &Timeline,
    ) -> bool {
        let first_fault = timeline.first_start();
        if !is_finishing {
            self.window_end = tick;
        }
        let had_breached = self.breach.is_some();
        for (index, watched) in self.watched.iter_mut().enumerate() {
            let Some(tally) = watched.source.pick(sample) else { continue };
            watched.window.push(self.window_end, tally);
            watched.latest.push(tick, tally);
            watched.open_connections = tally.open_connections;
            if tick > self.baseline_end {
                watched.ended_after_baseline += tally.counts.requests;
            }
            let hits = timeline.hits(watched.source.proxy.as_ref().map(|(_, name)| name.as_str()));
            watched.coverage.push(&Step {
                window_end: self.window_end,
                counts: tally.counts,
                open_connections: tally.open_connections,
                hits: hits - std::mem::replace(&mut watched.hits_so_far, hits),
                is_after_baseline: tick > self.baseline_end,
                have_faults_begun: first_fault.is_some(),
            });
            if first_fault.is_some()
                && !timeline.is_over()
                && let Some(guard) = &mut watched.guard
                && let Some(recent) = guard.tick(tally, watched.window.counts(), tick)
            {
                self.unguarded = Some(watched.describe_unguarded(recent));
            }
            if let Some(recovery) = &mut self.recovery {
                recovery.push(index, tally);
            }
            if let Some(counts) =
                watched.window.breach().filter(|_| self.is_binding && tick >= self.baseline_end)
            {
                let after_first_fault = first_fault.map(|start| tick.since(start));
                self.breach.get_or_insert(Breached {
                    at: tick,
                    after_first_fault,
                    watched: index,
                    counts,
                });
            }
        }
        !had_breached && self.breach.is_some()
    }

    /// Looks for a good span, for at most `patience` after the faults ended.
    pub fn follow_recovery(
        &mut self,
        faults_ended: Option<Moment>,
        previous_tick: Moment,
        now: Moment,
        patience: Duration,
    ) {
        let Some(recovery) = &mut self.recovery else { return };
        let Some(faults_ended) = faults_ended else { return recovery.forget_before(previous_tick) };
        let last_look = now >= faults_ended + patience;
        self.recovered_after = recovery.find(faults_ended, now, last_look);
        self.unrecovered_for = recovery.at_least();
        if last_look && self.recovered_after.is_none() {
            let breach = |(index, watched): (usize, &Watched)| {
                Some(Breached {
                    at: now,
                    after_first_fault: None,
                    watched: index,
                    counts: watched.latest.breach()?,
                })
            };
            self.still_failing = self.watched.iter().enumerate().find_map(breach);
            self.still_down = self.watched.iter().find_map(Watched::describe_outage);
        }
        if last_look || self.recovered_after.is_some() {
            self.recovery = None;
        }
    }

    pub fn seeks_recovery(&self) -> bool {
        self.recovery.is_some()
    }

    pub fn has_stopped_the_run(&self) -> bool {
        (self.stops_on_breach && self.breach.is_some()) || self.unguarded.is_some()
    }
}

impl Watched {
    pub fn measured_after_baseline(&self) -> u64 {
        self.ended_after_baseline + self.open_connections
    }

    fn describe_outage(&self) -> Option<String> {
        let latest @ Counts { requests, failures, .. } = self.latest.counts();
        self.standard.misses_outage(latest).then(|| {
            format!(
                "{failures} of {requests} requests still failed {} after the faults had ended, so \
                 their latency does not show that the objective holds",
                self.source.place()
            )
        })
    }

    fn describe_unguarded(&self, Counts { requests, failures, slow }: Counts) -> String {
        format!(
            "the faults were ended, because {failures} of {requests} requests failed and {slow} \
             were slow {}, in traffic too thin for the objective to be breached; lower \
             min_requests, or lengthen the window",
            self.source.place()
        )
    }

    /// What is wrong with a window that breaches.
    pub fn describe(&self, counts: Counts, window: Duration, objective: &Objective) -> String {
        objective.describe_breach(self.standard, counts, window, &self.source.place())
    }
}
