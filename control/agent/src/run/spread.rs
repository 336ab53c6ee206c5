//! Whether a failure stayed at the faulted proxies, or showed anywhere else that is measured.

use brownout_model::Mark;
use brownout_policy::measure::{Counts, Measure, Standard};
use brownout_policy::scenario::Scenario;

use super::ledger::Source;
use super::{Sample, Setting};

pub(super) struct Spread {
    places: Vec<Place>,
}

struct Place {
    source: Source,
    /// The objective, if there is one. Without it any new failure counts.
    standard: Option<Standard>,
    before: Counts,
    after: Counts,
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
        let place = |source: Source| Place {
            standard: scenario
                .objective
                .as_ref()
                .map(|objective| objective.standard(source.has_requests)),
            source,
            before: Counts::default(),
            after: Counts::default(),
        };
        Self { places: sources.into_iter().map(place).collect() }
    }

    /// The proxy has been given a fault of its own.
    pub fn leave_out(&mut self, proxy: usize) {
        self.places.retain(|place| !place.source.is_proxy(proxy));
    }

    pub fn tick(&mut self, sample: &Sample, have_faults_begun: bool) {
        for place in &mut self.places {
            let counts = place.source.pick(sample).map(|tally| tally.counts).unwrap_or_default();
            *(if have_faults_begun { &mut place.after } else { &mut place.before }) += counts;
        }
    }

    /// Whether anywhere else saw more trouble than before, however little.
    pub fn has_shown(&self) -> bool {
        self.places.iter().any(|place| {
            place.excess() != Counts { requests: place.after.requests, ..Counts::default() }
        })
    }

    pub fn mark(&self, has_load_breached: bool) -> Mark {
        let is_hurt = |place: &&Place| {
            let excess = place.excess();
            (has_load_breached && place.source.measure == Measure::Load)
                || place.standard.map_or(excess.failures > 0, |standard| !standard.holds(excess))
        };
        if let Some(Place { source, after, .. }) = self.places.iter().find(is_hurt) {
            let Counts { requests, failures, slow } = after;
            return Mark::new(
                false,
                format!("{}, {failures} of {requests} failed and {slow} were slow", source.place()),
            );
        }
        let busy: Vec<_> = self
            .places
            .iter()
            .filter(|place| place.after.requests > 0)
            .map(|place| place.source.place())
            .collect();
        match busy.len() {
            0 => Mark::new(None, "nothing beyond the faulted proxies was measured"),
            1..=3 => Mark::new(true, format!("all stayed well {}", busy.join(" and "))),
            count => Mark::new(true, format!("all stayed well at {count} other places")),
        }
    }
}

impl Place {
    /// What came after the faults began, less what the baseline's rates would have brought anyway.
    fn excess(&self) -> Counts {
        let beyond = |after: u64, before: u64| {
            let usual =
                before as f64 * self.after.requests as f64 / self.before.requests.max(1) as f64;
            after.saturating_sub((usual + 3.0 * usual.sqrt()).ceil() as u64)
        };
        Counts {
            requests: self.after.requests,
            failures: beyond(self.after.failures, self.before.failures),
            slow: beyond(self.after.slow, self.before.slow),
        }
    }
}
