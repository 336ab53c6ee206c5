//! What was measured at one place, as it crosses a link. It takes no more memory than its text, where
//! a histogram could take a thousand times that.

use std::collections::BTreeMap;

use brownout_policy::measure::{Counts, Failure, Measure, Statuses, Tally};
use serde::{Deserialize, Serialize};

use crate::{Figures, Measured, ProxyResult};

/// No honest count comes near it, and no sum of them overflows.
const MAX_COUNT: u64 = 1 << 38;
/// More than a histogram has steps.
const MAX_STEPS: usize = 1 << 15;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceTally {
    pub measure: Measure,
    /// `None` for load.
    pub proxy: Option<String>,
    counts: Counts,
    failures: BTreeMap<Failure, u64>,
    #[serde(default)]
    statuses: Statuses,
    open_connections: u64,
    /// Microseconds, and how many took that long.
    latencies: Vec<(u64, u64)>,
}

impl SourceTally {
    /// In one run: the load, and two places at each proxy.
    pub const MOST: usize = 513;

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
        let (mut tally, sane) = (Tally::default(), |count: u64| count.min(MAX_COUNT));
        tally.counts = Counts {
            requests: sane(self.counts.requests),
            failures: sane(self.counts.failures),
            slow: sane(self.counts.slow),
        };
        tally.failures =
            self.failures.iter().map(|(cause, count)| (*cause, sane(*count))).collect();
        tally.statuses = self.statuses.capped(MAX_COUNT);
        tally.open_connections = sane(self.open_connections);
        tally.latencies = Vec::from_iter(
            self.latencies.iter().take(MAX_STEPS).map(|(micros, count)| (*micros, sane(*count))),
        )
        .into();
        tally
    }

    /// Adds one second to a run's totals.
    pub fn accumulate(totals: &mut Vec<Self>, second: Vec<Self>) {
        Self::add(totals, second, Tally::accumulate);
    }

    /// Adds what another agent measured in the same time.
    pub fn merge(totals: &mut Vec<Self>, other: Vec<Self>) {
        Self::add(totals, other, Tally::merge);
        totals.truncate(Self::MOST);
    }

    fn add(totals: &mut Vec<Self>, more: Vec<Self>, add: fn(&mut Tally, &Tally)) {
        for next in more {
            let earlier = totals
                .iter()
                .position(|total| (total.measure, &total.proxy) == (next.measure, &next.proxy));
            let mut sum =
                earlier.map(|index| totals.swap_remove(index).tally()).unwrap_or_default();
            add(&mut sum, &next.tally());
            totals.push(Self::new(next.measure, next.proxy, sum));
        }
    }

    /// Of all those at `measure` together.
    pub(crate) fn figures(all: &[Self], measure: Measure) -> Option<Figures> {
        let mut merged: Option<Tally> = None;
        all.iter()
            .filter(|one| one.measure == measure)
            .for_each(|one| merged.get_or_insert_default().merge(&one.tally()));
        merged.as_ref().map(Figures::from)
    }

    /// A result's `measured` and `proxies`.
    pub(crate) fn places(totals: &[Self]) -> (Measured, BTreeMap<String, ProxyResult>) {
        let mut proxies = BTreeMap::<String, ProxyResult>::new();
        for total in totals {
            if let Some(proxy) = total.proxy.clone().map(|name| proxies.entry(name).or_default()) {
                *(if total.measure == Measure::Proxy {
                    &mut proxy.proxy
                } else {
                    &mut proxy.upstream
                }) = (&total.tally()).into();
            }
        }
        let at = |measure| Self::figures(totals, measure);
        (
            Measured {
                load: at(Measure::Load),
                proxy: at(Measure::Proxy),
                upstream: at(Measure::Upstream),
            },
            proxies,
        )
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
