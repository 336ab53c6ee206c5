//! Tracks whether a failure stayed at the faulted proxies, or spread to any other measured source.

use brownout_model::ScorecardItem;
use brownout_policy::measure::{Counts, FailureTrend, Measure, SuccessRules};
use brownout_policy::scenario::Scenario;

use super::environment::RunEnvironment;
use super::sample::{OtherRuns, TickSample};
use super::source::MeasurementSource;

pub(super) struct ContainmentMonitor {
    unfaulted: Vec<UnfaultedSource>,
    successes: SuccessRules,
    /// Without a bound on latency, no request counts as slow.
    has_latency_bound: bool,
    pub other_runs: OtherRuns,
    /// Whether the load goes to a service, and so may meet any proxy's faults.
    pub has_load_at_service: bool,
}

struct UnfaultedSource {
    source: MeasurementSource,
    failed_or_slow: FailureTrend,
    /// The failures in this trend are responses such as 404, which count as successes elsewhere.
    refusals: FailureTrend,
}

impl ContainmentMonitor {
    pub fn new(scenario: &Scenario, environment: &RunEnvironment<'_>) -> Self {
        let faulted = scenario.measured_proxies(environment.policy);
        let others: Vec<_> = (0..environment.policy.proxies.len())
            .filter(|index| !faulted.contains(index))
            .collect();
        let mut sources = MeasurementSource::all(Measure::Proxy, &others, environment.policy);
        if environment.has_load_at_service(scenario) {
            sources.insert(0, MeasurementSource::LOAD);
        }
        let unfaulted = |source| UnfaultedSource {
            source,
            failed_or_slow: FailureTrend::default(),
            refusals: FailureTrend::default(),
        };
        let objective = scenario.objective.as_ref();
        Self {
            unfaulted: sources.into_iter().map(unfaulted).collect(),
            successes: scenario.successes(),
            other_runs: OtherRuns::default(),
            has_load_at_service: environment.has_load_at_service(scenario),
            has_latency_bound: objective.is_some_and(|objective| objective.p99.is_some()),
        }
    }

    /// Stops watching a proxy that has been given a fault of its own.
    pub fn exclude_proxy(&mut self, proxy: usize) {
        self.unfaulted.retain(|unfaulted| !unfaulted.source.is_proxy(proxy));
    }

    pub fn tick(&mut self, sample: &TickSample, have_faults_begun: bool) {
        self.other_runs = self.other_runs.max(sample.other_runs);
        for unfaulted in &mut self.unfaulted {
            let Some(tally) = unfaulted.source.tally_in(sample) else { continue };
            let refused =
                Counts { failures: tally.refusals(&self.successes), slow: 0, ..tally.counts };
            unfaulted.failed_or_slow.add(tally.counts, have_faults_begun);
            unfaulted.refusals.add(refused, have_faults_begun);
        }
    }

    /// Whether any source without a fault did worse than before the faults, by however little.
    pub fn has_spread(&self) -> bool {
        self.other_runs == OtherRuns::Idle
            && self.unfaulted.iter().any(UnfaultedSource::is_affected)
    }

    pub fn scorecard_item(&self, has_load_breached: bool) -> ScorecardItem {
        if self.other_runs != OtherRuns::Idle {
            return ScorecardItem::new(None, "another run's faults were live beside this one");
        }
        for unfaulted in &self.unfaulted {
            if unfaulted.is_affected()
                || (has_load_breached && unfaulted.source.measure == Measure::Load)
            {
                return ScorecardItem::new(false, unfaulted.describe());
            }
        }
        if let Some(down) = self.unfaulted.iter().find(|unfaulted| unfaulted.serves_nothing()) {
            let place = down.source.description();
            return ScorecardItem::new(
                None,
                format!("no request was served {place}, so no harm could show"),
            );
        }
        let mut busy = Vec::new();
        for unfaulted in &self.unfaulted {
            if unfaulted.failed_or_slow.after.requests > 0 {
                busy.push(unfaulted.source.description());
            }
        }
        let trouble = if self.has_latency_bound { "failures or slow requests" } else { "failures" };
        match busy.len() {
            0 => ScorecardItem::new(None, "nothing beyond the faulted proxies was measured"),
            1..=3 => ScorecardItem::new(true, format!("no new {trouble} {}", busy.join(" or "))),
            count => ScorecardItem::new(true, format!("no new {trouble} at {count} other places")),
        }
    }
}

impl UnfaultedSource {
    fn is_affected(&self) -> bool {
        self.failed_or_slow.has_risen() || self.has_new_refusals()
    }

    fn serves_nothing(&self) -> bool {
        let after = self.failed_or_slow.after;
        after.requests > 0 && after.successes() <= self.refusals.after.failures
    }

    /// Some 4xx responses are normal, so they count only if there is a baseline to compare with.
    fn has_new_refusals(&self) -> bool {
        self.refusals.before.requests > 0 && self.refusals.has_risen()
    }

    fn describe(&self) -> String {
        let Counts { requests, failures, slow } = self.failed_or_slow.after;
        let refused = if self.has_new_refusals() {
            format!(", {} got a 4xx", self.refusals.after.failures)
        } else {
            String::new()
        };
        let place = self.source.description();
        format!("{place}, {failures} of {requests} failed{refused} and {slow} were slow")
    }
}
