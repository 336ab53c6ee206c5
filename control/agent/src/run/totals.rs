//! Keeps running totals for every source at which a run is measured.

use std::collections::BTreeMap;

use brownout_model::{
    Figures, Frame, LatencyRecorder, LoadResult, Measured, ProxyResult, RouteResult, SecondFigures,
    SourceTally, StepResult,
};
use brownout_policy::Moment;
use brownout_policy::measure::{Latencies, Measure, TICK, Tally};
use brownout_policy::policy_file::Policy;
use brownout_policy::scenario::Scenario;
use brownout_proxy::ReplicaName;

use super::action::RunAction;
use super::environment::RunEnvironment;
use super::sample::TickSample;
use super::source::MeasurementSource;
use super::time::millis;
use super::time_series::TimeSeries;

/// For each proxy. A name may get new addresses throughout a run.
const MAX_REPORTED_REPLICAS: usize = 512;

pub(super) struct RunTotals {
    by_source: Vec<SourceTotals>,
    pub load: Option<LoadResult>,
    pub load_after_baseline: Tally,
    load_in_baseline: Tally,
    /// By each fault's position.
    hits: Vec<u64>,
    pub series: TimeSeries,
    pub latency: LatencyRecorder,
    steps: Vec<StepTotals>,
    run_start: Moment,
    baseline_end: Moment,
    seconds_sent: u64,
}

#[derive(Default)]
struct StepTotals {
    name: String,
    total: Tally,
    this_second: Latencies,
    latency: LatencyRecorder,
}

struct SourceTotals {
    source: MeasurementSource,
    total: Tally,
    this_second: Tally,
    resends: u64,
    /// The database connections that were passed through without being parsed.
    unparsed_connections: u64,
    first_error: Option<String>,
    /// Only a source that measures what clients got has these.
    replicas: BTreeMap<ReplicaName, Tally>,
}

impl RunTotals {
    pub fn new(
        scenario: &Scenario,
        environment: &RunEnvironment<'_>,
        run_start: Moment,
        baseline_end: Moment,
    ) -> Self {
        let mut totals = Self {
            by_source: Vec::new(),
            load: None,
            load_after_baseline: Tally::default(),
            load_in_baseline: Tally::default(),
            hits: Vec::new(),
            series: TimeSeries::new(scenario.main_measure()),
            latency: LatencyRecorder::default(),
            steps: Vec::new(),
            run_start,
            baseline_end,
            seconds_sent: 0,
        };
        if let Some(load) = &scenario.load {
            totals.by_source.push(SourceTotals::new(MeasurementSource::LOAD));
            totals.steps = load
                .step_names()
                .into_iter()
                .map(|name| StepTotals { name, ..StepTotals::default() })
                .collect();
            totals.load = environment.load_url.clone().map(|url| LoadResult {
                url,
                rate: load.peak_rate(),
                users: load.users.map(|users| users as u64),
                is_journey: load.is_journey(),
                ..Default::default()
            });
        }
        for index in scenario.measured_proxies(environment.policy) {
            totals.measure_proxy(index, environment.policy);
        }
        totals
    }

    /// Starts to measure a proxy and its upstream, unless they are measured already.
    pub fn measure_proxy(&mut self, index: usize, policy: &Policy) {
        if self.by_source.iter().any(|totals| totals.source.is_proxy(index)) {
            return;
        }
        for measure in [Measure::Proxy, Measure::Upstream] {
            let sources = MeasurementSource::all(measure, &[index], policy);
            self.by_source.extend(sources.into_iter().map(SourceTotals::new));
        }
    }

    pub fn sources(&self, measure: Measure) -> impl Iterator<Item = &MeasurementSource> {
        self.measured_at(measure).map(|totals| &totals.source)
    }

    pub fn add(
        &mut self,
        sample: &TickSample,
        tick: Moment,
        is_finishing: bool,
        actions: &mut Vec<RunAction>,
    ) {
        let elapsed = tick.since(self.run_start);
        for (index, counts) in &sample.faults {
            self.hits.resize(self.hits.len().max(index + 1), 0);
            self.hits[*index] += counts.hits;
        }
        for totals in &mut self.by_source {
            let Some(tally) = totals.source.tally_in(sample) else { continue };
            totals.add(tally, sample);
            if totals.source.measure == self.series.measure {
                self.series.add(elapsed, tally);
            }
        }
        if let (Some(total), Some(load)) = (&mut self.load, &sample.load) {
            if tick > self.baseline_end {
                self.load_after_baseline.accumulate(&load.tally);
            } else {
                self.load_in_baseline.accumulate(&load.tally);
            }
            for (totals, step) in self.steps.iter_mut().zip(&load.steps) {
                totals.total.accumulate(&step.tally);
                totals.this_second.merge(&step.tally.latencies);
            }
            total.due += load.due;
            if total.users.is_some() && load.due > 0 {
                total.rate =
                    (total.due as f64 / elapsed.max(TICK).as_secs_f64() * 10.0).round() / 10.0;
            }
            total.late += load.late;
            total.unsent += load.unsent;
            total.trouble = total.trouble.take().or_else(|| load.trouble.clone());
        }
        if elapsed.as_secs() > self.seconds_sent {
            self.seconds_sent = elapsed.as_secs();
            let at_ms = millis(elapsed);
            let second = self.merged(self.series.measure, |totals| &totals.this_second);
            let figures = second.as_ref().map(Figures::from).unwrap_or_default();
            let hits = self.hits.clone();
            actions.push(RunAction::SendFrame(Frame::Load(SecondFigures { at_ms, figures, hits })));
            self.end_second(at_ms, !is_finishing, actions);
        }
    }

    /// Records the current second's latencies, sends its tallies, and starts a new second.
    pub fn end_second(&mut self, at_ms: u64, is_whole: bool, actions: &mut Vec<RunAction>) {
        let mut latencies = Latencies::default();
        for totals in self.measured_at(self.series.measure) {
            latencies.merge(&totals.this_second.latencies);
        }
        self.latency.push(&latencies, is_whole);
        for step in &mut self.steps {
            step.latency.push(&std::mem::take(&mut step.this_second), is_whole);
        }
        let mut tallies = Vec::new();
        for SourceTotals { source, this_second, .. } in &mut self.by_source {
            tallies.push(SourceTally::new(
                source.measure,
                source.proxy_name(),
                std::mem::take(this_second),
            ));
        }
        actions.push(RunAction::SendTallies { at_ms, tallies });
    }

    /// The total of all sources at `measure`, including the baseline.
    pub fn total(&self, measure: Measure) -> Option<Tally> {
        self.merged(measure, |totals| &totals.total)
    }

    /// Without `baseline_seconds`, no latency is estimated.
    pub fn step_results(&self, baseline_seconds: Option<usize>) -> Vec<StepResult> {
        let result = |step: &StepTotals| StepResult {
            name: step.name.clone(),
            figures: (&step.total).into(),
            latency: baseline_seconds.and_then(|seconds| step.latency.estimate(seconds)),
        };
        self.steps.iter().map(result).collect()
    }

    pub fn load_result(&self) -> Option<LoadResult> {
        let has_hits = self.hits.iter().any(|hits| *hits > 0);
        let figures = |tally: &Tally| (has_hits && tally.counts.requests > 0).then(|| tally.into());
        let (baseline, after_baseline) =
            figures(&self.load_in_baseline).zip(figures(&self.load_after_baseline)).unzip();
        Some(LoadResult { baseline, after_baseline, ..self.load.clone()? })
    }

    /// The first step that no request got through.
    pub fn unserved_step(&self) -> Option<&str> {
        self.steps
            .iter()
            .find(|step| step.total.counts.successes() == 0)
            .map(|step| step.name.as_str())
    }

    pub fn measured(&self) -> Measured {
        let at = |measure| self.total(measure).as_ref().map(Figures::from);
        Measured {
            load: at(Measure::Load),
            proxy: at(Measure::Proxy),
            upstream: at(Measure::Upstream),
        }
    }

    pub fn proxies(&self) -> BTreeMap<String, ProxyResult> {
        let mut proxies: BTreeMap<String, ProxyResult> = BTreeMap::new();
        for totals in &self.by_source {
            let Some(name) = totals.source.proxy_name() else { continue };
            let result = proxies.entry(name).or_default();
            result.resends = totals.resends;
            result.unfollowed = totals.unparsed_connections;
            result.trouble = totals.first_error.clone();
            let figures = Figures::from(&totals.total);
            match totals.source.measure {
                Measure::Proxy => {
                    (result.proxy, result.routes) = (figures, route_results(&totals.replicas))
                }
                _ => result.upstream = figures,
            }
        }
        proxies
    }

    fn measured_at(&self, measure: Measure) -> impl Iterator<Item = &SourceTotals> {
        self.by_source.iter().filter(move |totals| totals.source.measure == measure)
    }

    fn merged(&self, measure: Measure, tally: impl Fn(&SourceTotals) -> &Tally) -> Option<Tally> {
        let mut merged: Option<Tally> = None;
        for totals in self.measured_at(measure) {
            merged.get_or_insert_default().merge(tally(totals));
        }
        merged
    }
}

impl SourceTotals {
    fn new(source: MeasurementSource) -> Self {
        Self {
            source,
            total: Tally::default(),
            this_second: Tally::default(),
            resends: 0,
            unparsed_connections: 0,
            first_error: None,
            replicas: BTreeMap::new(),
        }
    }

    fn add(&mut self, tally: &Tally, sample: &TickSample) {
        self.total.accumulate(tally);
        self.this_second.accumulate(tally);
        let Some((index, _)) = self.source.proxy else { return };
        let proxy = &sample.proxies[index];
        for (name, tally) in proxy.replicas.iter().filter(|_| self.source.measure == Measure::Proxy)
        {
            if self.replicas.len() < MAX_REPORTED_REPLICAS || self.replicas.contains_key(name) {
                self.replicas.entry(name.clone()).or_default().accumulate(tally);
            }
        }
        self.resends += proxy.resends;
        self.unparsed_connections += proxy.unfollowed;
        if self.first_error.is_none() {
            self.first_error = proxy.trouble.clone();
        }
    }
}

fn route_results(replicas: &BTreeMap<ReplicaName, Tally>) -> BTreeMap<String, RouteResult> {
    let mut routes = BTreeMap::<&String, (Tally, BTreeMap<String, Figures>)>::new();
    for (name, tally) in replicas {
        let (total, replicas) = routes.entry(&name.route).or_default();
        total.merge(tally);
        replicas.insert(name.replica.clone(), tally.into());
    }
    routes
        .into_iter()
        .map(|(name, (total, replicas))| {
            (name.clone(), RouteResult { figures: (&total).into(), replicas })
        })
        .collect()
}
