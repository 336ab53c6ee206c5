//! The objective during a run: each source's window, the first breach, and recovery.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{Counts, Measure, Objective, Recovery, Standard, Window};

use super::Sample;
use super::ledger::{Ledger, Source};

pub(super) struct Judge {
    pub measure: Measure,
    pub stops_on_breach: bool,
    /// Off while the platform judges this agent together with others.
    pub is_binding: bool,
    pub watched: Vec<Watched>,
    pub breach: Option<Breached>,
    pub recovered_after: Option<Duration>,
    /// What the time to recover is known not to be below.
    pub unrecovered_for: Duration,
    /// The end of the wait for recovery, if that breached.
    pub still_failing: Option<Breached>,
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
    ) -> Self {
        let last_window = objective.standard(true).recovery_span().min(patience / 2);
        let watch = |source: &Source| {
            let standard = objective.standard(source.has_requests);
            let window = Window::new(standard);
            Watched {
                source: source.clone(),
                standard,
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
            recovered_after: None,
            unrecovered_for: Duration::ZERO,
            still_failing: None,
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
        first_fault: Option<Moment>,
    ) -> bool {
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
        }
        if last_look || self.recovered_after.is_some() {
            self.recovery = None;
        }
    }

    pub fn seeks_recovery(&self) -> bool {
        self.recovery.is_some()
    }

    pub fn has_stopped_the_run(&self) -> bool {
        self.stops_on_breach && self.breach.is_some()
    }
}

impl Watched {
    pub fn measured_after_baseline(&self) -> u64 {
        self.ended_after_baseline + self.open_connections
    }

    /// What is wrong with a window that breaches.
    pub fn describe(&self, counts: Counts, window: Duration, objective: &Objective) -> String {
        objective.describe_breach(self.standard, counts, window, &self.source.place())
    }
}
