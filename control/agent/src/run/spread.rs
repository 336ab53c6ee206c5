//! Whether a failure stayed at the faulted proxies, or showed anywhere else that is measured.

use brownout_model::Mark;
use brownout_policy::measure::{Counts, Measure, Successes, Trend};
use brownout_policy::scenario::Scenario;

use super::ledger::Source;
use super::{Sample, Setting};

pub(super) struct Spread {
    places: Vec<Place>,
    successes: Successes,
    /// Without a bound on latency, no request counts as slow.
    is_timed: bool,
}

struct Place {
    source: Source,
    trouble: Trend,
    /// Its failures are the answers such as 404, which count as successes everywhere else.
    refusals: Trend,
}

impl Spread {
    pub fn new(scenario: &Scenario, setting: &Setting<'_>) -> Self {
        let faulted = scenario.measured_proxies(setting.policy);
        let others: Vec<_> =
            (0..setting.policy.proxies.len()).filter(|index| !faulted.contains(index)).collect();
        let mut sources = Source::all(Measure::Proxy, &others, setting.policy);
        if setting.has_front_load(scenario) {
            sources.insert(0, Source::LOAD);
        }
        let place =
            |source| Place { source, trouble: Trend::default(), refusals: Trend::default() };
        let objective = scenario.objective.as_ref();
        Self {
            places: sources.into_iter().map(place).collect(),
            successes: scenario.successes(),
            is_timed: objective.is_some_and(|objective| objective.p99.is_some()),
        }
    }

    /// The proxy has been given a fault of its own.
    pub fn leave_out(&mut self, proxy: usize) {
        self.places.retain(|place| !place.source.is_proxy(proxy));
    }

    pub fn tick(&mut self, sample: &Sample, have_faults_begun: bool) {
        for place in &mut self.places {
            let Some(tally) = place.source.pick(sample) else { continue };
            let refused =
                Counts { failures: tally.refusals(&self.successes), slow: 0, ..tally.counts };
            place.trouble.add(tally.counts, have_faults_begun);
            place.refusals.add(refused, have_faults_begun);
        }
    }

    /// Whether anywhere else saw more trouble than before, however little. If so, `mark` says that
    /// the failure was not contained.
    pub fn has_shown(&self) -> bool {
        self.places.iter().any(Place::is_hurt)
    }

    pub fn mark(&self, has_load_breached: bool) -> Mark {
        for place in &self.places {
            if place.is_hurt() || (has_load_breached && place.source.measure == Measure::Load) {
                return Mark::new(false, place.describe());
            }
        }
        if let Some(down) = self.places.iter().find(|place| place.serves_nothing()) {
            let place = down.source.place();
            return Mark::new(
                None,
                format!("no request was served {place}, so no harm could show"),
            );
        }
        let busy: Vec<_> = self
            .places
            .iter()
            .filter(|place| place.trouble.after.requests > 0)
            .map(|place| place.source.place())
            .collect();
        let trouble = if self.is_timed { "failures or slow requests" } else { "failures" };
        match busy.len() {
            0 => Mark::new(None, "nothing beyond the faulted proxies was measured"),
            1..=3 => Mark::new(true, format!("no new {trouble} {}", busy.join(" or "))),
            count => Mark::new(true, format!("no new {trouble} at {count} other places")),
        }
    }
}

impl Place {
    fn is_hurt(&self) -> bool {
        self.trouble.has_risen() || self.has_new_refusals()
    }

    fn serves_nothing(&self) -> bool {
        let after = self.trouble.after;
        after.requests > 0 && after.successes() <= self.refusals.after.failures
    }

    /// Refusals are ordinary traffic, so they count only against what was seen before the faults.
    fn has_new_refusals(&self) -> bool {
        self.refusals.before.requests > 0 && self.refusals.has_risen()
    }

    fn describe(&self) -> String {
        let Counts { requests, failures, slow } = self.trouble.after;
        let refused = if self.has_new_refusals() {
            format!(", {} got a 4xx", self.refusals.after.failures)
        } else {
            String::new()
        };
        let place = self.source.place();
        format!("{place}, {failures} of {requests} failed{refused} and {slow} were slow")
    }
}
