//! Tracks the objective during a run: each source's window, the first breach, and the recovery.

use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::measure::{
    Counts, Measure, Objective, ObjectiveCoverage, Recovery, Tally, Thresholds, TickMeasurement,
    Window,
};

use super::fault_timeline::FaultTimeline;
use super::sample::TickSample;
use super::source::MeasurementSource;
use super::thin_traffic::ThinTrafficGuard;

pub(super) struct ObjectiveMonitor {
    pub measure: Measure,
    pub stops_on_breach: bool,
    /// Whether a breach counts. It does not while the platform judges several agents together.
    pub is_enforced: bool,
    pub sources: Vec<MonitoredSource>,
    pub breach: Option<ObjectiveBreach>,
    /// Why the faults were ended in production, although the objective was not breached.
    pub thin_traffic_abort: Option<String>,
    pub recovered_after: Option<Duration>,
    /// Recovery is known to have taken at least this long.
    pub min_recovery_time: Duration,
    /// The breach in the final window, if the service had not recovered by the timeout.
    pub unrecovered_breach: Option<ObjectiveBreach>,
    /// Describes an outage in the final window. Fast failures do not breach a bound on latency.
    pub unrecovered_outage: Option<String>,
    /// The length of the final window, which is at most half of the wait for recovery.
    pub final_window: Duration,
    /// This becomes `None` when the service has recovered, or the wait has timed out.
    recovery: Option<Recovery>,
    baseline_end: Moment,
    window_end: Moment,
}

pub(super) struct MonitoredSource {
    pub source: MeasurementSource,
    pub thresholds: Thresholds,
    pub coverage: ObjectiveCoverage,
    /// Only production has this guard.
    guard: Option<ThinTrafficGuard>,
    hits_so_far: u64,
    window: Window,
    final_window: Window,
    ended_after_baseline: u64,
    open_connections: u64,
}

pub(super) struct ObjectiveBreach {
    pub at: Moment,
    /// This is `None` if no fault had started.
    pub after_first_fault: Option<Duration>,
    /// The position in `ObjectiveMonitor::sources`.
    pub source_index: usize,
    pub counts: Counts,
}

impl ObjectiveMonitor {
    pub fn new(
        objective: &Objective,
        sources: &[MeasurementSource],
        baseline_end: Moment,
        recovery_timeout: Duration,
        agents: u64,
        is_production: bool,
    ) -> Self {
        let final_window = objective.thresholds(true).recovery_span().min(recovery_timeout / 2);
        let watch = |source: &MeasurementSource| {
            let thresholds = objective.thresholds(source.has_requests);
            let window = Window::new(thresholds);
            MonitoredSource {
                source: source.clone(),
                thresholds,
                coverage: ObjectiveCoverage::new(thresholds, baseline_end),
                guard: is_production
                    .then(|| ThinTrafficGuard::new(thresholds.shared_among(agents))),
                hits_so_far: 0,
                window,
                final_window: Window::new(thresholds.over(final_window)),
                ended_after_baseline: 0,
                open_connections: 0,
            }
        };
        let sources: Vec<MonitoredSource> = sources.iter().map(watch).collect();
        let recovery =
            Recovery::new(sources.iter().map(|source| source.thresholds.shared_among(agents)));
        Self {
            measure: objective.measure,
            is_enforced: true,
            stops_on_breach: objective.stop_on_breach,
            recovery: Some(recovery),
            sources,
            breach: None,
            thin_traffic_abort: None,
            recovered_after: None,
            min_recovery_time: Duration::ZERO,
            unrecovered_breach: None,
            unrecovered_outage: None,
            final_window,
            baseline_end,
            window_end: Moment::ZERO,
        }
    }

    /// Returns whether this tick is the first to breach. While the run finishes, the window stops
    /// sliding. Otherwise the last slow responses would be judged in a window with no other
    /// traffic.
    pub fn tick(
        &mut self,
        sample: &TickSample,
        tick: Moment,
        is_finishing: bool,
        timeline: &FaultTimeline,
    ) -> bool {
        let first_fault = timeline.first_start();
        if !is_finishing {
            self.window_end = tick;
        }
        let had_breached = self.breach.is_some();
        for (index, monitored) in self.sources.iter_mut().enumerate() {
            let Some(tally) = monitored.source.tally_in(sample) else { continue };
            monitored.record(tally, self.window_end, tick, tick > self.baseline_end, timeline);
            if first_fault.is_some()
                && !timeline.is_over()
                && let Some(guard) = &mut monitored.guard
                && let Some(recent) = guard.tick(tally, monitored.window.counts(), tick)
            {
                self.thin_traffic_abort = Some(monitored.describe_thin_traffic_abort(recent));
            }
            if let Some(recovery) = &mut self.recovery {
                recovery.push(index, tally);
            }
            let can_breach = self.breach.is_none() && self.is_enforced && tick >= self.baseline_end;
            if can_breach && let Some(counts) = monitored.window.breach() {
                let after_first_fault = first_fault.map(|start| tick.since(start));
                self.breach = Some(ObjectiveBreach {
                    at: tick,
                    after_first_fault,
                    source_index: index,
                    counts,
                });
            }
        }
        !had_breached && self.breach.is_some()
    }

    /// Looks for a span in which the objective holds, for at most `recovery_timeout` after the
    /// faults ended.
    pub fn track_recovery(
        &mut self,
        faults_ended: Option<Moment>,
        previous_tick: Moment,
        now: Moment,
        recovery_timeout: Duration,
    ) {
        let Some(recovery) = &mut self.recovery else { return };
        let Some(faults_ended) = faults_ended else {
            recovery.forget_before(previous_tick);
            return;
        };
        let has_timed_out = now >= faults_ended + recovery_timeout;
        self.recovered_after = recovery.find(faults_ended, now, has_timed_out);
        self.min_recovery_time = recovery.at_least();
        if has_timed_out && self.recovered_after.is_none() {
            self.unrecovered_breach = self.breach_in_final_window(now);
            self.unrecovered_outage =
                self.sources.iter().find_map(MonitoredSource::describe_outage);
        }
        if has_timed_out || self.recovered_after.is_some() {
            self.recovery = None;
        }
    }

    fn breach_in_final_window(&self, now: Moment) -> Option<ObjectiveBreach> {
        for (source_index, monitored) in self.sources.iter().enumerate() {
            if let Some(counts) = monitored.final_window.breach() {
                return Some(ObjectiveBreach {
                    at: now,
                    after_first_fault: None,
                    source_index,
                    counts,
                });
            }
        }
        None
    }

    pub fn seeks_recovery(&self) -> bool {
        self.recovery.is_some()
    }

    pub fn has_stopped_the_run(&self) -> bool {
        (self.stops_on_breach && self.breach.is_some()) || self.thin_traffic_abort.is_some()
    }
}

impl MonitoredSource {
    fn record(
        &mut self,
        tally: &Tally,
        window_end: Moment,
        tick: Moment,
        is_after_baseline: bool,
        timeline: &FaultTimeline,
    ) {
        self.window.push(window_end, tally);
        self.final_window.push(tick, tally);
        self.open_connections = tally.open_connections;
        if is_after_baseline {
            self.ended_after_baseline += tally.counts.requests;
        }
        let hits = timeline.hits(self.source.proxy_name().as_deref());
        self.coverage.push(&TickMeasurement {
            window_end,
            counts: tally.counts,
            open_connections: tally.open_connections,
            hits: hits - self.hits_so_far,
            is_after_baseline,
            have_faults_begun: timeline.first_start().is_some(),
        });
        self.hits_so_far = hits;
    }

    pub fn measured_after_baseline(&self) -> u64 {
        self.ended_after_baseline + self.open_connections
    }

    fn describe_outage(&self) -> Option<String> {
        let counts @ Counts { requests, failures, .. } = self.final_window.counts();
        self.thresholds.misses_outage(counts).then(|| {
            format!(
                "{failures} of {requests} requests still failed {} after the faults had ended, so \
                 their latency does not show that the objective holds",
                self.source.description()
            )
        })
    }

    fn describe_thin_traffic_abort(&self, Counts { requests, failures, slow }: Counts) -> String {
        format!(
            "the faults were ended, because {failures} of {requests} requests failed and {slow} \
             were slow {}, in traffic too thin for the objective to be breached; lower \
             min_requests, or lengthen the window",
            self.source.description()
        )
    }

    /// Says how a window with these counts breaches the objective.
    pub fn describe_breach(
        &self,
        counts: Counts,
        window: Duration,
        objective: &Objective,
    ) -> String {
        objective.describe_breach(self.thresholds, counts, window, &self.source.description())
    }
}
