//! A tally in the form in which it crosses the link. This takes no more memory than its JSON,
//! whereas a histogram could take a thousand times that.

use std::collections::BTreeMap;

use brownout_policy::measure::{Counts, Failure, Measure, Statuses, Tally};
use serde::{Deserialize, Serialize};

use crate::figures::MAX_COUNT;
use crate::{Figures, Measured, ProxyResult};

/// This is more steps than a real histogram has.
const MAX_HISTOGRAM_STEPS: usize = 1 << 15;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceTally {
    pub measure: Measure,
    /// This is `None` for the load.
    pub proxy: Option<String>,
    counts: Counts,
    failures: BTreeMap<Failure, u64>,
    #[serde(default)]
    statuses: Statuses,
    open_connections: u64,
    /// Each pair is a latency in microseconds, and how many requests took that long.
    latencies: Vec<(u64, u64)>,
}

impl SourceTally {
    /// The most sources that one run can have: the load, and two for each proxy.
    pub const MAX_SOURCES: usize = 513;

    pub fn new(measure: Measure, proxy: Option<String>, tally: Tally) -> Self {
        Self {
            measure,
            proxy,
            counts: tally.counts,
            failures: tally.failures,
            statuses: tally.statuses,
            open_connections: tally.open_connections,
            latencies: tally.latencies.into(),
        }
    }

    pub fn tally(&self) -> Tally {
        let clamp = |count: u64| count.min(MAX_COUNT);
        let mut tally = Tally::default();
        tally.counts = Counts {
            requests: clamp(self.counts.requests),
            failures: clamp(self.counts.failures),
            slow: clamp(self.counts.slow),
        };
        tally.failures =
            self.failures.iter().map(|(cause, count)| (*cause, clamp(*count))).collect();
        tally.statuses = self.statuses.capped(MAX_COUNT);
        tally.open_connections = clamp(self.open_connections);
        let steps = self.latencies.iter().take(MAX_HISTOGRAM_STEPS);
        tally.latencies =
            Vec::from_iter(steps.map(|(micros, count)| (*micros, clamp(*count)))).into();
        tally
    }

    /// Adds one second to a run's totals.
    pub fn accumulate(totals: &mut Vec<Self>, second: Vec<Self>) {
        Self::add(totals, second, Tally::accumulate);
    }

    /// Adds what another agent measured in the same time.
    pub fn merge(totals: &mut Vec<Self>, other: Vec<Self>) {
        Self::add(totals, other, Tally::merge);
        totals.truncate(Self::MAX_SOURCES);
    }

    fn add(totals: &mut Vec<Self>, more: Vec<Self>, add: fn(&mut Tally, &Tally)) {
        for next in more {
            let is_same_source =
                |total: &Self| total.measure == next.measure && total.proxy == next.proxy;
            let mut sum = match totals.iter().position(is_same_source) {
                Some(index) => totals.swap_remove(index).tally(),
                None => Tally::default(),
            };
            add(&mut sum, &next.tally());
            totals.push(Self::new(next.measure, next.proxy, sum));
        }
    }

    /// The figures of all sources at `measure` together.
    pub(crate) fn figures(all: &[Self], measure: Measure) -> Option<Figures> {
        let mut merged: Option<Tally> = None;
        for source in all.iter().filter(|source| source.measure == measure) {
            merged.get_or_insert_default().merge(&source.tally());
        }
        merged.as_ref().map(Figures::from)
    }

    pub(crate) fn measured(totals: &[Self]) -> Measured {
        let at = |measure| Self::figures(totals, measure);
        Measured {
            load: at(Measure::Load),
            proxy: at(Measure::Proxy),
            upstream: at(Measure::Upstream),
        }
    }

    pub(crate) fn by_proxy(totals: &[Self]) -> BTreeMap<String, ProxyResult> {
        let mut proxies = BTreeMap::<String, ProxyResult>::new();
        for total in totals {
            let Some(name) = &total.proxy else { continue };
            let proxy = proxies.entry(name.clone()).or_default();
            let figures = Figures::from(&total.tally());
            match total.measure {
                Measure::Proxy => proxy.proxy = figures,
                _ => proxy.upstream = figures,
            }
        }
        proxies
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn absurd_counts_add_up_without_overflow() {
        let most = u64::MAX;
        let counts = json!({ "requests": most, "failures": most, "slow": most });
        let second: SourceTally = serde_json::from_value(json!({
            "measure": "load", "counts": counts, "failures": { "cut": most }, "open_connections": most, "latencies": [[most, most], [1, most]],
        })).unwrap();
        let mut totals = Vec::new();
        SourceTally::accumulate(&mut totals, vec![second; 3]);
        assert_eq!((totals.len(), Figures::from(&totals[0].tally()).failures), (1, MAX_COUNT));
    }
}
